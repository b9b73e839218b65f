"""Recent families give transformers' logits as published, and through llama.cpp's converter."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.checkpoints import load_reference
from tests.checkpoints.published import publish, rewrite
from tests.checkpoints.quantised import round_to_mxfp4
from tests.checkpoints.recent import RECENT
from tests.support.logits import TOLERANCE, amoeba_logits, check, reference, typical_error
from tests.support.paths import ROOT
from tests.support.stores import logits, prepare

PHI_MSCALE = math.sqrt(1 + math.log(8) / math.log(512))
# Where a tiny model has what GGUF does not record, this has the value of the published one.
AS_PUBLISHED = {
    "llama4_text": {
        "num_hidden_layers": 4,
        "no_rope_layer_interval": 4,
        "attention_chunk_size": 8192,
        "floor_scale": 8192,
        "max_position_embeddings": 16384,
        "attn_scale": 0.1,
    },
    "minimax_m3_vl_text": {"swiglu_limit": 7.0},
    "mistral4": {
        "rope_parameters": RECENT["mistral4"]["rope_parameters"]
        | {"original_max_position_embeddings": 128, "factor": 4.0}
    },
    "phimoe": {
        "router_jitter_noise": 0.01,
        "rope_parameters": RECENT["phimoe"]["rope_parameters"]
        | {"short_mscale": PHI_MSCALE, "long_mscale": PHI_MSCALE},
    },
}
MODELS = {family: (family, AS_PUBLISHED.get(family, {})) for family in RECENT}


def fp4_experts(config, tensors, *, rounded=False):
    """DeepSeek-V4's converter takes experts only as they are published."""
    for name in [name for name in tensors if ".experts." in name]:
        exponents, nibbles, values = round_to_mxfp4(tensors[name])
        pairs = (nibbles[..., ::2] | nibbles[..., 1::2] << 4).flatten(-2)
        tensors[name] = values if rounded else pairs.view(torch.int8)
        if not rounded:
            tensors[name.replace(".weight", ".scale")] = exponents[..., 0].view(
                torch.float8_e8m0fnu
            )
    return tensors


@pytest.fixture(scope="module")
def forms(tiny, tmp_path_factory):
    """By family: the folder for transformers, the published one, and the converter's file."""
    root = tmp_path_factory.mktemp("forms")
    sources = {family: tiny(family) for family in RECENT}
    sources["deepseek_v4"] = rewrite(
        tiny("deepseek_v4"), root / "rounded", lambda *it: fp4_experts(*it, rounded=True)
    )
    published = {family: publish(source, root / family) for family, source in sources.items()}
    inputs = {
        family: rewrite(
            folder,
            root / f"{family} input",
            fp4_experts if family == "deepseek_v4" else lambda _, it: it,
        )
        for family, folder in published.items()
    }
    subprocess.run(
        [sys.executable, "-m", "tests.checkpoints.convert", *inputs.values()], cwd=ROOT, check=True
    )
    return {
        family: (sources[family], published[family], inputs[family] / "model.gguf")
        for family in RECENT
    }


@pytest.mark.parametrize("family", RECENT)
def test_published_names(family, forms):
    source, published, _ = forms[family]
    check(published, source, ["cpu"])


@pytest.mark.parametrize("family", RECENT)
def test_converted_file_and_its_store(family, forms, tmp_path):
    source, _, converted = forms[family]
    failure = converted.with_name("error.txt")
    assert not failure.exists(), failure.read_text()
    check(converted, source, ["cpu"])
    assert (logits(prepare(converted, tmp_path)) == logits(converted)).all()


def test_converted_llama_4_starts_a_new_chunk_where_the_published_one_does(forms):
    source, _, converted = forms["llama4_text"]
    chunk = AS_PUBLISHED["llama4_text"]["attention_chunk_size"]
    model = load_reference(source)
    model.set_attn_implementation("sdpa")
    tokens = torch.randint(256, (chunk + 60,), generator=torch.Generator().manual_seed(0))
    expected = model(tokens[None]).logits[0, chunk:].numpy()
    ours = amoeba_logits(converted, tokens.tolist(), "cpu")[chunk:]
    # So many tokens cannot all avoid a close choice of experts.
    assert np.median(np.abs(ours - expected).max(axis=1)) <= TOLERANCE * expected.std()


def test_fp4_experts_of_deepseek_v4_err_only_by_their_8_bit_inputs(forms, tmp_path):
    source, published, _ = forms["deepseek_v4"]
    tokens, exact = reference(source)
    ours = amoeba_logits(rewrite(published, tmp_path / "fp4", fp4_experts), tokens, "cpu")
    # Each rounding errs by about a 200th of a value.
    assert typical_error(ours, exact) < 0.02 * typical_error(0 * exact, exact)
