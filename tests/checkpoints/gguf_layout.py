"""The keys, names and layouts that llama.cpp's converter gives a decoder.

tests/parity/test_llama_cpp.py checks them, by running llama.cpp on the result.
"""

import re

import numpy as np

# By model_type, where it is not that without its underscores.
ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "deepseek_v2": "deepseek2",
    "deepseek_v3": "deepseek2",
    "glm4_moe_lite": "deepseek2",
    "gpt_oss": "gpt-oss",
    "minimax_m2": "minimax-m2",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
}
# Their queries and keys are reordered so that the pairs of rope are neighbours.
ADJACENT_PAIRS = {"llama", "granitemoe", "deci", "deepseek"}
HYBRIDS = {"qwen3next", "qwen35", "qwen35moe"}
POST_ATTENTION_NORM = {"gpt-oss", "glm4moe", *HYBRIDS}
DELTA_PAIRS = {
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
}

# Each key has the value of that attribute of the config, if there is one.
KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.scale": "attention_multiplier",
    "attention.kv_lora_rank": "kv_lora_rank",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "leading_dense_block_count": "first_k_dense_replace",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "expert_shared_count": "n_shared_experts",
    "expert_weights_scale": "routed_scaling_factor",
    "expert_group_count": "n_group",
    "expert_group_used_count": "topk_group",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}

# The start of a tensor's name, after any layer's prefix, and what replaces it.
NAMES = {
    r"model\.embed_tokens": "token_embd",
    r"model\.norm": "output_norm",
    r"lm_head": "output",
    r"input_layernorm": "attn_norm",
    r"post_attention_layernorm": "ffn_norm",
    r"self_attn\.o_proj": "attn_output",
    r"self_attn\.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    r"self_attn\.(\w+)_proj": r"attn_\1",
    r"self_attn\.(\w+)_(layer)?norm": r"attn_\1_norm",
    r"self_attn\.sinks": "attn_sinks.weight",
    r"linear_attn\.in_proj_qkvz": "ssm_in",
    r"linear_attn\.in_proj_ba": "ssm_ba",
    r"linear_attn\.in_proj_qkv": "attn_qkv",
    r"linear_attn\.in_proj_z": "attn_gate",
    r"linear_attn\.in_proj_a": "ssm_alpha",
    r"linear_attn\.in_proj_b": "ssm_beta",
    r"linear_attn\.A_log": "ssm_a",
    r"linear_attn\.dt_bias": "ssm_dt.bias",
    r"linear_attn\.(conv1d|norm|out)(_proj)?": r"ssm_\1",
    r"mlp\.(gate\.)?e_score_correction_bias": "exp_probs_b.bias",
    r"mlp\.(\w+)_proj\.": r"ffn_\1.",
    r"mlp\.shared_experts?\.(\w+)_proj": r"ffn_\1_shexp",
    r"mlp\.shared_expert_gate": "ffn_gate_inp_shexp",
    r"\w+\.(gate|router)": "ffn_gate_inp",
    r"\w+\.experts\.(\w+)_proj_bias": r"ffn_\1_exps.bias",
    r"\w+\.experts\.(\w+)_proj": r"ffn_\1_exps.weight",
}


