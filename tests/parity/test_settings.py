"""What a checkpoint says of its arithmetic is obeyed, as by transformers, or refused by name."""

import json
import math
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from tests.checkpoints import ALL_FAMILIES, FAMILIES, write_gguf
from tests.support.logits import check
from tests.support.server import amoeba
from tests.support.stores import logits, refusal

WINDOW = {"use_sliding_window": True, "sliding_window": 7}
MODELS = {family: (family, {}) for family in ALL_FAMILIES} | {
    "published_groups": ("deepseek_v3", {"n_group": 8, "topk_group": 4, "n_shared_experts": 1}),
    "published_yarn": ("gpt_oss", {"rope_parameters": None, "max_position_embeddings": 131072}),
    "qwen3_window": ("qwen3_moe", WINDOW),
}
# With these, `plan` measures nothing, and any model fits.
PLAN = ["--json", "--host-memory", "4096GiB", "--max-seq-length", 64, "--threads", 1]
PLAN += ["--memory-bandwidth", 100, "--arithmetic-rate", 2, "--disk-bandwidth", 5]
# transformers has no class for these.
WITH_DEFAULTS = [family for family in ALL_FAMILIES if family not in ("deci", "deepseek")]


def edited(source, folder, changes, file="config.json"):
    """A copy of a model with `changes` in one of its JSON files, which may be new."""
    model = shutil.copytree(source, folder / "edited")
    path = model / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))
    return model


def plan(model):
    result = amoeba("plan", model, *PLAN)
    assert result.returncode == 0
    return json.loads(result.stdout)


@pytest.mark.parametrize("family", WITH_DEFAULTS)
def test_a_bare_config_has_the_sizes_of_transformers(family, tmp_path):
    # With their defaults alone, these two would not run in transformers either.
    needed = {"deepseek_v2": {"num_experts_per_tok": 6}, "glm4_moe": {"head_dim": 128}}
    needed["gemma4_text"] = {"hidden_size_per_layer_input": 0}  # Which Amoeba refuses.
    stated = needed.get(family, {})
    transformers.AutoConfig.for_model(family, **stated).save_pretrained(tmp_path)
    whole = plan(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family} | stated))
    bare = plan(tmp_path)
    for key in ("total_parameters", "longest_context", "decode"):
        assert bare[key] == whole[key]


@pytest.mark.parametrize("name", [*WITH_DEFAULTS, "published_groups", "published_yarn"])
def test_keys_at_their_defaults_may_be_left_out(name, tiny, tmp_path):
    model = shutil.copytree(tiny(name), tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    family = config["model_type"]
    defaults = transformers.AutoConfig.for_model(family).to_dict()
    kept = {key: value for key, value in config.items() if value != defaults.get(key, [])}
    (model / "config.json").write_text(json.dumps(kept | {"model_type": family}))
    has_encoder = family not in FAMILIES
    assert np.array_equal(logits(model, has_encoder), logits(tiny(name), has_encoder))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen3_window", {"layer_types": ["full_attention", "sliding_attention"]}),
        (
            "deepseek_v3",
            {"rope_parameters": {"rope_type": "default", "factor": 8.0, "mscale_all_dim": 1.0}},
        ),
        ("deepseek_v3", {"norm_topk_prob": None}),
    ],
    ids=["layer_types", "mscale_without_scaling", "null_is_false"],
)
def test_keys_mean_what_they_mean_to_transformers(name, changes, tiny, tmp_path):
    model = edited(tiny(name), tmp_path, changes)
    check(model, model, ["cpu"])


