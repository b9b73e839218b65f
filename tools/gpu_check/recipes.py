"""Makes a GGUF file of any size from a small recipe, with the standard library alone.

write_recipes.py writes the recipes. Each has a model's header, and a sample of random blocks for
each kind of tensor. A tensor is then runs of those blocks from random places.
"""

import functools
import json
import random
from pathlib import Path
from typing import Any

from tools.gpu_check.bundle import ROOT

ALIGNMENT = 32  # Of tensors in GGUF.


def read_recipe(name: str) -> Any:
    return json.loads((ROOT / "recipes" / name / "recipe.json").read_text())


@functools.cache
def make_model(name: str, folder: Path) -> Path:
    source, path = ROOT / "recipes" / name, folder / f"{name}.gguf"
    places = random.Random(0)
    with path.open("wb") as model:
        model.write((source / "header").read_bytes())
        for tensor in read_recipe(name)["tensors"]:
            model.write(bytes(-model.tell() % ALIGNMENT))
            sample, left = memoryview((source / tensor["sample"]).read_bytes()), tensor["bytes"]
            while left > 0:
                start = places.randrange(0, len(sample), tensor["block_bytes"])
                left -= model.write(sample[start : start + left])
    return path
