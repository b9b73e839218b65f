"""Requests with varied tokens. A random model's greedy output loops, which flatters any cache."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import json
import random
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tools.benchmark.model_file import read_model
from tools.serving import AMOEBA, ROOT, Connection, Server, message_types

# Every token is computed, and by a step of its own, as the peers do it.
PLAIN_FLAGS = ("--no-prefix-cache", "--no-speculation")
# A worker's figures come with its heartbeats, which are less than this apart.
HEARTBEAT_SECONDS = 0.3
# What Amoeba and its peers continue when they are timed from their start, and how they sample.
START_PROMPT, START_TOP_K = "Once upon a time, in a small village,", 40
# In the manual, with the tokenizers of today's models.
CHARACTERS_PER_TOKEN = 3.2


class Workload:
    """Seeded requests for one GGUF model. It never sends a prompt twice, but equal seeds do."""

    def __init__(self, model: Path, seed: int = 0) -> None:
        self._vocab = read_model(model).vocab
        self._random = random.Random(seed)

    def run(
        self, server: Connection, prompt_tokens: int, new_tokens: int, streams: int = 1
    ) -> list[Any]:
        """The Usage of each stream."""
        vocab = range(self._vocab)
        generations = server.generate(
            [self._random.choices(vocab, k=prompt_tokens) for _ in range(streams)],
            max_new_tokens=new_tokens,
            # The logits of a random model are nearly flat, so this is hot enough.
            temperature=1,
            seed=self._random.getrandbits(63),
            ignore_eos=True,
        )
        return [generation.usage for generation in generations]

    def warm_up(self, server: Connection) -> None:
        """Fills the cache: by waiting where all experts fit, and otherwise with prompts."""
        self.run(server, prompt_tokens=64, new_tokens=4)
        resident = -1
        while (now := counters(server))["resident"] not in (resident, now["slots"]):
            resident = now["resident"]
            if sum(worker.experts for worker in server.status().workers) > now["slots"]:
                self.run(server, prompt_tokens=64, new_tokens=4)


@functools.cache
def _manual() -> str:
    return "".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))


def _tokenize(model: Path, text: str) -> list[int]:
    return list(
        json.loads(subprocess.check_output([AMOEBA, "tokenize", model], input=text.encode()))
    )


def manual_tokens(model: Path, count: int) -> list[int]:
    """A prompt of real text: the start of Amoeba's manual."""
    return list(itertools.islice(itertools.cycle(_tokenize(model, _manual())), count))


@functools.cache
def real_text(model: Path, tokens: int, turn: int = 0) -> str:
    """A passage of the manual with `tokens` tokens or a few less, for programs that take text."""
    rest = _manual()[turn * 5000 % (len(_manual()) // 2) :]
    length = round(tokens * CHARACTERS_PER_TOKEN)
    while not 0.98 * tokens - 2 <= (found := len(_tokenize(model, rest[:length]))) <= tokens:
        length += round((0.99 * tokens - found) * length / found / 2) or -1
    return rest[:length]


def counters(server: Connection) -> collections.Counter[str]:
    """The server's steps, and the fields of CacheStatus summed over its workers."""
    time.sleep(HEARTBEAT_SECONDS)
    status = server.status()
    totals = collections.Counter({"steps": status.steps})
    for worker in status.workers:
        totals.update({field.name: value for field, value in worker.cache.ListFields()})
    return totals


@dataclasses.dataclass(frozen=True)
class Start:
    """A run from a new process, in seconds."""

    first_token: float
    prefill: float  # The part of that after loading.
    later_tokens: float


@contextlib.contextmanager
def started(
    model: Path, flags: Sequence[object], prompt: str, later_tokens: int
) -> Iterator[tuple[Start, Server]]:
    """Times a new server's first request, and leaves it running."""
    message_types()  # Compiled on first use, which is no part of Amoeba's start.
    began = time.perf_counter()
    with Server(model, *flags, timeout=3600) as server:
        [answer] = server.generate(
            [prompt], max_new_tokens=later_tokens + 1, top_k=START_TOP_K, seed=1, ignore_eos=True
        )
        seconds = time.perf_counter() - began
        later = later_tokens / answer.usage.decode_tokens_per_second if later_tokens else 0
        yield Start(seconds - later, answer.usage.seconds_to_first_token, later), server
