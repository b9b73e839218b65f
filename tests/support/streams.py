"""Requests whose results are compared bit for bit, and streams that stay open during a fault."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.server import wait_until

GREEDY = {"temperature": 0}
SEEDED = {"temperature": 0.9, "top_k": 50, "top_p": 0.95, "repetition_penalty": 1.1, "seed": 7}
EXACT = {"ignore_eos": True, "logits_digests": True}

# Their lengths lie on both sides of a KV page and of the chunk sizes that the tests use.
PROMPTS = [
    random.Random(size).choices(range(256), k=size) for size in (1, 2, 7, 16, 17, 33, 64, 90)
]


def bits(parts):
    """The tokens, and the checksums of the logits behind them, in the parts of one generation."""
    parts = list(parts)
    tokens = [token for part in parts for token in part.token_ids]
    digests = [digest for part in parts for digest in part.logits_digests]
    assert len(tokens) == len(digests) > 0
    return tokens, digests


def batch_bits(server, new_tokens=24):
    """The bits of all the prompts in one batch: greedy, and then seeded."""
    return [
        bits([generation])
        for sampling in (GREEDY, SEEDED)
        for generation in server.generate(PROMPTS, max_new_tokens=new_tokens, **sampling, **EXACT)
    ]


def open_sequences(server):
    status = server.status()
    return status.running_sequences + status.queued_sequences


class OpenStreams:
    """A long stream for each prompt, greedy and seeded in turn.

    With `frozen`, a worker's psutil process, it returns with that worker stopped by SIGSTOP and
    so with every stream held somewhere after its first token.
    """

    def __init__(self, server, new_tokens=300, frozen=None):
        if frozen:
            frozen.suspend()
        self.arrivals = [[] for _ in PROMPTS]
        self._calls = [
            server.stream([prompt], max_new_tokens=new_tokens, **(GREEDY, SEEDED)[i % 2], **EXACT)
            for i, prompt in enumerate(PROMPTS)
        ]
        pool = ThreadPoolExecutor(len(PROMPTS))
        self._results = [pool.submit(self._read, i) for i in range(len(PROMPTS))]
        pool.shutdown(wait=False)
        if frozen:
            wait_until(lambda: open_sequences(server) == len(PROMPTS))
            wait_until(lambda: self._run_briefly(frozen))
            assert server.status().running_sequences == len(PROMPTS)

    def _run_briefly(self, worker):
        """Left to run, a tiny model could finish before the test had time to act."""
        worker.resume()
        time.sleep(0.002)
        worker.suspend()
        return all(self.arrivals)

    def _read(self, index):
        parts = []
        for part in self._calls[index]:
            self.arrivals[index].append(time.monotonic())
            parts.append(part)
        return bits(parts)

    def finish(self):
        """The bits of each stream. Raises grpc.RpcError if one failed."""
        return [result.result() for result in self._results]

    def longest_gap(self):
        """The most seconds that any stream went without a part."""
        return max(b - a for times in self.arrivals for a, b in itertools.pairwise(times))
