"""The stage that measures speed. It reports figures beside their aims, and fails on none."""

import json
import random
import sys
import time
from collections.abc import Iterator
from typing import Any

from tools.gpu_check.bundle import Bundle, CheckError, Server
from tools.gpu_check.recipes import make_model, read_recipe

# By device: the model, and the tokens of a prompt and of an answer.
WORKLOADS = {"cuda": ("qwen3-30b-a3b", 512, 128), "cpu": ("tiny", 64, 16)}
MAX_WARM_UPS = 12


def benchmarks(bundle: Bundle) -> Iterator[str]:
    output = bundle.run(bundle.program("kernel_benchmark"), bundle.device)
    kernels = {row["name"]: row for row in map(json.loads, output.splitlines())}
    memory, link = (_bytes_per_second(kernels[name]) for name in ("memory", "host to device"))
    yield "| kernel | µs | GB/s | share of memory bandwidth | TFLOP/s |"
    yield "|---|---|---|---|---|"
    for name, row in kernels.items():
        rate, seconds = _bytes_per_second(row), row["seconds"]
        figures = (
            f"{rate / 1e9:.1f} | {rate / memory:.0%} | {row['operations'] / seconds / 1e12:.1f}"
        )
        yield f"| {name} | {seconds * 1e6:.1f} | {figures} |"
    yield ""
    yield f"| {WORKLOADS[bundle.device][0]}, random weights | measured | aim on an H100 |"
    yield "|---|---|---|"
    experts = _bytes_per_second(kernels["8 experts Q4_K 768x2048, 1 rows"])
    yield f"| a token's experts, share of memory bandwidth | {experts / memory:.0%} | 70% |"
    yield from _end_to_end(bundle, link)


def _bytes_per_second(kernel: dict[str, float]) -> float:
    return kernel["bytes"] / kernel["seconds"]


def _end_to_end(bundle: Bundle, link: float) -> Iterator[str]:
    name, prompt_tokens, new_tokens = WORKLOADS[bundle.device]
    recipe, model = read_recipe(name), make_model(name, bundle.scratch)
    shape = recipe["shape"]
    experts = shape["layers"] * shape["experts"]
    tokens = random.Random(0)

    def run(server: Server, length: int, answer: int) -> Any:
        return server.generate([tokens.choices(range(shape["vocab"]), k=length)], answer)[-1]

    def cache(server: Server) -> Any:
        time.sleep(0.5)  # The figures come with the worker's heartbeats.
        return server.status()["workers"][0]["cache"]

    def warm_up(server: Server) -> None:
        """Experts load on demand, and kernels are tuned on first use."""
        for _ in range(MAX_WARM_UPS):
            before = cache(server)["bytes_read"]
            run(server, prompt_tokens, 8)
            if cache(server)["bytes_read"] == before:
                break

    flags = ["--max-seq-length", 2048, "--max-batch-size", 8]
    with bundle.serve(model, 1, *flags) as server:
        warm_up(server)
        usage, slots = run(server, prompt_tokens, new_tokens), cache(server)["slots"]
    held = f"{min(slots, experts)} of {experts} experts resident"
    yield f"| prefill, {held} | {prompt_tokens / usage['first_token_seconds']:.0f} tok/s | |"
    yield f"| decode, {held} | {usage['decode_rate']:.1f} tok/s | 150 with all |"

    with bundle.serve(model, 1, *flags, "--expert-slots", experts // 4) as server:
        warm_up(server)
        before = cache(server)
        usage = run(server, 1, new_tokens)
        # A CPU's experts come from the file.
        moved = "bytes_copied" if bundle.device == "cuda" else "bytes_read"
        copied = cache(server)[moved] - before[moved]
    rate = usage["decode_rate"]
    seconds = usage["first_token_seconds"] + (new_tokens - 1) / rate
    yield f"| decode, a quarter resident | {rate:.1f} tok/s | |"
    yield f"| share of the link's bandwidth in use then | {copied / seconds / link:.0%} | 85% |"

    resident = sum(t["bytes"] // (4 if t["is_experts"] else 1) for t in recipe["tensors"])
    label = f"Accelerate's offloading, in BF16, with the same {resident / 2**30:.2f} GiB of weights"
    try:
        command = [sys.executable, "-m", "tools.gpu_check.accelerate_baseline", bundle.device]
        outcome = json.loads(bundle.run(*command, name, resident, bundle.scratch))
    except CheckError as error:
        outcome = {"why_not": str(error)}
    if "why_not" in outcome:
        yield f"| {label} | not measured: {outcome['why_not']} | |"
    else:
        yield f"| {label} | {outcome['rate']:.2f} tok/s | |"
        yield f"| decode, a quarter resident, over that | {rate / outcome['rate']:.1f} | 10 |"
