"""A cold start on a model that is larger than memory, against peers that map the file."""

from collections.abc import Sequence
from pathlib import Path

import psutil  # type: ignore[import-untyped]

from tools.benchmark import limits, workload
from tools.benchmark.model_file import drop_from_page_cache, read_model
from tools.benchmark.peers import Peer, words
from tools.benchmark.report import Report

PHASES = {"first token": "first_token", "prefill": "prefill", "decode": "later_tokens"}


def oversize(
    model: Path,
    rounds: int,
    new_tokens: int,
    prompt_tokens: int | None,
    threads: int,
    peers: Sequence[Peer],
    flags: Sequence[str],
) -> Report:
    """From a new process and a cold file: the first token, and the speed of those after it."""
    size = model.stat().st_size
    our_flags = ["--threads", str(threads), *workload.PLAIN_FLAGS, *flags]
    prompt = workload.real_text(model, prompt_tokens) if prompt_tokens else workload.START_PROMPT
    their_flags = {peer.name: peer.candidates["start"][-1] for peer in peers}
    report = Report(
        {
            "model": f"{model.name}, {size / 1e9:.1f} GB, {read_model(model).routing}",
            "size / RAM": f"{size / psutil.virtual_memory().total:.2f}",
            "decoded tokens": new_tokens,
            "prompt": f"{prompt_tokens} tokens" if prompt_tokens else prompt,
            "Amoeba's flags": " ".join(our_flags),
            **{p.name: " ".join([f"{p.version()};", *words(their_flags[p.name])]) for p in peers},
        }
    )

    def ours() -> workload.Start:
        bandwidth = limits.disk_bandwidth(model)
        with workload.started(model, our_flags, prompt, new_tokens) as (start, server):
            used = workload.counters(server)
        run = start.prefill + start.later_tokens
        disk = (used["bytes_read"] - used["prefetch_wasted_bytes"]) / bandwidth
        # All the time that it did not wait for the disk.
        compute = run - used["stall_seconds"]
        for measure, value in {
            "direct reads (GB/s)": bandwidth / 1e9,
            "experts cached (%)": 100 * used["slots"] / read_model(model).slots,
            "hits (%)": 100 * used["hits"] / (used["hits"] + used["misses"]),
            "disk time (s)": disk,
            "compute time (s)": compute,
            "run / the longer of those": run / max(disk, compute),
        }.items():
            report.add(measure, value)
        return start

    programs: list[Peer | None] = [None, *peers]
    for turn in range(rounds):
        starts = {}
        for peer in reversed(programs) if turn % 2 else programs:
            drop_from_page_cache(model)
            name = peer.name if peer else "Amoeba"
            start = starts[name] = (
                peer.start(model, their_flags[name], prompt, new_tokens) if peer else ours()
            )
            report.add(f"{name}, first token (s)", start.first_token)
            report.add(f"{name}, prefill (s)", start.prefill)
            report.add(f"{name}, decode (tok/s)", new_tokens / start.later_tokens)
        for phase, field in PHASES.items() if peers else ():
            fastest = min(getattr(starts[peer.name], field) for peer in peers)
            report.add(
                f"{phase}, Amoeba's speed / the faster peer's",
                fastest / getattr(starts["Amoeba"], field),
            )
    return report
