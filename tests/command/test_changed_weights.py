"""No store, worker or read ever stands in for weights that differ, in however few values."""

import json
import os
import resource
import shutil
import struct

import grpc
import numpy as np
import pytest

from tests.support.server import amoeba, ready_workers, serve, wait_until
from tests.support.stores import contents, logits, prepare, refusal, try_prepare
from tests.support.streams import batch_bits
from tests.support.web import COMPLETIONS, receive, send

ASK = ["--raw", "--prompt", "Hi", "--max-new-tokens", 8, "--ignore-eos", "--threads", 1]
WEIGHTS = "model.safetensors"
READING = "reading all of"


@pytest.fixture(autouse=True)
def user_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AMOEBA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def model(tiny_moe, tmp_path):
    return shutil.copytree(tiny_moe, tmp_path / "model")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "offload"


@pytest.fixture(scope="module")
def tuned(tiny_moe, tmp_path_factory):
    return change_one_weight(shutil.copytree(tiny_moe, tmp_path_factory.mktemp("tuned") / "model"))


@pytest.fixture(scope="module")
def answers(tiny_moe, tuned):
    """What the model says before and after `change_one_weight`."""
    before, after = (run(it).stdout for it in (tiny_moe, tuned))
    assert before != after
    return before, after


def run(*arguments):
    result = amoeba("run", *arguments, *ASK)
    assert result.returncode == 0
    return result


def overwrite(path, offset, data):
    """Leaves the file's inode, size and modification time as they were."""
    times = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def change_one_weight(model):
    """In the embedding of "i", far from the middle rows that the fingerprint samples."""
    data = (model / WEIGHTS).read_bytes()
    [length] = struct.unpack_from("<Q", data)
    embedding = json.loads(data[8 : 8 + length])["model.embed_tokens.weight"]
    offset = 8 + length + embedding["data_offsets"][0] + 4 * ord("i") * embedding["shape"][1]
    overwrite(model / WEIGHTS, offset, struct.pack("<f", 50))
    return model


def strip_manifest(store, **changes):
    """Leaves the fields that the first release wrote."""
    path = store / "amoeba-store.json"
    manifest = json.loads(path.read_text())
    fields = ["source", "bits", "bytes", "files", "tensors", "seal"]
    path.write_text(
        json.dumps({field: manifest[field] for field in fields} | {"version": 1} | changes)
    )


def test_a_checkpoint_changed_in_place_gets_its_own_answers(model, folder, answers):
    old = prepare(model, folder)
    before = contents(old)
    change_one_weight(model)
    result = run(model, "--offload-dir", folder)
    assert result.stdout == answers[1] and "other weights than the checkpoint" in result.stderr

    new = prepare(model, folder)
    assert new != old and new.name.startswith(old.name) and contents(old) == before
    result = run(model, "--offload-dir", folder)
    assert result.stdout == answers[1] and f"Using the store {new}\n" in result.stderr
    assert READING not in result.stderr


def test_a_quantised_store_of_older_weights_is_refused(model, folder):
    prepare(model, folder, "--quantize", 8)
    change_one_weight(model)
    message = refusal("run", model, "--offload-dir", folder, "--quantize", 8, *ASK)
    assert "other weights" in message and "amoeba prepare" in message


