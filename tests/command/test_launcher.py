"""How `amoeba serve` starts, joins, refuses and ends."""

import os
import re
import shutil
import signal

import grpc
import psutil
import pytest

from tests.checkpoints import make_tiny
from tests.support.network import running
from tests.support.paths import AMOEBA
from tests.support.sandbox import sandbox
from tests.support.server import (
    LOOPBACK_ONLY,
    PATIENCE,
    amoeba,
    children,
    coordinator_alone,
    ready_workers,
    serve,
    wait_until,
    wait_until_gone,
)
from tests.support.streams import OpenStreams
from tools.benchmark.memory import peak_resident_bytes
from tools.serving import Connection


def failure_to_start(model, *flags, **options):
    """The messages of a `serve` that must fail."""
    ports = [f"{port}=0" for port in ("--grpc-port", "--http-port") if port not in flags]
    result = amoeba("serve", model, *([] if "--join" in flags else ports), *flags, **options)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--host-memory 0", "needs at least"),
        ("--host-memory=-1", '--host-memory "-1" is not above zero'),
        ("--host-memory 8", '--host-memory "8" has no unit'),
        ("--host-memory 900TiB", "this machine has only"),
        ("--host-memory 3MiB", "needs at least"),
        ("--device cuda", "--device cuda needs a usable GPU"),
        ("--device-memory 8", '--device-memory "8" has no unit'),
        ("--instruction-set z80", "z80"),
        ("--chat-template absent.jinja", "absent.jinja"),
        ("--heartbeat-timeout 0", "--heartbeat-timeout"),
        ("--worker-wait nan", "--worker-wait"),
        ("--host 192.0.2.1", "--no-api-key"),
        ("--api-key secret --no-api-key", "contradicts"),
        ("--api-key sécret", "printable ASCII"),
        ("--tls-cert absent.pem --tls-key absent.key", "absent.pem"),
    ],
)
def test_a_failure_to_start_shows_its_cause_once(tiny_moe, flags, cause):
    assert failure_to_start(tiny_moe, "--workers", 3, *flags.split()).count(cause) == 1


def test_the_budget_that_a_refusal_names_is_enough(tiny_moe):
    message = failure_to_start(tiny_moe, "--workers", 2, "--host-memory", "3MiB")
    least = re.search(r"needs at least ([\d.]+ \w+)", message)[1]
    with serve(tiny_moe, "--workers", 2, "--host-memory", least) as server:
        longest = [7] * (server.status().max_seq_length - 1)
        assert [len(answer.token_ids) for answer in server.generate([longest] * 4)] == [1] * 4
        for worker in server.status().workers:
            assert peak_resident_bytes(worker.pid) <= worker.budget_bytes


def test_a_damaged_model_is_named_once(tiny_moe, tmp_path):
    model = shutil.copytree(tiny_moe, tmp_path / "model")
    os.truncate(model / "model.safetensors", 100_000)
    assert failure_to_start(model, "--workers", 3).count("model.safetensors") == 1


def test_a_rank_that_stops_before_the_first_exchange_fails_the_start(tiny_moe):
    with coordinator_alone(tiny_moe, "--workers", 2) as (coordinator, address, _):
        server = Connection(address)
        join = [AMOEBA, "serve", tiny_moe, "--join", address, "--workers=1", "--threads=1"]
        with running(*join, env=os.environ | LOOPBACK_ONLY):
            [first] = wait_until(lambda: server.status().workers)
            psutil.Process(first.pid).suspend()
            with running(*join, env=os.environ | LOOPBACK_ONLY):
                assert coordinator.wait(PATIENCE) == 1
        assert f"(pid {first.pid}) sent no heartbeat" in coordinator.stderr.read()


