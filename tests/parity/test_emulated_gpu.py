"""`amoeba serve` with a worker whose GPU is the emulated one, of 1 GiB."""

import json
import re
import shutil

import pytest

from tests.support.paths import AMOEBA, BIN
from tests.support.sandbox import sandbox
from tests.support.server import amoeba, serve, wait_until
from tests.support.streams import EXACT, GREEDY, bits


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """A copy of the command, which finds the emulated worker beside it."""
    folder = tmp_path_factory.mktemp("programs")
    (folder / "amoeba-worker").symlink_to(BIN / "tests" / "programs" / "emulated_worker")
    (folder / "amoeba-coordinator").symlink_to(BIN / "coordinator" / "amoeba-coordinator")
    return shutil.copy(AMOEBA, folder)


def answer(server):
    return bits(server.generate([[5, 6, 7]], max_new_tokens=4, **GREEDY, **EXACT))


def test_the_gpu_is_chosen_and_its_slots_change_nothing(tiny_moe, program):
    with serve(tiny_moe, "--max-batch-size", 2, command=[program]) as server:
        expected = answer(server)
        assert [worker.device for worker in server.status().workers] == ["cuda:0"]
    flags = ["--max-batch-size", 2, "--expert-slots", 1]
    with serve(tiny_moe, *flags, command=[program]) as server:
        assert answer(server) == expected

        def cache():
            status = json.loads(amoeba("status", "--server", server.address, "--json").stdout)
            return status["workers"][0]["cache"]["bytes_copied"] and status["workers"][0]["cache"]

        figures = wait_until(cache)
        assert (figures["slots"], figures["host_slots"]) == (1, 16)
    with serve(tiny_moe, *flags, "--gpu-misses", "split", command=[program]) as server:
        tokens, _ = answer(server)
        assert tokens == expected[0]


def test_the_device_budget_is_checked_and_a_refusal_names_the_least(tiny_moe, program):
    def run(budget):
        flags = ["--prompt", "a", "--max-new-tokens", 1, "--device-memory", budget]
        return amoeba("run", tiny_moe, *flags, program=program)

    assert "is free on the GPU" in run("2GiB").stderr
    least = int(re.search(r"at least (\d+) MiB of device memory", run("1MiB").stderr)[1])
    assert run(f"{least - 1}MiB").returncode == 1
    assert run(f"{least}MiB").returncode == 0


def test_without_a_gpu_auto_says_that_it_uses_the_cpu(tiny_moe):
    flags = ["--prompt", "a", "--max-new-tokens", 1, "--device-memory", "900TiB"]
    result = amoeba("run", tiny_moe, *flags, env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert (result.returncode, result.stderr.count("Using the CPU: ")) == (0, 1)


@pytest.mark.parametrize("megabytes", [64, 128])
def test_a_small_dev_shm_is_named_at_start_with_what_two_gpus_need(tiny_moe, tmp_path, megabytes):
    # This worker finds two GPUs, and then gives up.
    script = f"#!/bin/sh\n[ $1 = --list-gpus ] && printf '%s {1 << 30} GPU\\n' 0 1 || exit 2\n"
    (tmp_path / "amoeba-worker").write_text(script)
    (tmp_path / "amoeba-worker").chmod(0o755)
    (tmp_path / "amoeba-coordinator").symlink_to(BIN / "coordinator" / "amoeba-coordinator")
    bwrap, *options = sandbox()
    options += ["--bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    options += ["--size", megabytes << 20, "--tmpfs", "/dev/shm", shutil.copy(AMOEBA, tmp_path)]
    messages = amoeba(*options, "run", tiny_moe, program=bwrap).stderr
    assert "while starting" in messages
    assert messages.startswith("/dev/shm has 64") == (megabytes == 64)
    assert ("NCCL may need 80" in messages) == (megabytes == 64)


def test_prepare_runs_the_kernels_that_it_tunes_and_saves_no_hot_set(tiny_moe, program, tmp_path):
    flags = ["--offload-dir", tmp_path, "--quantize", 4, "--max-batch-size", 2]
    result = amoeba("prepare", tiny_moe, *flags, "--max-batch-tokens", 2, program=program)
    assert "cuda:0" in result.stderr and "The kernels are tuned" in result.stderr
    assert [f"{path}\n" for path in tmp_path.iterdir()] == [result.stdout]


@pytest.mark.parametrize(("slots", "used"), [(16, [1]), (8, [1, 2]), (2, [0, 1, 2])])
def test_the_default_is_the_fewest_gpus_that_hold_the_model(tiny_moe, tmp_path, slots, used):
    # This worker lists three GPUs, and plans for each from its size.
    gpus = "".join(f"{ordinal} {size << 30} GPU\\n" for ordinal, size in enumerate([4, 6, 5]))
    script = f"""#!/bin/sh
        [ $1 = --list-gpus ] && printf '{gpus}' && exit
        exec '{BIN}/worker/amoeba-worker' "$@" --described-gpu"""
    (tmp_path / "amoeba-worker").write_text(script)
    (tmp_path / "amoeba-worker").chmod(0o755)
    (tmp_path / "amoeba-coordinator").symlink_to(BIN / "coordinator" / "amoeba-coordinator")
    flags = ["--json", "--expert-slots", slots]
    result = amoeba("plan", tiny_moe, *flags, program=shutil.copy(AMOEBA, tmp_path))
    devices = [worker["device"] for worker in json.loads(result.stdout)["workers"]]
    assert devices == [f"cuda:{ordinal}" for ordinal in used]
