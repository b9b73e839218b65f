"""What the tests of stores share."""

import random
from pathlib import Path

from tests.support.logits import TOKENS, amoeba_logits
from tests.support.server import amoeba

BLOCK = 4096


def try_prepare(model, folder, *flags, **options):
    return amoeba("prepare", model, "--offload-dir", folder, "--device", "cpu", *flags, **options)


def prepare(model, folder, *flags):
    """Returns the store."""
    result = try_prepare(model, folder, *flags)
    assert result.returncode == 0
    return Path(result.stdout.removesuffix("\n"))


def refusal(*arguments):
    result = amoeba(*arguments)
    assert (result.returncode, result.stdout.strip()) == (1, "")
    return result.stderr


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def logits(model, has_encoder=False):
    tokens = random.Random(0).choices(range(2, 256), k=TOKENS)
    return amoeba_logits(model, tokens, "cpu", tokens[:20] if has_encoder else ())
