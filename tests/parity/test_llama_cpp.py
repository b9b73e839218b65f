"""Each GGUF architecture gives llama.cpp's logits on the same tiny file."""

import subprocess

import gguf
import numpy as np
import pytest

from tests.checkpoints import FAMILIES, WRITTEN_FAMILIES, make_tiny, write_gguf
from tests.checkpoints.quantised import store_as_mxfp4
from tests.support.logits import TOLERANCE, amoeba_logits, reference, typical_error, worst_error
from tests.support.paths import environment

# llama.cpp takes text, and none of these characters merges with another.
IDS = range(ord("!"), ord("a"))

# Where a family's tiny model has what llama.cpp computes differently from the published code.
OVERRIDES = {
    "mistral": {"sliding_window": None},
    "deci": {"rope_parameters": None, "max_position_embeddings": 512},
    # llama.cpp gives this epsilon to the norms within latent attention too.
    "deepseek_v2": {"rms_norm_eps": 1e-6},
    "deepseek_v3": {"rms_norm_eps": 1e-6},
    "glm4_moe_lite": {"rms_norm_eps": 1e-6},
    "gpt_oss": {"rope_parameters": FAMILIES["gpt_oss"]["rope_parameters"] | {"truncate": True}},
}


@pytest.fixture(scope="module")
def llama_cpp():
    """Gives llama.cpp's logits for a file and some tokens."""
    program = environment("llama") / "bin" / "llama-results"

    def logits(model, tokens):
        output = model.with_suffix(".results")
        command = [program, "--model", model, "--output", output]
        command += ["--prompt", bytes(tokens).decode(), "--no-escape", "--ctx-size", "256"]
        command += ["--threads", "1", "--device", "none", "--flash-attn", "off", "--fit", "off"]
        # It hands larger batches to BLAS, which leaves the inputs of quantised weights unrounded.
        command += ["--ubatch-size", "16"]
        subprocess.run(command, check=True)
        results = {tensor.name: tensor.data for tensor in gguf.GGUFReader(output).tensors}
        assert results["tokens"].tolist() == tokens
        return np.array(results["logits"]).reshape(len(tokens), -1)

    return logits


@pytest.mark.parametrize("family", WRITTEN_FAMILIES)
def test_logits_equal_those_of_llama_cpp(family, llama_cpp, tmp_path):
    folder = make_tiny(family, tmp_path / "model", **OVERRIDES.get(family, {}))
    tokens, exact = reference(folder, IDS)

    floats = write_gguf(folder, tmp_path / "F32.gguf")
    theirs = llama_cpp(floats, tokens)
    assert worst_error(theirs, exact) <= TOLERANCE, "the file is not what llama.cpp expects"
    assert worst_error(amoeba_logits(floats, tokens, "cpu"), theirs) <= TOLERANCE

    quantised = write_gguf(folder, tmp_path / "Q8_0.gguf", weight_type="Q8_0")
    theirs = llama_cpp(quantised, tokens)
    ours = amoeba_logits(quantised, tokens, "cpu")
    assert typical_error(ours, theirs) <= typical_error(theirs, exact)


def test_mxfp4_experts_err_no_more_than_in_llama_cpp(llama_cpp, tmp_path):
    source = make_tiny("gpt_oss", tmp_path / "model", **OVERRIDES["gpt_oss"])
    published, rounded = store_as_mxfp4(source, tmp_path)
    converted = write_gguf(source, tmp_path / "model.gguf", mxfp4_experts=True)
    tokens, exact = reference(rounded, IDS)
    inherent = typical_error(llama_cpp(converted, tokens), exact)  # From its 8-bit inputs.
    for model in (published, converted):
        assert typical_error(amoeba_logits(model, tokens, "cpu"), exact) <= 1.25 * inherent


def test_fused_qkv_in_q8_0_equals_the_three_apart(llama_cpp, tmp_path):
    folder = make_tiny("qwen2", tmp_path / "model")
    tokens, exact = reference(folder, IDS)
    apart = write_gguf(folder, tmp_path / "apart.gguf", weight_type="Q8_0")
    fused = write_gguf(
        folder, tmp_path / "fused.gguf", weight_type="Q8_0", fused_qkv=["weight", "bias"]
    )
    ours, theirs = amoeba_logits(fused, tokens, "cpu"), llama_cpp(fused, tokens)
    assert np.array_equal(ours, amoeba_logits(apart, tokens, "cpu"))
    assert typical_error(ours, theirs) <= typical_error(theirs, exact)
