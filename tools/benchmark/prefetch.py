"""What prefetching gains, with a given number of expert slots. It needs a real model's routing."""

from pathlib import Path

from tools.benchmark.report import Report
from tools.benchmark.workload import Workload
from tools.serving import Server


def prefetch(model: Path, slots: int, rounds: int, prompt_tokens: int, new_tokens: int) -> Report:
    """Two servers take turns at the same requests, and each ratio is within one turn."""
    report = Report(
        {
            "model": model.name,
            "expert slots": slots,
            "prompt tokens": prompt_tokens,
            "new tokens": new_tokens,
        }
    )
    flags = ["--workers", 1, "--expert-slots", slots]
    with Server(model, *flags) as ahead, Server(model, *flags, "--no-prefetch") as plain:
        sides = [(ahead, Workload(model)), (plain, Workload(model))]
        for _ in range(rounds):
            [on], [off] = (load.run(server, prompt_tokens, new_tokens) for server, load in sides)
            report.add("decode without (tok/s)", off.decode_tokens_per_second)
            report.add(
                "decode, with / without", on.decode_tokens_per_second / off.decode_tokens_per_second
            )
            report.add(
                "prefill, with / without", off.seconds_to_first_token / on.seconds_to_first_token
            )
        cache = ahead.status().workers[0].cache
    report.add("read on a right guess (%)", 100 * cache.prefetch_useful_bytes / cache.bytes_read)
    report.add("read on a wrong guess (%)", 100 * cache.prefetch_wasted_bytes / cache.bytes_read)
    return report
