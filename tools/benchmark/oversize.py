"""A cold start on a model that is larger than memory, against peers that map the file."""

import functools
from collections.abc import Sequence
from pathlib import Path

import psutil  # type: ignore[import-untyped]

from tools.benchmark import limits, workload
from tools.benchmark.model_file import drop_from_page_cache, read_model
from tools.benchmark.peers import Peer, words
from tools.benchmark.report import Report


def oversize(
    model: Path,
    rounds: int,
    new_tokens: int,
    threads: int,
    peers: Sequence[Peer],
    flags: Sequence[str],
) -> Report:
    """From a new process and a cold file: the first token, and the speed of those after it."""
    size = model.stat().st_size
    our_flags = ["--threads", str(threads), *flags]
    their_flags = {peer.name: peer.candidates["start"][-1] for peer in peers}
    report = Report(
        {
            "model": f"{model.name}, {size / 1e9:.1f} GB, {read_model(model).routing}",
            "size / RAM": f"{size / psutil.virtual_memory().total:.2f}",
            "decoded tokens": new_tokens,
            "Amoeba's flags": " ".join(our_flags),
            **{p.name: " ".join([f"{p.version()};", *words(their_flags[p.name])]) for p in peers},
        }
    )
    starts = {"Amoeba": functools.partial(workload.start, model, our_flags)}
    starts |= {p.name: functools.partial(p.start, model, their_flags[p.name]) for p in peers}
    for turn in range(rounds):
        report.add("direct reads (GB/s)", limits.disk_bandwidth(model) / 1e9)
        first, later = {}, {}
        for name in reversed(starts) if turn % 2 else starts:
            drop_from_page_cache(model)
            first[name], later[name] = starts[name](new_tokens)
            report.add(f"{name}, first token (s)", first[name])
            report.add(f"{name}, decode (tok/s)", new_tokens / later[name])
        for phase, seconds in {"first token": first, "decode": later}.items() if peers else ():
            fastest = min(seconds[peer.name] for peer in peers)
            report.add(f"{phase}, Amoeba's speed / the faster peer's", fastest / seconds["Amoeba"])
    return report
