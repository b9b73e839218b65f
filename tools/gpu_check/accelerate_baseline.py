"""Prints, as JSON, the decode rate of transformers with Accelerate's offloading, or why not.

Usage: python3 -m tools.gpu_check.accelerate_baseline cuda|cpu RECIPE DEVICE_BYTES SCRATCH

The weights are random BF16, since Accelerate cannot offload GGUF's quantised blocks.
"""

import importlib
import json
import re
import sys
import time
from pathlib import Path
from typing import Any

from tools.gpu_check.recipes import read_recipe

TIMED_TOKENS = 3


def measure(device: str, shape: dict[str, int], device_bytes: int, scratch: Path) -> dict[str, Any]:
    try:
        names = ("torch", "accelerate", "transformers")
        torch, accelerate, transformers = map(importlib.import_module, names)
    except ImportError as error:
        return {"why_not": str(error)}

    config = transformers.Qwen3MoeConfig(
        vocab_size=shape["vocab"],
        hidden_size=shape["hidden"],
        num_hidden_layers=shape["layers"],
        num_attention_heads=shape["heads"],
        num_key_value_heads=shape["kv_heads"],
        head_dim=shape["head_dim"],
        num_experts=shape["experts"],
        num_experts_per_tok=shape["active_experts"],
        moe_intermediate_size=shape["expert_width"],
    )
    with accelerate.init_empty_weights():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    needed = sum(weights.nbytes for weights in model.parameters())
    available = int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0]) << 10
    if needed * 1.2 > available:
        return {"why_not": f"it needs {needed * 1.2 / 2**30:.0f} GiB of host memory"}

    # Drawing every weight would take minutes.
    sample = (
        torch.randn(max(weights.numel() for weights in model.parameters())).mul_(0.02).bfloat16()
    )
    weights = {
        name: sample[: empty.numel()].view(empty.shape).clone()
        for name, empty in model.named_parameters()
    }
    model.load_state_dict(weights, assign=True)
    del weights

    # A CPU offloads to its disk.
    budgets = {0: device_bytes, "cpu": available} if device == "cuda" else {"cpu": device_bytes}
    places = accelerate.infer_auto_device_map(
        model,
        max_memory=budgets,
        no_split_module_classes=list(model._no_split_modules),
        clean_result=False,
    )
    main_device = 0 if device == "cuda" else "cpu"
    model = accelerate.dispatch_model(
        model, places, main_device=main_device, offload_dir=scratch / "offload", force_hooks=True
    )

    cache, finish_times = None, []
    with torch.inference_mode():
        for token in range(1 + TIMED_TOKENS):
            ids = torch.tensor([[token]], device=main_device)
            output = model(ids, past_key_values=cache, use_cache=True)
            cache = output.past_key_values
            output.logits.argmax().item()  # Waits for the device.
            finish_times.append(time.monotonic())
    return {"rate": TIMED_TOKENS / (finish_times[-1] - finish_times[0])}


if __name__ == "__main__":
    device, recipe, device_bytes, scratch = sys.argv[1:]
    print(
        json.dumps(measure(device, read_recipe(recipe)["shape"], int(device_bytes), Path(scratch)))
    )
