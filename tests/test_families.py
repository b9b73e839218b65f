"""Logits equal those of transformers, for every family, variant and way of storing a model."""

import functools
import json
import shutil
import subprocess
import tempfile
from unittest import mock

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch

from tests.checkpoints import FAMILIES, load_reference, make_tiny, write_gguf
from tests.paths import BIN

BACKENDS = ["reference", "cpu"]
# The prefill and the decoding each cross a page of the KV cache and pass the sliding window.
TOKENS, PREFILL = 100, 70

# A logit may be off by 32 roundings of a float16 key or value, relative to the logits' deviation.
TOLERANCE = 32 * 2**-11
# No such error may change a token's experts, so inputs avoid choices that are closer than this.
ROUTING_MARGIN = 0.05

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FUSED = {"save_options": {"save_original_format": False}}


def rope(parameters, **more):
    return "llama", {"rope_parameters": {"rope_theta": 500.0} | parameters | more}


# By name: the family, and the arguments of make_tiny.
MODELS = {family: (family, {}) for family in FAMILIES} | {
    "multi_head": ("llama", {"num_key_value_heads": 4}),
    "multi_query": ("llama", {"num_key_value_heads": 1}),
    "own_head_dim": ("llama", {"head_dim": 24}),
    "odd_sizes": ("mixtral", {"hidden_size": 72, "intermediate_size": 50, "num_local_experts": 5}),
    "tied": ("llama", {"tie_word_embeddings": True}),
    "float16": ("mixtral", {"dtype": "float16"}),
    "bfloat16": ("qwen3_moe", {"dtype": "bfloat16"}),
    "sharded": ("mixtral", {"save_options": {"max_shard_size": "200KB"}}),
    "rope_theta": rope({}),
    "rope_linear": rope({"rope_type": "linear", "factor": 3.0}),
    "rope_llama3": rope(LLAMA3),
    "rope_yarn": rope(YARN),
    "rope_yarn_betas": rope(YARN, beta_fast=8.0, beta_slow=2.0, truncate=False),
    "rope_yarn_mscale": rope(YARN, mscale=2.0, mscale_all_dim=0.5),
    "rope_yarn_amplitude": rope(YARN, attention_factor=0.8),
    "mistral_no_window": ("mistral", {"sliding_window": None}),
    "mistral_mixed_layers": (
        "mistral",
        {"head_dim": 16, "layer_types": ["full_attention", "sliding_attention"]},
    ),
    "mixtral_window": ("mixtral", {"sliding_window": 7}),
    "mixtral_all_experts": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 4}),
    "mixtral_fused": ("mixtral", FUSED),
    "qwen3_fused": ("qwen3_moe", FUSED),
    "qwen3_raw_weights": ("qwen3_moe", {"norm_topk_prob": False}),
    "qwen3_dense_layer": ("qwen3_moe", {"mlp_only_layers": [1]}),
    "qwen3_sparse_step": ("qwen3_moe", {"decoder_sparse_step": 2}),
    "qwen3_window": ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 33}),
    "granite_fused": ("granitemoe", FUSED),
    "granite_untied": ("granitemoe", {"tie_word_embeddings": False}),
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Gives the folder of one of MODELS."""

    @functools.cache
    def make(name):
        family, options = MODELS[name]
        return make_tiny(family, tmp_path_factory.mktemp(name), **options)

    return make


@functools.cache
def reference(folder):
    """Seeded tokens with no close choice of experts, and transformers' logits for them."""
    model = load_reference(folder)
    margins = []

    def note_margin(router, inputs):
        scores = (inputs[0].reshape(TOKENS, -1) @ router.weight.T).sort(descending=True).values
        chosen = model.config.num_experts_per_tok
        if chosen < scores.shape[1]:
            margins.append(scores[:, chosen - 1] - scores[:, chosen])

    for name, module in model.named_modules():
        if name.endswith((".gate", ".router")):
            module.register_forward_pre_hook(note_margin)
    generator = torch.Generator().manual_seed(0)
    tokens = torch.zeros(TOKENS, dtype=torch.long)
    redraw = torch.ones(TOKENS, dtype=torch.bool)
    while redraw.any():
        drawn = torch.randint(model.config.vocab_size, (TOKENS,), generator=generator)
        tokens = torch.where(redraw, drawn, tokens)
        margins[:] = [torch.full((TOKENS,), torch.inf)]
        logits = model(tokens[None]).logits[0]
        redraw = torch.stack(margins).amin(dim=0) < ROUTING_MARGIN
    return tokens.tolist(), logits.numpy()


