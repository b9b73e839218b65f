"""A fuzzer whose seeds were refused would try little but the first check."""

import os
import subprocess

from tests.fuzz.seeds import write_seeds
from tests.support.paths import BIN


def test_every_seed_is_accepted(tmp_path):
    write_seeds(tmp_path / "seeds")
    refused = {
        folder.name: subprocess.check_output(
            [BIN / "tests" / "fuzz" / "replay", folder.name, *folder.iterdir()],
            env=os.environ | {"TMPDIR": str(tmp_path)},
            text=True,
        )
        for folder in (tmp_path / "seeds").iterdir()
    }
    targets = "gguf safetensors torch pickle tokenizer trace jinja reply request"
    assert refused == dict.fromkeys(targets.split(), "")
