"""Tiny Hugging Face checkpoints with random weights."""

import copy
from pathlib import Path

import torch
import transformers

from tests.checkpoints import assembled, encoder_decoders, vocabulary  # noqa: F401
from tests.checkpoints.kept import kept
from tests.checkpoints.recent import RECENT, randomise_buffers

COMMON = {
    "vocab_size": len(vocabulary.TOKENS),
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    # Large enough to show in the logits.
    "rms_norm_eps": 0.01,
    "bos_token_id": vocabulary.TOKENS.index(vocabulary.BOS),
    "eos_token_id": vocabulary.TOKENS.index(vocabulary.EOS),
}

YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
DEEPSEEK_FFNS = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 32,
    "n_routed_experts": 8,
    "n_shared_experts": 2,
    "num_experts_per_tok": 3,
}
LATENT_ATTENTION = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 96,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 24,
}
QWEN_FFNS = {"moe_intermediate_size": 32, "num_experts": 8, "num_experts_per_tok": 3}
HYBRID = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
HYBRID_FFNS = QWEN_FFNS | {"shared_expert_intermediate_size": 64}
THREE_AXES = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}}

# By model_type. Each has the features of the published model, and its windows and the lengths from
# which its rope is scaled are under 70 tokens.
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 40},
    "mixtral": {"num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen3_moe": QWEN_FFNS | {"head_dim": 32, "norm_topk_prob": True},
    "granitemoe": {
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "attention_multiplier": 0.2,
        "embedding_multiplier": 1.5,
        "residual_multiplier": 0.7,
        "logits_scaling": 1.25,
        "tie_word_embeddings": True,
    },
    "deepseek": DEEPSEEK_FFNS | {"num_key_value_heads": 4, "norm_topk_prob": False},
    "deepseek_v2": {
        **DEEPSEEK_FFNS,
        **LATENT_ATTENTION,
        "q_lora_rank": None,
        "rope_parameters": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707},
    },
    "deepseek_v3": {
        **DEEPSEEK_FFNS,
        **LATENT_ATTENTION,
        "q_lora_rank": 128,
        "n_routed_experts": 16,
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 2.5,
        "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "deci": {
        "num_hidden_layers": 3,
        "num_key_value_heads_per_layer": [4, 1, 2],
        "max_position_embeddings": 48,
        "rope_parameters": {"rope_type": "dynamic", "factor": 10.0},
    },
    "qwen2": {},
    "qwen2_moe": QWEN_FFNS | {"shared_expert_intermediate_size": 96},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "olmoe": {
        "num_key_value_heads": 4,
        "intermediate_size": 32,
        "num_experts": 8,
        "num_experts_per_tok": 3,
    },
    "gpt_oss": {
        "head_dim": 32,
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "sliding_window": 40,
        "rope_parameters": YARN | {"rope_theta": 500.0, "truncate": False},
    },
    "glm4_moe": {
        **DEEPSEEK_FFNS,
        "head_dim": 32,
        "attention_bias": True,
        "use_qk_norm": True,
        "routed_scaling_factor": 2.5,
    },
    "glm4_moe_lite": {
        **LATENT_ATTENTION,
        "num_hidden_layers": 3,
        "q_lora_rank": 128,
        "moe_intermediate_size": 32,
        "n_routed_experts": 8,
        "num_experts_per_tok": 3,
    },
    "minimax_m2": {
        "head_dim": 32,
        "rotary_dim": 16,
        "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5},
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
    },
    "qwen3_next": HYBRID | HYBRID_FFNS,
    "qwen3_5_text": HYBRID | THREE_AXES,
    "qwen3_5_moe_text": HYBRID | HYBRID_FFNS | THREE_AXES,
    **RECENT,
}

# The deviation of a matrix's outputs for unit inputs, by a part of its name; otherwise 1. The
# library's own initialisation leaves attention, routing and logits so flat that they hide errors.
GAINS = {"q_proj": 2, "gate.weight": 2, "router": 2, "embed_tokens": 3, "lm_head": 3}
# T5 does not scale its scores.
GAINS |= {"Attention.q.": 0.3, "relative_attention_bias": 3, "shared.weight": 2}
# The range of any other tensor, likewise; otherwise that of a norm's weights.
RANGES = {
    # A masked group would beat these if it counted as zero.
    "correction_bias": (-2.5, -2),
    "bias": (-1, 1),
    "sinks": (0, 5),
    "A_log": (-4, 0),
}


def _by_name(table, name, default):
    return next((value for part, value in table.items() if part in name), default)


def randomise(model, seed):
    """Redraws all that a model saves."""
    generator = torch.Generator().manual_seed(seed)
    biases = [item for item in model.named_buffers() if item[0].endswith("bias")]
    for name, weights in [*model.named_parameters(), *biases]:
        if weights.ndim == 1 or name.endswith("bias"):
            weights.data.uniform_(*_by_name(RANGES, name, (0.5, 1.5)), generator=generator)
        elif model.config.model_type == "gpt_oss" and ".experts." in name:
            # Stored transposed. Some of the inner values reach the limit of 7.
            gain = 3 if "gate_up" in name else 0.2
            weights.data.normal_(0, gain / weights.shape[1] ** 0.5, generator=generator)
        else:
            gain = _by_name(GAINS, name, 1)
            weights.data.normal_(0, gain / weights.shape[-1] ** 0.5, generator=generator)
    randomise_buffers(model, generator)


@kept
def make_tiny(family, folder, *, seed=0, dtype="float32", save_options=None, **config_overrides):
    """Writes a model with its tokenizer and chat template, and returns the folder as a Path.

    `family` is one of ALL_FAMILIES, and `save_options` go to `save_pretrained`.
    """
    if family in encoder_decoders.FAMILIES:
        model = encoder_decoders.build(family, config_overrides)
    else:
        settings = copy.deepcopy(COMMON | FAMILIES[family] | config_overrides)
        config = transformers.AutoConfig.for_model(family, **settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
    randomise(model, seed)
    folder = Path(folder)
    model.to(getattr(torch, dtype)).save_pretrained(folder, **(save_options or {}))
    vocabulary.write_tokenizer(folder)
    return folder


def load_reference(folder):
    """The model as transformers runs it, in float32 and by its plainest code."""
    config = transformers.AutoConfig.from_pretrained(folder)
    if config.is_encoder_decoder:
        return encoder_decoders.load(folder)
    kind = "ImageTextToText" if hasattr(config, "vision_config") else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    return model.requires_grad_(False)
