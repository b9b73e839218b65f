"""Tensor and pipeline parallelism give one worker's bits, in less memory, and survive losses."""

import json
import re
import subprocess

import psutil
import pytest

from tests.checkpoints import ALL_FAMILIES, FAMILIES, make_tiny
from tests.support.paths import BIN, REAL_MOE, real_model
from tests.support.server import amoeba, children, ready_workers, serve, wait_until
from tests.support.stores import prepare, refusal
from tests.support.streams import EXACT, GREEDY, OpenStreams, batch_bits, bits

TENSOR = ["--tensor-parallel-size", 2]
PIPELINE = ["--pipeline-parallel-size", 2]
LAYOUTS = {"tensor": TENSOR, "pipeline": PIPELINE, "both": TENSOR + PIPELINE}
SIZES = ["1x1", "2x1", "4x1", "1x2", "1x3"]


def with_three_layers(settings):
    """The overrides that add a layer like the last to a family that has two."""
    if "text_config" in settings:
        return {"text_config": settings["text_config"] | with_three_layers(settings["text_config"])}
    if settings.get("num_hidden_layers", 2) > 2:
        return {}
    lists = {name: [*it, it[-1]] for name, it in settings.items() if isinstance(it, list)}
    return {"num_hidden_layers": 3} | {name: it for name, it in lists.items() if len(it) == 3}


def digests(model, backend, tokens, sizes):
    """A line for each of `sizes`, from a whole cluster in one process."""
    command = [BIN / "tests" / "programs" / "layout_digests", model, backend, str(tokens), *sizes]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert len(set(lines[0].split())) == 4
    return dict(zip(sizes, lines, strict=True))


def assert_all_equal(lines):
    assert lines == dict.fromkeys(lines, lines["1x1"])


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_every_family_keeps_its_bits_on_a_cpu_and_in_the_emulation(family, tmp_path):
    deeper = with_three_layers(FAMILIES[family]) if family in FAMILIES else {}
    model = make_tiny(family, tmp_path, **deeper)
    # With three ranks, neither the heads nor the rows divide.
    assert_all_equal(digests(model, "cpu", 70, [*SIZES, "3x1", "2x3"]))
    assert_all_equal(digests(model, "cuda", 2, SIZES))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_processes_give_the_same_bits_from_a_store_and_one_slot(tiny_moe, layout, tmp_path):
    store = prepare(tiny_moe, tmp_path, "--quantize", 8)
    with serve(store, "--threads", 1) as alone:
        expected = batch_bits(alone)
    with serve(store, *LAYOUTS[layout], "--threads", 1, "--expert-slots", 1) as server:
        assert batch_bits(server) == expected
        parts = [worker.part for worker in server.status().workers]
        assert len(set(parts)) == len(parts) == len(LAYOUTS[layout])


def test_a_tensor_rank_notices_damage_to_a_store(tiny_moe, tmp_path):
    store = prepare(tiny_moe, tmp_path)
    weights = max(store.iterdir(), key=lambda path: path.stat().st_size)
    weights.chmod(0o644)
    data = bytearray(weights.read_bytes())
    data[100] ^= 1
    weights.write_bytes(data)
    assert "fails its checksum" in refusal("run", store, *TENSOR, "--prompt", "Hi")


def test_the_real_model_keeps_its_bits_in_half_the_memory():
    model = real_model(REAL_MOE)
    context = ["--max-seq-length", 2048, "--max-batch-size", 1]

    def answer(*flags):
        with serve(model, *context, *flags) as server:
            return bits(server.generate(["The sky is"], max_new_tokens=4, **GREEDY, **EXACT))

    def held(*flags):
        plan = ["plan", model, "--json", "--memory-bandwidth", 10, "--arithmetic-rate", 1]
        [worker, *_] = json.loads(amoeba(*plan, *context, *flags).stdout)["workers"]
        return worker["host"]["dense_weight_bytes"], worker["host"]["kv_bytes"]

    assert answer(*TENSOR, *PIPELINE, "--threads", 1) == answer("--workers", 1)
    for part, whole in zip(held(*TENSOR), held("--workers", 1), strict=True):
        assert 0.45 < part / whole <= 0.55


def test_sizes_that_cannot_work_are_refused_with_those_that_can(tiny_moe):
    run = ["run", tiny_moe, "--prompt", "Hi"]
    assert "only sizes from 1 to 2" in refusal(*run, "--pipeline-parallel-size", 3)
    assert "need 4 workers, not 2" in refusal(*run, *TENSOR, *PIPELINE, "--workers", 2)
    assert "no stage sees all layers" in refusal(*run, *PIPELINE, "--trace-routing", "unused")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_streams_outlive_a_worker_that_is_restarted(tiny_moe, undisturbed, layout):
    with serve(tiny_moe, *LAYOUTS[layout], "--threads", 1) as server:
        victim = children(server, "worker")[-1]
        streams = OpenStreams(server, frozen=victim)
        victim.kill()
        assert streams.finish() == undisturbed
        ready_workers(server, len(LAYOUTS[layout]), without=victim.pid)


@pytest.mark.parametrize("layout", ["tensor", "pipeline"])
def test_a_survivor_takes_the_whole_model_until_another_joins(tiny_moe, undisturbed, layout):
    def team_size():
        status = server.status()
        return status.tensor_parallel_size * status.pipeline_parallel_size

    one = ["--workers", 1, "--threads", 1]
    with serve(tiny_moe, *LAYOUTS[layout], "--threads", 1, "--replacement-wait", 0) as server:
        with serve(tiny_moe, "--join", server.address, *one):
            assert [worker.state for worker in server.status().workers].count("standby") == 1
        # Stopped, the launcher replaces nobody.
        launcher = psutil.Process(server.process.pid)
        launcher.suspend()
        try:
            victim = psutil.Process(ready_workers(server, 2)[0].pid)
            streams = OpenStreams(server, frozen=victim)
            victim.kill()
            assert streams.finish() == undisturbed
            assert team_size() == 1
        finally:
            launcher.resume()
        wait_until(lambda: team_size() == 2)
        assert OpenStreams(server).finish() == undisturbed


def test_plan_compares_the_layouts_and_shows_the_one_that_serve_takes():
    model = real_model(REAL_MOE)
    rates = ["--workers", 2, "--memory-bandwidth", 30, "--arithmetic-rate", 0.5]
    slow_link = ["--network-bandwidth", 0.125, "--network-latency", 0.5]

    def plan(*flags):
        result = json.loads(amoeba("plan", model, "--json", *rates, *flags).stdout)
        sizes = result["tensor_parallel_size"], result["pipeline_parallel_size"]
        return sizes, [layout["decode"] for layout in result["layouts"]]

    sizes, (experts, tensor, pipeline) = plan()
    assert sizes == (2, 1)
    assert tensor > experts > pipeline
    sizes, (experts, tensor, pipeline) = plan(*slow_link)
    assert sizes == (1, 2)
    assert pipeline > max(experts, tensor)
    assert re.search(r"2 x 1 .* the plan above", amoeba("plan", model, *rates).stdout)
    with serve(model, "--workers", 2, "--max-seq-length", 256, any_layout=True) as server:
        assert server.status().tensor_parallel_size == 2
    with serve(model, "--workers=2", "--rebalance-steps=9", any_layout=True) as server:
        assert server.status().tensor_parallel_size == 1
