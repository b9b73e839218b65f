"""The benchmarks' random models are what they claim, and their reports say what was measured."""

import dataclasses
import json
import math
import subprocess
from xml.etree import ElementTree

import gguf
import numpy as np
import pytest

from tests.support.logits import amoeba_logits
from tests.support.paths import ROOT
from tools.benchmark.model_file import read_model
from tools.benchmark.random_model import write_model
from tools.benchmark.results import Results
from tools.benchmark.shapes import RESIDUAL_GAIN, SHAPES


def test_random_model_reads_back(tmp_path):
    path = tmp_path / "model.gguf"
    write_model(path, dataclasses.replace(SHAPES["tiny"], hidden=512, vocab=300))
    reader = gguf.GGUFReader(path)
    assert reader.fields["qwen3moe.expert_count"].contents() == 16
    assert len(set(reader.fields["tokenizer.ggml.tokens"].contents())) == 300
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    weights = {name: gguf.dequantize(t.data, t.tensor_type) for name, t in tensors.items()}
    assert len(weights) == 3 + 2 * 12
    assert all(np.isfinite(values).all() for values in weights.values())

    for name, kind, shape, deviation in [
        ("token_embd", "Q4_K", (300, 512), 1),
        ("output", "Q6_K", (300, 512), 512**-0.5),
        ("blk.0.attn_v", "Q4_K", (128, 512), 512**-0.5),
        ("blk.1.attn_v", "Q6_K", (128, 512), 512**-0.5),
        ("blk.0.ffn_gate_inp", "F32", (16, 512), 512**-0.5),
        ("blk.0.ffn_up_exps", "Q4_K", (16, 256, 512), 512**-0.5),
        ("blk.1.ffn_down_exps", "Q6_K", (16, 512, 256), RESIDUAL_GAIN / 16),
    ]:
        values = weights[f"{name}.weight"]
        assert (tensors[f"{name}.weight"].tensor_type.name, values.shape) == (kind, shape)
        assert values.std() == pytest.approx(deviation, rel=0.05)
        assert abs(values.mean()) < 0.05 * deviation


@pytest.mark.parametrize(
    ("name", "parameters"),
    # As transformers counts them.
    [
        ("qwen3-30b-a3b", 30_532_122_624),
        ("deepseek-v2-lite", 15_706_484_224),
        ("gpt-oss-20b", 20_914_757_184),
        ("mixtral-8x7b", 46_702_792_704),
    ],
)
def test_shapes_are_those_of_the_real_models(name, parameters):
    assert sum(math.prod(tensor.shape) for tensor in SHAPES[name].tensors()) == parameters


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("shapes") / "tiny-2l.gguf"
    # Q4_K_M's mix of types would give the experts different sizes.
    mixtral = SHAPES["mixtral-8x7b"].architecture
    write_model(path, dataclasses.replace(SHAPES["tiny"], architecture=mixtral))
    return path


def test_a_step_reads_the_dense_weights_and_its_experts(tiny):
    sizes = {tensor.name: tensor.n_bytes for tensor in gguf.GGUFReader(tiny).tensors}
    model = read_model(tiny)
    assert (model.experts, model.routing) == (32, "random weights")
    everything = sum(sizes.values()) - sizes["token_embd.weight"]
    assert model.step_bytes(32) == everything
    assert model.step_bytes(31) == everything - 3 * sizes["blk.0.ffn_up_exps.weight"] / 16


