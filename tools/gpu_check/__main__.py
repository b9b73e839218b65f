"""Checks Amoeba on this machine's GPU, and writes report.md and log.txt."""

import argparse
import datetime
import math
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from tools.gpu_check import benchmarks, stages
from tools.gpu_check.bundle import Bundle, CheckError
from tools.gpu_check.peer import Peer
from tools.gpu_check.race import Race

Stage = Callable[[Bundle], Iterable[str]]

# Each stage's limit. Those that tell the most come first, in case the machine is taken away.
MINUTES = {
    "conformance": 2,
    "parity": 2,
    "same-bits": 2,
    "benchmarks": 1,
    "peer-build": 20,
    "race": 6,
    "profile": 3,
    "two-ranks": 2,
    "killed-worker": 2,
    "sanitizer": 8,
}


def make_stages(peer: Peer | None) -> dict[str, Stage]:
    return {
        "conformance": stages.conformance,
        "parity": stages.parity,
        "same-bits": stages.same_bits,
        "benchmarks": benchmarks.benchmarks,
        "peer-build": lambda _: peer.build() if peer else [],
        "race": lambda bundle: Race(bundle, peer if peer and peer.program.exists() else None).run(),
        "profile": benchmarks.profile,
        "two-ranks": stages.two_ranks,
        "killed-worker": stages.killed_worker,
        "sanitizer": stages.sanitizer,
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__)
    parser.add_argument(
        "--device",
        choices=["cuda", "cpu"],
        default="cuda",
        help="cpu tries the script itself, with UCX and without the sanitizer",
    )
    parser.add_argument("--stages", nargs="+", choices=MINUTES, help="by default, all")
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the results")
    parser.add_argument("--peer-source", type=Path, help="llama.cpp's source, to build and race")
    parser.add_argument("--peer-build", type=Path, help="a folder that keeps that build")
    parser.add_argument("--stage-minutes", type=float, help="in place of each stage's own limit")
    parser.add_argument("--minutes", type=float, default=math.inf, help="a limit for all together")
    arguments = parser.parse_args()
    lacking = {}
    if arguments.device == "cpu":
        lacking["sanitizer"] = "the sanitizer needs --device cuda"
    if not arguments.peer_source:
        lacking["peer-build"] = "peer-build needs --peer-source"
    arguments.stages = arguments.stages or [name for name in MINUTES if name not in lacking]
    for name in lacking.keys() & arguments.stages:
        parser.error(lacking[name])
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


def check(bundle: Bundle, arguments: argparse.Namespace, report: IO[str], log: Path) -> bool:
    end = time.monotonic() + 60 * arguments.minutes

    def say(line: str) -> None:
        for file in (sys.stdout, report):
            print(line, file=file, flush=True)

    def passes(title: str, stage: Stage, minutes: float) -> bool:
        say(f"\n## {title}\n")
        start, logged = time.monotonic(), log.stat().st_size
        bundle.deadline = min(start + 60 * minutes, end)
        try:
            for line in stage(bundle):
                say(line)
        except Exception as error:  # A mistake in one stage must not cost the others.
            last_lines = log.read_bytes()[logged:].decode(errors="replace").splitlines()[-20:]
            if not isinstance(error, CheckError):
                last_lines += traceback.format_exc().splitlines()
            say(f"\nFAILED: {error}. The log ends:\n")
            say("\n".join(f"    {line[:300]}" for line in last_lines))
            return False
        say(f"\nPassed in {time.monotonic() - start:.0f} s.")
        return True

    peer = None
    if arguments.peer_source:
        folder = arguments.peer_build or bundle.scratch / "peer"
        peer = Peer(bundle, arguments.peer_source.resolve(), folder.resolve())
    names, by_name = arguments.stages, make_stages(peer)
    say("# Amoeba's GPU check")
    failed = ["machine"]
    if passes("machine", describe, 1):
        limits = {name: arguments.stage_minutes or MINUTES[name] for name in names}
        failed = [name for name in names if not passes(name, by_name[name], limits[name])]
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
        bundle = Bundle(arguments.device, Path(scratch), arguments.output.resolve(), log)
        return 0 if check(bundle, arguments, report, log_path) else 1


sys.exit(main())
