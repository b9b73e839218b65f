"""The tool that names the first tensor in which Amoeba and transformers differ."""

import shutil

import pytest
import safetensors.torch

from tests.checkpoints import make_tiny
from tools import compare_layers


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_tiny("llama", tmp_path_factory.mktemp("model"))


def test_finds_nothing_in_a_model_that_is_right(model, capsys):
    assert compare_layers.main([str(model)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[-2].startswith("logits")
    assert lines[-1] == "No tensor differs."


@pytest.mark.parametrize(
    ("tensor", "named"),
    [
        ("model.layers.1.self_attn.k_proj.weight", "layer 1 FFN input"),
        ("model.layers.0.post_attention_layernorm.weight", "layer 0 FFN norm"),
        ("model.layers.0.mlp.up_proj.weight", "layer 1 attention input"),
        ("lm_head.weight", "logits"),
    ],
)
def test_names_the_first_tensor_that_a_wrong_weight_reaches(model, tmp_path, capsys, tensor, named):
    damaged = shutil.copytree(model, tmp_path / "damaged")
    weights = safetensors.torch.load_file(model / "model.safetensors")
    weights[tensor] = -weights[tensor]
    safetensors.torch.save_file(weights, damaged / "model.safetensors")
    assert compare_layers.main([str(damaged), "--reference", str(model)]) == 1
    assert f"First difference: {named}, at " in capsys.readouterr().out
