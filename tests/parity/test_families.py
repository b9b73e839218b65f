"""Logits equal those of transformers, for every family, variant and way of storing a model."""

import json
import re
import shutil
from unittest import mock

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch

from tests.checkpoints import FAMILIES, WRITTEN_FAMILIES, load_reference, make_tiny, write_gguf
from tests.checkpoints.quantised import round_for_fp8_gguf, store_as_fp8
from tests.checkpoints.tiny import COMMON
from tests.support.logits import BACKENDS, amoeba_logits, check, reference, typical_error
from tests.support.paths import BF16_SETS, SHARED_DATA, needs_shared_data

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FUSED = {"save_options": {"save_original_format": False}}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 33, "max_window_layers": 1}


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
    "qwen3_window": ("qwen3_moe", QWEN_WINDOW),
    "granite_fused": ("granitemoe", FUSED),
    "granite_untied": ("granitemoe", {"tie_word_embeddings": False}),
    "llama_biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "deepseek_v2_large": (
        "deepseek_v2",
        {
            "q_lora_rank": 40,
            "topk_method": "group_limited_greedy",
            "n_group": 4,
            "topk_group": 2,
            "routed_scaling_factor": 4.0,
            "dtype": "bfloat16",
        },
    ),
    "deepseek_v3_fused": ("deepseek_v3", FUSED | {"rope_interleave": False}),
    "deci_plain_rope": ("deci", {"rope_parameters": None, "max_position_embeddings": 512}),
    "qwen2_window": ("qwen2", QWEN_WINDOW),
    "qwen2_moe_window": ("qwen2_moe", QWEN_WINDOW | FUSED),
    "olmoe_grouped": ("olmoe", {"num_key_value_heads": 2, "norm_topk_prob": True}),
    "glm_air": ("glm4_moe", {"use_qk_norm": False, "routed_scaling_factor": 1.0}),
    "glm_flash_dense_layers": ("glm4_moe_lite", {"mlp_layer_types": ["sparse", "dense", "sparse"]}),
    "minimax_fused": ("minimax_m2", FUSED),
    "qwen3_next_odd": (
        "qwen3_next",
        {
            "linear_key_head_dim": 24,
            "linear_value_head_dim": 40,
            "norm_topk_prob": False,
            "mlp_only_layers": [1],
        },
    ),
    "gemma_dense": ("gemma4_text", {"enable_moe_block": False, "attention_k_eq_v": False}),
    "nemotron_nano": ("nemotron_h", {"moe_latent_size": None, "hybrid_override_pattern": "M*EM"}),
    "nemotron_dense": ("nemotron_h", {"hybrid_override_pattern": "M-M*-", "use_conv_bias": False}),
    "deepseek_v4_last_by_token": ("deepseek_v4", {"num_hash_layers": 3, "hc_mult": 2}),
    "llama4_maverick": ("llama4_text", {"use_qk_norm": False, "attn_temperature_tuning": False}),
    "qwen3_5_odd_sizes": (
        "qwen3_5_moe_text",
        FUSED | {"linear_key_head_dim": 24, "linear_value_head_dim": 40},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_safetensors(name, tiny):
    check(tiny(name), tiny(name))


@pytest.mark.parametrize("family", FAMILIES)
def test_emulated_cuda(family, tiny):
    check(tiny(family), tiny(family), ["cuda"])


@pytest.mark.parametrize(
    "name",
    [
        # GGUF has no keys for dynamic rope.
        *(family for family in WRITTEN_FAMILIES if family != "deci"),
        *["deci_plain_rope", "own_head_dim", "tied", "llama_biases", "deepseek_v2_large"],
        *["glm_air", "qwen3_5_odd_sizes", "rope_linear", "rope_llama3", "rope_yarn"],
    ],
)
def test_gguf(name, tiny, tmp_path):
    check(write_gguf(tiny(name), tmp_path / "model.gguf"), tiny(name))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("mixtral", {"experts": "separate"}),
        ("mixtral", {"experts": "fused"}),
        ("mixtral", {"tensors_per_part": 7}),
        ("deepseek_v2", {"early": True}),
        ("qwen2_moe", {"early": True}),
        ("gpt_oss", {"early": True}),
        ("qwen3_next", {"early": True}),
        ("qwen3_5_text", {"fused_qkv": ["delta"]}),
        ("glm4_moe", {"prediction_layer": True}),
        ("mixtral", {"fused_qkv": ["weight"]}),
        ("qwen2", {"fused_qkv": ["weight", "bias"]}),
        ("gpt_oss", {"fused_qkv": ["weight"]}),
        ("qwen3_5_moe_text", {"fused_qkv": ["weight"], "experts": "fused"}),
        ("qwen3_raw_weights", {"keys": {"qwen3moe.norm_top_k_prob": False}}),
        # From the attn_factor of DeepSeek-R1-0528-Qwen3-8B, which transformers ignores.
        ("rope_yarn", {"keys": {"llama.rope.scaling.yarn_attn_factor": 0.878}}),
        # As the converter writes it from a config with no scoring_func.
        ("deepseek_v3", {"keys": {"deepseek2.expert_gating_func": None}}),
    ],
    ids=str,
)
def test_gguf_layouts(name, layout, tiny, tmp_path):
    check(write_gguf(tiny(name), tmp_path / "model.gguf", **layout), tiny(name))


