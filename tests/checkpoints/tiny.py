"""Tiny Hugging Face checkpoints with random weights."""

import copy
from pathlib import Path

import torch
import transformers

from tests.checkpoints import vocabulary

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

# By model_type.
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 40},
    "mixtral": {"num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen3_moe": {
        "head_dim": 32,
        "moe_intermediate_size": 32,
        "num_experts": 8,
        "num_experts_per_tok": 3,
        "norm_topk_prob": True,
    },
    "granitemoe": {
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "attention_multiplier": 0.2,
        "embedding_multiplier": 1.5,
        "residual_multiplier": 0.7,
        "logits_scaling": 1.25,
        "tie_word_embeddings": True,
    },
}

# The deviation of a matrix's outputs for unit inputs, by a part of its name; otherwise 1. The
# library's own initialisation leaves attention, routing and logits so flat that they hide errors.
GAINS = {"q_proj": 2, "gate.weight": 2, "router": 2, "embed_tokens": 3, "lm_head": 3}


def make_tiny(family, folder, *, seed=0, dtype="float32", save_options=None, **config_overrides):
    """Writes a model with its tokenizer and chat template, and returns the folder as a Path.

    `family` is a key of FAMILIES, and `save_options` go to `save_pretrained`.
    """
    settings = copy.deepcopy(COMMON | FAMILIES[family] | config_overrides)
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(seed)
    for name, weights in model.named_parameters():
        if weights.ndim == 1:
            weights.data.uniform_(0.5, 1.5, generator=generator)
        else:
            gain = next((gain for part, gain in GAINS.items() if part in name), 1)
            weights.data.normal_(0, gain / weights.shape[-1] ** 0.5, generator=generator)
    folder = Path(folder)
    model.to(getattr(torch, dtype)).save_pretrained(folder, **(save_options or {}))
    vocabulary.write_tokenizer(folder)
    return folder


def load_reference(folder):
    """The model as transformers runs it, in float32 and by its plainest code."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    return model.requires_grad_(False)
