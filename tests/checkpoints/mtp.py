"""Tiny models with a multi-token-prediction layer, laid out as the published ones are."""

import torch
from transformers.modeling_layers import MtpLayer

from tests.checkpoints import load_reference, make_tiny
from tests.checkpoints.published import rewrite

# Their last layer becomes the MTP layer.
LAYERS = 3
FAMILIES = {
    "deepseek_v3": {},
    "glm4_moe": {},
    "qwen3_5_moe_text": {
        "layer_types": ["linear_attention", "full_attention", "full_attention"],
        "full_attention_interval": 2,
    },
}
DEEPSEEK_NAMES = {
    "enorm": "enorm",
    "hnorm": "hnorm",
    "eh_proj": "eh_proj",
    "post_norm": "shared_head.norm",
}
QWEN_NAMES = {
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "eh_proj": "fc",
    "post_norm": "norm",
}


def make_with_mtp(family, root, sureness=2):
    """Returns the model's folder, and its MTP layer as transformers runs it."""
    source = make_tiny(family, root / "source", **FAMILIES[family])
    model = load_reference(source)
    block, norm = model.model.layers[-1], type(model.model.norm)
    layer = MtpLayer(model.config, type(block), norm, LAYERS - 1).requires_grad_(False)
    layer.mtp_block = block
    generator = torch.Generator().manual_seed(1)
    for name in DEEPSEEK_NAMES:
        weight = getattr(layer, name).weight
        noise = torch.randn(weight.shape, generator=generator)
        weight.copy_(noise / 10 if name == "eh_proj" else weight + noise / 4)
    layer.post_norm.weight.add_(sureness)  # Sure enough of itself to draft several tokens.

    def edit(config, tensors):
        last = f"model.layers.{LAYERS - 1}."
        config["num_hidden_layers"] -= 1
        config.pop("num_mtp_layers", None)
        if "qwen" in family:
            config |= {"mtp_num_hidden_layers": 1, "layer_types": config["layer_types"][:-1]}
            tensors = {name.replace(last, "mtp.layers.0."): it for name, it in tensors.items()}
            prefix, names = "mtp.", QWEN_NAMES
        else:
            config["num_nextn_predict_layers"] = 1
            prefix, names = last, DEEPSEEK_NAMES
        return tensors | {
            f"{prefix}{stored}.weight": getattr(layer, name).weight
            for name, stored in names.items()
        }

    return rewrite(source, root / "model", edit), layer
