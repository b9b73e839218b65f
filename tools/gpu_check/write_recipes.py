"""Writes what recipes.py reads, for the random models of the benchmarks.

Usage: python -m tools.gpu_check.write_recipes FOLDER [TRACE]
"""

import dataclasses
import hashlib
import json
import sys
from pathlib import Path

import numpy as np

from tools.benchmark.random_model import MIN_VOCAB, random_weights, write_header
from tools.benchmark.shapes import SHAPES, Shape
from tools.gpu_check.traced_model import TracedModel

# Enough for a layer's experts to differ, and for some thousand distinct embeddings.
SAMPLE_BYTES = 384 << 10

# By device. The first does Qwen3-30B-A3B's work for a token, but has only as many experts as OLMoE,
# whose routing is published. The second only shows that the check works.
_LARGE = dataclasses.replace(SHAPES["qwen3-30b-a3b"], experts=64)
TRACED_SHAPES = {
    "cuda": _LARGE,
    "cpu": dataclasses.replace(_LARGE, layers=4, vocab=1024, heads=4, expert_width=256),
}


def write_recipe(folder: Path, shape: Shape, traced: TracedModel | None = None) -> None:
    folder.mkdir(parents=True)
    words = traced.words if traced else []
    write_header(folder / "header", shape, words).close()
    random = np.random.default_rng(0)
    tensors = []
    for tensor in shape.tensors():
        block_weights, block_bytes = tensor.type.block_weights, tensor.type.block_bytes
        cols = tensor.shape[-1]
        sample = folder / f"{tensor.type.name}-{min(len(tensor.shape), 2)}-{cols}-{tensor.gain}"
        if not sample.exists():
            rows = min(SAMPLE_BYTES, tensor.size) // (cols // block_weights * block_bytes)
            small = dataclasses.replace(tensor, shape=(rows, cols)[-len(tensor.shape) :])
            random_weights(small, random).tofile(sample)
        start = traced.start_of(tensor.name) if traced else b""
        start_name = hashlib.sha256(start).hexdigest()
        (folder / start_name).write_bytes(start)
        tensors.append(
            {
                "start": start_name,
                "sample": sample.name,
                "block_bytes": block_bytes,
                "bytes": tensor.size,
                "is_experts": len(tensor.shape) == 3,
            }
        )
    sizes = {name: size for name, size in vars(shape).items() if isinstance(size, int)}
    recipe = {"shape": sizes, "tensors": tensors, "first_word": MIN_VOCAB, "words": "".join(words)}
    (folder / "recipe.json").write_text(json.dumps(recipe))


if __name__ == "__main__":
    recipes = Path(sys.argv[1])
    write_recipe(recipes / "tiny", SHAPES["tiny"])
    for trace in sys.argv[2:]:
        for device, shape in TRACED_SHAPES.items():
            write_recipe(recipes / f"traced-{device}", shape, TracedModel(Path(trace), shape))
