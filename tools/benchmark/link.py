"""Two machines on a slow link: each layout beside llama.cpp's RPC back end, and the plan's error.

A machine is a network namespace with a core of its own. This process becomes the first, so the
benchmark must run as root.
"""

import contextlib
import ctypes
import json
import os
import secrets
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tools.benchmark.model_file import read_model
from tools.benchmark.peers import LlamaCpp, Peer
from tools.benchmark.report import Report
from tools.benchmark.workers import LAYOUTS, PROMPT_TOKENS, layout_flags, sizes, speeds
from tools.benchmark.workload import PLAIN_FLAGS, Workload
from tools.serving import AMOEBA, ROOT, Connection

NEAR, FAR = "10.9.0.1", "10.9.0.2"
RPC_PORT = 50100
CLONE_NEWNET = 0x40000000


def start(stack: contextlib.ExitStack, *command: object) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def await_line(process: subprocess.Popen[bytes]) -> None:
    if process.stdout is None or not process.stdout.readline():
        raise RuntimeError(f"{process.args!r} did not start")


@contextlib.contextmanager
def machines(gbits: float, delay: float) -> Iterator[tuple[list[str], list[str]]]:
    """What comes before a command on the near machine, and on the far one."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        raise RuntimeError("making network namespaces needs root")
    with contextlib.ExitStack() as stack:
        program = ROOT / "bazel-bin" / "tools" / "benchmark" / "slow_link"
        await_line(start(stack, "nice", "-n", -20, program, gbits, delay))
        holder = start(stack, "unshare", "--net", "sh", "-c", "echo && exec sleep infinity")
        await_line(holder)
        subprocess.run(["ip", "link", "set", "link1", "netns", str(holder.pid)], check=True)
        enter: list[list[str]] = [[], ["nsenter", f"--target={holder.pid}", "--net"]]
        cores = sorted(os.sched_getaffinity(0))
        for end, address in enumerate((NEAR, FAR)):
            for command in (
                "link set lo up",
                f"address add {address}/24 dev link{end}",
                f"link set link{end} mtu 9000 up",
            ):
                subprocess.run([*enter[end], "ip", *command.split()], check=True)
            # UCX looks for devices in /sys.
            enter[end] += [
                "unshare",
                "--mount",
                "sh",
                "-c",
                'mount -t sysfs none /sys && exec "$@"',
                "sh",
            ]
            enter[end] += ["taskset", "-c", str(cores[end]), "env", f"UCX_NET_DEVICES=link{end}"]
        yield enter[0], enter[1]


def planned(model: Path, gbits: float, delay: float, streams: int, new_tokens: int) -> list[Any]:
    flags = ["--workers=2", "--threads=1", f"--streams={streams}", f"--new-tokens={new_tokens}"]
    flags += [f"--network-bandwidth={gbits / 8}", f"--network-latency={delay}"]

    def ask(prompt_tokens: int) -> list[Any]:
        command = [str(AMOEBA), "plan", str(model), "--json", f"--prompt-tokens={prompt_tokens}"]
        return list(json.loads(subprocess.check_output([*command, *flags]))["layouts"])

    pairs = zip(ask(1), ask(PROMPT_TOKENS), strict=True)
    return [short | {"prefill": long["prefill"]} for short, long in pairs]


def peer_speeds(peer: Peer, model: Path, streams: int, new_tokens: int) -> dict[str, float]:
    # Its device gets the head too, which counts as a layer.
    flags = {"--rpc": f"{FAR}:{RPC_PORT}", "-ngl": str(read_model(model).layers // 2), "-fa": "on"}
    return {
        "decode": peer.speeds(model, flags, 1, new_tokens, 1)[1],
        "streams": peer.speeds(model, flags, 1, new_tokens, streams)[1],
        "prefill": peer.speeds(model, flags, PROMPT_TOKENS, 0, 1)[0],
    }


def link(
    model: Path,
    gbits: float,
    delay: float,
    threads: int,
    streams: int,
    rounds: int,
    new_tokens: int,
    peers: Sequence[Peer],
) -> Report:
    """Each layout over a slow link, beside llama.cpp's RPC back end and the plan. Needs root."""
    report = Report(
        {"model": model.name, "link": f"{gbits} Gbit/s, {delay} ms each way", "streams": streams}
    )
    # UCX would find shared memory between the namespaces.
    os.environ |= {"AMOEBA_WORKER_TOKEN": secrets.token_hex(), "UCX_TLS": "tcp"}
    one = ["--workers=1", f"--threads={threads}"]
    with machines(gbits, delay) as (near, far), contextlib.ExitStack() as stack:
        rpc_peers = [peer for peer in peers if isinstance(peer, LlamaCpp)]
        for peer in rpc_peers:
            [program] = peer.folder.glob("*rpc-server")
            # Its line for each client would fill a pipe.
            quietly = ["sh", "-c", 'exec "$@" >/dev/null', "sh"]
            start(stack, *far, *quietly, program, "-H", FAR, "-p", RPC_PORT, "-t", threads)
        servers = {}
        for port, layout in enumerate(LAYOUTS, 50051):
            listen = [f"--host={NEAR}", f"--grpc-port={port}", "--http-port=0", "--no-api-key"]
            flags = [*one, *listen, *layout_flags(layout, 2), *PLAIN_FLAGS]
            start(stack, *near, AMOEBA, "serve", model, *flags)
            await_line(start(stack, *far, AMOEBA, "serve", model, *one, f"--join={NEAR}:{port}"))
            servers[layout] = Connection(f"{NEAR}:{port}")
            Workload(model).warm_up(servers[layout])
        for turn in range(rounds):
            cores = os.sched_getaffinity(0)
            os.sched_setaffinity(0, {min(cores)})
            rivals = [peer_speeds(peer, model, streams, new_tokens) for peer in rpc_peers]
            os.sched_setaffinity(0, cores)
            for kind, speed in (rivals[0] if rivals else {}).items():
                report.add(f"{kind}, llama.cpp (tok/s)", speed)
            plans = planned(model, gbits, delay, streams, new_tokens)
            for layout, server in servers.items():
                if [worker.state for worker in server.status().workers] != ["ready"] * 2:
                    raise RuntimeError(f"the server for {layout} has lost a worker")
                [plan] = [
                    it
                    for it in plans
                    if (it["tensor_parallel_size"], it["pipeline_parallel_size"])
                    == sizes(layout, 2)
                ]
                for kind, speed in speeds(
                    Workload(model, turn), server, streams, new_tokens
                ).items():
                    report.add(f"{kind}, {layout} (tok/s)", speed)
                    report.add(f"{kind}, {layout}, planned / measured", plan[kind] / speed)
                    for rival in rivals:
                        report.add(f"{kind}, {layout} / llama.cpp", speed / rival[kind])
    return report