def amoeba_logits(model, tokens, backend):
    with tempfile.NamedTemporaryFile() as output:
        command = [BIN / "tests" / "dump_logits", model, "--backend", backend]
        command += ["--tokens", ",".join(map(str, tokens)), "--prefill", str(PREFILL)]
        subprocess.run([*command, "--output", output.name], check=True)
        return np.fromfile(output.name, np.float32).reshape(len(tokens), -1)


def check(model, folder):
    """Compares Amoeba's logits for `model` with transformers' for `folder`."""
    tokens, expected = reference(folder)
    for backend in BACKENDS:
        error = np.abs(amoeba_logits(model, tokens, backend) - expected).max() / expected.std()
        assert error <= TOLERANCE, f"on the {backend} back end"


@pytest.mark.parametrize("name", MODELS)
def test_safetensors(name, tiny):
    check(tiny(name), tiny(name))


@pytest.mark.parametrize(
    "name", [*FAMILIES, "own_head_dim", "tied", "rope_linear", "rope_llama3", "rope_yarn"]
)
def test_gguf(name, tiny, tmp_path):
    check(write_gguf(tiny(name), tmp_path / "model.gguf"), tiny(name))


@pytest.mark.parametrize(
    "layout", [{"experts": "separate"}, {"experts": "fused"}, {"tensors_per_part": 7}], ids=str
)
def test_gguf_layouts(layout, tiny, tmp_path):
    check(write_gguf(tiny("mixtral"), tmp_path / "model.gguf", **layout), tiny("mixtral"))


def logits_with_8_bit_inputs(folder, tokens):
    """From transformers, with the inputs of all matrices but the routers rounded to Q8_0."""
    model = load_reference(folder)
    linear = torch.nn.functional.linear

    def rounding_linear(inputs, weights, bias=None):
        if len(weights) != model.config.num_local_experts:
            inputs = rounded_to(gguf.GGMLQuantizationType.Q8_0, inputs)
        return linear(inputs, weights, bias)

    with mock.patch("torch.nn.functional.linear", rounding_linear):
        return model(torch.tensor([tokens])).logits[0].numpy()


def rounded_to(weight_type, values):
    blocks = gguf.quants.quantize(values.numpy(), weight_type)
    return torch.from_numpy(gguf.quants.dequantize(blocks, weight_type))


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q5_0", "Q5_1"])
def test_quantised_gguf_errs_only_by_its_8_bit_inputs(name, tiny, tmp_path):
    # With all experts chosen, since 8-bit inputs would change choices at any practical margin.
    source = tiny("mixtral_all_experts")
    weight_type = gguf.GGMLQuantizationType[name]
    rounded = shutil.copytree(source, tmp_path / "rounded")
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    for key, weights in tensors.items():
        if weights.ndim == 2 and not key.endswith(".gate.weight"):
            tensors[key] = rounded_to(weight_type, weights)
    safetensors.torch.save_file(tensors, rounded / "model.safetensors")
    model = write_gguf(source, tmp_path / "model.gguf", weight_type=name)

    tokens, exact = reference(rounded)
    inherent = np.linalg.norm(logits_with_8_bit_inputs(rounded, tokens) - exact)
    for backend in BACKENDS:
        error = np.linalg.norm(amoeba_logits(model, tokens, backend) - exact)
        assert error <= 1.25 * inherent, f"on the {backend} back end"


def with_config(source, folder, edit):
    """A copy of a model whose config has gone through `edit`."""
    shutil.copytree(source, folder)
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(edit(config)))
    return folder


@pytest.mark.parametrize("kind_key", ["type", "rope_type"])
@pytest.mark.parametrize("name", ["rope_theta", "rope_linear", "rope_llama3", "rope_yarn"])
def test_older_spellings_of_rope(name, kind_key, tiny, tmp_path):
    def respell(config):
        scaling = config.pop("rope_parameters")
        theta, kind = scaling.pop("rope_theta"), scaling.pop("rope_type")
        scaling = None if kind == "default" else scaling | {kind_key: kind}
        return config | {"rope_theta": theta, "rope_scaling": scaling}

    check(with_config(tiny(name), tmp_path / "model", respell), tiny(name))


def test_config_nested_under_text_config(tiny, tmp_path):
    source = tiny("own_head_dim")
    nested = with_config(
        source, tmp_path / "model", lambda config: {"model_type": "llava", "text_config": config}
    )
    check(nested, source)


def test_stored_head_of_a_tied_model(tiny, tmp_path):
    tied = with_config(
        tiny("llama"), tmp_path / "model", lambda config: config | {"tie_word_embeddings": True}
    )
    check(tied, tied)
