"""KV pages go to the offload folder and come back, and losing them there loses no request."""

import contextlib
import os
import random
import resource
from pathlib import Path

import pytest

from tests.support.server import amoeba, children, serve, wait_until
from tests.support.streams import EXACT, SEEDED, OpenStreams, bits
from tests.support.web import metric

# Each fills the pool with 7 whole pages and a part of one, and so evicts the other.
FIRST, SECOND = (random.Random(seed).choices(range(256), k=240) for seed in (1, 2))
SMALL_POOL = ("--workers", 1, "--threads", 1, "--max-seq-length", 256, "--kv-pages", 8)


def answer(server, prompt):
    return bits(server.generate([prompt], max_new_tokens=8, **SEEDED, **EXACT))


def pages(server):
    return [metric(server, f"amoeba_kv_{x}_pages_total") for x in ("saved", "restored", "failed")]


@pytest.fixture
def offloading(tiny_moe, tmp_path):
    """Starts a server that has run FIRST. Gives it, and its worker's way to the unlinked file."""

    @contextlib.contextmanager
    def start(*flags):
        with serve(tiny_moe, *SMALL_POOL, "--offload-dir", tmp_path, *flags) as server:
            answer(server, FIRST)
            [worker] = children(server, "worker")
            links = Path(f"/proc/{worker.pid}/fd").iterdir()
            files = [link for link in links if os.readlink(link).startswith(f"{tmp_path}/kv-")]
            yield server, next(iter(files), None)

    return start


def test_an_evicted_prefix_comes_back_from_a_file_with_no_name(offloading, plain_server, tmp_path):
    with offloading() as (server, file):
        assert answer(server, SECOND) == answer(plain_server, SECOND)
        assert pages(server) == [7, 0, 0]
        assert file.stat().st_size > 0
        assert not list(tmp_path.glob("kv-*"))
        assert answer(server, FIRST) == answer(plain_server, FIRST)
        # A tiny model may compute faster than the disk writes, which only stops further saves.
        assert pages(server)[1:] == [7, 0]
        assert metric(server, "amoeba_reused_tokens_total") == 7 * 32


def test_the_file_stays_within_its_limit(offloading):
    with offloading("--kv-offload-size", "40kB") as (server, file):
        answer(server, SECOND)
        assert 0 < pages(server)[0] == metric(server, "amoeba_kv_offload_pages") < 7
        assert file.stat().st_size <= 40_000


def test_the_flag_turns_it_off(offloading):
    with offloading("--no-kv-offload") as (server, file):
        answer(server, SECOND)
        assert (file, pages(server)) == (None, [0, 0, 0])


@pytest.mark.parametrize("damage", ["truncated", "changed"])
def test_damaged_pages_are_computed_again(offloading, plain_server, damage):
    with offloading() as (server, file):
        answer(server, SECOND)
        with file.open("r+b") as pages_file:
            pages_file.truncate(100) if damage == "truncated" else pages_file.write(b"damage")
        assert answer(server, FIRST) == answer(plain_server, FIRST)
        assert pages(server)[2] >= 7
        wait_until(lambda: "did not read back as it was written" in server.log())


def test_a_disk_without_room_loses_no_request(offloading, plain_server):
    with offloading() as (server, _):
        [worker] = children(server, "worker")
        worker.rlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        for prompt in (SECOND, FIRST):
            assert answer(server, prompt) == answer(plain_server, prompt)
        assert pages(server) == [0, 0, 7]
        wait_until(lambda: "cannot write a KV page" in server.log())


@pytest.mark.parametrize("flags", [[], ["--no-prefix-cache"]])
def test_preempted_sequences_are_offloaded_and_unchanged(tiny_moe, plain_server, tmp_path, flags):
    with serve(tiny_moe, *SMALL_POOL, "--offload-dir", tmp_path, *flags) as server:
        assert OpenStreams(server, 100).finish() == OpenStreams(plain_server, 100).finish()
        assert server.status().preemptions > 0
        assert pages(server)[0] > 0


def test_a_bad_size_is_refused(tiny_moe):
    result = amoeba("run", tiny_moe, "--raw", "--prompt", "a", "--kv-offload-size", "lots")
    assert result.returncode != 0
    assert "--kv-offload-size" in result.stderr
