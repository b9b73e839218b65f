"""Stores of 2 to 6 bits, as the gguf package reads them, with and without a calibration text."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

from tests.checkpoints import make_tiny
from tests.command.test_store import expert_name, with_weights
from tests.support.logits import typical_error
from tests.support.server import amoeba
from tests.support.stores import BLOCK, contents, logits, prepare, refusal, try_prepare

WIDTH = 256
TEXT = "The quick brown fox\njumps over the lazy dog, 0123456789.\n" * 20
# With the error that the format's step leaves in normal values, as a share of their deviation.
TYPES = {
    2: ("Q2_K", 0.29),
    3: ("IQ3_XXS", 0.2),
    4: ("Q4_K", 0.072),
    5: ("Q5_K", 0.037),
    6: ("Q6_K", 0.018),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """As in trained models, a few of the experts' inputs are far larger than the others."""

    def stretch(tensors):
        for name, values in tensors.items():
            if "post_attention_layernorm" in name:
                values *= 0.1
                values[::16] *= 40

    root = tmp_path_factory.mktemp("wide")
    plain = make_tiny("mixtral", root / "plain", hidden_size=WIDTH, intermediate_size=WIDTH)
    return with_weights(plain, root / "model", stretch)[0]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    return tmp_path / "text.txt"


def last_matrix(store, kind):
    kind = gguf.GGMLQuantizationType[kind]
    size = WIDTH * WIDTH // gguf.GGML_QUANT_SIZES[kind][0] * gguf.GGML_QUANT_SIZES[kind][1]
    data = (store / "weights.dat").read_bytes()[-size - -size % BLOCK :][:size]
    return gguf.dequantize(np.frombuffer(data, np.uint8).reshape(WIDTH, -1), kind)


def source_of_last_matrix(model):
    return safetensors.numpy.load_file(model / "model.safetensors")[expert_name(1, 7, "w2")]


@pytest.mark.parametrize("bits", TYPES)
def test_blocks_are_near_their_values(bits, model, tmp_path):
    def add_hard_rows(tensors):
        rows = tensors[expert_name(1, 7, "w2")]
        rows[0] = 0
        rows[1] = 0.5
        rows[2] = -rows[2].abs()
        rows[3] *= 1e4
        rows[4, 32:] = 0
        rows[5] *= 1e-38

    hard, _ = with_weights(model, tmp_path / "hard", add_hard_rows)
    kind, bound = TYPES[bits]
    exact = source_of_last_matrix(hard)
    errors = last_matrix(prepare(hard, tmp_path, "--quantize", bits), kind) - exact
    assert errors[6:].std() < bound * exact[6:].std()
    assert np.all(
        np.linalg.norm(errors[:5], axis=1) <= 2 * bound * np.linalg.norm(exact[:5], axis=1)
    )
    assert np.abs(errors[5]).max() < 1e-30


def test_calibration_lowers_the_error_of_the_logits(model, text, tmp_path):
    exact = logits(model)
    blind = prepare(model, tmp_path / "blind", "--quantize", 4)
    calibrated = prepare(model, tmp_path / "calibrated", "--quantize", 4, "--calibration", text)
    assert typical_error(logits(calibrated), exact) < 0.8 * typical_error(logits(blind), exact)


def test_sums_of_version_1_still_repair_their_store(model, text, tmp_path):
    store = prepare(model, tmp_path, "--quantize", 4, "--calibration", text)
    whole = contents(store)
    experts = 2 * 8 * 2 * WIDTH * 4
    sums = whole["weights.importance"].removeprefix(b"amoeba-inputs 2\n")
    assert np.frombuffer(sums[experts:], np.float32).min() > 0
    (store / "weights.importance").write_bytes(b"amoeba-inputs 1\n" + sums[:experts])
    (store / "weights.dat").unlink()
    assert (
        contents(prepare(model, tmp_path, "--quantize", 4))["weights.dat"] == whole["weights.dat"]
    )


