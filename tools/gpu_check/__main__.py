"""Checks Amoeba on this machine's GPU, and writes report.md and log.txt."""

import argparse
import datetime
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from tools.gpu_check import stages
from tools.gpu_check.benchmarks import benchmarks
from tools.gpu_check.bundle import Bundle, CheckError

Stage = Callable[[Bundle], Iterable[str]]

# Conformance comes before the sanitizer, under which tuning its kernels would take long.
STAGES: dict[str, Stage] = {
    "conformance": stages.conformance,
    "parity": stages.parity,
    "same-bits": stages.same_bits,
    "two-ranks": stages.two_ranks,
    "killed-worker": stages.killed_worker,
    "sanitizer": stages.sanitizer,
    "benchmarks": benchmarks,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__)
    parser.add_argument(
        "--device",
        choices=["cuda", "cpu"],
        default="cuda",
        help="cpu tries the script itself, with UCX and without the sanitizer",
    )
    parser.add_argument("--stages", nargs="+", choices=STAGES, help="by default, all")
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the two files")
    parser.add_argument("--minutes", type=float, default=8, help="what is unfinished by then fails")
    arguments = parser.parse_args()
    possible = [name for name in STAGES if arguments.device == "cuda" or name != "sanitizer"]
    arguments.stages = arguments.stages or possible
    if not set(arguments.stages) <= set(possible):
        parser.error("the sanitizer needs --device cuda")
    return arguments


def describe(bundle: Bundle) -> Iterable[str]:
    yield f"- date: {datetime.datetime.now(datetime.timezone.utc):%Y-%m-%d %H:%M} UTC"
    yield f"- commit: {bundle.manifest['commit']}"
    yield f"- SHA-256 of the CUDA sources: {bundle.manifest['cuda_sources']}"
    if bundle.device == "cpu":
        yield "- device: the CPU, so no CUDA source ran, and timings are too brief to mean anything"
        return
    for line in bundle.run(bundle.program("amoeba-worker"), "--list-gpus").splitlines():
        ordinal, free, name = line.split(maxsplit=2)
        yield f"- GPU {ordinal}: {name}, {int(free) / 2**30:.1f} GiB free"


def check(bundle: Bundle, names: list[str], report: IO[str], log: Path) -> bool:
    def say(line: str) -> None:
        for file in (sys.stdout, report):
            print(line, file=file, flush=True)

    def passes(title: str, stage: Stage) -> bool:
        say(f"\n## {title}\n")
        start, logged = time.monotonic(), log.stat().st_size
        try:
            for line in stage(bundle):
                say(line)
        except (CheckError, OSError, subprocess.TimeoutExpired) as error:
            last_lines = log.read_bytes()[logged:].decode(errors="replace").splitlines()[-20:]
            say(f"\nFAILED: {error}. The log ends:\n")
            say("\n".join(f"    {line[:300]}" for line in last_lines))
            return False
        say(f"\nPassed in {time.monotonic() - start:.0f} s.")
        return True

    say("# Amoeba's GPU check")
    failed = ["machine"]
    if passes("machine", describe):
        failed = [name for name in names if not passes(name, STAGES[name])]
    say("\n## result\n")
    say(
        f"FAILED: {', '.join(failed)}"
        if failed
        else f"PASSED on {bundle.device}: {', '.join(names)}"
    )
    return not failed


def main() -> int:
    arguments = parse_arguments()
    # Unwinding ends the servers and removes the large model.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    arguments.output.mkdir(parents=True, exist_ok=True)
    log_path = arguments.output / "log.txt"
    log_path.write_text("")
    with (
        tempfile.TemporaryDirectory(prefix="amoeba-gpu-check-") as scratch,
        log_path.open("a") as log,
        (arguments.output / "report.md").open("w", encoding="utf-8") as report,
    ):
        bundle = Bundle(arguments.device, Path(scratch), log, 60 * arguments.minutes)
        return 0 if check(bundle, arguments.stages, report, log_path) else 1


sys.exit(main())
