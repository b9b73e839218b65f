"""Writes a tiny model of every family with transformers' logits for it, for tools/gpu_check.

Usage: python -m tests.write_references FOLDER
"""

import json
import sys
from pathlib import Path

import transformers

from tests.checkpoints import ALL_FAMILIES, FAMILIES, make_tiny
from tests.support import logits


def write_reference(family, folder):
    # Half the size of floats, but for the one that the cluster's checks run on.
    make_tiny(family, folder, dtype="float32" if family == "mixtral" else "bfloat16")
    flags = ["--prefill", str(logits.PREFILL)]
    if family in FAMILIES:
        tokens, expected = logits.reference(folder)
    else:
        source, tokens, expected = logits.encoder_reference(folder)
        flags += ["--source", ",".join(map(str, source))]
    flags += ["--tokens", ",".join(map(str, tokens))]
    expected.tofile(folder / "reference.logits")
    (folder / "reference.json").write_text(
        json.dumps(
            {"flags": flags, "tolerance": logits.TOLERANCE, "deviation": float(expected.std())}
        )
    )


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    for name in ALL_FAMILIES:
        write_reference(name, Path(sys.argv[1]) / name)