def test_a_calibrated_store_is_reproduced_kept_and_repaired(model, text, tmp_path):
    flags = ["--quantize", 4, "--calibration", text]
    store = prepare(model, tmp_path / "one", *flags)
    whole = contents(store)
    text.write_bytes(b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode())
    assert contents(prepare(model, tmp_path / "two", *flags, "--expert-slots", 2)) == whole

    text.write_text("Another text.")
    assert "another calibration text" in refusal(
        "prepare", model, "--offload-dir", store.parent, *flags
    )
    (store / "weights.dat").write_bytes(whole["weights.dat"][:-BLOCK] + bytes(BLOCK))
    assert contents(prepare(model, store.parent, "--quantize", 4)) == whole

    (store / "weights.dat").unlink()
    (store / "weights.importance").unlink()
    assert "--calibration again" in refusal(
        "prepare", model, "--offload-dir", store.parent, "--quantize", 4
    )
    text.write_text(TEXT)
    assert contents(prepare(model, store.parent, *flags)) == whole


def test_a_store_belongs_to_copies_of_its_source_and_to_no_other_weights(model, text, tmp_path):
    folder = tmp_path / "stores"
    store = prepare(model, folder, "--quantize", 3, "--calibration", text)
    ask = [
        "--offload-dir",
        folder,
        "--quantize",
        3,
        "--prompt",
        "a",
        "--max-new-tokens",
        1,
        "--raw",
    ]
    assert (
        f"Using the store {store}"
        in amoeba("run", shutil.copytree(model, tmp_path / "copy"), *ask).stderr
    )
    tuned, _ = with_weights(
        model, tmp_path / "tuned", lambda it: it[expert_name(1, 2, "w2")][101, 77:78].add_(1)
    )
    assert "amoeba prepare" in refusal("run", tuned, *ask)
    assert prepare(tuned, folder, "--quantize", 3) != store


def test_a_store_of_version_1_keeps_its_plain_blocks(model, tmp_path):
    store = prepare(model, tmp_path, "--quantize", 4)
    manifest = store / "amoeba-store.json"
    manifest.write_text(
        json.dumps(json.loads(manifest.read_text()) | {"version": 1, "seal": "", "stamp": ""})
    )
    result = try_prepare(model, tmp_path, "--quantize", 4)
    assert Path(result.stdout.strip()) == store and "plain Q4_0" in result.stderr
    plain = gguf.quantize(source_of_last_matrix(model), gguf.GGMLQuantizationType.Q4_0)
    assert (store / "weights.dat").read_bytes().endswith(plain.tobytes())
    assert np.isfinite(logits(store)).all()


def test_a_store_of_version_2_keeps_its_larger_attention(model, tmp_path):
    store = prepare(model, tmp_path, "--quantize", 3)
    manifest, weights = store / "amoeba-store.json", store / "weights.dat"
    smaller = weights.stat().st_size
    manifest.write_text(
        json.dumps(json.loads(manifest.read_text()) | {"version": 2, "seal": "", "stamp": ""})
    )
    assert prepare(model, tmp_path, "--quantize", 3) == store
    assert json.loads(manifest.read_text())["version"] == 2
    assert weights.stat().st_size > smaller
    assert np.isfinite(logits(store)).all()


@pytest.mark.parametrize(
    ("content", "bits", "message"),
    [
        (b" \n", 4, "has no text"),
        ("text".encode("utf-16"), 4, "UTF-8"),
        (b"x" * (5 << 20), 4, "text.txt"),
        (b"text", 8, "from 2 to 6"),
    ],
    ids=["empty", "UTF-16", "large", "8 bits"],
)
def test_a_text_that_cannot_be_used_is_refused(content, bits, message, model, text, tmp_path):
    text.write_bytes(content)
    folder = tmp_path / "stores"
    assert message in refusal(
        "prepare", model, "--offload-dir", folder, "--quantize", bits, "--calibration", text
    )
    assert list(folder.iterdir()) == []
