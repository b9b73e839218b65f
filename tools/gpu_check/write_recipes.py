"""Writes what recipes.py reads, for the random models of the benchmarks.

Usage: python -m tools.gpu_check.write_recipes FOLDER
"""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np

from tools.benchmark.random_model import random_weights, write_header
from tools.benchmark.shapes import SHAPES, Shape

# Enough for a layer's experts to differ, and for some thousand distinct embeddings.
SAMPLE_BYTES = 384 << 10


def write_recipe(folder: Path, shape: Shape) -> None:
    folder.mkdir(parents=True)
    write_header(folder / "header", shape).close()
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
        tensors.append(
            {
                "sample": sample.name,
                "block_bytes": block_bytes,
                "bytes": tensor.size,
                "is_experts": len(tensor.shape) == 3,
            }
        )
    sizes = {name: size for name, size in vars(shape).items() if isinstance(size, int)}
    recipe = {"shape": sizes, "tensors": tensors}
    (folder / "recipe.json").write_text(json.dumps(recipe))


if __name__ == "__main__":
    for name in ("tiny", "qwen3-30b-a3b"):
        write_recipe(Path(sys.argv[1]) / name, SHAPES[name])
