"""Writes a GGUF file with random weights in a real model's shape, one tensor at a time.

Blocks are random bytes with chosen scales, which is far quicker than quantising random floats.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import gguf
import numpy as np
from numpy.typing import NDArray

from tools.benchmark.model_file import made_up_word
from tools.benchmark.shapes import Shape, Tensor, Type

SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
MIN_VOCAB = len(SPECIAL_TOKENS) + len(BYTE_TOKENS)


def write_model(path: Path, shape: Shape, seed: int = 0) -> None:
    """The file appears only when it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        writer = write_header(partial, shape)
        random = np.random.default_rng(seed)
        for tensor in shape.tensors():
            writer.write_tensor_data(random_weights(tensor, random))
        writer.close()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_header(path: Path, shape: Shape, words: Sequence[str] = ()) -> gguf.GGUFWriter:
    """Writes all but the tensors' data. A text of `words` is just the tokens from MIN_VOCAB on."""
    writer = gguf.GGUFWriter(path, shape.architecture.name)
    _add_settings(writer, shape)
    _add_vocabulary(writer, shape.vocab, words)
    if words:
        writer.add_add_bos_token(False)
        writer.add_add_space_prefix(False)
    for tensor in shape.tensors():
        kind = cast(gguf.GGMLQuantizationType, tensor.type.number)
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    return writer


def _add_settings(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_file_type(shape.architecture.file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    types = {
        int: gguf.GGUFValueType.UINT32,
        float: gguf.GGUFValueType.FLOAT32,
        str: gguf.GGUFValueType.STRING,
    }
    for key, value in shape.settings().items():
        writer.add_key_value(f"{shape.architecture.name}.{key}", value, types[type(value)])


def _add_vocabulary(writer: gguf.GGUFWriter, size: int, first: Sequence[str]) -> None:
    words = [*first, *map(made_up_word, range(MIN_VOCAB + len(first), size))]
    kinds = [gguf.TokenType.UNKNOWN, gguf.TokenType.CONTROL, gguf.TokenType.CONTROL]
    kinds += [gguf.TokenType.BYTE] * len(BYTE_TOKENS) + [gguf.TokenType.NORMAL] * len(words)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(SPECIAL_TOKENS + BYTE_TOKENS + words)
    writer.add_token_types(kinds)
    writer.add_token_scores([0.0] * size)


def random_weights(tensor: Tensor, random: np.random.Generator) -> NDArray[np.generic]:
    if tensor.name.endswith(".bias"):
        return np.zeros(tensor.shape, np.float32)
    if len(tensor.shape) == 1:
        return np.ones(tensor.shape, np.float32)
    deviation = tensor.gain / math.sqrt(tensor.shape[-1])
    if tensor.type == Type.F32:
        return random.normal(0, deviation, tensor.shape).astype(np.float32)
    noise = random.integers(2**64, size=math.ceil(tensor.size / 8), dtype=np.uint64)
    blocks = noise.view(np.uint8)[: tensor.size].reshape(-1, tensor.type.block_bytes)
    if tensor.type == Type.MXFP4:
        # A weight is a power of two times a 4-bit float, whose size is about 3.
        blocks[:, 0] = 127 + round(math.log2(deviation / 3))
        return blocks
    halves = blocks.view(np.float16)
    if tensor.type in (Type.Q8_0, Type.Q5_0):
        reach = 128 if tensor.type == Type.Q8_0 else 16
        # The quants' mean is -0.5, which scales of either sign cancel.
        halves[:, 0] = deviation / _rms(range(-reach, reach))
        blocks[:, 1] |= blocks[:, 2] & 0x80
    elif tensor.type == Type.Q6_K:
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
