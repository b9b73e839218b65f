"""What `amoeba plan` says, against what a server then does."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.benchmark.memory import MB, peak_resident_bytes
from tools.benchmark.model_file import read_model
from tools.benchmark.report import Report
from tools.benchmark.workload import PLAIN_FLAGS, Workload
from tools.serving import AMOEBA, Server


def plan(
    model: Path,
    fractions: Sequence[float],
    rounds: int,
    prompt_tokens: int,
    new_tokens: int,
    flags: Sequence[str],
) -> Report:
    """The plan's peak memory and speeds over the measured ones, at each budget."""
    size, file = model.stat().st_size, read_model(model)
    report = Report(
        {
            "model": f"{model.name}, {size / MB:.0f} MB, {file.routing}",
            "hit rate": "from the trace of the earlier requests",
            "prompt tokens": prompt_tokens,
            "new tokens": new_tokens,
        }
    )

    def compare(name: str, planned: float, measured: float) -> None:
        report.add(f"{name}, measured", measured)
        report.add(f"{name}, planned / measured", planned / measured)

    for fraction in fractions:
        budget = int(size * fraction)
        name = f"in {budget / MB:.0f} MB"
        common = [f"--host-memory={budget}B", *PLAIN_FLAGS, *flags]
        question = [f"--prompt-tokens={prompt_tokens}", f"--new-tokens={new_tokens}"]
        workload = Workload(model)
        with (
            tempfile.NamedTemporaryFile() as trace,
            Server(model, *common, f"--trace-routing={trace.name}", timeout=3600) as server,
        ):
            workload.warm_up(server)
            workload.run(server, prompt_tokens, new_tokens)
            # In turns, since a machine's speed drifts.
            for _ in range(rounds):
                planned = _ask(model, *common, *question, f"--trace={trace.name}")
                [usage] = workload.run(server, prompt_tokens, new_tokens)
                for phase, speed in [
                    ("prefill", prompt_tokens / usage.seconds_to_first_token),
                    ("decode", usage.decode_tokens_per_second),
                ]:
                    compare(f"{name}, {phase} (tok/s)", planned[phase]["tokens_per_second"], speed)
            compare(
                f"{name}, peak (MB)",
                sum(worker["host"]["expected_peak_bytes"] for worker in planned["workers"]) / MB,
                sum(peak_resident_bytes(worker.pid) for worker in server.status().workers) / MB,
            )
    return report


def _ask(model: Path, *flags: str) -> Any:
    return json.loads(subprocess.check_output([AMOEBA, "plan", model, "--json", *flags]))
