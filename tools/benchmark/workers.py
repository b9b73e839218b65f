"""What sharding costs: several workers against one worker with as many threads in all."""

import time
from pathlib import Path

from tools.benchmark.report import Report
from tools.benchmark.workload import PLAIN_FLAGS, Workload
from tools.serving import Server


def workers(
    model: Path, count: int, threads: int, streams: int, rounds: int, new_tokens: int
) -> Report:
    """The two servers take turns, and each ratio is within one turn."""
    report = Report(
        {
            "model": model.name,
            "sharded": f"--workers {count} --threads {threads}",
            "single": f"--workers 1 --threads {count * threads}",
            "streams": streams,
            "new tokens": new_tokens,
        }
    )
    workload = Workload(model)

    def measure(name: str, server: Server) -> float:
        before, start = server.status(), time.perf_counter()
        # With prompts of one token, every step is the size of a decode step.
        usages = workload.run(server, 1, new_tokens, streams)
        seconds, after = time.perf_counter() - start, server.status()
        speed = float(sum(usage.completion_tokens for usage in usages) / seconds)
        in_steps = after.step_seconds - before.step_seconds
        in_workers = after.worker_seconds - before.worker_seconds
        report.add(f"{name}, all streams (tok/s)", speed)
        report.add(f"{name}, step (ms)", 1000 * in_steps / (after.steps - before.steps))
        report.add(f"{name}, control (% of a step)", 100 * (1 - in_workers / in_steps))
        return speed

    with (
        Server(model, "--workers", count, "--threads", threads, *PLAIN_FLAGS) as sharded,
        Server(model, "--workers", 1, "--threads", count * threads, *PLAIN_FLAGS) as single,
    ):
        workload.warm_up(sharded)
        workload.warm_up(single)
        for _ in range(rounds):
            report.add("sharded / single", measure("sharded", sharded) / measure("single", single))
    return report
