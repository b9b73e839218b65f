"""Weights that make a random model recite a routing trace, in any engine.

Each step of the trace is a token. The first half of its embedding marks the experts that each layer
chose, and each router reads its own marks. The second half is a random code, which the head's row
for the next step's token matches. The embeddings are so large that the layers hardly change them.
So greedy decoding goes through the steps in order, and routes as the traced model did.
"""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tools.benchmark.random_model import MIN_VOCAB
from tools.benchmark.shapes import Shape, Type

EMBEDDING_SIZE = 256
GROUP = 16  # The weights of Q6_K that share a scale, and so one sign of a code.


class TracedModel:
    """`shape` takes the trace's layers again and again, or only its first ones."""

    def __init__(self, trace: Path, shape: Shape) -> None:
        meta, *steps = map(json.loads, trace.read_text().splitlines())
        self._shape = shape
        self._layers = min(meta["meta"]["layers"], shape.layers)
        half = shape.hidden // 2
        self.routing = np.array(
            [[step["routed"][str(layer)] for layer in range(self._layers)] for step in steps]
        )
        if (
            self.routing.max() >= shape.experts
            or self.routing.shape[2] != shape.active_experts
            or self._layers * shape.experts > half
        ):
            raise ValueError(
                f"{trace} must choose {shape.active_experts} of {shape.experts} experts,"
                f" in at most {half // shape.experts} layers"
            )
        self.words = [chr(0x4E00 + step) for step in range(len(steps))]
        self._codes = np.random.default_rng(0).choice([-1, 1], (len(steps), half // GROUP))

    def start_of(self, name: str) -> bytes:
        """The bytes that take the place of a tensor's first ones."""
        if name == "token_embd.weight":
            return self._embeddings().tobytes()
        if name == "output.weight":
            return self._head().tobytes()
        if name.endswith("ffn_gate_inp.weight"):
            first = int(name.split(".")[1]) % self._layers * self._shape.experts
            return np.eye(self._shape.experts, self._shape.hidden, first, np.float32).tobytes()
        return b""

    def _embeddings(self) -> NDArray[np.uint8]:
        """In Q4_K, of which each value is 0 or 2, less the block's minimum of 0 or 1."""
        steps, half = len(self.words), self._shape.hidden // 2
        marks = np.zeros((steps, half), np.uint8)
        places = self.routing + self._shape.experts * np.arange(self._layers)[:, None]
        np.put_along_axis(marks, places.reshape(steps, -1), 2, axis=1)
        values = np.hstack([marks, np.repeat(self._codes + 1, GROUP, axis=1)]).astype(np.uint8)
        values = np.vstack([np.tile(values[0], (MIN_VOCAB, 1)), values])
        runs = values.reshape(len(values), -1, 4, 2, 32)
        blocks = np.zeros((*runs.shape[:2], Type.Q4_K.block_bytes), np.uint8)
        blocks.view(np.float16)[:, :, 0] = EMBEDDING_SIZE
        blocks.view(np.float16)[:, half // 256 :, 1] = EMBEDDING_SIZE
        blocks[:, :, 4:16] = [1] * 8 + [0x11] * 4  # Every scale and minimum is 1.
        blocks[:, :, 16:] = (runs[..., 0, :] | runs[..., 1, :] << 4).reshape(*runs.shape[:2], -1)
        return blocks

    def _head(self) -> NDArray[np.uint8]:
        """In Q6_K, with every quant at its largest and the code in the scales."""
        steps, groups = self._codes.shape
        scales = np.zeros((MIN_VOCAB + steps, 2 * groups), np.int8)
        scales[MIN_VOCAB:, groups:] = np.roll(self._codes, 1, axis=0)
        blocks = np.full(
            (len(scales), self._shape.hidden // 256, Type.Q6_K.block_bytes), 255, np.uint8
        )
        blocks[:, :, 192:208] = scales.view(np.uint8).reshape(*blocks.shape[:2], -1)
        blocks.view(np.float16)[:, :, -1] = 2.0**-8
        return blocks