@pytest.mark.parametrize("family", ["deepseek_v3", "qwen3_moe"])
def test_block_fp8(family, tmp_path):
    sizes = {"hidden_size": 256, "moe_intermediate_size": 128, "num_hidden_layers": 2}
    if family == "deepseek_v3":
        sizes |= {"kv_lora_rank": 128, "v_head_dim": 64}
    check(*store_as_fp8(make_tiny(family, tmp_path / "model", **sizes), tmp_path))


@pytest.mark.parametrize("fp8", ["scaled", "bare"])
@pytest.mark.parametrize("width", [64, 128], ids=["widened", "in_blocks"])
def test_fp8_gguf_has_the_values_of_its_file(fp8, width, tmp_path):
    sizes = {"hidden_size": width, "moe_intermediate_size": width, "head_dim": width // 4}
    source = make_tiny("qwen3_moe", tmp_path / "model", **sizes)
    rounded = round_for_fp8_gguf(source, tmp_path, fp8 == "scaled")
    model = write_gguf(rounded, tmp_path / "FP8.gguf", fp8=fp8)
    check(model, rounded)
    if width == 64:
        tokens, _ = reference(rounded)
        floats = write_gguf(rounded, tmp_path / "F32.gguf")
        assert np.array_equal(*(amoeba_logits(file, tokens, "cpu") for file in (model, floats)))


def test_pytorch_archive(tiny, tmp_path):
    source = tiny("deepseek_v2")
    model = shutil.copytree(source, tmp_path / "model", ignore=lambda *_: ["model.safetensors"])
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    torch.save(tensors, model / "pytorch_model.bin")
    check(model, source)


@pytest.mark.parametrize("instruction_set", BF16_SETS)
@pytest.mark.parametrize("name", ["bfloat16", "deepseek_v2_large"])
def test_bf16_dot_products_err_less_than_transformers_in_bf16(name, instruction_set, tiny):
    tokens, exact = reference(tiny(name))
    theirs = load_reference(tiny(name)).bfloat16()(torch.tensor([tokens])).logits[0].float().numpy()
    ours = amoeba_logits(tiny(name), tokens, instruction_set)
    assert typical_error(ours, exact) < typical_error(theirs, exact)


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


@pytest.mark.parametrize(
    ("name", "identity"),
    [
        ("deci", {"model_type": "deci_lm"}),
        ("deci", {"architectures": ["DeciLMForCausalLM"]}),
        ("llama", {"architectures": ["DeciCoderForCausalLM"]}),
    ],
    ids=str,
)
def test_other_names_of_the_deci_models(name, identity, tiny, tmp_path):
    def rename(config):
        del config["model_type"], config["architectures"]
        return config | identity

    check(with_config(tiny(name), tmp_path / "model", rename), tiny(name))


def test_minimax_obeys_the_rotary_dim_of_its_published_configs(tiny, tmp_path):
    def publish(config):
        theta = config.pop("rope_parameters")["rope_theta"]
        config.pop("partial_rotary_factor", None)
        return config | {"rope_theta": theta}

    check(with_config(tiny("minimax_m2"), tmp_path / "model", publish), tiny("minimax_m2"))


def shrunk(published):
    """The settings of a published decoder with the sizes of its tiny one, and no quantisation."""
    tiny = COMMON | FAMILIES[published["model_type"]]
    kept = ("rope_parameters", "max_position_embeddings", "rms_norm_eps")
    config = published | {key: value for key, value in tiny.items() if key not in kept}
    config.pop("quantization_config", None)
    config.pop("pad_token_id", None)
    if "layer_types" in config:
        config["layer_types"] = config["layer_types"][: config["num_hidden_layers"]]
    return config


@needs_shared_data
@pytest.mark.parametrize(
    "name",
    [
        *["DeepSeek-V2-Lite", "DeepSeek-R1", "Llama-2-7b", "Llama-3.2-1B-Instruct"],
        *["Mistral-7B-v0.1", "cogito-qwen2.5-14B", "Qwen3-0.6B", "gpt-oss-20b", "Qwen3.5-35B-A3B"],
    ],
)
def test_published_configs_and_the_tensors_that_come_with_them(name, tmp_path):
    published = json.loads((SHARED_DATA / "configs" / name / "config.json").read_text())
    nested = "text_config" in published
    config = shrunk(published["text_config"] if nested else published)
    settings = {"rope_parameters": None} | config
    source = make_tiny(settings.pop("model_type"), tmp_path / "source", **settings)

    whole = published | {"text_config": config} if nested else config
    model = with_config(source, tmp_path / "model", lambda _: whole)
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    if nested:
        tensors = {
            re.sub(r"^model\.(language_model\.)?", "model.language_model.", key): weights
            for key, weights in tensors.items()
        }
        tensors |= {"model.visual.pos_embed.weight": torch.ones(2), "mtp.fc.weight": torch.ones(2)}
    if config.get("num_nextn_predict_layers"):
        tensors[f"model.layers.{config['num_hidden_layers']}.eh_proj.weight"] = torch.ones(2)
    safetensors.torch.save_file(tensors, model / "model.safetensors")
    check(model, source)
