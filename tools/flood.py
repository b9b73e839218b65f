"""Floods a server of its own, and checks that all its processes together keep to the budget."""

import argparse
import asyncio
import contextlib
import itertools
import json
import resource
import socket
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import grpc  # type: ignore[import-untyped]
import psutil  # type: ignore[import-untyped]

from tools.serving import Server, make_request

MIB = 1 << 20
LARGEST = 4 * MIB
SERVICE = "/amoeba.v1.Inference"
NO_PROXY = ("grpc.enable_http_proxy", 0)


def peaks(server: Server) -> dict[str, int]:
    """Each process's highest resident memory. Libraries that they share count in each."""
    launcher = psutil.Process(server.process.pid)
    found = {}
    for process in [launcher, *launcher.children()]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        kilobytes = int(status.partition("VmHWM:")[2].split()[0])
        found[f"{process.name()} {process.pid}"] = kilobytes * 1024
    return found


def post(path: str, body: bytes) -> bytes:
    return f"POST {path} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def largest_requests() -> list[bytes]:
    """Each costs most in another stage: as text, as values, in a template, or not at all."""
    text = "x" * (LARGEST - 100)
    bodies = [
        ("/v1/completions", {"prompt": text}),
        ("/v1/completions", {"prompt": [1] * 50_000}),
        ("/v1/completions", {"prompt": [[]] * 500_000}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": text}]}),
        ("/v1/completions", {"prompt": [1], "max_tokens": 1}),
    ]
    return [post(path, json.dumps(body).encode().ljust(LARGEST)) for path, body in bodies]


def http_address(server: Server) -> tuple[str, int]:
    url = urlsplit(server.url)
    return url.hostname or "", url.port or 0


@contextlib.contextmanager
def unread_http_streams(server: Server, count: int) -> Iterator[None]:
    ask = {"prompt": [1], "stream": True, "ignore_eos": True, "logprobs": 20, "max_tokens": 1000}
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            client = stack.enter_context(socket.socket())
            # Small buffers leave the output with the server.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)
            client.connect(http_address(server))
            client.sendall(post("/v1/completions", json.dumps(ask).encode()))
        yield


@contextlib.contextmanager
def unread_grpc_streams(address: str, count: int) -> Iterator[None]:
    request = make_request([[1]], max_new_tokens=1000, ignore_eos=True, logprobs=20)
    small_buffers = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with grpc.insecure_channel(address, [NO_PROXY, *small_buffers]) as channel:
        stream = channel.unary_stream(f"{SERVICE}/GenerateStream")
        calls = [stream(request.SerializeToString()) for _ in range(count)]
        yield
        for call in calls:
            call.cancel()


async def send_at_once(server: Server, count: int) -> list[str]:
    loop = asyncio.get_running_loop()

    async def send(request: bytes) -> str:
        with socket.socket() as client:
            client.setblocking(False)
            # Or the kernel would take gigabytes, and the last client would start much later.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 << 10)
            try:
                await loop.sock_connect(client, http_address(server))
                await loop.sock_sendall(client, request)
                return (await loop.sock_recv(client, 100))[9:12].decode() or "closed"
            except ConnectionError:
                return "closed"

    requests = itertools.islice(itertools.cycle(largest_requests()), count)
    return await asyncio.gather(*map(send, requests))


def flood(server: Server, http: int, over_grpc: int, unread: int) -> Counter[str]:
    """Sends requests of the largest size at once beside unread streams, and counts the outcomes."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    message = make_request(["x" * (LARGEST - 100)]).SerializeToString()
    generate = server.channel.unary_unary(f"{SERVICE}/Generate")
    with (
        unread_http_streams(server, unread - unread // 2),
        unread_grpc_streams(server.address, unread // 2),
    ):
        calls = [generate.future(message) for _ in range(over_grpc)]
        statuses = asyncio.run(send_at_once(server, http))
        return Counter(statuses + [call.code().name for call in calls])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the server.")
    parser.add_argument("model")
    parser.add_argument("--budget-mib", type=int, default=256)
    parser.add_argument("--http", type=int, default=850, help="requests over HTTP")
    parser.add_argument("--grpc", type=int, default=150, help="requests over gRPC, 4 MiB here each")
    parser.add_argument("--unread", type=int, default=100, help="streams that nobody reads")
    options, flags = parser.parse_known_args()
    with Server(options.model, f"--host-memory={options.budget_mib}MiB", *flags) as server:
        # This fills the expert cache.
        server.generate([range(256)], max_new_tokens=1)
        outcomes = flood(server, options.http, options.grpc, options.unread)
        found = peaks(server)
    print(", ".join(f"{count} got {outcome}" for outcome, count in outcomes.most_common()))
    for name, peak in [*found.items(), ("together", sum(found.values()))]:
        print(f"{name:28}{peak / MIB:8.1f} MiB")
    return int(sum(found.values()) > options.budget_mib * MIB)


if __name__ == "__main__":
    sys.exit(main())
