"""What dividing a model costs: each layout against one worker with as many threads in all."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from tools.benchmark.report import Report
from tools.benchmark.workload import PLAIN_FLAGS, Workload
from tools.serving import Connection, Server

LAYOUTS = ("experts", "tensor", "pipeline")
PROMPT_TOKENS = 512


def sizes(layout: str, count: int) -> tuple[int, int]:
    return count if layout == "tensor" else 1, count if layout == "pipeline" else 1


def layout_flags(layout: str, count: int) -> list[str]:
    ranks, stages = sizes(layout, count)
    return [f"--tensor-parallel-size={ranks}", f"--pipeline-parallel-size={stages}"]


def speeds(
    workload: Workload, server: Connection, streams: int, new_tokens: int
) -> dict[str, float]:
    """Tokens a second, by the names that `amoeba plan` has for them."""

    def timed(tokens: int, *request: int) -> float:
        start = time.perf_counter()
        workload.run(server, *request)
        return tokens / (time.perf_counter() - start)

    # With prompts of one token, every step is the size of a decode step.
    return {
        "decode": timed(new_tokens, 1, new_tokens),
        "streams": timed(streams * new_tokens, 1, new_tokens, streams),
        "prefill": timed(PROMPT_TOKENS, PROMPT_TOKENS, 1),
    }


def workers(
    model: Path,
    count: int,
    threads: int,
    streams: int,
    rounds: int,
    new_tokens: int,
    layouts: Sequence[str],
) -> Report:
    """The servers take turns with the same requests, and each ratio is within one turn."""
    report = Report(
        {
            "model": model.name,
            "divided": f"--workers {count} --threads {threads}",
            "single": f"--workers 1 --threads {count * threads}",
            "streams": streams,
            "new tokens": new_tokens,
        }
    )
    flags = {"single": ["--workers=1", f"--threads={count * threads}"]}
    for layout in layouts:
        flags[layout] = [f"--workers={count}", f"--threads={threads}", *layout_flags(layout, count)]
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(Server(model, *each, *PLAIN_FLAGS))
            for name, each in flags.items()
        }
        for server in servers.values():
            Workload(model).warm_up(server)
        for turn in range(rounds):
            found = {
                name: speeds(Workload(model, turn), server, streams, new_tokens)
                for name, server in servers.items()
            }
            for name, figures in found.items():
                for kind, speed in figures.items():
                    report.add(f"{kind}, {name} (tok/s)", speed)
                    if name != "single":
                        report.add(f"{kind}, {name} / single", speed / found["single"][kind])
    return report
