"""The turns of the table against the peers, and the JSON, Markdown and plot that they make."""

import dataclasses
import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tools.benchmark import plots
from tools.benchmark.peers import words

VERSION = 1
AMOEBA = "Amoeba"

# By row, or by program.
Figures = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Row:
    title: str
    target: float  # For the geometric mean of the ratios.
    unit: str = "tok/s"

    def ratio(self, figure: float, other: float) -> float:
        """How many times as fast `figure` is."""
        return other / figure if self.unit == "s" else figure / other


ROWS = {
    "decode": Row("decode, one stream", 1.45),
    "prefill-512": Row("prefill of 512 tokens", 1.75),
    "prefill-4096": Row("prefill of 4,096 tokens", 1.75),
    "decode-4096": Row("decode at 4,096 tokens", 1.45),
    "streams": Row("decode, 16 streams", 1.45),
    "start-cold": Row("start to first token, cold", 1, "s"),
    "start-warm": Row("start to first token, warm", 1, "s"),
}


@dataclasses.dataclass
class Results:
    """Saved at `path` after each turn, if there is one."""

    path: Path | None
    settings: Mapping[str, object]
    instruction_set: str = ""
    models: dict[str, str] = dataclasses.field(default_factory=dict)
    # By model, job and peer: its "flags", and whether it "contends".
    choices: dict[str, Any] = dataclasses.field(default_factory=dict)
    # By row and model, for each turn: "figures" by program, and Amoeba's bandwidth "share".
    samples: dict[str, dict[str, list[Any]]] = dataclasses.field(default_factory=dict)

    @classmethod
    def resume(cls, path: Path | None, settings: Mapping[str, object]) -> Self:
        if path is None or not path.exists():
            return cls(path, settings)
        saved = json.loads(path.read_text())
        if not isinstance(saved, dict) or saved.get("version") != VERSION:
            raise ValueError(f"{path} does not hold a table's results; choose another name")
        for name in sorted(settings.keys() | saved["settings"].keys()):
            if (then := saved["settings"].get(name)) != settings.get(name):
                raise ValueError(
                    f"{path} was measured with {name} {then}, not {settings.get(name)}; choose"
                    f" another name, and keep the peers' flags with --choices {path}"
                )
        return cls(path, *(saved[field.name] for field in dataclasses.fields(cls)[1:]))

    def turns(self, model: str, row: str) -> int:
        return len(self.samples.get(row, {}).get(model, []))

    def add(self, model: str, row: str, figures: Figures, share: float | None) -> None:
        turn = {"figures": figures, "share": share}
        self.samples.setdefault(row, {}).setdefault(model, []).append(turn)
        listed = ", ".join(f"{name} {_number(figure)}" for name, figure in figures.items())
        print(f"{model}, {ROWS[row].title} ({ROWS[row].unit}): {listed}", file=sys.stderr)

    def save(self) -> None:
        if self.path:
            partial = self.path.with_name(self.path.name + ".partial")
            partial.write_text(self.json() + "\n")
            partial.replace(self.path)

    def publish(self) -> None:
        """Writes the Markdown and the plot beside the results."""
        if not self.path:
            return
        self.path.with_suffix(".md").write_text(self.table() + "\n")
        ratios = {
            ROWS[row].title: {model: cell["ratios"] for model, cell in cells.items()}
            for row, cells in self._cells().items()
            if all(cell["ratios"] for cell in cells.values())
        }
        if ratios:
            plots.ratios(self.path.with_suffix(".svg"), ratios)

    def json(self) -> str:
        fields = {name: value for name, value in vars(self).items() if name != "path"}
        means = {row: _means(cells) for row, cells in self._cells().items()}
        return json.dumps({"version": VERSION, **fields, "geometric_means": means}, indent=1)

    def table(self) -> str:
        facts = {**self.settings, "instruction set": self.instruction_set, **self.models}
        lines = [f"- {name}: {value}" for name, value in facts.items() if value]
        lines += _markdown("case", "target", "geometric mean", "worst model", "memory bandwidth")
        for row, cells in self._cells().items():
            mean = _means(cells)
            ratios = [statistics.median(c["ratios"]) for c in cells.values() if c["ratios"]]
            lines.append(
                _line(
                    ROWS[row].title,
                    f"{ROWS[row].target:.2f}",
                    *([f"{mean['ratios']:.2f}", f"{min(ratios):.2f}"] if ratios else ["", ""]),
                    f"{mean['shares']:.0%}" if "shares" in mean else "",
                )
            )
        lines += _markdown(
            *("case", "model", AMOEBA, "faster peer", "ratio (least to most)"),
            *("memory bandwidth", "turns"),
        )
        for row, cells in self._cells().items():
            for model, cell in cells.items():
                ratios, peer = cell["ratios"], cell["peer"]
                lines.append(
                    _line(
                        ROWS[row].title,
                        model,
                        f"{_number(cell['medians'][AMOEBA])} {ROWS[row].unit}",
                        f"{_number(cell['medians'][peer])}, {peer}" if peer else "",
                        _spread(ratios, ".2f"),
                        _spread(cell["shares"], ".0%"),
                        str(self.turns(model, row)),
                    )
                )
        lines += ["", "The peers' flags:", ""] if any(map(_flags, self.choices.values())) else []
        lines += [f"- {name}: {text}" for name, c in self.choices.items() if (text := _flags(c))]
        return "\n".join(lines)

    def _cells(self) -> dict[str, dict[str, dict[str, Any]]]:
        return {
            name: {model: _cell(row, turns) for model, turns in self.samples[name].items()}
            for name, row in ROWS.items()
            if name in self.samples
        }


def _cell(row: Row, turns: Sequence[Any]) -> dict[str, Any]:
    """The faster peer has the best median, among those that took every turn."""
    figures = [turn["figures"] for turn in turns]
    medians = {name: statistics.median(turn[name] for turn in figures) for name in figures[-1]}
    peer = max(
        medians.keys() - {AMOEBA}, key=lambda name: row.ratio(medians[name], 1), default=None
    )
    return {
        "medians": medians,
        "peer": peer,
        "ratios": [row.ratio(turn[AMOEBA], turn[peer]) for turn in figures if peer],
        "shares": [turn["share"] for turn in turns if turn["share"]],
    }


def _means(cells: Mapping[str, Mapping[str, Any]]) -> Figures:
    return {
        kind: statistics.geometric_mean(medians)
        for kind in ("ratios", "shares")
        if (medians := [statistics.median(cell[kind]) for cell in cells.values() if cell[kind]])
    }


def _flags(choices: Mapping[str, Any]) -> str:
    return "; ".join(
        f"{job}, {peer} `{' '.join(words(choice['flags']))}`"
        for job, peers in choices.items()
        for peer, choice in peers.items()
        if choice["contends"] and choice["flags"]
    )


def _spread(values: Sequence[float], form: str) -> str:
    if not values:
        return ""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown(*headings: str) -> list[str]:
    return ["", _line(*headings), "|---" * len(headings) + "|"]
