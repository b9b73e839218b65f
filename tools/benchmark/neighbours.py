"""What a long prompt costs the requests beside it."""

import itertools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.benchmark.report import Report
from tools.benchmark.workload import PLAIN_FLAGS, manual_tokens
from tools.serving import Server

QUESTION = [{"role": "user", "content": "Tell a long story."}]
# How far into the long prompt's first step the newcomer arrives.
HEAD_START_SECONDS = 1


def neighbours(model: Path, prompt_tokens: int, rounds: int, flags: Sequence[str]) -> Report:
    """The waits of a stream that opens before a long prompt, and of one that opens after it."""
    prompt = manual_tokens(model, prompt_tokens)
    report = Report({"model": model.name, "prompt_tokens": prompt_tokens})
    with Server(model, *PLAIN_FLAGS, *flags, timeout=3600) as server:
        server.generate([prompt[:256]], max_new_tokens=1)
        for case in ("before", "after") * rounds:
            longest_wait, prefill = _run(server, prompt, stream_first=case == "before")
            report.add(f"stream {case}, longest wait (s)", longest_wait)
            report.add(f"stream {case}, prefill (s)", prefill)
    return report


def _run(server: Server, prompt: list[int], stream_first: bool) -> tuple[float, float]:
    with ThreadPoolExecutor() as pool:
        if stream_first:
            stream = server.stream([QUESTION], seed=1, ignore_eos=True)
            next(stream)
        long = pool.submit(server.generate, [prompt], max_new_tokens=1)
        if not stream_first:
            time.sleep(HEAD_START_SECONDS)
            stream = server.stream([QUESTION], seed=1, ignore_eos=True)
        times = [time.perf_counter()]
        for _ in stream:
            times.append(time.perf_counter())
            if long.done():
                break
        stream.cancel()
        longest = max(later - earlier for earlier, later in itertools.pairwise(times))
        return longest, long.result()[0].usage.seconds_to_first_token