def test_an_interrupted_store_keeps_no_matrix_of_older_weights(model, tuned, folder, tmp_path):
    expected = prepare(tuned, tmp_path / "expected")
    size = (expected / "weights.dat").stat().st_size
    store = folder / expected.name
    store.mkdir(parents=True)
    (store / "weights.dat").write_bytes(bytes(size))

    def interrupt(limit):
        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        assert try_prepare(model, folder, "--threads", 1, preexec_fn=limit_files).returncode == 1

    interrupt(size // 2)
    change_one_weight(model)
    interrupt(20_000)  # After the manifest, and before the changed row.
    assert prepare(model, folder) == store
    for name in ("weights.dat", "weights.sums"):
        assert contents(store)[name] == contents(expected)[name]


def test_fine_tunes_share_a_folder_and_copies_keep_their_store(tiny_moe, tuned, model, folder):
    def start(source):
        log = run(source, "--offload-dir", folder, "--quantize", 8).stderr
        return [store for store in stores if f"Using the store {store}\n" in log], READING in log

    stores = [prepare(source, folder, "--quantize", 8) for source in (tiny_moe, tuned)]
    assert start(tiny_moe) == (stores[:1], False)
    assert start(tuned) == (stores[1:], False)
    assert start(model) == (stores[:1], True)
    assert start(model.rename(model.with_name("moved"))) == (stores[:1], False)
    (model.with_name("moved") / WEIGHTS).touch()
    result = try_prepare(model.with_name("moved"), folder, "--quantize", 8)
    assert result.stdout == f"{stores[0]}\n" and " 0 B of them written" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--quantize", 4]])
def test_a_store_of_the_first_release_opens_and_is_compared(flags, model, tuned, folder):
    store = prepare(model, folder, *flags)
    expected = logits(store)
    # As when a later release reads one of the model's settings otherwise.
    strip_manifest(store, seal="00000000")
    assert np.array_equal(logits(store), expected)
    logs = [run(model, "--offload-dir", folder, *flags).stderr for _ in range(2)]
    assert all("Using the store" in log for log in logs)
    assert [READING in log for log in logs] == [True, False]
    assert "other weights" in amoeba("run", tuned, "--offload-dir", folder, *flags, *ASK).stderr
    assert " 0 B of them written" in try_prepare(model, folder, *flags).stderr


def test_a_damaged_memo_is_not_believed(tiny_moe, tuned, model, folder):
    prepare(tiny_moe, folder)
    run(model, "--offload-dir", folder)
    [memo] = folder.glob("*.digest-*")
    run(tuned, "--offload-dir", folder)
    [other] = set(folder.glob("*.digest-*")) - {memo}
    shutil.copy(memo, other)
    assert "other weights" in run(tuned, "--offload-dir", folder).stderr


def test_a_plan_compares_no_weights(tiny_moe, model, folder):
    store = prepare(tiny_moe, folder, "--quantize", 4)
    rates = ["--memory-bandwidth", 10, "--arithmetic-rate", 1, "--disk-bandwidth", 1]
    result = amoeba("plan", model, "--offload-dir", folder, "--quantize", 4, *rates)
    assert result.returncode == 0 and list(folder.iterdir()) == [store]


def test_only_workers_with_the_same_weights_join(
    tiny_moe, tuned, model, folder, plain_server, user_cache
):
    with serve(model, "--threads", 1, "--workers", 2) as server:
        assert READING not in server.log() and not user_cache.exists()
        # The server still has the files that it started with.
        os.replace(shutil.copy(tuned / WEIGHTS, model / "new"), model / WEIGHTS)
        join = ["--join", server.address, "--threads", 1]
        for other in (model, prepare(tuned, folder)):
            with pytest.raises(RuntimeError, match="other weights"), serve(other, *join):
                pass
        for same in (tiny_moe, prepare(tiny_moe, folder)):
            with serve(same, *join):
                ready_workers(server, 3)
                assert batch_bits(server, 4) == batch_bits(plain_server, 4)
            ready_workers(server, 2)
        with serve(tiny_moe, *join) as joiner:
            assert READING not in joiner.log()
        assert server.log().count(READING) == 1


def test_a_restarted_worker_must_have_the_served_weights(model):
    def kill_worker():
        [worker] = ready_workers(server, 1)
        os.kill(worker.pid, 9)
        return worker.pid

    with serve(model, "--threads", 1) as server:
        (model / WEIGHTS).chmod(0o600)
        ready_workers(server, 1, without=kill_worker())
        change_one_weight(model)
        first = kill_worker()

        def refused_or_serving():
            workers = server.status().workers
            return "other weights" in server.log() or any(it.pid != first for it in workers)

        wait_until(refused_or_serving)
        assert "other weights" in server.log()


CHANGES = {
    "overwritten": lambda path: overwrite(path, path.stat().st_size // 2, bytes(100_000)),
    "truncated": lambda path: os.truncate(path, 4096),
}


@pytest.mark.parametrize(
    ("change", "stored", "flags"),
    [
        ("overwritten", False, ["--expert-slots", 2]),
        ("overwritten", True, ["--expert-slots", 2]),
        ("truncated", False, ["--expert-slots", 2, "--workers", 2]),
    ],
)
def test_a_file_that_changes_while_it_is_served_is_named(change, stored, flags, model, folder):
    served = prepare(model, folder) if stored else model
    path = served / ("weights.dat" if stored else WEIGHTS)
    with serve(served, "--threads", 1, "--no-prefix-cache", *flags) as server:
        expected = batch_bits(server, 4)
        pids = {worker.pid for worker in server.status().workers}
        path.chmod(0o600)
        os.link(path, folder.with_name("link"))
        if stored:
            (model / "chat_template.jinja").write_text("newer")
            assert prepare(model, folder) == served
        assert batch_bits(server, 4) == expected
        CHANGES[change](path)
        with pytest.raises(grpc.RpcError) as error:
            batch_bits(server, 4)
        assert str(path) in error.value.details() and "has changed" in error.value.details()
        assert {worker.pid for worker in server.status().workers} == pids


def test_a_store_keeps_the_name_of_its_source(tiny_moe, folder):
    store = prepare(tiny_moe, folder)
    with serve(store, "--threads", 1) as server:
        _, models = receive(send(server.url, "/v1/models"))
        assert models["data"][0]["id"] == str(tiny_moe)
        for name, status in [(tiny_moe, 200), (store, 200), (folder, 404)]:
            body = {"model": str(name), "prompt": "Hi", "max_tokens": 1}
            assert receive(send(server.url, COMPLETIONS, body))[0] == status
