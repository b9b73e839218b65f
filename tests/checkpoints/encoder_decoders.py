"""Tiny encoder-decoders, and transformers' models with their experts mended."""

import gguf
import torch
import transformers

from tests.checkpoints import vocabulary

COMMON = {
    "vocab_size": len(vocabulary.TOKENS),
    "d_model": 64,
    "eos_token_id": vocabulary.TOKENS.index(vocabulary.EOS),
    "decoder_start_token_id": vocabulary.TOKENS.index(vocabulary.BOS),
}
T5 = {
    "d_kv": 32,
    "d_ff": 96,
    "num_heads": 3,
    "num_layers": 3,
    "num_decoder_layers": 2,
    # Large enough to show in the logits.
    "layer_norm_epsilon": 0.01,
}

# By model_type. Their experts have no room for some tokens of a text of 50.
FAMILIES = {
    "t5": T5,
    "switch_transformers": {
        **T5,
        "num_layers": 4,
        "num_sparse_encoder_layers": 2,
        "num_sparse_decoder_layers": 1,
        "num_experts": 4,
        "expert_capacity": 12,
    },
    "nllb-moe": {
        "encoder_layers": 4,
        "decoder_layers": 2,
        "encoder_sparse_step": 2,
        "decoder_sparse_step": 2,
        "encoder_attention_heads": 4,
        "decoder_attention_heads": 4,
        "encoder_ffn_dim": 96,
        "decoder_ffn_dim": 96,
        "num_experts": 8,
        "max_position_embeddings": 512,
        "batch_prioritized_routing": True,
        "moe_eval_capacity_token_fraction": 0.2,
    },
}


def build(family, overrides):
    settings = COMMON | FAMILIES[family] | overrides
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if not settings.get("tie_word_embeddings", True):
        # T5's class ties it all the same.
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    return model


def _drop_past_capacity(router, inputs, outputs):
    """transformers 5 counts an expert's tokens along an axis of length one, and so drops none."""
    scores, choices, weights = outputs
    return scores, choices * (choices.cumsum(dim=0) <= router.expert_capacity), weights


def _name_chosen_experts(experts, inputs):
    """transformers 5 passes a mask and a weight for every expert, where ids and theirs are due."""
    states, _, weights = inputs
    chosen = weights.topk(2)
    return states, chosen.indices, chosen.values


def load(folder):
    """A model that routes as transformers 4 does for one source text and one token at a time."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    for name, module in model.named_modules():
        kind, in_decoder = type(module).__name__, "decoder." in name
        if kind == "SwitchTransformersTop1Router" and not in_decoder:
            module.register_forward_hook(_drop_past_capacity)
        elif kind == "NllbMoeExperts":
            module.register_forward_pre_hook(_name_chosen_experts)
        elif kind == "NllbMoeTop2Router" and in_decoder:
            module.moe_eval_capacity_token_fraction = 1.0
    return model.requires_grad_(False)


def write_t5_gguf(folder, path, weight_type="F32"):
    """Converts a T5 as llama.cpp does, with the gguf package's own names, but for its tokenizer."""
    model = load(folder)
    config = model.config
    writer = gguf.GGUFWriter(path, "t5")
    writer.add_context_length(512)
    writer.add_embedding_length(config.d_model)
    writer.add_feed_forward_length(config.d_ff)
    writer.add_block_count(config.num_layers)
    writer.add_uint32("t5.decoder_block_count", config.num_decoder_layers)
    writer.add_head_count(config.num_heads)
    writer.add_key_length(config.d_kv)
    writer.add_value_length(config.d_kv)
    writer.add_layer_norm_rms_eps(config.layer_norm_epsilon)
    writer.add_relative_attn_buckets_count(config.relative_attention_num_buckets)
    writer.add_decoder_start_token_id(config.decoder_start_token_id)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH.T5, max(config.num_layers, config.num_decoder_layers)
    )
    for name, weights in model.named_parameters():
        is_table = weights.ndim == 1 or "relative_attention_bias" in name
        stored_type = gguf.GGMLQuantizationType["F32" if is_table else weight_type]
        blocks = gguf.quants.quantize(weights.numpy(), stored_type)
        writer.add_tensor(names.get_name(name, [".weight"]), blocks, raw_dtype=stored_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
