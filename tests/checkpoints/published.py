"""Gives the tiny models of recent.py the config keys and tensor names that their makers publish.

transformers saves others, which llama.cpp's converter does not read.
"""

import json
import re
import shutil

import safetensors.torch


def _listed(values, kind):
    return [int(value == kind) for value in values]


def _renamed(tensors, *rules):
    for pattern, replacement in rules:
        tensors = {re.sub(pattern, replacement, name): values for name, values in tensors.items()}
    return tensors


def _halved(tensors, whole, first, second):
    """Cuts apart the rows of gates and ups."""
    parts = {}
    for name, values in tensors.items():
        if whole in name:
            for part, half in zip((first, second), values.chunk(2, dim=-2), strict=True):
                parts[name.replace(whole, part)] = half
        else:
            parts[name] = values
    return parts


def _unstacked(tensors):
    """Gives each expert its own tensors."""
    apart = {name: values for name, values in tensors.items() if values.ndim < 3}
    for name in tensors.keys() - apart.keys():
        for index, values in enumerate(tensors[name]):
            apart[name.replace(".experts.", f".experts.{index}.") + ".weight"] = values
    return apart


def _gemma4_text(config, tensors):
    [wide] = {json.dumps(layer) for layer in config.pop("per_layer_config").values()}
    config["global_head_dim"] = json.loads(wide)["head_dim"]
    config["num_global_key_value_heads"] = json.loads(wide)["num_key_value_heads"]
    return tensors


def _deepseek_v32(config, tensors):
    config |= {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "num_nextn_predict_layers": 0}
    del config["mlp_layer_types"], config["layer_types"]
    return tensors


def _deepseek_v4(config, tensors):
    rates = config.pop("compress_rates")
    config["compress_ratios"] = [rates.get(kind, 0) for kind in config.pop("layer_types")]
    config["num_hash_layers"] = config.pop("mlp_layer_types").count("hash_moe")
    rope = config.pop("rope_parameters")["compress"]
    config["qk_rope_head_dim"] = int(config.pop("partial_rotary_factor") * config["head_dim"])
    config["rope_scaling"] = {
        key: rope[key] for key in ("factor", "original_max_position_embeddings")
    }
    config["rope_scaling"]["type"] = "yarn"
    return _renamed(
        tensors,
        (r"^model\.", ""),
        ("embed_tokens", "embed"),
        (r"hc_head\.hc_", "hc_head_"),
        (r"attn\.norm", "attn.kv_norm"),
    )


def _nemotron_h(config, tensors):
    letters = {"linear_attention": "M", "full_attention": "*", "moe": "E", "mlp": "-"}
    config["hybrid_override_pattern"] = "".join(map(letters.get, config.pop("layers_block_type")))
    config["num_hidden_layers"] = len(config["hybrid_override_pattern"])
    del config["mtp_layers_block_type"], config["rms_norm_eps"], config["time_step_limit"]
    return tensors


def _kimi_linear(config, tensors):
    kinds = list(enumerate(config.pop("layer_types"), start=1))
    config["linear_attn_config"] = {
        "full_attn_layers": [number for number, kind in kinds if kind == "full_attention"],
        "kda_layers": [number for number, kind in kinds if kind == "linear_attention"],
        "head_dim": config.pop("linear_head_dim"),
        "num_heads": config.pop("linear_num_heads"),
        "short_conv_kernel_size": config.pop("linear_conv_kernel_dim"),
    }
    config["first_k_dense_replace"] = config.pop("mlp_layer_types").count("dense")
    config["moe_router_activation_func"] = "sigmoid"
    for key in ("n_routed_experts", "num_local_experts"):
        config["num_experts"] = config.pop(key, config.get("num_experts"))
    for published, key in {
        "model_max_length": "max_position_embeddings",
        "moe_renormalize": "norm_topk_prob",
        "num_expert_group": "n_group",
        "num_experts_per_token": "num_experts_per_tok",
        "num_shared_experts": "n_shared_experts",
    }.items():
        config[published] = config.pop(key, config.get(published))
    return _renamed(tensors, (r"block_sparse_moe\.(\w+_proj)", r"mlp.\1"))


