"""The stages that time kernels. They report figures, and fail on none."""

import collections
import csv
import json
import re
from collections.abc import Iterable, Iterator

from tools.gpu_check.bundle import Bundle, find_tool, require
from tools.gpu_check.recipes import make_model, read_recipe

SLOWEST = 12
# The first of these tokens are prefilled. Decoding the others meets split attention.
PROFILED_TOKENS, PROFILED_PREFILL = 260, 256


def benchmarks(bundle: Bundle) -> Iterator[str]:
    output = bundle.run(bundle.program("kernel_benchmark"), bundle.device)
    kernels = {row["name"]: row for row in map(json.loads, output.splitlines())}
    memory = kernels["memory"]["bytes"] / kernels["memory"]["seconds"]
    yield "| kernel | µs | GB/s | share of memory bandwidth | TFLOP/s |"
    yield "|---|---|---|---|---|"
    for name, row in kernels.items():
        rate, seconds = row["bytes"] / row["seconds"], row["seconds"]
        figures = (
            f"{rate / 1e9:.1f} | {rate / memory:.0%} | {row['operations'] / seconds / 1e12:.1f}"
        )
        yield f"| {name} | {seconds * 1e6:.1f} | {figures} |"


def slowest_kernels(lines: Iterable[str]) -> Iterator[str]:
    """A table from the CSV of Nsight Compute, which has its own messages among the rows."""
    launches = collections.defaultdict(list)
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        name = re.sub(r"^void |[\w<>]+::", "", row["Kernel Name"])
        launches[name, row["Grid Size"]].append(float(row["Metric Value"].replace(",", "")) / 1e3)
    require(launches, "the profile has no kernels")
    total = sum(map(sum, launches.values()))
    yield "| kernel | grid | launches | µs each | share of the time |"
    yield "|---|---|---|---|---|"
    for (name, grid), times in sorted(launches.items(), key=lambda it: -sum(it[1]))[:SLOWEST]:
        figures = f"{len(times)} | {sum(times) / len(times):.1f} | {sum(times) / total:.0%}"
        yield f"| `{name}` | {grid} | {figures} |"


def profile(bundle: Bundle) -> Iterator[str]:
    name = f"traced-{bundle.device}"
    recipe = read_recipe(name)
    tokens = ",".join(str(recipe["first_word"] + i) for i in range(PROFILED_TOKENS))
    command = [bundle.program("dump_logits"), make_model(name, bundle.scratch)]
    work = ["--backend", bundle.device, "--output", "/dev/null", "--tokens", tokens]
    work += ["--prefill", str(PROFILED_PREFILL)]
    work += ["--expert_slots", recipe["shape"]["layers"] * recipe["shape"]["experts"]]
    bundle.run(*command, *work)  # Tunes the kernels.
    if bundle.device == "cpu":
        yield "The work ran. On a GPU, Nsight Compute would now time its kernels."
        return
    path = bundle.output / "profile.csv"
    how = [
        "--metrics",
        "gpu__time_duration.sum",
        "--clock-control",
        "none",
        "--cache-control",
        "none",
    ]
    how += ["--csv", "--print-units", "base", "--log-file", str(path)]
    bundle.run(find_tool("ncu"), *how, *command, *work)
    yield from slowest_kernels(path.read_text().splitlines())
