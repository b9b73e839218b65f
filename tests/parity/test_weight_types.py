"""Every weight type decodes as gguf, torch or transformers decodes it, on every back end."""

import subprocess
import sys

import gguf
import numpy as np
import pytest
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.parity.test_weight_files import assert_reads
from tests.support.paths import BIN, writers

BACKENDS = ["reference", "cpu", "cuda"]
TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["Q4_1", "Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS"]
TYPES += ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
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


def decode(name, rows, backend):
    command = [BIN / "tests" / "programs" / "decode_blocks", name, str(COLS), "--backend", backend]
    decoded = subprocess.check_output(command, input=rows.tobytes())
    return np.frombuffer(decoded, np.float32).reshape(ROWS, COLS)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", TYPES)
def test_decoding_equals_the_gguf_package(name, backend):
    weight_type = gguf.GGMLQuantizationType[name]
    rows = random_rows(weight_type)
    expected = gguf.quants.dequantize(rows, weight_type)
    np.testing.assert_array_equal(decode(name, rows, backend), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_fp8_decoding_equals_torch(backend):
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (ROWS * COLS // 128, 128), dtype=np.uint8)
    scales = random.normal(size=(len(codes), 1)).astype(np.float32)
    expected = torch.from_numpy(codes).view(torch.float8_e4m3fn).float().numpy() * scales
    blocks = np.hstack([scales.view(np.uint8), codes])
    np.testing.assert_array_equal(decode("F8_E4M3", blocks, backend), expected.reshape(ROWS, COLS))


@pytest.mark.parametrize("backend", BACKENDS)
def test_mxfp4_decoding_equals_transformers(backend):
    blocks = np.random.default_rng(0).integers(0, 253, (1, ROWS, COLS // 32, 17), dtype=np.uint8)
    # GGUF pairs the values that are 16 apart, and transformers pairs neighbours.
    nibbles = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], axis=-1)
    pairs = torch.from_numpy(nibbles[..., ::2] | nibbles[..., 1::2] << 4)
    scales = torch.from_numpy(blocks[..., 0])
    expected = convert_moe_packed_tensors(pairs, scales, dtype=torch.float32)[0].T
    np.testing.assert_array_equal(decode("MXFP4", blocks, backend), expected.numpy())


# Runs with llama.cpp's own gguf package, since the released one has no NVFP4.
WRITE_NVFP4 = """
import gguf, numpy as np
kind = gguf.GGMLQuantizationType.NVFP4
writer = gguf.GGUFWriter("model.gguf", "llama")
for cols in (192, 512):
    blocks = np.random.default_rng(0).integers(0, 256, (45, cols // 64, 36), dtype=np.uint8)
    blocks[..., :4] %= 127  # Scales have no sign, and 127 is no number.
    writer.add_tensor(f"{cols}.weight", blocks.reshape(45, -1), raw_dtype=kind)
    writer.add_tensor(f"{cols}.scale", np.float32([0.125]))
    np.save(str(cols), 0.125 * gguf.dequantize(blocks.reshape(45, -1), kind))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
"""


def test_nvfp4_of_a_gguf_file_equals_the_gguf_package(tmp_path):
    env = {"PYTHONPATH": str(writers() / "llama.cpp" / "gguf-py")}
    subprocess.run([sys.executable, "-c", WRITE_NVFP4], cwd=tmp_path, env=env, check=True)
    for cols in (192, 512):
        expected = torch.from_numpy(np.load(tmp_path / f"{cols}.npy"))
        assert_reads(tmp_path / "model.gguf", f"{cols}.weight", expected.shape, expected)