@pytest.mark.parametrize(
    ("file", "changes", "named"),
    [
        ("config.json", {"is_causal": False}, "is_causal"),
        ("config.json", {"attention_chunk_size": 8}, "attention_chunk_size"),
        ("config.json", {"per_layer_config": {"1": {"rms_norm_eps": 1.0}}}, "per_layer_config"),
        ("config.json", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        (
            "config.json",
            {"rope_parameters": {"sliding_attention": {"rope_theta": 9.0}}},
            "rope_parameters.sliding_attention",
        ),
        ("config.json", {"quantization": {"bits": 4, "group_size": 64}}, '"MLX"'),
        (
            "config.json",
            {
                "text_config": {"quantization_config": None},
                "quantization_config": {"quant_method": "awq", "version": "gemv"},
            },
            '"gemv"',
        ),
        ("hadamard_packing.json", {"kind": "hadamard-weight-fold"}, "Hadamard"),
        ("adapter_config.json", {"peft_type": "LORA"}, "adapters"),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "W4A8_AWQ"}}, '"W4A8_AWQ"'),
        ("quantize_config.json", {"bits": 4, "group_size": 32, "desc_act": True}, "desc_act"),
        ("quantize_config.json", {"bits": 8, "sym": False}, "asymmetric 8-bit"),
        ("quant_config.json", {"w_bit": 3}, "w_bit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_folder_with_other_arithmetic_is_refused(file, changes, named, tiny, tmp_path):
    message = refusal("plan", edited(tiny("llama"), tmp_path, changes, file), *PLAN)
    assert file in message
    assert named in message


def test_a_side_file_that_leaves_the_weights_alone_is_accepted(tiny, tmp_path):
    only_kv = {"quantization": {"quant_algo": None, "kv_cache_quant_algo": "FP8"}}
    model = edited(tiny("llama"), tmp_path, only_kv, "hf_quant_config.json")
    assert np.array_equal(logits(model), logits(tiny("llama")))


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("llama", "lm_head.bias"),
        ("llama", "model.norm.bias"),
        ("llama", "model.embed_tokens.weight_scale"),
        ("t5", "decoder.embed_tokens.weight"),
    ],
)
def test_a_tensor_outside_the_layers_is_not_passed_over(name, tensor, tiny, tmp_path):
    model = shutil.copytree(tiny(name), tmp_path / "model")
    tensors = safetensors.torch.load_file(model / "model.safetensors")
    tensors[tensor] = tensors.get("shared.weight", torch.ones(64)).clone()
    if name == "t5":
        safetensors.torch.save_file(tensors, model / "model.safetensors")
        assert np.array_equal(logits(model, True), logits(tiny(name), True))
        tensors[tensor][-1, -1] += 1
    safetensors.torch.save_file(tensors, model / "model.safetensors")
    assert f"tensor {tensor} " in refusal("plan", model, *PLAN)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("llama", "prism.hadamard.version", 1),
        ("llama", "llama.attention.causal", False),
        ("qwen3", "qwen3.classifier_free_guidance", True),
        ("gpt_oss", "gpt-oss.rope.freq_base_swa", 7.0),
    ],
)
def test_a_gguf_with_other_arithmetic_is_refused(name, key, value, tiny, tmp_path):
    model = write_gguf(tiny(name), tmp_path / "model.gguf", keys={key: value})
    assert f"({key}) is not supported" in refusal("plan", model, *PLAN)


def test_side_files_beside_a_gguf_are_no_models(tiny, tmp_path):
    model = write_gguf(tiny("llama"), tmp_path / "X-Q8_0.gguf")
    for name in ("mtp-X-Q8_0", "dflash-X-Q8_0", "eagle3-X-Q8_0", "mmproj-X-F16", "X-imatrix"):
        (tmp_path / f"{name}.gguf").touch()
    assert np.array_equal(logits(tmp_path), logits(model))


@pytest.mark.parametrize("file", ["config.json", "generation_config.json", "tokenizer_config.json"])
def test_floats_are_read_as_python_writes_them(file, tiny, tmp_path):
    floats = {"time_step_limit": [-math.inf, math.inf], "loss": math.nan}
    arguments = ["--prompt", "a", "--max-new-tokens", 4, "--temperature", 0, "--threads", 1]
    plain, result = (
        amoeba("run", model, *arguments)
        for model in (tiny("llama"), edited(tiny("llama"), tmp_path, floats, file))
    )
    assert (result.returncode, result.stdout) == (0, plain.stdout)
