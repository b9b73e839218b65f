"""Which store of an offload folder is used, what spoils one, and warm starts."""

import contextlib
import fcntl
import json
import os
import random
import re
import resource
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest

from tests.checkpoints import make_tiny
from tests.support.paths import AMOEBA
from tests.support.server import amoeba, ready_workers, serve, wait_until
from tests.support.stores import BLOCK, contents, logits, prepare, refusal, try_prepare
from tests.support.streams import batch_bits

ASK = ["--prompt", "Hi", "--max-new-tokens", 8, "--ignore-eos", "--threads", 1]


@pytest.fixture(scope="module")
def whole(tiny_moe, tmp_path_factory):
    return prepare(tiny_moe, tmp_path_factory.mktemp("whole"))


@pytest.fixture
def store(whole, tmp_path):
    """A store of `tiny_moe` that may be spoilt, in the offload folder `tmp_path`."""
    return shutil.copytree(whole, tmp_path / whole.name)


@pytest.fixture(scope="module")
def answer(tiny_moe):
    return amoeba("run", tiny_moe, *ASK).stdout


def test_serve_uses_the_store_of_the_precision_that_was_asked_for(tiny_moe, plain_server, tmp_path):
    def results(*arguments):
        with serve(*arguments, "--threads", 1) as server:
            [worker] = server.status().workers
            files = {path.resolve() for path in Path(f"/proc/{worker.pid}/fd").iterdir()}
            stores = [path.parent for path in files if path.name == "weights.dat"]
            return stores, batch_bits(server, 4), server.log()

    exact = batch_bits(plain_server, 4)
    shared = [tiny_moe, "--offload-dir", tmp_path]
    small = prepare(tiny_moe, tmp_path, "--quantize", 4)
    stores, bits, log = results(*shared)
    assert (stores, bits) == ([], exact) and "add --quantize 4" in log
    assert results(*shared, "--quantize", 4)[:2] == results(small)[:2] != ([small], exact)
    full = prepare(tiny_moe, tmp_path)
    assert results(*shared)[:2] == ([full], exact)

    message = refusal("run", *shared, "--quantize", 8, *ASK)
    absent = prepare(tiny_moe, tmp_path, "--quantize", 8)
    assert (
        str(absent) in message and f"({(absent / 'weights.dat').stat().st_size} bytes)" in message
    )
    with serve(small, "--threads", 1) as server:
        assert "other weights" in refusal("serve", full, "--join", server.address)


def test_the_source_keeps_its_say_over_the_chat_template(tiny_moe, store, tmp_path):
    model = shutil.copytree(tiny_moe, tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ raise_exception('newer') }}")
    message = refusal("run", model, "--offload-dir", tmp_path, *ASK)
    assert "Using the store" in message and "newer" in message
    assert "0 B of them written" in try_prepare(model, tmp_path).stderr
    assert "newer" in refusal("run", store, *ASK)


def assert_is_never_used(store, model, answer, *parts):
    result = amoeba("run", model, "--offload-dir", store.parent, *ASK)
    assert result.stdout == answer and "Using the store" not in result.stderr
    for part in (store, *parts):
        assert str(part) in result.stderr


def bytes_needed(store):
    own = ("amoeba-store.json", "lock")
    return f"({sum(len(data) for name, data in contents(store).items() if name not in own)} bytes)"


