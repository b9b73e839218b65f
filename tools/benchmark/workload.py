"""Requests with varied tokens. A random model's greedy output loops, which flatters any cache."""

import collections
import itertools
import json
import random
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.benchmark.model_file import read_model
from tools.serving import AMOEBA, ROOT, Connection, Server, message_types

# Every token is computed, and by a step of its own, as the peers do it.
PLAIN_FLAGS = ("--no-prefix-cache", "--no-speculation")
# A worker's figures come with its heartbeats, which are less than this apart.
HEARTBEAT_SECONDS = 0.3
# What Amoeba and its peers continue when they are timed from their start, and how they sample.
START_PROMPT, START_TOP_K = "Once upon a time", 40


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


def manual_tokens(model: Path, count: int) -> list[int]:
    """A prompt of real text: the start of Amoeba's manual."""
    manual = "".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
    ids = json.loads(subprocess.check_output([AMOEBA, "tokenize", model], input=manual.encode()))
    return list(itertools.islice(itertools.cycle(ids), count))


def counters(server: Connection) -> collections.Counter[str]:
    """The server's steps, and the fields of CacheStatus summed over its workers."""
    time.sleep(HEARTBEAT_SECONDS)
    status = server.status()
    totals = collections.Counter({"steps": status.steps})
    for worker in status.workers:
        totals.update({field.name: value for field, value in worker.cache.ListFields()})
    return totals


def start(model: Path, flags: Sequence[object], later_tokens: int) -> tuple[float, float]:
    """The seconds from a new process to its first token, and for the tokens after that."""
    message_types()  # Compiled on first use, which is no part of Amoeba's start.
    began = time.perf_counter()
    with Server(model, *flags, timeout=3600) as server:
        [answer] = server.generate(
            [START_PROMPT],
            max_new_tokens=later_tokens + 1,
            top_k=START_TOP_K,
            seed=1,
            ignore_eos=True,
        )
        seconds = time.perf_counter() - began
    later = later_tokens / answer.usage.decode_tokens_per_second if later_tokens else 0
    return seconds - later, later
