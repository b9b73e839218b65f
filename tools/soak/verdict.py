"""What a soak saw, and whether that passes."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence

MIB = 1 << 20
# Open connections and the allocator's spare blocks make figures wander by this much.
MEMORY_SLACK = 4 * MIB
DESCRIPTOR_SLACK = 4


@dataclasses.dataclass
class Usage:
    """Samples of one process, or of several that replace each other, in order."""

    resident_bytes: list[int] = dataclasses.field(default_factory=list)
    descriptors: list[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Record:
    answered: list[str] = dataclasses.field(default_factory=list)  # Each request's kind.
    failures: list[str] = dataclasses.field(default_factory=list)
    probes: list[tuple[int, ...]] = dataclasses.field(default_factory=list)
    kills: int = 0
    usage: dict[str, Usage] = dataclasses.field(default_factory=dict)


def early_and_late(samples: Sequence[int]) -> tuple[float, float]:
    """The medians of the second and the last quarter. Caches fill in the first."""
    quarter = max(len(samples) // 4, 1)
    early = samples[quarter : 2 * quarter] or samples
    return statistics.median(early), statistics.median(samples[-quarter:])


def faults(record: Record) -> list[str]:
    found = [
        f"{count} x {text}" for text, count in collections.Counter(record.failures).most_common(10)
    ]
    if len(set(record.probes)) > 1:
        found.append(f"the probe had {len(set(record.probes))} different answers")
    if len(record.probes) < 2 or not record.answered or not record.kills:
        found.append("it was too short to have requests, a repeated probe and a kill")
    return found


def growth(record: Record) -> list[str]:
    found = []
    for name, usage in record.usage.items():
        early, late = early_and_late(usage.resident_bytes)
        if late - early > MEMORY_SLACK:
            found.append(f"{name}: memory grew by {(late - early) / MIB:.1f} MiB")
        early, late = early_and_late(usage.descriptors)
        if late - early > DESCRIPTOR_SLACK:
            found.append(f"{name}: descriptors grew by {late - early:g}")
    return found


def describe(record: Record) -> str:
    lines = ["| kind of request | answered |", "|---|---|"]
    lines += [
        f"| {kind} | {count} |"
        for kind, count in sorted(collections.Counter(record.answered).items())
    ]
    lines += [
        "",
        "| process | resident MiB, early | late | descriptors, early | late |",
        "|---" * 5 + "|",
    ]
    for name, usage in record.usage.items():
        cells = [f"{size / MIB:.1f}" for size in early_and_late(usage.resident_bytes)]
        cells += [f"{count:g}" for count in early_and_late(usage.descriptors)]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    totals = f"{len(record.answered)} requests answered, {len(record.failures)} failures, "
    totals += f"{record.kills} workers killed, {len(record.probes)} probes"
    return "\n".join([*lines, "", totals])
