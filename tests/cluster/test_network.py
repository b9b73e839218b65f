"""Who may join a server, and workers in network namespaces of their own, joined by a bridge."""

import contextlib
import json
import os
import select
import sys

import grpc
import psutil
import pytest

from tests.support.network import bridged_hosts, running
from tests.support.paths import AMOEBA, BIN
from tests.support.server import PATIENCE, amoeba, children, ready_workers, serve, wait_until

ADDRESS = "10.9.0.1:50051"
# UCX would find shared memory between namespaces of one machine.
OVER_TCP = {"AMOEBA_WORKER_TOKEN": "sesame", "UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0"}
ASK = ["--raw", "--prompt", "Hi", "--ignore-eos", "--max-new-tokens", "1000"]


@pytest.fixture
def hosts():
    with bridged_hosts(3) as hosts:
        yield hosts


def test_workers_serve_over_tcp_and_survive_a_partition(tiny_moe, plain_server, hosts):
    hub = hosts[0]
    seeds = [["--seed", str(seed)] for seed in range(2)]
    expected = [amoeba("run", "--server", plain_server.address, *ASK, *s).stdout for s in seeds]

    def status():
        return json.loads(hub.amoeba("status", "--server", ADDRESS, "--json").stdout)

    def shards():
        return [worker["experts"] for worker in status()["workers"]]

    with contextlib.ExitStack() as stack:
        env = {**os.environ, **OVER_TCP}
        join = [
            AMOEBA,
            "serve",
            tiny_moe,
            "--join",
            ADDRESS,
            "--workers=1",
            "--threads=1",
            "--host-memory=256MiB",
        ]
        # The workers start first, and must wait.
        joiners = [stack.enter_context(running(*host.enter, *join, env=env)) for host in hosts[1:]]
        wait_until(lambda: all(psutil.Process(joiner.pid).children() for joiner in joiners))
        coordinator = [BIN / "coordinator" / "amoeba-coordinator", "--model", tiny_moe]
        flags = ["--host=10.9.0.1", "--no-api-key", "--workers=2"]
        stack.enter_context(running(*hub.enter, *coordinator, *flags, env=env))
        for joiner in joiners:
            assert select.select([joiner.stdout], [], [], PATIENCE)[0]
            assert joiner.stdout.readline().decode() == ADDRESS + "\n"
        assert shards() == [8, 8]

        ask = [*hub.enter, AMOEBA, "run", "--server", ADDRESS, *ASK]
        clients = [stack.enter_context(running(*ask, *seed, bufsize=0)) for seed in seeds]
        starts = [client.stdout.read(1) for client in clients]
        # Off the bridge, its packets vanish without any error.
        hub.ip("link set to3 nomaster")
        assert status()["running_sequences"] == len(clients)
        for client, start, text in zip(clients, starts, expected, strict=True):
            assert (start + client.communicate(timeout=PATIENCE)[0]).decode() == text
        assert shards() == [16]

        hub.ip("link set to3 master switch")
        wait_until(lambda: shards() == [8, 8])
        assert hub.amoeba("run", "--server", ADDRESS, *ASK, *seeds[0]).stdout == expected[0]


def test_beyond_loopback_a_server_without_a_token_keeps_strangers_out(tiny_moe, hosts):
    hub, stranger, _ = hosts
    options = {"command": [*hub.enter, AMOEBA], "env": {"AMOEBA_WORKER_TOKEN": ""}}
    with serve(tiny_moe, "--host", "0.0.0.0", "--no-api-key", **options) as server:
        assert "set AMOEBA_WORKER_TOKEN" in server.log()
        address = "10.9.0.1:" + server.address.rpartition(":")[2]
        assert stranger.amoeba("run", "--server", address, "--prompt", "Hi").returncode == 0
        result = stranger.amoeba("serve", tiny_moe, "--join", address)
        assert result.returncode == 1
        assert "AMOEBA_WORKER_TOKEN" in result.stderr


def test_remote_workers_need_a_token_beyond_loopback(tiny_moe, hosts):
    flags = ["--host=0.0.0.0", "--no-api-key", "--remote-workers=2"]
    result = hosts[0].amoeba("serve", tiny_moe, *flags)
    assert result.returncode == 1
    assert "--remote-workers needs AMOEBA_WORKER_TOKEN" in result.stderr


# Passes one connection on to a port of loopback, as the user "nobody".
RELAY = """
import os, select, socket, sys
"".encode("idna")
os.setuid(65534)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
ends = [listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[1])))]
while data := (ready := select.select(ends, [], [])[0][0]).recv(65536):
    ends[1 - ends.index(ready)].sendall(data)
"""


def try_to_join(address, secret):
    """The code that a worker's first call ends with. It has no id, so it gets no further."""
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        session = channel.stream_stream("/amoeba.worker.v1.Cluster/Session")
        call = session(iter([]), timeout=PATIENCE, metadata=[("authorization", f"Bearer {secret}")])
        return call.code().name


@pytest.fixture(scope="module")
def keyed_server(tiny_moe):
    with serve(tiny_moe, "--workers", 1, "--threads", 1, api_key="sesame") as server:
        yield server


def test_a_server_with_a_key_refuses_a_worker_without_it(tiny_moe, keyed_server):
    join = [tiny_moe, "--join", keyed_server.address, "--workers", 1, "--threads", 1]
    assert try_to_join(keyed_server.address, "") == "UNAUTHENTICATED"
    for key in ("", "barley"):
        result = amoeba("serve", *join, env={"AMOEBA_API_KEY": key})
        assert (result.returncode, "--api-key-file" in result.stderr) == (1, True)
    assert len(keyed_server.status().workers) == 1
    with serve(*join, api_key="sesame"):
        for worker in ready_workers(keyed_server, 2):
            # Their activations go through shared memory, which other users cannot reach.
            sockets = psutil.Process(worker.pid).net_connections("tcp")
            assert psutil.CONN_LISTEN not in [each.status for each in sockets]


def test_the_launchers_socket_admits_only_its_own_workers(plain_server, keyed_server):
    for server in (plain_server, keyed_server):
        address = children(server, "coordinator")[0].environ()["AMOEBA_LOCAL_ADDRESS"]
        assert {try_to_join(address, secret) for secret in ("", "sesame")} == {"UNAUTHENTICATED"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_users_worker_is_refused_even_with_a_key(plain_server, keyed_server):
    for server in (plain_server, keyed_server):
        assert try_to_join(server.address, "sesame") == "INVALID_ARGUMENT"
        with running(sys.executable, "-c", RELAY, server.address.rpartition(":")[2]) as relay:
            port = int(relay.stdout.readline())
            assert try_to_join(f"127.0.0.1:{port}", "sesame") == "UNAUTHENTICATED"