def _minimax_m3_vl_text(config, tensors):
    config["sparse_attention_config"] = {
        "sparse_attention_freq": _listed(config.pop("layer_types"), "minimax_m3_sparse"),
        "sparse_num_index_heads": config.pop("index_n_heads"),
        "sparse_index_dim": config.pop("index_head_dim"),
        "sparse_block_size": config.pop("index_block_size"),
        "sparse_topk_blocks": config.pop("index_topk_blocks"),
        "sparse_local_block": config.pop("index_local_blocks"),
    }
    config["moe_layer_freq"] = _listed(config.pop("mlp_layer_types"), "sparse")
    config |= {
        "n_shared_experts": 1,
        "scoring_func": "sigmoid",
        "rotary_dim": config["head_dim"] // 2,
    }
    config["architectures"] = ["MiniMaxM3SparseForCausalLM"]
    tensors = _halved(tensors, "experts.gate_up_proj.", "experts.gate_proj.", "experts.up_proj.")
    tensors = _halved(tensors, ".experts.gate_up_proj", ".experts.w1", ".experts.w3")
    tensors = _halved(tensors, "gate_up_proj", "gate_proj", "up_proj")
    tensors = _renamed(
        tensors,
        (r"\.experts\.down_proj", ".experts.w2"),
        (r"gate\.e_score", "e_score"),
        (r"mlp\.(?!\w+_proj)", "block_sparse_moe."),
        (r"indexer\.", "index_"),
    )
    return _unstacked(tensors)


def _mistral4(config, tensors):
    text = dict(config)
    del text["architectures"]
    config.clear()
    config |= {
        "model_type": "mistral3",
        "architectures": ["Mistral3ForConditionalGeneration"],
        "text_config": text,
    }
    return _renamed(tensors, ("^", "language_model."))


def _step3p5(config, tensors):
    ropes = config.pop("rope_parameters")
    config["rope_theta"] = [ropes[kind]["rope_theta"] for kind in config["layer_types"]]
    config["partial_rotary_factors"] = [
        ropes[kind]["partial_rotary_factor"] for kind in config["layer_types"]
    ]
    sparse = _listed(config.pop("mlp_layer_types"), "sparse")
    config["moe_layers_enum"] = ",".join(str(index) for index, it in enumerate(sparse) if it)
    config["attention_other_setting"] = {
        "num_attention_heads": config.pop("num_sliding_attention_heads")
    }
    config["num_attention_groups"] = config.pop("num_key_value_heads")
    config["moe_num_experts"] = config.pop("n_routed_experts")
    config["moe_top_k"] = config.pop("num_experts_per_tok")
    config["norm_expert_weight"] = True
    for key in ("per_layer_config", "num_local_experts"):
        config.pop(key, None)
    return _renamed(
        _halved(tensors, "gate_up_proj", "gate_proj", "up_proj"),
        (r"mlp\.experts\.(\w+)", r"moe.\1.weight"),
        (r"mlp\.gate\.e_score_correction_bias", "moe.router_bias"),
        (r"mlp\.gate\.", "moe.gate."),
        (r"mlp\.shared_experts", "share_expert"),
    )


def _mimo_v2_flash(config, tensors):
    ropes = config.pop("rope_parameters")
    config |= {
        f"swa_{key}": config[key] for key in ("head_dim", "v_head_dim", "num_attention_heads")
    }
    config |= {
        "rope_theta": ropes["full_attention"]["rope_theta"],
        "swa_rope_theta": ropes["sliding_attention"]["rope_theta"],
        "partial_rotary_factor": ropes["full_attention"]["partial_rotary_factor"],
        "swa_num_key_value_heads": 2 * config["num_key_value_heads"],
        "hybrid_layer_pattern": _listed(config.pop("layer_types"), "sliding_attention"),
        "moe_layer_freq": _listed(config.pop("mlp_layer_types"), "sparse"),
        "layernorm_epsilon": config.pop("rms_norm_eps"),
        "attention_chunk_size": config["sliding_window"],
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
    }
    return tensors


def _phimoe(config, tensors):
    rope = config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"], rope["type"] = rope.pop("rope_theta"), rope.pop("rope_type")
    config["original_max_position_embeddings"] = rope["original_max_position_embeddings"]
    config["architectures"] = ["PhiMoEForCausalLM"]
    return tensors


EDITS = {
    "gemma4_text": _gemma4_text,
    "deepseek_v32": _deepseek_v32,
    "glm_moe_dsa": _deepseek_v32,
    "deepseek_v4": _deepseek_v4,
    "nemotron_h": _nemotron_h,
    "kimi_linear": _kimi_linear,
    "minimax_m3_vl_text": _minimax_m3_vl_text,
    "mistral4": _mistral4,
    "step3p5": _step3p5,
    "mimo_v2_flash": _mimo_v2_flash,
    "phimoe": _phimoe,
}


def rewrite(source, folder, edit):
    """A copy of a model. `edit` changes its config, and returns its new tensors."""
    shutil.copytree(source, folder)
    config = json.loads((source / "config.json").read_text())
    tensors = edit(config, safetensors.torch.load_file(source / "model.safetensors"))
    tensors = {name: values.contiguous().clone() for name, values in tensors.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def publish(source, folder):
    family = json.loads((source / "config.json").read_text())["model_type"]
    return rewrite(source, folder, EDITS.get(family, lambda config, tensors: tensors))
