"""Makes a GGUF file of any size from a small recipe, with the standard library alone.

write_recipes.py writes the recipes. Each has a model's header, and a sample of random blocks for
each kind of tensor. A tensor is then its own start, if it has one, and runs of those blocks from
random places.
"""

import functools
import json
import random
from pathlib import Path
from typing import Any

from tools.gpu_check.bundle import ROOT, require

ALIGNMENT = 32  # Of tensors in GGUF.


def read_recipe(name: str) -> Any:
    path = ROOT / "recipes" / name / "recipe.json"
    require(path.exists(), "the bundle was built without a routing trace")
    return json.loads(path.read_text())


@functools.cache
def make_model(name: str, folder: Path) -> Path:
    source, path = ROOT / "recipes" / name, folder / f"{name}.gguf"
    recipe, places = read_recipe(name), random.Random(0)
    with path.open("wb") as model:
        model.write((source / "header").read_bytes())
        for tensor in recipe["tensors"]:
            model.write(bytes(-model.tell() % ALIGNMENT))
            sample, left = memoryview((source / tensor["sample"]).read_bytes()), tensor["bytes"]
            left -= model.write((source / tensor["start"]).read_bytes())
            while left > 0:
                start = places.randrange(0, len(sample), tensor["block_bytes"])
                left -= model.write(sample[start : start + left])
    return path
