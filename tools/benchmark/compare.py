"""Prefill and decode speed against llama.cpp's llama-bench."""

import json
import subprocess
from pathlib import Path

from tools.benchmark.report import Report
from tools.benchmark.workload import Workload
from tools.serving import Server


def compare(
    model: Path, peer: Path, threads: int, rounds: int, prompt_tokens: int, new_tokens: int
) -> Report:
    """The two take turns, and each ratio is within one turn, since a machine's speed drifts."""
    version = _output(peer, "--version")
    report = Report(
        {
            "model": model.name,
            "threads": threads,
            "prompt tokens": prompt_tokens,
            "new tokens": new_tokens,
            "peer": " ".join((version.stdout + version.stderr).split()),
        }
    )
    workload = Workload(model)
    with Server(model, "--threads", threads) as server:
        report.settings["instruction set"] = server.status().workers[0].instruction_set
        workload.warm_up(server)

        def prefill() -> float:
            [usage] = workload.run(server, prompt_tokens, new_tokens=1)
            return float(prompt_tokens / usage.seconds_to_first_token)

        def decode() -> float:
            # The first token belongs to the prefill.
            [usage] = workload.run(server, prompt_tokens=1, new_tokens=new_tokens + 1)
            return float(usage.decode_tokens_per_second)

        for phase, ours, sizes in [
            ("prefill", prefill, ["-p", prompt_tokens, "-n", 0]),
            ("decode", decode, ["-p", 0, "-n", new_tokens]),
        ]:
            command = [peer, "-m", model, "-t", threads, *sizes]
            speeds = {mode: _peer_speed(*command, "-fa", mode, "-r", 3) for mode in ("on", "off")}
            flash = max(speeds, key=speeds.__getitem__)
            report.settings[f"peer's flash attention for {phase}"] = flash
            for _ in range(rounds):
                our_speed, peer_speed = ours(), _peer_speed(*command, "-fa", flash, "-r", 1)
                report.add(f"{phase}, Amoeba (tok/s)", our_speed)
                report.add(f"{phase}, peer (tok/s)", peer_speed)
                report.add(f"{phase}, Amoeba / peer", our_speed / peer_speed)
    return report


def _peer_speed(*command: object) -> float:
    """llama-bench warms up by itself, and feeds random tokens."""
    [result] = json.loads(_output(*command, "-o", "json").stdout)
    return float(result["avg_ts"])


def _output(*command: object) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{result.stderr}")
    return result
