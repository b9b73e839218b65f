"""Weights come out of safetensors and PyTorch files as torch and transformers read them."""

import collections
import json
import os
import random
import subprocess
import zipfile

import pytest
import safetensors.torch
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.support.paths import BIN

PICKLED = "pytorch_model.bin"
# Ways to cut a stack: the flags of read_weights, and the same in torch.
CUTS = {
    "whole": ({}, lambda stack: stack),
    "odd rows": ({"first": 1, "step": 2}, lambda stack: stack[:, 1::2]),
    "later rows": ({"first": 130}, lambda stack: stack[:, 130:]),
    "later rows transposed": ({"first": 130, "transpose": True}, lambda stack: stack[:, 130:].mT),
}


def run(folder, name, shape, **flags):
    shape = [1] * (3 - len(shape)) + list(shape)
    command = [BIN / "tests" / "programs" / "read_weights", folder, name, *map(str, shape)]
    command += [f"--{flag}={value}" for flag, value in flags.items()]
    return subprocess.run(command, capture_output=True, check=False, timeout=60)


def assert_reads(folder, name, shape, expected, **flags):
    result = run(folder, name, shape, **flags)
    assert result.returncode == 0, result.stderr.decode()
    values = torch.frombuffer(bytearray(result.stdout), dtype=torch.float32)
    torch.testing.assert_close(values.view(expected.shape), expected.float(), rtol=0, atol=0)


def error(folder, name="w", shape=(4, 4)):
    result = run(folder, name, shape)
    assert result.returncode == 1
    return result.stderr.decode()


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def save(folder, **tensors):
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize(
    ("shape", "block", "scale_type"),
    [
        ((1, 4200, 512), (128, 128), torch.float32),  # More than one read.
        ((3, 200, 256), (128, 128), torch.bfloat16),
        ((2, 200, 512), (1, 256), torch.float16),
        ((2, 200, 200), (128, 128), torch.float32),
        ((2, 200, 128), (64, 32), torch.float32),
    ],
    ids=str,
)
def test_block_fp8(shape, block, scale_type, cut, tmp_path):
    count, rows, cols = shape
    values = (normal(*shape) ** 3).to(torch.float8_e4m3fn)
    scales = normal(count, -(-rows // block[0]), -(-cols // block[1])).to(scale_type)
    save(tmp_path, w=values.squeeze(0), w_scale_inv=scales.squeeze(0))
    spread = scales.repeat_interleave(block[0], 1).repeat_interleave(block[1], 2)
    flags, take = CUTS[cut]
    expected = take(values.float() * spread[:, :rows, :cols].float())
    if cols % 128 or block[1] % 128 or "transpose" in flags:
        expected = expected.half()
    assert_reads(tmp_path, "w", shape, expected, block_rows=block[0], block_cols=block[1], **flags)


@pytest.mark.parametrize("cut", CUTS)
def test_mxfp4(cut, tmp_path):
    generator = torch.Generator().manual_seed(0)
    blocks = torch.randint(256, (3, 150, 5, 16), dtype=torch.uint8, generator=generator)
    scales = torch.randint(115, 135, (3, 150, 5), dtype=torch.uint8, generator=generator)
    save(tmp_path, w_blocks=blocks, w_scales=scales)
    stack = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT
    flags, take = CUTS[cut]
    assert_reads(tmp_path, "w", (3, 150, 160), take(stack), stored_transposed=True, **flags)


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_floats(dtype, transposed, cut, tmp_path):
    stack = normal(2, 1100, 1000).to(dtype)
    save(tmp_path, w=stack.mT.contiguous() if transposed else stack)
    flags, take = CUTS[cut]
    assert_reads(tmp_path, "w", stack.shape, take(stack), stored_transposed=transposed, **flags)


def test_missing_or_misshapen_scales_are_named(tmp_path):
    values = torch.zeros(4, 4).to(torch.float8_e4m3fn)
    save(tmp_path, w=values, w_factor=torch.ones(1))
    assert "there is no w_scale_inv" in error(tmp_path)
    save(tmp_path, w=values, w_scale_inv=torch.ones(4, 1))
    assert "w_scale_inv has the shape [4, 1]" in error(tmp_path)
    save(tmp_path, w_blocks=torch.zeros(4, 1, 16, dtype=torch.uint8))
    assert "lacks the tensor w_scales" in error(tmp_path, shape=(4, 32))


def state_dict():
    flat = normal(1000)
    state = collections.OrderedDict(
        plain=normal(5, 7),
        half=normal(300, 3).half(),
        brain=normal(2, 3, 4).bfloat16(),
        parameter=torch.nn.Parameter(normal(4, 4)),
        early=flat[:12].view(3, 4),
        late=flat[500:512].view(4, 3),
        by_columns=normal(6, 9).T,
    )
    state["tied"] = state["plain"]
    return state


@pytest.mark.parametrize("protocol", [2, 5])
def test_pytorch_archive(protocol, tmp_path):
    state = state_dict()
    whole = torch.nn.LayerNorm(3).state_dict()
    whole.update(state, ids=torch.arange(5).expand(2, 5), step=-3, big=2**40, note=[None, 0.5])
    fp8 = normal(4, 128).to(torch.float8_e4m3fn)
    whole.update(fp8=fp8, fp8_scale_inv=torch.full((1, 1), 2.0))
    torch.save(whole, tmp_path / PICKLED, pickle_protocol=protocol)
    for name, expected in (state | {"fp8": 2 * fp8.float()}).items():
        assert_reads(tmp_path, name, expected.shape, expected.detach())
    assert "ids has the type I64" in error(tmp_path, "ids", (2, 5))


def test_pytorch_shards_and_their_precedence(tmp_path):
    tensors = {"a": normal(4, 4), "b": normal(4, 5)}
    for name in tensors:
        stale = {other: torch.zeros(1) for other in tensors}
        torch.save(stale | {name: tensors[name]}, tmp_path / f"{name}.bin")
    index = {"weight_map": {name: f"{name}.bin" for name in tensors}}
    (tmp_path / f"{PICKLED}.index.json").write_text(json.dumps(index))
    for name, expected in tensors.items():
        assert_reads(tmp_path, name, expected.shape, expected)
    (tmp_path / "b.bin").unlink()
    assert "b.bin is missing" in error(tmp_path)
    save(tmp_path, a=-tensors["a"])
    assert_reads(tmp_path, "a", (4, 4), -tensors["a"])


def test_a_pickle_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"w": normal(4, 4), "payload": Payload()}, tmp_path / PICKLED)
    assert "refers to the Python object posix.mkdir" in error(tmp_path)
    assert not (tmp_path / "ran").exists()


