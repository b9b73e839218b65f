"""The sizes, settings and tensors of real models, as their usual GGUF files have them."""

import dataclasses
import enum
import math
from collections.abc import Callable, Iterator, Mapping

import gguf

# Layers add little to the token's own embedding. Otherwise attention would make all positions
# alike, and they would all choose the same experts.
RESIDUAL_GAIN = 0.25


class Type(enum.Enum):
    """ggml's number for a type, and a block's weights and bytes. The gguf package lacks MXFP4."""

    F32 = (0, 1, 4)
    Q5_0 = (6, 32, 22)
    Q8_0 = (8, 32, 34)
    Q4_K = (12, 256, 144)
    Q6_K = (14, 256, 210)
    MXFP4 = (39, 32, 17)

    def __init__(self, number: int, block_weights: int, block_bytes: int) -> None:
        self.number, self.block_weights, self.block_bytes = number, block_weights, block_bytes


@dataclasses.dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # The input dimension is last.
    type: Type = Type.F32
    gain: float = 1  # The size of a matrix's outputs, for inputs of size 1.

    @property
    def size(self) -> int:
        return math.prod(self.shape) // self.type.block_weights * self.type.block_bytes


@dataclasses.dataclass(frozen=True)
class Architecture:
    name: str
    file_type: gguf.LlamaFileType
    layer: Callable[["Shape", int], Iterator[Tensor]]
    settings: Mapping[str, int | float | str]  # Those that a Shape does not hold.


@dataclasses.dataclass(frozen=True)
class Shape:
    architecture: Architecture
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

    @property
    def query_rank(self) -> int:
        """llama.cpp knows DeepSeek-V2-Lite by its 27 layers, and takes any other depth for a model
        that makes its queries in two steps. This rank gives those about as many weights.
        """
        return 1280 if self.architecture is DEEPSEEK_LITE and self.layers != 27 else 0

    def settings(self) -> dict[str, int | float | str]:
        return {
            "block_count": self.layers,
            "vocab_size": self.vocab,
            "context_length": self.context,
            "embedding_length": self.hidden,
            "feed_forward_length": self.expert_width,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_dim,
            "attention.value_length": self.head_dim,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "expert_count": self.experts,
            "expert_used_count": self.active_experts,
            "expert_feed_forward_length": self.expert_width,
            "rope.freq_base": 1e6,
            **self.architecture.settings,
            **({"attention.q_lora_rank": self.query_rank} if self.query_rank else {}),
        }

    def tensors(self) -> Iterator[Tensor]:
        mixed = self.architecture.file_type == gguf.LlamaFileType.MOSTLY_Q4_K_M
        usual, fine = (Type.Q4_K, Type.Q6_K) if mixed else (Type.Q8_0, Type.Q8_0)
        yield Tensor("token_embd.weight", (self.vocab, self.hidden), usual, math.sqrt(self.hidden))
        for layer in range(self.layers):
            for tensor in self.architecture.layer(self, layer):
                suffix = "" if tensor.name.endswith(".bias") else ".weight"
                yield dataclasses.replace(tensor, name=f"blk.{layer}.{tensor.name}{suffix}")
        yield Tensor("output_norm.weight", (self.hidden,))
        yield Tensor("output.weight", (self.vocab, self.hidden), fine)


def _sensitive_type(shape: Shape, layer: int, inputs: int) -> Type:
    """Q4_K_M favours the first and last eighths of the layers, and every third one between.

    Rows that do not fill its long blocks fall back to types with short ones.
    """
    eighth = shape.layers // 8
    favoured = not eighth <= layer < 7 * shape.layers // 8 or (layer - eighth) % 3 == 2
    if inputs % 256 == 0:
        return Type.Q6_K if favoured else Type.Q4_K
    return Type.Q8_0 if favoured else Type.Q5_0


def _attention(shape: Shape, usual: Type, value: Type) -> Iterator[Tensor]:
    queries, keys = shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    yield Tensor("attn_norm", (shape.hidden,))
    yield Tensor("attn_q", (queries, shape.hidden), usual)
    yield Tensor("attn_k", (keys, shape.hidden), usual)
    yield Tensor("attn_v", (keys, shape.hidden), value)
    yield Tensor("attn_output", (shape.hidden, queries), usual, RESIDUAL_GAIN)


def _ffn(suffix: str, dims: tuple[int, ...], usual: Type, down: Type) -> Iterator[Tensor]:
    *stack, width, hidden = dims
    yield Tensor(f"ffn_gate{suffix}", dims, usual)
    yield Tensor(f"ffn_up{suffix}", dims, usual)
    yield Tensor(f"ffn_down{suffix}", (*stack, hidden, width), down, RESIDUAL_GAIN)


def _experts(shape: Shape, usual: Type, down: Type) -> Iterator[Tensor]:
    yield Tensor("ffn_gate_inp", (shape.experts, shape.hidden))
    yield from _ffn("_exps", (shape.experts, shape.expert_width, shape.hidden), usual, down)


