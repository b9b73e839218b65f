"""Token ids as lists, NumPy arrays or torch tensors, without importing either library."""

import sys
from typing import Any

Rows = list[list[int]]


class ShapedList(list[Any]):
    """A list with what transformers' streamers need of a tensor."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *(self[0].shape if self and isinstance(self[0], ShapedList) else ()))

    def tolist(self) -> list[Any]:
        return list(self)


def to_rows(batch: Any, name: str) -> Rows:
    rows = batch.tolist() if hasattr(batch, "tolist") else batch
    if len(rows) == 0 or not all(hasattr(row, "__len__") for row in rows):
        raise ValueError(f"{name} must have two dimensions: one row for each prompt")
    if len({len(row) for row in rows}) > 1:
        raise ValueError(f"the rows of {name} differ in length; pad them, and give attention_mask")
    return [list(row) for row in rows]


def like(model: Any, values: list[int] | Rows, *, for_streamer: bool = False) -> Any:
    """`values` in the type of `model`. A streamer gets them on the CPU and with a shape."""
    if hasattr(model, "new_tensor"):
        return model.new_tensor(values, device="cpu" if for_streamer else model.device)
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(model, numpy.ndarray):
        return numpy.array(values, dtype=model.dtype)
    if for_streamer:
        return ShapedList(ShapedList(v) if isinstance(v, list) else v for v in values)
    return values
