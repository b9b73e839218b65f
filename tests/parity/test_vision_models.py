"""The text model of a checkpoint that also takes images gives transformers' logits."""

import copy
import json

import pytest
import safetensors.torch
import transformers

from tests.checkpoints import FAMILIES
from tests.checkpoints.tiny import COMMON, QWEN_FFNS, randomise
from tests.support.logits import check

QWEN_VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "out_hidden_size": 64,
}
# Not half of the hidden size, at which transformers cannot tell which way a stack lies.
QWEN3_VL = QWEN_FFNS | {"head_dim": 32, "moe_intermediate_size": 96}
QWEN3_VL["rope_parameters"] = {"rope_type": "default", "mrope_section": [6, 5, 5]}
# By model_type: the settings of the text model, and of the vision tower.
MODELS = {
    "qwen3_vl_moe": (QWEN3_VL, QWEN_VISION | {"deepstack_visual_indexes": [0]}),
    "qwen3_5": (FAMILIES["qwen3_5_text"], QWEN_VISION),
    "kimi_k25": (
        FAMILIES["deepseek_v3"] | {"n_group": 1, "topk_group": 1},
        {
            "num_hidden_layers": 1,
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_attention_heads": 1,
        },
    ),
}


def publish(folder):
    """Gives a checkpoint the forms of the published ones, where transformers saves others."""
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] == "kimi_k25":
        config["text_config"]["model_type"] = "kimi_k2"
        tensors = {key.replace("model.blocks", "model.layers"): it for key, it in tensors.items()}
    if config["model_type"] == "qwen3_vl_moe":
        tensors |= {key: it.mT.contiguous() for key, it in tensors.items() if ".experts." in key}
    safetensors.torch.save_file(tensors, path, {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_text_logits(name, tmp_path):
    text, vision = copy.deepcopy(MODELS[name])
    config = transformers.AutoConfig.for_model(
        name, text_config=COMMON | text, vision_config=vision, tie_word_embeddings=False
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    randomise(model, 0)
    plain, published = tmp_path / "plain", tmp_path / "published"
    model.save_pretrained(plain, save_original_format=False)
    model.save_pretrained(published)
    check(plain, plain)
    check(publish(published), plain)
