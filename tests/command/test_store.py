"""A store holds any model, with its own bits or rounded as by the gguf package."""

import re
import shutil

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch

from tests.checkpoints import (
    ALL_FAMILIES,
    FAMILIES,
    WRITTEN_FAMILIES,
    load_reference,
    make_tiny,
    write_gguf,
)
from tests.checkpoints.encoder_decoders import write_t5_gguf
from tests.checkpoints.quantised import store_as_fp8, store_as_mxfp4
from tests.parity.test_families import LLAMA3, rope
from tests.support.server import serve
from tests.support.stores import BLOCK, contents, logits, prepare, refusal
from tests.support.streams import batch_bits

MODELS = {family: (family, {}) for family in ALL_FAMILIES} | {
    "deci_plain_rope": ("deci", {"rope_parameters": None, "max_position_embeddings": 512}),
    "rope_llama3": rope(LLAMA3),
}


def check_stores(model, folder, has_encoder=False):
    expected = logits(model, has_encoder)
    assert np.array_equal(logits(prepare(model, folder), has_encoder), expected)
    # The median, since rounding changes the experts of a few tokens.
    errors = logits(prepare(model, folder, "--quantize", 8), has_encoder) - expected
    assert np.median(errors.std(axis=1)) < 0.2 * expected.std()


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_every_family_from_a_folder(family, tiny, tmp_path):
    check_stores(tiny(family), tmp_path, family not in FAMILIES)


@pytest.mark.parametrize("name", [*sorted({*WRITTEN_FAMILIES} - {"deci"}), "deci_plain_rope", "t5"])
def test_every_family_from_gguf(name, tiny, tmp_path):
    write = write_t5_gguf if name == "t5" else write_gguf
    check_stores(write(tiny(name), tmp_path / "model.gguf"), tmp_path, name == "t5")


def test_a_split_gguf_with_rope_in_a_tensor(tiny, tmp_path):
    model = write_gguf(tiny("rope_llama3"), tmp_path / "model.gguf", tensors_per_part=7)
    check_stores(model, tmp_path)


def test_weights_whose_scales_lie_apart(tiny, tmp_path):
    sizes = {"hidden_size": 256, "moe_intermediate_size": 128, "num_hidden_layers": 1}
    fp8, _ = store_as_fp8(make_tiny("qwen3_moe", tmp_path / "qwen", **sizes), tmp_path / "fp8")
    check_stores(fp8, tmp_path)
    check_stores(store_as_mxfp4(tiny("gpt_oss"), tmp_path / "mxfp4")[0], tmp_path)


def test_a_pytorch_archive_with_tied_tensors(tiny, tmp_path):
    model = load_reference(tiny("switch_transformers"))
    model.config.save_pretrained(tmp_path / "model")
    torch.save(model.state_dict(), tmp_path / "model" / "pytorch_model.bin")
    check_stores(tmp_path / "model", tmp_path, has_encoder=True)


def with_weights(source, folder, edit):
    shutil.copytree(source, folder)
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    edit(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return folder, tensors


def expert_name(layer, expert, matrix):
    return f"model.layers.{layer}.block_sparse_moe.experts.{expert}.{matrix}.weight"


@pytest.mark.parametrize(("bits", "kind"), [(None, "F32"), (8, "Q8_0"), (4, "Q4_0")])
def test_experts_are_aligned_in_order_and_rounded_as_by_gguf(bits, kind, tiny_moe, tmp_path):
    def add_hard_blocks(tensors):
        rows = tensors[expert_name(0, 0, "w1")]
        rows[0] = 0
        rows[1, :32] = torch.tensor([127, -127, *(torch.arange(30) - 14.5)])
        rows[2, :32] = torch.tensor([-8, 8, *(torch.arange(30) / 2 - 7.5)])
        rows[3] *= 1e-6
        rows[4] *= 1e4

    model, tensors = with_weights(tiny_moe, tmp_path / "model", add_hard_blocks)
    store = prepare(model, tmp_path, *(["--quantize", bits] if bits else []))
    stored = (store / "weights.dat").read_bytes()

    def blocks(name, kind):
        data = gguf.quants.quantize(tensors[name].numpy(), gguf.GGMLQuantizationType[kind])
        return data.tobytes() + bytes(-data.nbytes % BLOCK)

    experts = b"".join(
        blocks(expert_name(layer, expert, matrix), kind)
        for layer in range(2)
        for expert in range(8)
        for matrix in ("w1", "w3", "w2")
    )
    assert len(stored) % BLOCK == 0 and stored.endswith(experts)
    assert blocks("model.layers.1.self_attn.q_proj.weight", "Q8_0" if bits else "F32") in stored
    assert blocks("model.layers.1.block_sparse_moe.gate.weight", "F32") in stored


def test_nothing_is_quantised_upward(tiny_moe, tmp_path):
    model = write_gguf(tiny_moe, tmp_path / "model.gguf", weight_type="Q4_0")
    stores = [
        prepare(model, tmp_path, *flags) for flags in ([], ["--quantize", 8], ["--quantize", 4])
    ]
    assert len({(store / "weights.dat").read_bytes() for store in stores}) == 1


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 1e6])
def test_a_value_that_blocks_cannot_hold_is_refused(value, tiny_moe, tmp_path):
    model, _ = with_weights(
        tiny_moe, tmp_path / "model", lambda it: it[expert_name(1, 2, "w2")][5, :1].fill_(value)
    )
    message = refusal("prepare", model, "--offload-dir", tmp_path, "--quantize", 4)
    assert re.search("row 5 .* Q4_0 cannot hold", message)


@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_a_store_is_served_without_its_source(form, tiny_moe, tmp_path):
    source = tmp_path / "source"
    model = shutil.copytree(tiny_moe, source)
    if form == "gguf":
        model = write_gguf(tiny_moe, source / "model.gguf")

    def results(path, *flags):
        with serve(path, "--threads", 1, *flags) as server:
            [chat] = server.generate(
                [[{"role": "user", "content": "Hé"}]], temperature=0, max_new_tokens=8
            )
            return batch_bits(server, 4), chat.text, chat.usage.prompt_tokens

    expected, before = results(model), contents(source)
    store = prepare(model, tmp_path / "fast disk")
    assert contents(source) == before
    shutil.rmtree(source)
    assert (
        results(store.rename(tmp_path / "moved"), "--workers", 2, "--expert-slots", 2) == expected
    )
