"""How well reads from the disk hide behind computing, and the other way round."""

import collections
import contextlib
import dataclasses
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tools.benchmark import limits
from tools.benchmark.model_file import read_model
from tools.benchmark.report import Report
from tools.benchmark.workload import PLAIN_FLAGS, Workload, counters
from tools.serving import Server

# The prompt's tokens, the steps as a part of --steps, and the streams.
CASES = {
    "decode-1": (1, 1, 1),
    "decode-8": (1, 1 / 4, 8),
    "decode-32": (1, 1 / 8, 32),
    "prefill": (2048, 0, 1),
}
# The search for a balance ends when the two times are this close, or after this many budgets.
CLOSE_ENOUGH, MAX_BUDGETS = 0.15, 4


@dataclasses.dataclass(frozen=True)
class _Run:
    seconds: float
    used: collections.Counter[str]  # What the server's counters gained.

    @property
    def demanded_bytes(self) -> int:
        return self.used["bytes_read"] - self.used["prefetch_wasted_bytes"]


def overlap(
    model: Path,
    fraction: float,
    cases: Sequence[str],
    balance: Sequence[str],
    steps: int,
    rounds: int,
    flags: Sequence[str],
    versus: Sequence[str],
) -> Report:
    """Run time with part of the experts cached, against compute time and disk time.

    Compute time is that of the same request with all experts resident. Disk time is that of the
    bytes that were needed, at the speed of direct reads.
    """
    file = read_model(model)
    report = Report(
        {
            "model": f"{model.name}, {file.routing}",
            "experts cached": f"{fraction:.0%} of {file.slots}",
            "Amoeba's flags": " ".join([*PLAIN_FLAGS, *flags]),
            "steps of one stream": steps,
        }
    )
    seeds = itertools.count(1)

    @contextlib.contextmanager
    def serve(part: float, *more: str) -> Iterator[Server]:
        slots = ["--expert-slots", max(1, round(part * file.slots))]
        with Server(model, "--workers", 1, *slots, *PLAIN_FLAGS, *flags, *more) as server:
            Workload(model).warm_up(server)
            yield server

    def run(server: Server, case: str, seed: int) -> _Run:
        prompt_tokens, part, streams = CASES[case]
        before, start = counters(server), time.perf_counter()
        Workload(model, seed).run(server, prompt_tokens, max(1, int(steps * part)), streams)
        seconds = time.perf_counter() - start
        return _Run(seconds, counters(server) - before)

    def times(server: Server, case: str, seed: int) -> tuple[_Run, float, float]:
        compute, bandwidth = run(resident, case, seed).seconds, limits.disk_bandwidth(model)
        report.add("direct reads (GB/s)", bandwidth / 1e9)
        cached = run(server, case, seed)
        return cached, compute, cached.demanded_bytes / bandwidth

    def find_balance(case: str, points: dict[float, float]) -> None:
        """`points` has disk time over compute time, by the part that is cached."""
        for _ in range(MAX_BUDGETS):
            part = _next_part(points)
            with serve(part) as server:
                cached, compute, disk = times(server, case, next(seeds))
            points[part] = disk / compute
            if abs(points[part] - 1) < CLOSE_ENOUGH or part == 0:
                break
        report.add(f"{case} in balance, experts cached (%)", 100 * part)
        report.add(f"{case} in balance, disk / compute", disk / compute)
        report.add(f"{case} in balance, run / their sum", cached.seconds / (compute + disk))

    with serve(1) as resident:
        skews = {}
        with serve(fraction) as server, contextlib.ExitStack() as stack:
            other = stack.enter_context(serve(fraction, *versus)) if versus else None
            for _, case in itertools.product(range(rounds), dict.fromkeys([*cases, *balance])):
                seed = next(seeds)
                cached, compute, disk = times(server, case, seed)
                skews[case] = disk / compute
                _describe(report, case, cached, compute, disk, file.expert_bytes)
                if other:
                    ratio = cached.seconds / run(other, case, seed).seconds
                    report.add(f"{case}, run / run with {' '.join(versus)}", ratio)
        for case in balance:
            find_balance(case, {fraction: skews[case], 1: 0})
    return report


def _next_part(points: dict[float, float]) -> float:
    """Where a line through the nearest points on either side of a balance crosses it."""
    high = min(part for part, skew in points.items() if skew < 1)
    low = max((part for part in points if part < high), default=None)
    if low is None:
        # Computing takes longer in all of them, so the line goes on from the smallest.
        return max(0, 1 - (1 - high) / points[high]) if points[high] else 0
    return low + (high - low) * (points[low] - 1) / (points[low] - points[high])


def _describe(
    report: Report, case: str, cached: _Run, compute: float, disk: float, expert_bytes: float
) -> None:
    used = cached.used
    # A layer counts each expert once in a step, so only a second read takes this above 1. It is
    # exact if all experts have one size, but for right guesses that arrive late, which lower it.
    on_demand = cached.demanded_bytes - used["prefetch_useful_bytes"]
    for measure, value in {
        "run (s)": cached.seconds,
        "compute (s)": compute,
        "disk (s)": disk,
        "run / the longer": cached.seconds / max(compute, disk),
        "steps": used["steps"],
        "demanded (GB)": cached.demanded_bytes / 1e9,
        "of that, prefetched (GB)": used["prefetch_useful_bytes"] / 1e9,
        "wrong guesses (GB)": used["prefetch_wasted_bytes"] / 1e9,
        "reads of a missed expert": on_demand / expert_bytes / max(1, used["misses"]),
    }.items():
        report.add(f"{case}, {measure}", value)
