"""Speed and peak resident memory against the budget."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import psutil  # type: ignore[import-untyped]

from tools.benchmark import plots
from tools.benchmark.model_file import read_model
from tools.benchmark.report import Report
from tools.benchmark.workload import PLAIN_FLAGS, Workload, counters
from tools.serving import Server

MB = 1e6
SPEEDS = ("decode (tok/s)", "prefill (tok/s)")


def memory(
    model: Path,
    fractions: Sequence[float],
    rounds: int,
    prompt_tokens: int,
    new_tokens: int,
    flags: Sequence[str],
    plot: Path | None,
) -> Report:
    """Speed and peak memory at each budget, with the same requests and a full cache."""
    size, routing = model.stat().st_size, read_model(model).routing
    report = Report(
        {
            "model": f"{model.name}, {size / MB:.0f} MB, {routing}",
            "Amoeba's flags": " ".join([*PLAIN_FLAGS, *flags]),
            "prompt tokens": prompt_tokens,
            "new tokens": new_tokens,
        }
    )
    budgets = {
        f"in {int(size * part) / MB:.0f} MB ({part:.0%})": part for part in sorted(fractions)
    }
    for name, part in budgets.items():
        budget, workload = int(size * part), Workload(model)
        with Server(
            model, f"--host-memory={budget}B", *PLAIN_FLAGS, *flags, timeout=3600
        ) as server:
            workload.warm_up(server)
            for _ in range(rounds):
                before = counters(server)
                [usage] = workload.run(server, prompt_tokens, new_tokens + 1)
                speeds = (
                    usage.decode_tokens_per_second,
                    prompt_tokens / usage.seconds_to_first_token,
                )
                for kind, speed in zip(SPEEDS, speeds, strict=True):
                    report.add(f"{name}, {kind}", speed)
                used = counters(server) - before
                report.add(f"{name}, experts read (MB)", used["bytes_read"] / MB)
            workers = {worker.pid for worker in server.status().workers}
            children = {child.pid for child in psutil.Process(server.process.pid).children()}
            [coordinator] = children - workers
            peak = sum(map(peak_resident_bytes, workers))
            report.add(f"{name}, workers' peak / budget", peak / budget)
            report.add(f"{name}, coordinator's peak (MB)", peak_resident_bytes(coordinator) / MB)
    if plot:
        medians = {
            kind: [statistics.median(report.samples[f"{name}, {kind}"]) for name in budgets]
            for kind in SPEEDS
        }
        plots.speed_by_budget(plot, f"{model.stem}, {routing}", list(budgets.values()), medians)
    return report


def peak_resident_bytes(pid: int) -> int:
    """The kernel's high-water mark, which covers loading too."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
