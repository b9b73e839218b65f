"""Benchmarks of the programs in bazel-bin. Progress goes to standard error."""

import argparse
import dataclasses
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import psutil  # type: ignore[import-untyped]

from tools.benchmark import (
    backlog,
    constrained,
    failover,
    link,
    memory,
    neighbours,
    overlap,
    oversize,
    plan,
    random_model,
    restart,
    scoring,
    speculation,
    table,
    widen,
    workers,
)
from tools.benchmark.peers import IkLlamaCpp, LlamaCpp, Peer
from tools.benchmark.results import ROWS
from tools.benchmark.shapes import SHAPES

PEERS: dict[str, type[Peer]] = {"llama_cpp": LlamaCpp, "ik_llama_cpp": IkLlamaCpp}


def positive(text: str) -> int:
    if int(text) <= 0:
        raise ValueError(text)
    return int(text)


def part(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def json_file(text: str) -> Path:
    if not text.endswith(".json"):
        raise argparse.ArgumentTypeError(f"{text} does not end in .json")
    return Path(text)


def write(model: Path, shape: str, layers: int | None, vocab: int | None) -> None:
    full = SHAPES[shape]
    cut = dataclasses.replace(full, layers=layers or full.layers, vocab=vocab or full.vocab)
    if cut.vocab < random_model.MIN_VOCAB:
        raise ValueError(f"--vocab is {vocab}, but must be at least {random_model.MIN_VOCAB}")
    if model.exists():
        raise ValueError(f"{model} exists already; remove it or choose another name")
    random_model.write_model(model, cut)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tools/benchmark/run.sh", description=__doc__)
    verbs = parser.add_subparsers(required=True)

    def add_verb(
        run: Callable[..., object], summary: str | None, **counts: int
    ) -> argparse.ArgumentParser:
        verb = verbs.add_parser(run.__name__, help=summary, description=summary)
        verb.set_defaults(run=run)
        if run is not table.table:
            verb.add_argument("model", type=Path, help="a GGUF file")
        for name, default in counts.items():
            flag = "--" + name.replace("_", "-")
            verb.add_argument(flag, type=positive, default=default, help=f"default: {default}")
        if run not in (write, widen.widen, table.table):
            verb.add_argument("--json", type=Path, help="also write the report to this file")
        return verb

    verb = add_verb(write, "Writes a model with random weights in a real model's shape.")
    verb.add_argument("--shape", choices=SHAPES, default="qwen3-30b-a3b")
    for flag in ("--layers", "--vocab"):
        verb.add_argument(flag, type=positive, help="default: the real model's")

    verb = add_verb(widen.widen, widen.widen.__doc__, times=28)
    verb.add_argument("out", type=Path, help="the GGUF file to write")

    cores = min(psutil.cpu_count(logical=False) or 1, len(os.sched_getaffinity(0)))
    verb = add_verb(table.table, table.table.__doc__, threads=cores, rounds=5)
    verb.add_argument("folder", type=Path, help="for the shapes' files; missing ones are written")
    add_list(verb, "--shapes", table.DEFAULT_LAYERS, choices=SHAPES)
    add_list(verb, "--rows", ROWS, choices=ROWS)
    verb.add_argument("--depth", type=positive, default=1, help="multiplies the shapes' layers")
    add_list(verb, "--real", [], "real models' GGUF files, to measure as well", type=Path)
    verb.add_argument(
        "--results",
        type=json_file,
        help="a JSON file that is saved after each turn, and resumed if it exists; the table and"
        " the plot go beside it",
    )
    verb.add_argument("--choices", type=Path, help="earlier results, whose peers and flags to keep")
    add_flags(verb)
    add_peers(verb)

    verb = add_verb(
        oversize.oversize, oversize.oversize.__doc__, threads=cores, rounds=5, new_tokens=48
    )
    verb.add_argument("--prompt-tokens", type=positive, help="of real text; by default a few words")
    add_flags(verb)
    add_peers(verb)

    verb = add_verb(overlap.overlap, overlap.overlap.__doc__, steps=32, rounds=1)
    verb.add_argument("--fraction", type=part, default=0.25, help="of the experts; default: 0.25")
    add_list(verb, "--cases", overlap.CASES, choices=overlap.CASES)
    add_list(
        verb, "--balance", ["decode-1"], "to run where both times are equal", choices=overlap.CASES
    )
    add_flags(verb)
    add_flags(verb, "--versus", "more flags for a second server to compare with")

    verb = add_verb(
        memory.memory, memory.memory.__doc__, rounds=1, prompt_tokens=512, new_tokens=32
    )
    add_list(verb, "--fractions", [0.25, 0.5, 0.75, 1, 1.25], "of the model's size", type=float)
    verb.add_argument("--plot", type=Path, help="an SVG file to write")
    add_flags(verb)

    verb = add_verb(plan.plan, plan.plan.__doc__, rounds=3, prompt_tokens=256, new_tokens=48)
    add_list(verb, "--fractions", [0.5, 1.5], "of the model's size", type=float)
    add_flags(verb)

    verb = add_verb(
        workers.workers, workers.__doc__, count=2, threads=1, streams=16, rounds=5, new_tokens=64
    )
    add_list(verb, "--layouts", workers.LAYOUTS, choices=workers.LAYOUTS)

    verb = add_verb(link.link, link.link.__doc__, threads=1, streams=16, rounds=3, new_tokens=32)
    verb.add_argument("--gbits", type=float, default=1, help="default: 1")
    verb.add_argument("--delay", type=float, default=0.5, help="each way, in ms; default: 0.5")
    add_peers(verb)

    add_flags(
        add_verb(
            failover.failover,
            failover.failover.__doc__,
            streams=16,
            prompt_tokens=64,
            new_tokens=64,
            rounds=3,
        )
    )

    verb = add_verb(
        speculation.speculation, speculation.speculation.__doc__, rounds=5, new_tokens=128
    )
    add_list(verb, "--tasks", speculation.TASKS, choices=speculation.TASKS)
    verb.add_argument("--drafter", type=shlex.split, default=[], help="such as --drafter=--mtp")
    add_flags(verb)

    add_verb(backlog.backlog, backlog.backlog.__doc__, streams=16, queued=1000, rounds=3, seconds=3)

    verb = add_verb(
        neighbours.neighbours, neighbours.neighbours.__doc__, prompt_tokens=8000, rounds=1
    )
    add_flags(verb)

    verb = add_verb(
        constrained.constrained,
        constrained.constrained.__doc__,
        streams=1,
        rounds=40,
        new_tokens=40,
    )
    verb.add_argument("--schemas", type=Path, help="a folder of schemas whose answers to validate")
    add_flags(verb)

    add_flags(add_verb(restart.restart, restart.restart.__doc__, prompt_tokens=8000, rounds=3))
    add_flags(add_verb(scoring.scoring, scoring.scoring.__doc__, questions=25, rounds=3))
    return parser


def add_list(
    verb: argparse.ArgumentParser, flag: str, default: Iterable[object], use: str = "", **kind: Any
) -> None:
    listed = "default: " + " ".join(map(str, default))
    text = f"{use}; {listed}" if use else listed
    verb.add_argument(flag, nargs="*", default=list(default), help=text, **kind)


def add_flags(
    verb: argparse.ArgumentParser, flag: str = "--flags", use: str = "more flags for Amoeba"
) -> None:
    verb.add_argument(flag, type=shlex.split, default=[], help=f"{use}: {flag}='--no-prefetch'")


def add_peers(verb: argparse.ArgumentParser) -> None:
    verb.set_defaults(peers=[])
    for name, kind in PEERS.items():
        flag = "--" + name.replace("_", "-")
        verb.add_argument(
            flag,
            type=Path,
            metavar="FOLDER",
            help=f"has {kind.name}'s {', '.join(kind.programs)}, built for this machine",
        )
        verb.add_argument(f"{flag}-version", metavar="TEXT", help="in place of what it prints")


def main() -> None:
    options = vars(make_parser().parse_args())
    run, json_path = options.pop("run"), options.pop("json", None)
    try:
        for name, kind in PEERS.items():
            folder, label = options.pop(name, None), options.pop(f"{name}_version", None)
            if folder:
                options["peers"].append(kind(folder.resolve(), options["threads"], label))
        if report := run(**options):
            print(report.table())
            if json_path:
                json_path.write_text(report.json() + "\n")
    except (OSError, RuntimeError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


main()
