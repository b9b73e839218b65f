"""The stages that judge results. Each raises CheckError, or returns lines for the report."""

import array
import contextlib
import functools
import json
import os
import random
import re
import select
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.gpu_check.bundle import ROOT, Bundle, Part, find_tool, require
from tools.gpu_check.recipes import make_model

SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]
# Each process takes a CUDA context, of about half a GiB.
PROCESSES = min(6, len(os.sched_getaffinity(0)))

# Their lengths lie on both sides of a tile of rows and of a KV page.
PROMPTS = [random.Random(size).choices(range(256), k=size) for size in (1, 2, 7, 9, 33, 90)]
NEW_TOKENS = 100
# Two workers and a replacement may share one GPU.
ONLY_EXPERTS = "--tensor-parallel-size=1"
MODEST = ["--device-memory", 0.5, "--max-seq-length", 256, "--threads", 1]

Bits = list[list[tuple[int, int]]]  # By prompt: each token, and the checksum of its logits.


def _passed_tests(output: str) -> int:
    require("[  SKIPPED ]" not in output, "a test was skipped")
    count = sum(map(int, re.findall(r"^\[  PASSED  \] (\d+) test", output, re.MULTILINE)))
    require(count > 0, "no test ran")
    return count


def conformance(bundle: Bundle) -> list[str]:
    output = bundle.run(bundle.program(f"conformance-{bundle.device}"))
    return [f"{_passed_tests(output)} tests passed."]


def sanitizer(bundle: Bundle) -> list[str]:
    program = find_tool("compute-sanitizer")

    def check(tool: str) -> str:
        # The tests judge failed calls of the runtime themselves, and provoke some.
        command = [program, "--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"]
        output = bundle.run(*command, bundle.program("conformance-cuda"))
        return f"- {tool}: no errors in {_passed_tests(output)} tests"

    with ThreadPoolExecutor(PROCESSES) as pool:
        return list(pool.map(check, SANITIZER_TOOLS))


def _families() -> list[Path]:
    folders = sorted((ROOT / "models").iterdir())
    require(folders, "the bundle has no models")
    return folders


@functools.cache
def _logits(bundle: Bundle, model: Path, *flags: object) -> bytes:
    output = bundle.scratch / f"{model.name}.logits"
    command = [bundle.program("dump_logits"), model, "--backend", bundle.device]
    reference = json.loads((model / "reference.json").read_text())
    bundle.run(*command, "--output", output, *reference["flags"], *flags)
    return output.read_bytes()


def parity(bundle: Bundle) -> list[str]:
    def check(model: Path) -> str:
        reference = json.loads((model / "reference.json").read_text())
        tolerance, deviation = reference["tolerance"], reference["deviation"]
        expected = array.array("f", (model / "reference.logits").read_bytes())
        actual = array.array("f", _logits(bundle, model))
        require(len(actual) == len(expected), f"{model.name} gave {len(actual)} logits")
        errors = [abs(a - b) / deviation for a, b in zip(actual, expected, strict=True)]
        wrong = sum(not error <= tolerance for error in errors)  # NaNs too.
        require(wrong == 0, f"{wrong} logits of {model.name} are off, by up to {max(errors):.3g}")
        return f"| {model.name} | {max(errors):.5f} | {tolerance:.5f} |"

    with ThreadPoolExecutor(PROCESSES) as pool:
        rows = list(pool.map(check, _families()))
    return ["| family | worst error over the logits' deviation | allowed |", "|---|---|---|", *rows]


def _bits(parts: list[Part]) -> Bits:
    bits: Bits = [[] for _ in PROMPTS]
    for part in parts:
        bits[part["prompt"]] += zip(part["tokens"], part["digests"], strict=True)
    require(all(len(stream) == NEW_TOKENS for stream in bits), "a stream was cut short")
    return bits


def _cluster_models(bundle: Bundle) -> list[Path]:
    """One with quantised weights and one with floats."""
    return [make_model("tiny", bundle.scratch), ROOT / "models" / "mixtral"]


