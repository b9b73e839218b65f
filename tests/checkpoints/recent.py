"""Tiny settings for the families whose GGUF files the tests make only with llama.cpp's converter.

As in tiny.py, all windows, chunks and sparse choices are shorter than 70 tokens.
"""

import torch

YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
EXPERTS = {"moe_intermediate_size": 32, "n_routed_experts": 8, "num_experts_per_tok": 3}
LATENT = {
    **EXPERTS,
    "num_key_value_heads": 4,
    "q_lora_rank": 64,
    "kv_lora_rank": 96,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 24,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
}
INDEXER = {"index_n_heads": 12, "index_head_dim": 32, "index_topk": 40}
WINDOWS = {"layer_types": ["full_attention", "sliding_attention"], "sliding_window": 40}

RECENT = {
    "gemma4_text": {
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 40,
        "head_dim": 16,
        "global_head_dim": 32,
        "num_global_key_value_heads": 1,
        "attention_k_eq_v": True,
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 8,
        "top_k_experts": 3,
        "moe_intermediate_size": 32,
        "final_logit_softcapping": 5.0,
    },
    "deepseek_v32": {
        **LATENT,
        **INDEXER,
        "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "glm_moe_dsa": {
        **LATENT,
        **INDEXER,
        "num_hidden_layers": 3,
        "indexer_types": ["full", "shared", "full"],
    },
    "deepseek_v4": {
        **EXPERTS,
        **INDEXER,
        "num_hidden_layers": 3,
        "num_key_value_heads": 1,
        "intermediate_size": 32,
        "layer_types": [
            "sliding_attention",
            "compressed_sparse_attention",
            "heavily_compressed_attention",
        ],
        "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 24},
        "num_hash_layers": 1,
        "head_dim": 64,
        "qk_rope_head_dim": 16,
        "q_lora_rank": 32,
        "o_groups": 2,
        "o_lora_rank": 32,
        "sliding_window": 20,
        "index_topk": 9,
        "swiglu_limit": 1.5,
        "rope_parameters": YARN,
    },
    "nemotron_h": {
        **EXPERTS,
        "hybrid_override_pattern": "MEM*E",
        "num_hidden_layers": 5,
        "layer_norm_epsilon": 0.01,
        "head_dim": 32,
        "mamba_num_heads": 4,
        "mamba_head_dim": 32,
        "n_groups": 2,
        "ssm_state_size": 24,
        "moe_shared_expert_intermediate_size": 64,
        "moe_latent_size": 32,
        "routed_scaling_factor": 1.5,
    },
    "kimi_linear": {
        **LATENT,
        "q_lora_rank": None,
        "num_local_experts": 8,
        "pad_token_id": None,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_heads": 4,
        "linear_head_dim": 24,
    },
    "minimax_m3_vl_text": {
        "layer_types": ["full_attention", "minimax_m3_sparse"],
        "mlp_layer_types": ["dense", "sparse"],
        "head_dim": 32,
        "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5},
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "intermediate_size": 32,
        "shared_intermediate_size": 32,
        "dense_intermediate_size": 96,
        "index_n_heads": 2,
        "index_head_dim": 24,
        "index_block_size": 12,
        "index_topk_blocks": 3,
        "swiglu_limit": 2.0,
    },
    "llama4_text": {
        "head_dim": 32,
        "no_rope_layer_interval": 2,
        "interleave_moe_layer_step": 2,
        "attention_chunk_size": 40,
        "floor_scale": 30,
        "attn_scale": 0.5,
        "num_local_experts": 8,
        "intermediate_size": 32,
        "intermediate_size_mlp": 96,
    },
    "mistral4": {
        **LATENT,
        "rope_parameters": YARN
        | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3},
    },
    "step3p5": {
        **EXPERTS,
        **WINDOWS,
        "head_dim": 32,
        "num_sliding_attention_heads": 6,
        "mlp_layer_types": ["dense", "sparse"],
        "share_expert_dim": 64,
        "moe_router_scaling_factor": 3.0,
        "swiglu_limits": [0, 1.5],
        "swiglu_limits_shared": [2.0, 1.0],
        "rope_theta": [5000.0, 100.0],
        "partial_rotary_factors": [0.5, 1.0],
    },
    "mimo_v2_flash": {
        **EXPERTS,
        **WINDOWS,
        "num_key_value_heads": 1,
        "head_dim": 48,
        "v_head_dim": 32,
    },
    "phimoe": {
        "num_local_experts": 8,
        "attention_bias": True,
        "lm_head_bias": True,
        "router_jitter_noise": 0.2,
        "max_position_embeddings": 4096,
        "rope_parameters": {
            "rope_type": "longrope",
            "rope_theta": 1000.0,
            "original_max_position_embeddings": 512,
            "short_factor": [1.0 + pair / 4 for pair in range(8)],
            "long_factor": [2.0 + pair for pair in range(8)],
            "short_mscale": 1.2,
            "long_mscale": 1.2,
        },
    },
}


def randomise_buffers(model, generator):
    """Redraws what these families save beside their parameters and biases."""
    for name, values in model.state_dict().items():
        if name.endswith("layer_scalar"):
            values.uniform_(0.5, 0.9, generator=generator)
        elif name.endswith("tid2eid"):
            merits = torch.rand(len(values), model.config.n_routed_experts, generator=generator)
            values.copy_(merits.topk(values.shape[1]).indices)
        elif name.endswith("q_norm.weight") and model.config.model_type == "gemma4_text":
            values *= 0.4  # It does not scale its scores.