def _qwen3_layer(shape: Shape, layer: int) -> Iterator[Tensor]:
    yield from _attention(shape, Type.Q4_K, _sensitive_type(shape, layer, shape.hidden))
    yield Tensor("attn_q_norm", (shape.head_dim,))
    yield Tensor("attn_k_norm", (shape.head_dim,))
    yield Tensor("ffn_norm", (shape.hidden,))
    yield from _experts(shape, Type.Q4_K, _sensitive_type(shape, layer, shape.expert_width))


def _mixtral_layer(shape: Shape, _: int) -> Iterator[Tensor]:
    yield from _attention(shape, Type.Q8_0, Type.Q8_0)
    yield Tensor("ffn_norm", (shape.hidden,))
    yield from _experts(shape, Type.Q8_0, Type.Q8_0)


def _gpt_oss_layer(shape: Shape, _: int) -> Iterator[Tensor]:
    for tensor in [
        *_attention(shape, Type.Q8_0, Type.Q8_0),
        *_experts(shape, Type.MXFP4, Type.MXFP4),
    ]:
        yield tensor
        if len(tensor.shape) > 1:
            yield Tensor(tensor.name + ".bias", tensor.shape[:-1])
    yield Tensor("attn_sinks", (shape.heads,))
    yield Tensor("post_attention_norm", (shape.hidden,))


LATENT, ROTATED, SHARED_EXPERTS, DENSE_WIDTH = 512, 64, 2, 10944


def _deepseek_lite_layer(shape: Shape, layer: int) -> Iterator[Tensor]:
    hidden, heads, plain = shape.hidden, shape.heads, shape.head_dim
    yield Tensor("attn_norm", (hidden,))
    if rank := shape.query_rank:
        yield Tensor("attn_q_a", (rank, hidden), Type.Q4_K)
        yield Tensor("attn_q_a_norm", (rank,))
        yield Tensor("attn_q_b", (heads * (plain + ROTATED), rank), Type.Q4_K)
    else:
        yield Tensor("attn_q", (heads * (plain + ROTATED), hidden), Type.Q4_K)
    yield Tensor("attn_kv_a_mqa", (LATENT + ROTATED, hidden), Type.Q4_K)
    yield Tensor("attn_kv_a_norm", (LATENT,))
    yield Tensor("attn_k_b", (heads, LATENT, plain), Type.Q5_0)
    yield Tensor("attn_v_b", (heads, plain, LATENT), Type.Q4_K)
    yield Tensor("attn_output", (hidden, heads * plain), Type.Q4_K, RESIDUAL_GAIN)
    yield Tensor("ffn_norm", (hidden,))
    suffix, width = ("_shexp", SHARED_EXPERTS * shape.expert_width) if layer else ("", DENSE_WIDTH)
    yield from _ffn(suffix, (width, hidden), Type.Q4_K, _sensitive_type(shape, layer, width))
    if layer:
        yield from _experts(shape, Type.Q4_K, _sensitive_type(shape, layer, shape.expert_width))


def _yarn(base: float, factor: float) -> dict[str, int | float | str]:
    return {
        "rope.freq_base": base,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        "rope.scaling.original_context_length": 4096,
    }


QWEN3 = Architecture("qwen3moe", gguf.LlamaFileType.MOSTLY_Q4_K_M, _qwen3_layer, {})
MIXTRAL = Architecture("llama", gguf.LlamaFileType.MOSTLY_Q8_0, _mixtral_layer, {})
GPT_OSS = Architecture(
    "gpt-oss",
    gguf.LlamaFileType.MOSTLY_Q8_0,
    _gpt_oss_layer,
    {"attention.sliding_window": 128, **_yarn(150000.0, 32.0)},
)
DEEPSEEK_LITE = Architecture(
    "deepseek2",
    gguf.LlamaFileType.MOSTLY_Q4_K_M,
    _deepseek_lite_layer,
    {
        "feed_forward_length": DENSE_WIDTH,
        "leading_dense_block_count": 1,
        "expert_shared_count": SHARED_EXPERTS,
        "expert_weights_scale": 1.0,
        "attention.kv_lora_rank": LATENT,
        "attention.key_length": LATENT + ROTATED,
        "attention.value_length": LATENT,
        "attention.key_length_mla": 128 + ROTATED,
        "attention.value_length_mla": 128,
        "rope.dimension_count": ROTATED,
        "rope.scaling.yarn_log_multiplier": 0.0707,
        **_yarn(10000.0, 40.0),
    },
)

SHAPES = {
    "qwen3-30b-a3b": Shape(QWEN3, 48, 151936, 2048, 32, 4, 128, 128, 8, 768, 40960),
    "qwen3-235b-a22b": Shape(QWEN3, 94, 151936, 4096, 64, 4, 128, 128, 8, 1536, 40960),
    "deepseek-v2-lite": Shape(DEEPSEEK_LITE, 27, 102400, 2048, 16, 1, 128, 64, 6, 1408, 163840),
    "gpt-oss-20b": Shape(GPT_OSS, 24, 201088, 2880, 64, 8, 64, 32, 4, 2880, 131072),
    "mixtral-8x7b": Shape(MIXTRAL, 32, 32000, 4096, 32, 8, 128, 8, 2, 14336, 32768),
    "tiny": Shape(QWEN3, 2, 512, 256, 4, 2, 64, 16, 2, 256, 8192),
}
