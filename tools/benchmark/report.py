"""What a benchmark found, as a Markdown table and as JSON."""

import dataclasses
import json
import platform
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path


@dataclasses.dataclass
class Report:
    settings: dict[str, object]
    samples: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.settings = {"cpu": cpu_name(), **self.settings}

    def add(self, measure: str, value: float) -> None:
        self.samples.setdefault(measure, []).append(value)
        print(f"{measure}: {value:.2f}", file=sys.stderr)

    def table(self) -> str:
        lines = [f"- {name}: {value}" for name, value in self.settings.items()]
        lines += ["", "| measure | median | least | most | runs |", "|---|---|---|---|---|"]
        for measure, values in self.samples.items():
            figures = " | ".join(f"{figure:.2f}" for figure in _summary(values).values())
            lines.append(f"| {measure} | {figures} | {len(values)} |")
        return "\n".join(lines)

    def json(self) -> str:
        measures = {
            measure: {**_summary(values), "samples": values}
            for measure, values in self.samples.items()
        }
        return json.dumps({"settings": self.settings, "measures": measures}, indent=2)


def _summary(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}


def cpu_name() -> str:
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()
