"""Benchmarks of the programs in bazel-bin. Progress goes to standard error."""

import argparse
import dataclasses
import os
import sys
from collections.abc import Callable
from pathlib import Path

from tools.benchmark import compare, memory, prefetch, random_model, workers
from tools.benchmark.report import Report
from tools.benchmark.shapes import SHAPES


def positive(text: str) -> int:
    if int(text) <= 0:
        raise ValueError(text)
    return int(text)


def write(model: Path, shape: str, layers: int | None, vocab: int | None) -> None:
    full = SHAPES[shape]
    cut = dataclasses.replace(full, layers=layers or full.layers, vocab=vocab or full.vocab)
    if cut.vocab < random_model.MIN_VOCAB:
        raise ValueError(f"--vocab is {vocab}, but must be at least {random_model.MIN_VOCAB}")
    if model.exists():
        raise ValueError(f"{model} exists already; remove it or choose another name")
    model.parent.mkdir(parents=True, exist_ok=True)
    try:
        random_model.write_model(model, cut)
    except BaseException:
        model.unlink(missing_ok=True)
        raise


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tools/benchmark/run.sh", description=__doc__)
    verbs = parser.add_subparsers(required=True)

    def add_verb(
        run: Callable[..., Report | None], summary: str | None, **counts: int
    ) -> argparse.ArgumentParser:
        verb = verbs.add_parser(run.__name__, help=summary, description=summary)
        verb.set_defaults(run=run)
        verb.add_argument("model", type=Path, help="a GGUF file")
        for name, default in counts.items():
            flag = "--" + name.replace("_", "-")
            verb.add_argument(flag, type=positive, default=default, help=f"default: {default}")
        if run is not write:
            verb.add_argument("--json", type=Path, help="also write the report to this file")
        return verb

    verb = add_verb(write, "Writes a model with random weights in a real model's shape.")
    verb.add_argument("--shape", choices=SHAPES, default="qwen3-30b-a3b")
    for flag in ("--layers", "--vocab"):
        verb.add_argument(flag, type=positive, help="default: the real model's")

    cores = len(os.sched_getaffinity(0))
    verb = add_verb(
        compare.compare, compare.__doc__, threads=cores, rounds=5, prompt_tokens=512, new_tokens=128
    )
    verb.add_argument("peer", type=Path, help="a llama-bench that was built for this machine")

    verb = add_verb(memory.memory, memory.__doc__, workers=1, prompt_tokens=2048, new_tokens=128)
    verb.add_argument(
        "--fraction", type=float, default=0.25, help="of the model's size; default: 0.25"
    )

    add_verb(
        workers.workers, workers.__doc__, count=2, threads=1, streams=16, rounds=5, new_tokens=64
    )
    add_verb(
        prefetch.prefetch, prefetch.__doc__, slots=192, rounds=5, prompt_tokens=256, new_tokens=64
    )
    return parser


def main() -> None:
    options = vars(make_parser().parse_args())
    run, json_path = options.pop("run"), options.pop("json", None)
    try:
        if report := run(**options):
            print(report.table())
            if json_path:
                json_path.write_text(report.json() + "\n")
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")


main()
