"""Measures the table of speed against llama.cpp and ik_llama.cpp."""

import contextlib
import dataclasses
import functools
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tools.benchmark import limits, workload
from tools.benchmark.model_file import drop_from_page_cache, read_into_page_cache, read_model
from tools.benchmark.peers import Flags, Peer, words
from tools.benchmark.random_model import write_model
from tools.benchmark.report import cpu_name
from tools.benchmark.results import AMOEBA, ROWS, Figures, Results
from tools.benchmark.shapes import SHAPES
from tools.serving import AMOEBA as AMOEBA_PROGRAM
from tools.serving import Server

# Each is far larger than a processor's caches. A prefill skips most of the last layer.
DEFAULT_LAYERS = {"qwen3-30b-a3b": 4, "deepseek-v2-lite": 4, "gpt-oss-20b": 4, "mixtral-8x7b": 2}
# A peer that another beats by this much in the first round has no more turns.
HOPELESS = 1.3
# The least mean log-probability of a greedy text that the model may have written.
SENSIBLE = -2.5


@dataclasses.dataclass(frozen=True)
class Job:
    """A run of one program, which yields a figure for each of `rows`."""

    name: str
    rows: tuple[str, ...]  # That of the prefill comes first.
    prompt_tokens: int = 1
    new_tokens: int = 0
    streams: int = 1

    def figures(self, prefill: float, decode: float) -> Figures:
        speeds = [prefill] * (self.prompt_tokens > 1) + [decode] * (self.new_tokens > 0)
        return dict(zip(self.rows, speeds, strict=True))


PREFILL = Job("prefill", ("prefill-512",), prompt_tokens=512)
LONG = Job("long", ("prefill-4096", "decode-4096"), prompt_tokens=4096, new_tokens=32)
SPEED_JOBS = [
    Job("decode", ("decode",), new_tokens=64),
    PREFILL,
    LONG,
    Job("streams", ("streams",), new_tokens=12, streams=16),
]
START_JOBS = [Job("warm", ("start-warm",)), Job("cold", ("start-cold",))]


def table(
    folder: Path,
    shapes: Sequence[str],
    depth: int,
    real: Sequence[Path],
    rows: Sequence[str],
    rounds: int,
    threads: int,
    peers: Sequence[Peer],
    flags: Sequence[str],
    results: Path | None,
    choices: Path | None,
) -> Results:
    """Speed against the faster peer. The programs take turns, and each ratio is within a turn."""
    settings = {
        "cpu": cpu_name(),
        "threads": threads,
        AMOEBA: subprocess.check_output([AMOEBA_PROGRAM, "--version"], text=True).splitlines()[0],
        "Amoeba's flags": " ".join([*workload.PLAIN_FLAGS, *flags]),
        **{peer.name: peer.version() for peer in peers},
    }
    found = Results.resume(results, settings)
    earlier = json.loads(choices.read_text())["choices"] if choices else {}
    wanted = {*rows, *(PREFILL.rows if peers and set(LONG.rows) & set(rows) else ())}
    paths = [_shape_file(folder, name, depth) for name in shapes] + list(real)
    for path in paths:
        found.choices.setdefault(path.stem, earlier.get(path.stem, {}))
        model = read_model(path)
        found.models[path.stem] = f"{path.stat().st_size / 1e9:.2f} GB, {model.routing}"
        contest = _Contest(path, threads, peers, flags, found)
        for jobs in (SPEED_JOBS, START_JOBS):
            # The server stops before the starts, which must have the file to themselves.
            with contest:
                for turn in range(rounds):
                    for job in jobs:
                        if wanted & set(job.rows) and found.turns(path.stem, job.rows[0]) <= turn:
                            contest.take_turn(job, reverse=turn % 2 == 1)
                            found.save()
    found.publish()
    return found


def _shape_file(folder: Path, name: str, depth: int) -> Path:
    """The vocabulary is cut as the layers are, so that the head weighs as in the real model."""
    full = SHAPES[name]
    layers = min(full.layers, DEFAULT_LAYERS.get(name, full.layers) * depth)
    vocab = full.vocab * layers // full.layers // 64 * 64
    path = folder / f"{name}-{layers}l.gguf"
    if not path.exists():
        print(f"writing {path}", file=sys.stderr)
        write_model(path, dataclasses.replace(full, layers=layers, vocab=vocab))
    return path


