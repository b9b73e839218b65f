"""What prefix reuse saves in lm-eval's multiple choice."""

import json
import os
import random
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.benchmark.report import Report
from tools.serving import ROOT, Server

SHOTS = 50


def scoring(model: Path, questions: int, rounds: int, flags: Sequence[str]) -> Report:
    """lm-eval on sums with a shared few-shot context, with and without the prefix cache."""
    clients = subprocess.check_output([ROOT / "tools/env.sh", "clients"], text=True).strip()
    report = Report({"model": model.name, "questions": questions})
    for turn in range(rounds):
        runs = {}
        for reuse in (turn % 2 == 0, turn % 2 == 1):
            off = [] if reuse else ["--no-prefix-cache"]
            with (
                tempfile.TemporaryDirectory() as folder,
                Server(model, "--served-model-name", "local", *off, *flags) as server,
            ):
                runs[reuse] = _evaluate(Path(clients), _write_task(Path(folder), questions), server)
        (fast, scores), (slow, expected) = runs[True], runs[False]
        if scores != expected:
            raise RuntimeError("reuse changed the scores")
        report.add("without reuse (s)", slow)
        report.add("without / with", slow / fast)
    return report


def _write_task(folder: Path, questions: int) -> Path:
    draw = random.Random(0)
    pairs = [(draw.randint(10, 49), draw.randint(10, 49)) for _ in range(SHOTS + questions)]
    rows = [
        {"question": f"{a}+{b} =", "choices": [str(a + b + miss) for miss in (0, 1, -2, 10)]}
        for a, b in pairs[SHOTS:]
    ]
    (folder / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "task": "sums",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": "sums.jsonl"},
        "test_split": "train",
        "output_type": "multiple_choice",
        "description": "".join(f"{a}+{b} = {a + b}\n" for a, b in pairs[:SHOTS]),
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
    }
    (folder / "sums.yaml").write_text(json.dumps(task))
    return folder


def _evaluate(clients: Path, folder: Path, server: Server) -> tuple[float, list[Any]]:
    """lm-eval's own figure for its time, and each choice's log-probability."""
    address = f"model=local,base_url={server.url}/v1/completions,tokenizer_backend=remote"
    command = [str(clients / "bin/lm_eval"), "--model=local-completions", f"--model_args={address}"]
    command += ["--tasks=sums", "--include_path=.", "--log_samples", "--output_path=out"]
    env = {"PATH": os.defpath, "HOME": str(folder), "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
    subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
    [results], [samples] = folder.rglob("results_*.json"), folder.rglob("samples_*.jsonl")
    seconds = float(json.loads(results.read_text())["total_evaluation_time_seconds"])
    return seconds, [json.loads(line)["resps"] for line in samples.read_text().splitlines()]
