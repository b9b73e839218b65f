"""Requests with varied tokens. A random model's greedy output loops, which flatters any cache."""

import random
from pathlib import Path
from typing import Any

import gguf

from tools.serving import Connection


class _Metadata(gguf.GGUFReader):
    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        """Skipped, since the package refuses the types that it lacks, such as MXFP4."""


class Workload:
    """Seeded requests for one GGUF model. No prompt is ever sent twice."""

    def __init__(self, model: Path) -> None:
        self._vocab = len(_Metadata(model).fields["tokenizer.ggml.tokens"].data)
        self._random = random.Random(0)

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
        """Experts load on demand, so this sends tokens until one prompt loads none."""
        for _ in range(8):
            before = _bytes_read(server)
            self.run(server, prompt_tokens=512, new_tokens=4)
            if _bytes_read(server) == before:
                break


def _bytes_read(server: Connection) -> int:
    return sum(worker.cache.bytes_read for worker in server.status().workers)
