"""Writes a GGUF file with random weights in a real model's shape, one tensor at a time.

The types are llama.cpp's Q4_K_M mix. Blocks are random bytes with chosen scales, which is far
quicker than quantising random floats.
"""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True)
class Shape:
    """A model of the qwen3moe architecture."""

    layers: int
    vocab: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    experts: int
    active_experts: int
    expert_width: int
    context: int


SHAPES = {
    "qwen3-30b-a3b": Shape(48, 151936, 2048, 32, 4, 128, 128, 8, 768, 40960),
    "qwen3-235b-a22b": Shape(94, 151936, 4096, 64, 4, 128, 128, 8, 1536, 40960),
    "tiny": Shape(2, 512, 256, 4, 2, 64, 16, 2, 256, 8192),
}

SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
MIN_VOCAB = len(SPECIAL_TOKENS) + len(BYTE_TOKENS)

# Layers add little to the token's own embedding. Otherwise attention would make all positions
# alike, and they would all choose the same experts.
RESIDUAL_GAIN = 0.25


@dataclasses.dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # The input dimension is last.
    type: Type
    gain: float = 1  # The size of a matrix's outputs, for inputs of size 1.


def write_model(path: Path, shape: Shape, seed: int = 0) -> None:
    writer = gguf.GGUFWriter(path, "qwen3moe")
    _add_settings(writer, shape)
    _add_vocabulary(writer, shape.vocab)
    tensors = list(_tensors(shape))
    for tensor in tensors:
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, tensor.type))
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(seed)
    for tensor in tensors:
        writer.write_tensor_data(_weights(tensor, random))
    writer.close()


def _add_settings(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.expert_width * shape.active_experts)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_dim)
    writer.add_value_length(shape.head_dim)
    writer.add_expert_count(shape.experts)
    writer.add_expert_used_count(shape.active_experts)
    writer.add_expert_feed_forward_length(shape.expert_width)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)


def _add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    words = [f"▁w{i}" for i in range(MIN_VOCAB, size)]
    kinds = [gguf.TokenType.UNKNOWN, gguf.TokenType.CONTROL, gguf.TokenType.CONTROL]
    kinds += [gguf.TokenType.BYTE] * len(BYTE_TOKENS) + [gguf.TokenType.NORMAL] * len(words)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(SPECIAL_TOKENS + BYTE_TOKENS + words)
    writer.add_token_types(kinds)
    writer.add_token_scores([0.0] * size)


def _tensors(shape: Shape) -> Iterator[Tensor]:
    hidden, experts, width = shape.hidden, shape.experts, shape.expert_width
    queries, keys = shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    yield Tensor("token_embd.weight", (shape.vocab, hidden), Type.Q4_K, math.sqrt(hidden))
    for layer in range(shape.layers):
        sensitive = Type.Q6_K if _gets_more_bits(layer, shape.layers) else Type.Q4_K
        for tensor in [
            Tensor("attn_norm", (hidden,), Type.F32),
            Tensor("attn_q", (queries, hidden), Type.Q4_K),
            Tensor("attn_k", (keys, hidden), Type.Q4_K),
            Tensor("attn_v", (keys, hidden), sensitive),
            Tensor("attn_q_norm", (shape.head_dim,), Type.F32),
            Tensor("attn_k_norm", (shape.head_dim,), Type.F32),
            Tensor("attn_output", (hidden, queries), Type.Q4_K, RESIDUAL_GAIN),
            Tensor("ffn_norm", (hidden,), Type.F32),
            Tensor("ffn_gate_inp", (experts, hidden), Type.F32),
            Tensor("ffn_gate_exps", (experts, width, hidden), Type.Q4_K),
            Tensor("ffn_up_exps", (experts, width, hidden), Type.Q4_K),
            Tensor("ffn_down_exps", (experts, hidden, width), sensitive, RESIDUAL_GAIN),
        ]:
            yield dataclasses.replace(tensor, name=f"blk.{layer}.{tensor.name}.weight")
    yield Tensor("output_norm.weight", (hidden,), Type.F32)
    yield Tensor("output.weight", (shape.vocab, hidden), Type.Q6_K)


def _gets_more_bits(layer: int, layers: int) -> bool:
    """Q4_K_M favours the first and last eighths of the layers, and every third one between."""
    eighth = layers // 8
    return not eighth <= layer < 7 * layers // 8 or (layer - eighth) % 3 == 2


def _weights(tensor: Tensor, random: np.random.Generator) -> NDArray[np.generic]:
    if len(tensor.shape) == 1:
        return np.ones(tensor.shape, np.float32)
    deviation = tensor.gain / math.sqrt(tensor.shape[-1])
    if tensor.type == Type.F32:
        return random.normal(0, deviation, tensor.shape).astype(np.float32)
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[tensor.type]
    size = math.prod(tensor.shape) // block_weights * block_bytes
    noise = random.integers(2**64, size=math.ceil(size / 8), dtype=np.uint64)
    blocks = noise.view(np.uint8)[:size].reshape(-1, block_bytes)
    halves = blocks.view(np.float16)
    if tensor.type == Type.Q6_K:
        # A weight is d * scale * q, with a signed scale of 8 bits and q of 6.
        halves[:, -1] = deviation / (_rms(range(-128, 128)) * _rms(range(-32, 32)))
    else:
        # A weight is d * scale * q - dmin * min. Equal 6-bit scales and mins, and dmin at the
        # middle of q's range, centre the weights on zero.
        halves[:, 0] = deviation / (_rms(range(64)) * float(np.std(range(16))))
        halves[:, 1] = halves[0, 0] * 7.5
        words = blocks.view(np.uint32)
        words[:, 2] = words[:, 1]
        words[:, 3] = (words[:, 3] & 0x0F0F0F0F) * 0x11
    return blocks


def _rms(values: range) -> float:
    return math.sqrt(sum(value * value for value in values) / len(values))