def rezip(path, compression=zipfile.ZIP_STORED, edit=lambda name, data: data):
    with zipfile.ZipFile(path) as old:
        entries = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in entries.items():
            with new.open(name, "w", force_zip64=True) as entry:
                entry.write(edit(name, data))


def test_archives_that_cannot_be_read_in_place_are_named(tmp_path):
    path = tmp_path / PICKLED
    weights = normal(4, 4)
    torch.save({"w": weights}, path, _use_new_zipfile_serialization=False)
    assert "legacy format" in error(tmp_path)
    torch.save({"w": normal(4, 8)[:, ::2]}, path)
    assert "non-contiguous tensor w" in error(tmp_path)
    torch.save({"model": {"w": weights}}, path)
    assert "is not a state dict" in error(tmp_path)

    torch.save({"w": weights}, path)
    rezip(path)
    assert_reads(tmp_path, "w", (4, 4), weights)
    rezip(path, edit=lambda name, data: data[:-1] if name.endswith("data/0") else data)
    assert "tensor w ends beyond its storage" in error(tmp_path)
    rezip(path, edit=lambda name, data: b"big" if name.endswith("byteorder") else data)
    assert "is not little-endian" in error(tmp_path)
    rezip(path, zipfile.ZIP_DEFLATED)
    assert "compressed or encrypted entry" in error(tmp_path)
    path.write_bytes(path.read_bytes()[:-200])
    assert "is truncated or damaged" in error(tmp_path)


def test_a_damaged_archive_is_read_or_refused(tmp_path):
    path = tmp_path / PICKLED
    torch.save({"w": normal(4, 4).T}, path)
    intact = path.read_bytes()
    rng = random.Random(0)
    outcomes = collections.Counter()
    for _ in range(100):
        damaged = bytearray(intact)
        for _ in range(4):
            damaged[rng.randrange(len(damaged))] = rng.choice([0, 0xFF, rng.randrange(256)])
        path.write_bytes(damaged)
        result = run(tmp_path, "w", (4, 4))
        outcomes[result.returncode, len(result.stdout)] += 1
    assert set(outcomes) == {(0, 64), (1, 0)}
