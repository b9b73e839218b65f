"""What a long queue of requests costs the ones that run."""

import time
from pathlib import Path

from tools.benchmark.report import Report
from tools.benchmark.workload import Workload
from tools.serving import Server


def backlog(model: Path, streams: int, queued: int, rounds: int, seconds: int) -> Report:
    """The part of a step in which no worker runs, with and without a queue of open requests."""
    report = Report({"model": model.name, "streams": streams})
    with Server(model, "--workers", 1, "--max-batch-size", streams) as server:
        Workload(model).warm_up(server)
        for waiting in (0, queued) * rounds:
            calls = [
                server.stream([[1]], seed=seed, ignore_eos=True)
                for seed in range(streams + waiting)
            ]
            _await_sequences(server, len(calls))
            before = server.status()
            time.sleep(seconds)
            after = server.status()
            in_steps = after.step_seconds - before.step_seconds
            control = in_steps - (after.worker_seconds - before.worker_seconds)
            steps = after.steps - before.steps
            report.add(f"{waiting} queued, step (ms)", 1000 * in_steps / steps)
            report.add(f"{waiting} queued, control (% of a step)", 100 * control / in_steps)
            for call in reversed(calls):
                call.cancel()
            _await_sequences(server, 0)
    return report


def _await_sequences(server: Server, count: int) -> None:
    for _ in range(600):
        status = server.status()
        if status.running_sequences + status.queued_sequences == count:
            return
        time.sleep(0.05)
    raise RuntimeError(f"the server never had {count} open requests; it takes at most 1,024")