class Layout:
    """One way to store a model that transformers has loaded.

    `experts` is "stacked", "fused" (gate and up in one stack) or "separate". `early` gives the
    first files of an architecture, which lack some keys and keep the latent heads in one matrix.
    `prediction_layer` adds a stand-in for one. `fused_qkv` lists what to fuse of queries, keys and
    values: "weight", "bias" or both. "delta" also joins the projections of a DeltaNet in pairs.
    """

    def __init__(self, model, experts="stacked", early=False, prediction_layer=False, fused_qkv=()):
        self.model, self.config = model, model.config
        self.experts, self.early, self.prediction_layer = experts, early, prediction_layer
        self.fused_qkv = fused_qkv
        family = self.config.model_type
        self.architecture = ARCHITECTURES.get(family, family.replace("_", ""))
        self.head_dim = self._get("head_dim") or (
            self.config.hidden_size // self.config.num_attention_heads
        )

    def _get(self, *attributes):
        return next(filter(None, (getattr(self.config, name, None) for name in attributes)), None)

    def settings(self):
        """By key, without the architecture's prefix. Some are None."""
        config = self.config
        settings = {key: self._get(attribute) for key, attribute in KEYS.items()}
        settings |= self._rope() | {
            "attention.head_count_kv": self._get(
                "num_key_value_heads_per_layer", "num_key_value_heads"
            ),
            "attention.key_length": self.head_dim,
            "attention.value_length": self.head_dim,
            "attention.sliding_window": self._get("sliding_window"),
            "expert_count": self._get("num_local_experts", "num_experts", "n_routed_experts"),
        }
        if config.model_type in ("deepseek_v3", "glm4_moe", "glm4_moe_lite"):
            settings |= {"expert_gating_func": 2, "expert_weights_norm": config.norm_topk_prob}
        if self.architecture == "deepseek2":
            settings |= self._latent_attention()
        if config.model_type == "glm4_moe_lite":
            settings["leading_dense_block_count"] = config.mlp_layer_types.index("sparse")
        if self.architecture == "minimax-m2":
            settings["expert_gating_func"] = 2
        if self.architecture in ("gpt-oss", "minimax-m2"):
            settings["expert_feed_forward_length"] = config.intermediate_size
        if self.architecture in HYBRIDS:
            recurrent = [kind == "linear_attention" for kind in config.layer_types]
            settings |= {
                "attention.recurrent_layers": recurrent,
                "full_attention_interval": recurrent.index(False) + 1,
                "ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim,
            }
        if self.prediction_layer:
            settings |= {"block_count": config.num_hidden_layers + 1, "nextn_predict_layers": 1}
        if self.early:
            del settings["rope.scaling.yarn_truncate"]
        if self.early and self.architecture == "qwen2moe":
            del settings["expert_feed_forward_length"]
            del settings["expert_shared_feed_forward_length"]
        return settings

    def _rope(self):
        rope = self.config.rope_parameters
        kind = rope["rope_type"] if rope["rope_type"] in ("linear", "yarn") else None
        sections = rope.get("mrope_section")
        return {
            "rope.dimension_count": int(self.head_dim * rope.get("partial_rotary_factor", 1)),
            "rope.dimension_sections": sections and [*sections, 0],
            "rope.freq_base": float(rope["rope_theta"]),
            "rope.scaling.type": kind,
            "rope.scaling.factor": kind and float(rope["factor"]),
            "rope.scaling.original_context_length": kind
            and rope.get("original_max_position_embeddings"),
            "rope.scaling.yarn_truncate": rope.get("truncate"),
        }

    def _latent_attention(self):
        config = self.config
        suffix = "" if self.early else "_mla"
        latent = {
            "attention.head_count_kv": 1,
            "attention.key_length": config.kv_lora_rank + config.qk_rope_head_dim,
            "attention.value_length": config.kv_lora_rank,
        }
        return ({} if self.early else latent) | {
            f"attention.key_length{suffix}": config.qk_nope_head_dim + config.qk_rope_head_dim,
            f"attention.value_length{suffix}": config.v_head_dim,
            # llama.cpp does without this key only at the depth of DeepSeek-V2-Lite.
            "attention.q_lora_rank": config.q_lora_rank or (None if self.early else 0),
            "rope.scaling.yarn_log_multiplier": 0.1
            * config.rope_parameters.get("mscale_all_dim", 0)
            or None,
        }

    def tensors(self):
        """The arrays, by name."""
        tensors = dict(self._tensors())
        for name in list(tensors):
            layer, found, kind = name.partition("attn_v.")
            if found and kind in self.fused_qkv:
                parts = [tensors.pop(f"{layer}attn_{role}.{kind}") for role in "qkv"]
                tensors[f"{layer}attn_qkv.{kind}"] = np.concatenate(parts)
            layer, found, kind = name.partition("ssm_beta.")
            if found and "delta" in self.fused_qkv:
                for both, pair in DELTA_PAIRS.items():
                    parts = [tensors.pop(f"{layer}{part}.weight") for part in pair]
                    tensors[f"{layer}{both}.weight"] = np.concatenate(parts)
        return tensors

    def _tensors(self):
        rope = self.config.rope_parameters
        if rope["rope_type"] == "llama3":
            plain = rope["rope_theta"] ** -(np.arange(0, self.head_dim, 2) / self.head_dim)
            divisors = plain / self.model.model.rotary_emb.inv_freq.numpy()
            yield "rope_freqs.weight", divisors.astype(np.float32)
        for name, weights in self.model.state_dict().items():
            if name != "lm_head.weight" or not self.config.tie_word_embeddings:
                yield from self._converted(self._renamed(name), weights.numpy())
        if self.prediction_layer:
            yield f"blk.{self.config.num_hidden_layers}.nextn.enorm.weight", np.ones(8, np.float32)

    def _renamed(self, name):
        layer, rest = re.fullmatch(r"(?:model\.layers\.(\d+\.))?(.*)", name).groups()
        start = next(start for start in NAMES if re.match(start, rest))
        rest = re.sub(start, NAMES[start], rest)
        if self.architecture in POST_ATTENTION_NORM:
            rest = rest.replace("ffn_norm", "post_attention_norm")
        return f"blk.{layer}{rest}" if layer else rest

    def _converted(self, name, weights):
        if "_exps." in name:
            yield from self._experts(name, weights)
        elif "attn_kv_b" in name and not self.early:
            heads = weights.reshape(self.config.num_attention_heads, -1, weights.shape[1])
            keys, values = np.split(heads, [self.config.qk_nope_head_dim], axis=1)
            yield name.replace("kv_b", "k_b"), keys.swapaxes(1, 2)
            yield name.replace("kv_b", "v_b"), values
        elif self.architecture in ADJACENT_PAIRS and re.search(r"attn_[qk]\.", name):
            halves = weights.reshape(-1, 2, self.head_dim // 2, *weights.shape[1:])
            yield name, halves.swapaxes(1, 2).reshape(weights.shape)
        elif "ssm_in" in name and not self.early:
            config = self.config
            groups = weights.reshape(config.linear_num_key_heads, -1, weights.shape[1])
            keys = config.linear_key_head_dim
            parts = np.split(groups, [keys, 2 * keys, groups.shape[1] // 2 + keys], axis=1)
            *mixed, gates = (part.reshape(-1, weights.shape[1]) for part in parts)
            yield name.replace("ssm_in", "attn_qkv"), np.concatenate(mixed)
            yield name.replace("ssm_in", "attn_gate"), gates
        elif self.architecture in HYBRIDS:
            yield name, self._hybrid(name, weights.squeeze())
        else:
            yield name, weights.squeeze()

    def _experts(self, name, weights):
        interleaved = self.architecture == "gpt-oss"
        if interleaved and weights.ndim == 3:
            weights = weights.swapaxes(1, 2)
        stacks = {name: weights}
        if "gate_up" in name and self.experts != "fused":
            halves = (
                (weights[:, ::2], weights[:, 1::2]) if interleaved else np.split(weights, 2, axis=1)
            )
            roles = (name.replace("gate_up", role) for role in ("gate", "up"))
            stacks = dict(zip(roles, halves, strict=True))
        for stack_name, stack in stacks.items():
            if self.experts == "separate":
                for i, matrix in enumerate(stack):
                    yield stack_name.replace("_exps", f".{i}"), matrix
            else:
                yield stack_name, stack

    def _hybrid(self, name, weights):
        if name.endswith("norm.weight"):
            return weights if "ssm_norm" in name else weights + 1
        if name.endswith("ssm_a"):
            return -np.exp(self._tiled(weights))
        if re.search("attn_gate|ssm_alpha|ssm_beta|ssm_dt", name):
            return self._tiled(weights)
        if re.search("attn_qkv|ssm_conv1d", name):
            first = 2 * self.config.linear_num_key_heads * self.config.linear_key_head_dim
            return np.concatenate([weights[:first], self._tiled(weights[first:])])
        return self._tiled(weights.T).T if "ssm_out" in name else weights

    def _tiled(self, rows):
        """Reorders value heads, so that those which share a key head are no longer neighbours."""
        if self.architecture == "qwen3next":
            return rows
        key_heads = self.config.linear_num_key_heads
        groups = rows.reshape(key_heads, self.config.linear_num_value_heads // key_heads, -1)
        return groups.swapaxes(0, 1).reshape(rows.shape)