class _Contest(contextlib.ExitStack):
    """The turns on one model. Amoeba's server starts when needed, and stops after a `with`."""

    def __init__(
        self, path: Path, threads: int, peers: Sequence[Peer], flags: Sequence[str], found: Results
    ) -> None:
        super().__init__()
        self._path, self._threads, self._peers, self._found = path, threads, peers, found
        self._flags = ["--device", "cpu", "--workers", 1, "--threads", threads]
        self._flags += [*workload.PLAIN_FLAGS, *flags]
        self._workload = workload.Workload(path)

    @functools.cached_property
    def _server(self) -> Server:
        read_into_page_cache(self._path)
        server = self.enter_context(Server(self._path, *self._flags))
        self._workload.warm_up(server)
        # An expert is rearranged at its first use, as a peer's are while it loads.
        self._workload.run(server, prompt_tokens=512, new_tokens=4)
        self._found.instruction_set = server.status().workers[0].instruction_set
        if not read_model(self._path).random_weights:
            wrong = [peer.name for peer in self._peers if not self._writes_sense(peer, server)]
            self._found.models[self._path.stem] += "".join(
                f"; {name}'s text is wrong" for name in wrong
            )
        return server

    def _writes_sense(self, peer: Peer, server: Server) -> bool:
        texts = [workload.START_PROMPT, workload.START_PROMPT + peer.greedy_text(self._path)]
        start, whole = server.generate(texts, max_new_tokens=0, prompt_logprobs=True)
        scores = [it.logprob for it in whole.prompt_logprobs[len(start.prompt_logprobs) :]]
        return bool(scores) and statistics.mean(scores) > SENSIBLE

    def _text(self, job: Job) -> str | None:
        """The prompt of this turn, where all programs can be given real text."""
        if job.streams > 1 or read_model(self._path).random_weights:
            return None
        if job.prompt_tokens == 1:
            return workload.START_PROMPT
        return workload.real_text(
            self._path, job.prompt_tokens, self._found.turns(self._path.stem, job.rows[0])
        )

    def take_turn(self, job: Job, reverse: bool) -> None:
        choices = self._found.choices[self._path.stem].setdefault(job.name, {})
        untried = [peer.name for peer in self._peers if peer.name not in choices]
        runs: list[tuple[str, Callable[[], Any]]] = [(AMOEBA, lambda: self._ours(job))]
        for peer in self._peers:
            if peer.name in untried or choices[peer.name]["contends"]:
                runs.append((peer.name, functools.partial(self._theirs, job, peer, choices)))
        turn = {name: run() for name, run in (reversed(runs) if reverse else runs)}
        turn[AMOEBA], share = turn[AMOEBA]
        for name in untried:
            choices[name]["contends"] = any(
                all(
                    ROWS[row].ratio(turn[other][row], turn[name][row]) < HOPELESS
                    for other in turn.keys() - {AMOEBA}
                )
                for row in job.rows
            )
        for row in job.rows:
            figures = {name: turn[name][row] for name in turn}
            self._found.add(self._path.stem, row, figures, share)

    def _ours(self, job: Job) -> tuple[Figures, float | None]:
        """Also the share of the memory's bandwidth, for the jobs that only decode."""
        if job in START_JOBS:
            self._place(job)
            with workload.started(self._path, self._flags, workload.START_PROMPT, 0) as (start, _):
                return {job.rows[0]: start.first_token}, None
        server, only_decodes = self._server, job.prompt_tokens == 1
        bandwidth = limits.memory_bandwidth(self._threads) if only_decodes else 0
        before = workload.counters(server)
        # The first token belongs to the prefill.
        if text := self._text(job):
            sampling = {"top_k": workload.START_TOP_K, "seed": 1, "ignore_eos": True}
            usages = [
                server.generate([text], max_new_tokens=job.new_tokens + 1, **sampling)[0].usage
            ]
        else:
            usages = self._workload.run(server, job.prompt_tokens, job.new_tokens + 1, job.streams)
        decode = sum(usage.decode_tokens_per_second for usage in usages)
        figures = job.figures(usages[0].prompt_tokens / usages[0].seconds_to_first_token, decode)
        if not only_decodes:
            return figures, None
        used = workload.counters(server) - before
        demands = (used["hits"] + used["misses"]) / used["steps"]
        if text:  # Its first step is a prefill, which asks for more.
            demands = read_model(self._path).token_demands
        return figures, read_model(self._path).step_bytes(
            demands
        ) * decode / job.streams / bandwidth

    def _theirs(self, job: Job, peer: Peer, choices: dict[str, Any]) -> Figures:
        """A peer's first turn is the best of its candidates, whose flags it then keeps."""
        if peer.name in choices:
            return self._run_peer(job, peer, choices[peer.name]["flags"])
        candidates = peer.candidates["start" if job in START_JOBS else job.name]
        if job is LONG:
            short = self._found.choices[self._path.stem][PREFILL.name][peer.name]["flags"]
            candidates = [{**short, **flags} for flags in candidates]
        trials = []
        for flags in candidates:
            try:
                trials.append((self._run_peer(job, peer, flags), flags))
                print(f"  {peer.name}", *words(flags), trials[-1][0], file=sys.stderr)
            except RuntimeError as error:
                print(f"warning: {error}", file=sys.stderr)
        if not trials:
            raise RuntimeError(f"{peer.name} cannot run {self._path} with any of its flags")
        row = job.rows[0]
        figures, flags = max(trials, key=lambda trial: ROWS[row].ratio(trial[0][row], 1))
        choices[peer.name] = {"flags": flags}
        return figures

    def _run_peer(self, job: Job, peer: Peer, flags: Flags) -> Figures:
        self._place(job)
        if job in START_JOBS:
            return {
                job.rows[0]: peer.start(self._path, flags, workload.START_PROMPT, 0).first_token
            }
        if text := self._text(job):
            return job.figures(*peer.speeds_on_text(self._path, flags, text, job.new_tokens))
        sizes = job.prompt_tokens, job.new_tokens, job.streams
        return job.figures(*peer.speeds(self._path, flags, *sizes))

    def _place(self, job: Job) -> None:
        (drop_from_page_cache if job.name == "cold" else read_into_page_cache)(self._path)