def test_an_interrupted_store_is_never_used_and_resumes(tiny_moe, whole, answer, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    size = (whole / "weights.dat").stat().st_size
    limit = size // 2
    store = tmp_path / whole.name
    # With its full size already, the file fails only when a write passes the limit.
    store.mkdir()
    (store / "weights.dat").write_bytes(bytes(size))
    result = try_prepare(tiny_moe, tmp_path, "--threads", 1, preexec_fn=limit_files)
    assert result.returncode == 1
    assert str(store) in result.stderr and bytes_needed(whole) in result.stderr
    assert_is_never_used(store, tiny_moe, answer, "unfinished", bytes_needed(whole))
    assert bytes_needed(whole) in refusal("run", store, *ASK)

    # As after a power cut, a matrix whose sum was written may itself be lost.
    with (store / "weights.dat").open("r+b") as file:
        file.write(bytes(100))
    written = re.search(r"([\d.]+) KiB of them written", try_prepare(tiny_moe, tmp_path).stderr)
    assert 0.4 * size < 1024 * float(written[1]) < 0.7 * size
    assert contents(store) == contents(whole)


def test_a_full_disk_is_named_with_the_bytes_needed_and_left_free(tiny_moe, whole, tmp_path):
    script = 'mount -t tmpfs -o size=200k none "$0" || exit 99; "$@"; echo $? $(du -sk "$0")'
    unshare = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if (
        not shutil.which("unshare")
        or not subprocess.run([*unshare, "true"], capture_output=True).stdout
    ):
        pytest.skip("this user may not make mount namespaces")
    result = amoeba(
        *unshare[1:], AMOEBA, "prepare", tiny_moe, "--offload-dir", tmp_path, program="unshare"
    )
    assert result.stdout.split()[:2] == ["1", "0"]
    for part in ("only 200.0 KiB free", str(tmp_path / whole.name), bytes_needed(whole)):
        assert part in result.stderr


def test_another_models_store_is_never_used_or_overwritten(tiny_moe, whole, answer, tmp_path):
    elsewhere = tmp_path / "other"
    other = prepare(make_tiny("mixtral", elsewhere, seed=1, max_position_embeddings=1024), tmp_path)
    result = amoeba("run", tiny_moe, "--offload-dir", tmp_path, *ASK)
    assert result.stdout == answer and "store" not in result.stderr

    misnamed = other.rename(tmp_path / whole.name)
    before = contents(misnamed)
    size = (whole / "weights.dat").stat().st_size
    assert_is_never_used(misnamed, tiny_moe, answer, "another model's", f"({size} bytes)")
    assert "another model's" in refusal("prepare", tiny_moe, "--offload-dir", tmp_path)
    assert contents(misnamed) == before

    # Without its manifest it passes for an interrupted one, but none of it is kept.
    (misnamed / "amoeba-store.json").unlink()
    assert contents(prepare(tiny_moe, tmp_path)) == contents(whole)


def test_a_future_store_is_never_used_or_overwritten(tiny_moe, store, answer):
    (store / "amoeba-store.json").write_text(json.dumps({"version": 4}))
    assert_is_never_used(store, tiny_moe, answer, "version 4")
    assert "version 4" in refusal("prepare", tiny_moe, "--offload-dir", store.parent)


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "a dense weight": lambda store: flip(store / "weights.dat", 0),
    "an expert": lambda store: flip(store / "weights.dat", -1),
    "short weights": lambda store: os.truncate(store / "weights.dat", 5 * BLOCK),
    "no weights": lambda store: (store / "weights.dat").unlink(),
    "a sum": lambda store: flip(store / "weights.sums", 0),
    "short sums": lambda store: os.truncate(store / "weights.sums", 12),
    "the tokenizer": lambda store: flip(store / "tokenizer.json", -1),
    "the manifest": lambda store: os.truncate(store / "amoeba-store.json", 100),
    "the manifest's fields": lambda store: (store / "amoeba-store.json").write_text("[]"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_gives_no_answer_and_is_repaired(damage, tiny_moe, whole, store):
    DAMAGE[damage](store)
    # A long prompt, which every expert sees.
    prompt = ["--prompt", bytes(range(32, 127)).decode() * 3, "--max-new-tokens", 1]
    for message in (refusal("run", store, *prompt), refusal("prepare", store)):
        assert f"the store {store} is damaged" in message
    assert contents(prepare(tiny_moe, store.parent)) == contents(whole)
    assert amoeba("prepare", store).stdout == f"{store}\n"


def test_a_damaged_manifest_is_refused_or_harmless(whole, store):
    manifest, rng = store / "amoeba-store.json", random.Random(0)
    intact, expected = manifest.read_bytes(), logits(whole)
    digits = [match.start() for match in re.finditer(rb"\d", intact)]
    outcomes = set()
    for place in rng.sample(digits, 25):
        manifest.write_bytes(
            intact[:place] + str(rng.randrange(10**6)).encode() + intact[place + 1 :]
        )
        outcomes.add(status := amoeba("prepare", store, "--device", "cpu").returncode)
        assert status == 1 or np.array_equal(logits(store), expected)
    assert outcomes == {0, 1}


def test_of_several_writers_one_writes_and_the_rest_wait(tiny_moe, whole, tmp_path):
    store = tmp_path / whole.name
    store.mkdir()
    command = [AMOEBA, "prepare", tiny_moe, "--offload-dir", tmp_path, "--device", "cpu"]
    with contextlib.ExitStack() as stack:
        with (store / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            writers = [
                subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(3)
            ]
            for writer in writers:
                stack.callback(writer.kill)
                assert "waiting for another process" in writer.stderr.readline()
            assert contents(store) == {"lock": b""}
        messages = [writer.communicate()[1] for writer in writers]
        assert [writer.returncode for writer in writers] == [0] * 3
    assert sum(", 0 B of them written" in message for message in messages) == 2
    assert contents(store) == contents(whole)


def test_flags_that_make_no_sense_are_named(tiny_moe, whole, tmp_path):
    (tmp_path / "link").symlink_to(tiny_moe)
    before = contents(tiny_moe)
    for verb in ("prepare", "run"):
        for folder in (tiny_moe, tmp_path / "link" / "new" / "folder"):
            assert "never written" in refusal(verb, tiny_moe, "--offload-dir", folder)
        assert "--offload-dir" in refusal(verb, tiny_moe, "--offload-dir", whole / "lock")
        assert "a store already" in refusal(verb, whole, "--offload-dir", tmp_path, "--quantize", 4)
        for flags in (["--quantize", 4], ["--offload-dir", tmp_path, "--quantize", 7]):
            result = amoeba(verb, tiny_moe, *flags)
            assert result.returncode == 2 and "--quantize" in result.stderr
    assert contents(tiny_moe) == before


def test_a_plan_needs_no_weights_beside_an_offload_folder(tiny_moe, tmp_path):
    (tmp_path / "model").mkdir()
    shutil.copy(tiny_moe / "config.json", tmp_path / "model")
    rates = ["--memory-bandwidth", 10, "--arithmetic-rate", 1, "--disk-bandwidth", 1]
    assert amoeba("plan", tmp_path / "model", "--offload-dir", tmp_path, *rates).returncode == 0


def test_without_a_gpu_there_is_nothing_to_tune(tiny_moe):
    result = amoeba("prepare", tiny_moe)
    assert (result.returncode, result.stdout) == (0, f"{tiny_moe}\n")
    assert "nothing to tune" in result.stderr


@pytest.mark.parametrize(("workers", "stages"), [(1, 1), (2, 1), (2, 2)])
def test_a_restart_reloads_the_hot_set_with_no_request(
    workers, stages, tiny_moe, plain_server, tmp_path
):
    # A wrong prefetch could leave a slot empty at the end.
    flags = ["--workers", workers, "--threads", 1, "--expert-slots", 3, "--no-prefetch"]
    flags += ["--pipeline-parallel-size", stages]
    assert amoeba("run", tiny_moe, *ASK[:-2], *flags, "--offload-dir", tmp_path).returncode == 0
    assert len(list(tmp_path.iterdir())) == workers
    with serve(tiny_moe, *flags, "--offload-dir", tmp_path) as server:
        wait_until(lambda: all(it.cache.resident == 3 for it in ready_workers(server, workers)))
        assert all(worker.cache.misses == 0 for worker in server.status().workers)
        for path in tmp_path.iterdir():
            path.unlink()
        assert batch_bits(server, 4) == batch_bits(plain_server, 4)
    assert len(list(tmp_path.iterdir())) == workers


def test_reads_are_spread_over_the_copies_of_a_store(tiny_moe, plain_server, tmp_path):
    folders = ["--offload-dir", tmp_path / "a", "--offload-dir", tmp_path / "b"]
    first = prepare(tiny_moe, *folders[1:])
    flags = [*folders, "--expert-slots", 2, "--threads", 1]
    second = tmp_path / "b" / first.name
    with serve(tiny_moe, *flags) as server:
        assert batch_bits(server, 4) == batch_bits(plain_server, 4)
        # A changed file fails the reads from it, which shows that there are some.
        (second / "weights.dat").touch()
        with pytest.raises(grpc.RpcError, match=str(second)):
            batch_bits(server, 4)
    shutil.rmtree(second)
    assert (
        f"No weights are read from {second.parent}"
        in amoeba("run", tiny_moe, *folders, *ASK).stderr
    )
