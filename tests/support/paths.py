"""Where the tests find programs, the manual's examples, public data and real models."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "bazel-bin"
AMOEBA = BIN / "client" / "amoeba"
# Those of the test environment, such as curl.
PROGRAMS = Path(sys.executable).parent
SHARED_DATA = Path(os.environ.get("AMOEBA_SHARED_DATA", ROOT.parent / "shared" / "data"))

REAL_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"
REAL_DENSE = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_ENCODER_DECODERS = ["google-t5/t5-small", "google/flan-t5-small"]

needs_shared_data = pytest.mark.skipif(
    not SHARED_DATA.is_dir(), reason=f"the public test data is not at {SHARED_DATA}"
)


@functools.cache
def environment(name):
    """The folder of an environment of tools/envs, which is set up if need be."""
    return Path(subprocess.check_output([ROOT / "tools" / "env.sh", name], text=True).strip())


@functools.cache
def writers():
    """The folder of tools/writers.sh, which is filled if need be."""
    return Path(subprocess.check_output([ROOT / "tools" / "writers.sh"], text=True).strip())


def examples(page):
    """The language and the code of each example on a page of the manual."""
    return re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def real_model(name):
    """The folder of a hub model, downloaded if need be. Skips the test if it cannot be had."""
    import huggingface_hub

    try:
        patterns = ["*.json", "*.safetensors", "merges.txt"]
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


_CPU_FLAGS = Path("/proc/cpuinfo").read_text().split()
# The instruction sets that round the inputs of BF16 weights, if the CPU has them.
BF16_SETS = [
    name
    for name, flag in [("amx", "amx_bf16"), ("avx512-bf16", "avx512_bf16")]
    if flag in _CPU_FLAGS
]