def test_threads_and_the_budget_follow_a_containers_limits(tiny_moe, tmp_path):
    # One core, and 1 GiB that is all in use, three quarters of it by file cache. Both versions.
    cache = 768 << 20
    files = {"cpu.max": "100000 100000", "cpu.cfs_quota_us": 100000, "cpu.cfs_period_us": 100000}
    files["memory.stat"] = f"inactive_file {cache}\ntotal_inactive_file {cache}"
    for name in ("max", "current", "limit_in_bytes", "usage_in_bytes"):
        files[f"memory.{name}"] = 1 << 30
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    mounts = [m.mountpoint for m in psutil.disk_partitions(all=True) if "cgroup" in m.fstype]
    if not mounts:
        pytest.skip("this machine has no control groups")
    command = [*sandbox(), "--bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    for mount in mounts:
        command += ["--ro-bind", tmp_path, mount]
    with serve(tiny_moe, "--workers", 1, command=[*command, AMOEBA]) as server:
        [worker] = server.status().workers
    assert (worker.threads, worker.budget_bytes) == (1, pytest.approx(0.8 * cache, abs=1))


def test_a_port_in_use_is_named(tiny_moe, plain_server):
    for flag, taken in [("--grpc-port", plain_server.address), ("--http-port", plain_server.url)]:
        port = taken.rpartition(":")[2]
        message = failure_to_start(tiny_moe, flag, port)
        assert f"127.0.0.1:{port}" in message
        assert flag in message


def test_a_worker_with_other_weights_is_refused(plain_server, tmp_path):
    other = make_tiny("mixtral", tmp_path, seed=1, max_position_embeddings=1024)
    assert "other weights" in failure_to_start(other, "--join", plain_server.address)
    assert len(plain_server.status().workers) == 1


def test_joiners_need_the_token_and_leave_with_the_server(tiny_moe):
    token = {"AMOEBA_WORKER_TOKEN": "open sesame"}
    with serve(tiny_moe, "--workers", 1, "--api-key", "key!", env=token, api_key="key!") as server:
        join = [tiny_moe, "--join", server.address, "--workers", 1]
        for wrong in ("", "open barley"):
            message = failure_to_start(*join, env={"AMOEBA_WORKER_TOKEN": wrong})
            assert "AMOEBA_WORKER_TOKEN" in message
        with serve(*join, env=token, api_key="key!") as joiner:
            ready_workers(server, 2)
            for process in children(server) + children(joiner):
                assert not re.search("sesame|key!", " ".join(process.cmdline()))
            assert server.stop() == 0
            assert joiner.process.wait(PATIENCE) == 0


def test_workers_are_pinned_only_if_each_can_have_its_cores(tiny_moe):
    allowed = os.sched_getaffinity(0)
    with serve(tiny_moe, "--workers", 2, "--threads", len(allowed)) as server:
        assert [set(w.cpu_affinity()) for w in children(server, "worker")] == [allowed] * 2
    with serve(tiny_moe, "--workers", 1) as server:
        cores = server.status().workers[0].threads
    if cores < 2:
        pytest.skip("pinning needs two cores")
    with serve(tiny_moe, "--workers", 2) as server:
        first, second = (set(worker.cpu_affinity()) for worker in children(server, "worker"))
        assert (first & second, first | second) == (set(), allowed)
        assert sum(worker.threads for worker in server.status().workers) <= cores


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_drains_open_streams(tiny_moe, undisturbed, stop):
    with serve(tiny_moe, "--workers", 2, "--threads", 1, "--heartbeat-timeout", 60) as server:
        processes = children(server)
        worker = children(server, "worker")[0]
        streams = OpenStreams(server, frozen=worker)
        server.process.send_signal(stop)
        wait_until(lambda: server.status().state == "draining")
        with pytest.raises(grpc.RpcError, match="shutting down"):
            server.generate(["too late"])
        worker.resume()
        assert streams.finish() == undisturbed
        assert server.process.wait(PATIENCE) == 0
        assert not any(process.is_running() for process in processes)
        assert server.process.stdout.read() == ""
        [warning] = re.findall("(?:warning|error).*", server.log())
        assert "Refused a request" in warning


def test_a_kill_ends_open_streams_and_leaves_no_process(tiny_moe):
    with serve(tiny_moe, "--workers", 2, "--threads", 1) as server:
        processes = children(server)
        assert len(processes) == 3
        streams = OpenStreams(server, frozen=children(server, "worker")[0])
        server.process.kill()
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            streams.finish()
        assert server.process.wait(PATIENCE) != 0
        wait_until_gone(processes)


def test_it_ends_if_the_coordinator_cannot_start_again(tiny_moe, tmp_path):
    model = shutil.copytree(tiny_moe, tmp_path / "model")
    with serve(model, "--threads", 1) as server:
        processes = children(server)
        (model / "config.json").unlink()
        children(server, "coordinator")[0].kill()
        assert server.process.wait(PATIENCE) != 0
        wait_until_gone(processes)
        assert server.log().count("restarting it") == 5
