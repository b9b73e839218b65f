"""The pause in Python streams when the coordinator is killed."""

import itertools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil  # type: ignore[import-untyped]
from amoeba import GenerationParams, LLMClient

from tools.benchmark.report import Report
from tools.benchmark.workload import Workload, counters, real_text
from tools.serving import Server


def failover(
    model: Path,
    streams: int,
    prompt_tokens: int,
    new_tokens: int,
    rounds: int,
    flags: Sequence[str],
) -> Report:
    """Kills the coordinator half way through Python streams, and times their pause."""
    report = Report({"model": model.name, "streams": streams, "flags": " ".join(flags)})
    prompts = [real_text(model, prompt_tokens, turn) for turn in range(streams)]
    arrivals: list[list[float]] = []

    def ask(prompt: str, seed: int | None) -> tuple[int | None, list[int]]:
        params = GenerationParams(max_new_tokens=new_tokens, ignore_eos=True, seed=seed)
        parts, times = [], list[float]()
        arrivals.append(times)
        for part in client.generate(prompt, params, stream=True):
            parts.append(part)
            times += [time.perf_counter()] * len(part.token_ids)
        return parts[0].seed, [token for part in parts for token in part.token_ids]

    with (
        Server(model, "--no-prefix-cache", *flags) as server,
        LLMClient(server.address, api_key="") as client,
        ThreadPoolExecutor(streams) as pool,
    ):
        Workload(model).warm_up(server)
        for _ in range(rounds):
            before = counters(server)
            arrivals.clear()
            results = [pool.submit(ask, prompt, None) for prompt in prompts]
            while sum(map(len, arrivals)) < streams * new_tokens // 2:
                time.sleep(0.01)
            held = [len(times) for times in arrivals]
            for child in psutil.Process(server.process.pid).children():
                if child.name().startswith("amoeba-coord"):
                    child.kill()
            answers = [result.result() for result in results]
            gaps = [max(b - a for a, b in itertools.pairwise(times)) for times in arrivals]
            report.add("shortest pause (s)", min(gaps))
            report.add("longest pause (s)", max(gaps))
            after = counters(server)
            if after["hits"] <= before["hits"]:
                raise RuntimeError("the workers' caches are not those from before")
            report.add("experts read again (bytes)", after["bytes_read"] - before["bytes_read"])
            start = time.perf_counter()
            Workload(model).run(server, prompt_tokens + sum(held) // streams, 1, streams)
            report.add("a prefill of as many tokens (s)", time.perf_counter() - start)
            if answers != list(pool.map(ask, prompts, [seed for seed, _ in answers])):
                raise RuntimeError("the tokens differ from those of a calm run")
    return report