def benchmark(*arguments):
    command = [ROOT / "tools" / "benchmark" / "run.sh", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def medians(tmp_path, *arguments):
    result = benchmark(*arguments, "--json", tmp_path / "report.json")
    assert result.returncode == 0, result.stderr
    measures = json.loads((tmp_path / "report.json").read_text())["measures"]
    return {name: measure["median"] for name, measure in measures.items()}


def plot_text(path):
    return " ".join(ElementTree.parse(path).getroot().itertext())


TIMINGS = """
echo 'version: 1 (abc)'
sleep 0.01
echo 'timings: prompt eval time =    2000.00 ms /     5 tokens'
echo 'timings:        eval time =       0.50 ms /     4 runs'
"""
# llama.cpp wins only at 16 streams. ik_llama.cpp decodes best with -rtr 1, and otherwise fails
# with -rtr.
FAKE_PROGRAMS = {
    "llama-completion": TIMINGS,
    "llama-batched-bench": """echo '{"n_kv_max": 1, "speed_pp": 10.0, "speed_tg": 50.0}'""",
    "llama-cli": TIMINGS,
    "llama-bench": TIMINGS
    + """case "$*" in *'-rtr 1'*) echo '"avg_ts": 100.0';; *) echo '"avg_ts": 80.0';; esac""",
    "llama-batched": """case "$*" in *-rtr*) exit 1;; esac
        echo 'main: decoded 192 tokens in 4.27 s, speed: 45.00 t/s'""",
}


@pytest.fixture
def peers(tmp_path):
    """The flags that name both. They list their runs in the file "runs"."""
    for name, body in FAKE_PROGRAMS.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$*" >>"${{0%/*}}/runs"\n{body}\n')
        (tmp_path / name).chmod(0o755)
    return ["--llama-cpp", tmp_path, "--ik-llama-cpp", tmp_path, "--ik-llama-cpp-version", "mine"]


def test_the_table_finds_the_faster_peer_and_resumes(tiny, peers, tmp_path):
    results = tmp_path / "table.json"
    command = ["table", tiny.parent, "--shapes", "tiny", "--results", results, *peers]
    result = benchmark(*command, "--rounds", 1)
    assert result.returncode == 0, result.stderr
    first = json.loads(results.read_text())
    assert len(first["samples"]) == 7
    assert first["settings"]["llama.cpp"] == "version: 1 (abc)"
    assert first["settings"]["ik_llama.cpp"] == "mine"
    for expected in ["| 100, ik_llama.cpp |", "| 2048, ik_llama.cpp |", "| 50, llama.cpp |"]:
        assert expected in result.stdout
    assert first["choices"]["tiny-2l"]["streams"]["ik_llama.cpp"] == {"flags": {}, "contends": True}
    assert results.with_suffix(".md").read_text() == result.stdout
    assert "decode, 16 streams" in plot_text(results.with_suffix(".svg"))

    (tmp_path / "runs").unlink()
    assert benchmark(*command, "--rounds", 2, "--rows", "prefill-512").returncode == 0
    [run] = [line for line in (tmp_path / "runs").read_text().splitlines() if "-m " in line]
    assert run.startswith("llama-bench ")
    turns = json.loads(results.read_text())["samples"]["prefill-512"]["tiny-2l"]
    assert (len(turns), turns[:1]) == (2, first["samples"]["prefill-512"]["tiny-2l"])


def test_results_of_other_settings_are_not_mixed_in(tmp_path):
    Results(tmp_path / "table.json", {"threads": 2}).save()
    with pytest.raises(ValueError, match="threads 2, not 4"):
        Results.resume(tmp_path / "table.json", {"threads": 4})


def test_ratios_are_within_turns_and_their_mean_is_geometric():
    results = Results(None, {})
    for ours, theirs in [(1, 8), (10, 20), (3, 9)]:
        results.add("a", "start-cold", {"Amoeba": ours, "slow": 99, "fast": theirs}, None)
    results.add("b", "start-cold", {"Amoeba": 4, "slow": 3, "fast": 5}, None)
    table = results.table()
    assert "| a | 3 s | 9, fast | 3.00 (2.00 to 8.00) |" in table
    assert "| start to first token, cold | 1.00 | 1.50 | 0.75 |" in table


def test_a_cold_start_is_compared_with_the_faster_peer(tiny, peers, tmp_path):
    found = medians(tmp_path, "oversize", tiny, "--new-tokens", 4, "--rounds", 1, *peers)
    assert found["llama.cpp, decode (tok/s)"] == pytest.approx(8000)
    assert found["ik_llama.cpp, first token (s)"] > 0
    ratio = found["decode, Amoeba's speed / the faster peer's"]
    assert ratio == pytest.approx(found["Amoeba, decode (tok/s)"] / 8000)


def test_overlap_counts_each_missed_expert_once(tiny, tmp_path):
    cases = ["--cases", "decode-8", "--balance", "decode-8"]
    found = medians(tmp_path, "overlap", tiny, *cases, "--flags=--no-prefetch")
    assert found["decode-8, steps"] == 8
    assert found["decode-8, reads of a missed expert"] == 1
    longer = max(found["decode-8, compute (s)"], found["decode-8, disk (s)"])
    assert found["decode-8, run / the longer"] == pytest.approx(found["decode-8, run (s)"] / longer)
    assert 0 <= found["decode-8 in balance, experts cached (%)"] < 100


def test_the_plot_of_budgets_says_whose_routing_it_shows(tiny, tmp_path):
    sizes = ["--fractions", 40, 80, "--prompt-tokens", 8, "--new-tokens", 2]
    found = medians(tmp_path, "memory", tiny, *sizes, "--plot", tmp_path / "plot.svg")
    peaks = [value for name, value in found.items() if name.endswith("peak / budget")]
    assert 1 > peaks[0] > peaks[1] > 0
    assert "tiny-2l, random weights" in plot_text(tmp_path / "plot.svg")


def test_a_widened_model_is_larger_and_has_the_same_bits(tiny, tmp_path):
    wide = tmp_path / "wide.gguf"
    assert benchmark("widen", tiny, wide, "--times", 3).returncode == 0
    assert read_model(wide).expert_bytes == 3 * read_model(tiny).expert_bytes
    assert np.array_equal(*(amoeba_logits(model, range(80), "cpu") for model in (tiny, wide)))
    assert "exists already" in benchmark("widen", tiny, wide).stderr
