"""A lost worker loses no request, and its replacement takes a shard."""

import os
import re
import shutil
import signal
import time

import grpc
import psutil
import pytest

from tests.support.server import children, ready_workers, serve, wait_until, wait_until_gone
from tests.support.streams import OpenStreams


@pytest.fixture(scope="module")
def cluster(tiny_moe):
    with serve(tiny_moe, "--workers", 3, "--threads", 1) as server:
        yield server


@pytest.mark.parametrize("rank", [2, 1, 0])
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
def test_every_stream_finishes_with_the_same_bits(cluster, undisturbed, fault, rank):
    # A replacement takes the last rank, so this order strikes each of three workers once.
    victim = psutil.Process(next(w.pid for w in ready_workers(cluster, 3) if w.rank == rank))
    epoch = cluster.status().epoch

    streams = OpenStreams(cluster, frozen=victim)
    assert all(worker.sequences > 0 for worker in cluster.status().workers)
    victim.send_signal(getattr(signal, fault))
    assert streams.finish() == undisturbed
    print(f"{fault} of rank {rank}: the longest gap in a stream was {streams.longest_gap():.3f} s")

    wait_until_gone([victim])
    workers = ready_workers(cluster, 3, without=victim.pid)
    assert all(worker.experts > 0 and worker.kv_pages_used == 0 for worker in workers)
    assert cluster.status().epoch > epoch
    assert f"(pid {victim.pid})" in cluster.log()


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
def test_an_idle_worker_is_named_and_replaced_with_no_request(cluster, fault):
    pid = ready_workers(cluster, 3)[0].pid
    logged = len(cluster.log())
    os.kill(pid, getattr(signal, fault))
    ready_workers(cluster, 3, without=pid)
    assert f"(pid {pid})" in cluster.log()[logged:]


def test_a_pause_shorter_than_the_timeout_evicts_nobody(tiny_moe, undisturbed):
    with serve(tiny_moe, "--workers", 2, "--threads", 1, "--heartbeat-timeout", 60) as server:
        before = server.status()
        worker = children(server, "worker")[0]
        streams = OpenStreams(server, frozen=worker)
        time.sleep(0.5)
        worker.resume()
        assert streams.finish() == undisturbed
        assert server.status().epoch == before.epoch


def test_streams_outlive_the_only_worker(tiny_moe, undisturbed):
    with serve(tiny_moe, "--workers", 1) as server:
        [worker] = children(server, "worker")
        streams = OpenStreams(server, frozen=worker)
        worker.kill()
        assert streams.finish() == undisturbed


def test_restarts_back_off(tiny_moe):
    with serve(tiny_moe, "--workers", 1) as server:
        pid = None
        for _ in range(3):
            pid = ready_workers(server, 1, without=pid)[0].pid
            os.kill(pid, signal.SIGKILL)
        ready_workers(server, 1, without=pid)
        assert re.findall(r"restarting it in (\w+)", server.log()) == ["100ms", "200ms", "400ms"]


def test_requests_wait_for_a_lone_worker_however_often_it_is_killed(tiny_moe):
    with serve(tiny_moe, "--workers", 1, "--worker-wait", 5) as server:
        pid = None
        for _ in range(11):
            pid = ready_workers(server, 1, without=pid)[0].pid
            os.kill(pid, signal.SIGKILL)
            assert server.generate(["Hello"], max_new_tokens=1)[0].usage.completion_tokens == 1


def test_requests_fail_clearly_if_no_worker_can_come_back(tiny_moe, tmp_path):
    model = shutil.copytree(tiny_moe, tmp_path / "model")
    with serve(model, "--workers", 1, "--worker-wait", 1) as server:
        (model / "model.safetensors").unlink()
        children(server, "worker")[0].kill()
        wait_until(lambda: "will not be restarted" in server.log())
        with pytest.raises(grpc.RpcError, match="No worker is left") as failure:
            server.generate(["Hello"])
        assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
