"""Makes a real model larger than memory, with the same text and the same routing."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np

# A block of Q8_0 is a half-precision scale, and then 32 bytes.
BLOCK_BYTES, SCALE_BYTES = 34, 2


def widen(model: Path, out: Path, times: int) -> None:
    """Repeats the neurons of each Q8_0 expert. The copies are multiplied, but add nothing."""
    if out.exists():
        raise ValueError(f"{out} exists already; remove it or choose another name")
    reader = gguf.GGUFReader(model)
    experts = [tensor for tensor in reader.tensors if "_exps." in tensor.name]
    if {tensor.tensor_type for tensor in experts} != {gguf.GGMLQuantizationType.Q8_0}:
        raise ValueError(f"{model} needs routed experts, all in Q8_0 and without biases")
    writer = gguf.GGUFWriter(out, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            value = field.contents() * (times if _is_width(key, reader) else 1)
            writer.add_key_value(
                key, value, field.types[0], field.types[-1] if len(field.types) > 1 else None
            )
    for tensor in reader.tensors:
        shape = [int(size) for size in np.multiply(tensor.data.shape, _repeats(tensor, times))]
        size = int(np.prod(shape)) * tensor.data.itemsize
        writer.add_tensor_info(tensor.name, shape, tensor.data.dtype, size, tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in reader.tensors:
        values = np.tile(tensor.data, _repeats(tensor, times))
        if "down_exps." in tensor.name:
            blocks = values.reshape(*values.shape[:2], -1, BLOCK_BYTES)
            blocks[:, :, tensor.data.shape[2] // BLOCK_BYTES :, :SCALE_BYTES] = 0
        writer.write_tensor_data(values)
    writer.close()


def _is_width(key: str, reader: gguf.GGUFReader) -> bool:
    """Whether the key has the width of a routed expert."""
    architecture = reader.fields["general.architecture"].contents()
    own = f"{architecture}.expert_feed_forward_length"
    return key == (own if own in reader.fields else f"{architecture}.feed_forward_length")


def _repeats(tensor: Any, times: int) -> tuple[int, ...]:
    if "_exps." not in tensor.name:
        return (1,) * int(tensor.data.ndim)
    return (1, 1, times) if "down_exps." in tensor.name else (1, times, 1)