@functools.cache
def _plain_bits(bundle: Bundle, model: Path) -> Bits:
    """From one worker that holds every expert and takes one sequence at a time."""
    with bundle.serve(model, 1, *MODEST, "--max-batch-size", 1) as server:
        bits = _bits(server.generate(PROMPTS, NEW_TOKENS))
    digests = {digest for stream in bits for _, digest in stream}
    require(len(digests) > NEW_TOKENS, "the checksums do not tell logits apart")
    return bits


def same_bits(bundle: Bundle) -> list[str]:
    def check(model: Path) -> None:
        same = _logits(bundle, model, "--prefill", 1) == _logits(bundle, model)
        require(same, f"the prefill of {model.name} differs from its decoding")

    with ThreadPoolExecutor(PROCESSES) as pool:
        list(pool.map(check, _families()))
    for model in _cluster_models(bundle):
        plain = _plain_bits(bundle, model)
        for flags in (["--max-batch-tokens", 256], ["--max-batch-tokens", 13, "--expert-slots", 1]):
            with bundle.serve(model, 1, *MODEST, "--max-batch-size", 6, *flags) as server:
                batch = _bits(server.generate(PROMPTS, NEW_TOKENS))
            require(batch == plain, f"a batch of {model.name} differs with {flags}")
    return [
        f"Prefill equals decoding in {len(_families())} families. Batches, short chunks and one",
        "expert slot equal solo runs, with quantised weights and with floats.",
    ]


def two_ranks(bundle: Bundle) -> list[str]:
    for model in _cluster_models(bundle):
        plain = _plain_bits(bundle, model)
        for layout in (ONLY_EXPERTS, "--tensor-parallel-size=2", "--pipeline-parallel-size=2"):
            with bundle.serve(model, 2, *MODEST, layout) as server:
                same = _bits(server.generate(PROMPTS, NEW_TOKENS)) == plain
                require(same, f"{model.name} differs with {layout}")
                # Both ranks must have run any experts, which their next heartbeats tell.
                bundle.wait_until(
                    lambda: all(
                        w["cache"]["hits"] or not w["experts"] for w in server.ready_workers()
                    )
                )
                workers = server.ready_workers()
            require(len(workers) == 2, "a worker was lost")
    transport = "NCCL" if bundle.device == "cuda" else "UCX"
    return [
        f"Workers on {' and '.join(w['device'] for w in workers)}, over {transport}, equal one."
    ]


def killed_worker(bundle: Bundle) -> list[str]:
    model = _cluster_models(bundle)[0]
    plain = _plain_bits(bundle, model)
    with bundle.serve(model, 2, *MODEST, ONLY_EXPERTS, "--heartbeat-timeout", 60) as server:
        epoch, victim = server.status()["epoch"], server.ready_workers()[0]["pid"]
        # Left to run, a tiny model could finish before the kill. It runs in short bursts instead.
        os.kill(victim, signal.SIGSTOP)
        try:
            with server.start(PROMPTS, NEW_TOKENS) as client:

                def has_begun() -> bool:
                    os.kill(victim, signal.SIGCONT)
                    time.sleep(0.002)
                    os.kill(victim, signal.SIGSTOP)
                    assert client.stdout
                    return bool(select.select([client.stdout], [], [], 0)[0])

                bundle.wait_until(has_begun)
                open_streams = server.status()["running_sequences"]
                require(open_streams > 0, "no stream was open at the kill")
                os.kill(victim, signal.SIGKILL)
                require(_bits(server.finish(client)) == plain, "the streams changed")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, signal.SIGCONT)
        require(server.status()["epoch"] > epoch, "the loss went unnoticed")
        bundle.wait_until(lambda: len(server.ready_workers()) == 2)
        require(_bits(server.generate(PROMPTS, NEW_TOKENS)) == plain, "the replacement differs")
    return [f"{open_streams} open streams kept their bits, and a replacement joined."]
