"""Writes a tiny checkpoint as GGUF, with the names and layouts of llama.cpp's converter."""

from pathlib import Path

import gguf
import numpy as np

from tests.checkpoints import vocabulary
from tests.checkpoints.tiny import load_reference

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "mixtral": gguf.MODEL_ARCH.LLAMA,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "granitemoe": gguf.MODEL_ARCH.GRANITE_MOE,
}


def write_gguf(folder, path, *, weight_type="F32", experts="stacked", tensors_per_part=0):
    """Converts what `make_tiny` wrote, and returns the path of the file or of its first part.

    `experts` is "stacked", "fused" (gate and up in one stack) or "separate". A tied model gets no
    output.weight. `weight_type` is one that the gguf package can quantise to.
    """
    model = load_reference(folder)
    architecture = ARCHITECTURES[model.config.model_type]
    writer = gguf.GGUFWriter(
        path, gguf.MODEL_ARCH_NAMES[architecture], split_max_tensors=tensors_per_part
    )
    _add_settings(writer, model)
    _add_rope(writer, model)
    _add_vocabulary(writer, model.config)
    for name, weights in _tensors(model, architecture, experts):
        is_float = weights.ndim == 1 or "ffn_gate_inp" in name
        stored_type = gguf.GGMLQuantizationType["F32" if is_float else weight_type]
        stored = gguf.quants.quantize(np.ascontiguousarray(weights), stored_type)
        writer.add_tensor(name, stored, raw_dtype=stored_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(Path(path))[0]


def _head_dim(model):
    return model.model.layers[0].self_attn.head_dim


def _add_settings(writer, model):
    config = model.config
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_dim(model))
    writer.add_value_length(_head_dim(model))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    optional = {
        "sliding_window": writer.add_sliding_window,
        "num_local_experts": writer.add_expert_count,
        "num_experts_per_tok": writer.add_expert_used_count,
        "moe_intermediate_size": writer.add_expert_feed_forward_length,
        "attention_multiplier": writer.add_attention_scale,
        "embedding_multiplier": writer.add_embedding_scale,
        "residual_multiplier": writer.add_residual_scale,
        "logits_scaling": writer.add_logit_scale,
    }
    for key, add in optional.items():
        if value := getattr(config, key, None):
            add(value)


def _add_rope(writer, model):
    rope = model.config.rope_parameters
    head_dim = _head_dim(model)
    writer.add_rope_dimension_count(head_dim)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(0, head_dim, 2) / head_dim)
        divisors = plain / model.model.rotary_emb.inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))


def _add_vocabulary(writer, config):
    special = (vocabulary.BOS, vocabulary.EOS)
    types = [
        gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL
        for token in vocabulary.TOKENS
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(vocabulary.TOKENS)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in vocabulary.MERGES])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(vocabulary.CHAT_TEMPLATE)


def _tensors(model, architecture, experts):
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weights = parameter.numpy()
        if ".experts." in name:
            yield from _expert_tensors(name, weights, experts)
        elif name.endswith((".gate.weight", ".router.weight")):
            yield f"blk.{name.split('.')[2]}.ffn_gate_inp.weight", weights
        else:
            if architecture != gguf.MODEL_ARCH.QWEN3MOE and ("q_proj" in name or "k_proj" in name):
                # Interleaves the two halves of each head.
                halves = weights.reshape(-1, 2, _head_dim(model) // 2, weights.shape[1])
                weights = halves.transpose(0, 2, 1, 3).reshape(weights.shape)
            yield names.get_name(name, try_suffixes=[".weight"]), weights


def _expert_tensors(name, weights, experts):
    layer = name.split(".")[2]
    if name.endswith("down_proj"):
        stacks = {"down": weights}
    elif experts == "fused":
        stacks = {"gate_up": weights}
    else:
        stacks = dict(zip(["gate", "up"], np.split(weights, 2, axis=1), strict=True))
    for role, stack in stacks.items():
        if experts == "separate":
            for i, matrix in enumerate(stack):
                yield f"blk.{layer}.ffn_{role}.{i}.weight", matrix
        else:
            yield f"blk.{layer}.ffn_{role}_exps.weight", stack
