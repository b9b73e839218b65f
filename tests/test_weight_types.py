"""Every weight type decodes as the gguf package decodes it, on every back end."""

import subprocess

import gguf
import numpy as np
import pytest

from tests.paths import BIN

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
# More than one group of packed rows, the last one partial, and an odd number of the largest blocks.
ROWS, COLS = 45, 768


def random_rows(weight_type):
    """Blocks of random bytes, but for those whose values are not finite."""
    values, size = gguf.GGML_QUANT_SIZES[weight_type]
    count = ROWS * COLS // values
    blocks = np.random.default_rng(0).integers(0, 256, (2 * count, size), dtype=np.uint8)
    with np.errstate(invalid="ignore"):
        finite = np.isfinite(gguf.quants.dequantize(blocks, weight_type)).all(axis=1)
    return blocks[finite][:count].reshape(ROWS, -1)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("name", TYPES)
def test_decoding_equals_the_gguf_package(name, backend):
    weight_type = gguf.GGMLQuantizationType[name]
    rows = random_rows(weight_type)
    command = [BIN / "tests" / "decode_blocks", name, str(COLS), "--backend", backend]
    decoded = np.frombuffer(subprocess.check_output(command, input=rows.tobytes()), np.float32)
    np.testing.assert_array_equal(
        decoded.reshape(ROWS, COLS), gguf.quants.dequantize(rows, weight_type)
    )
