"""Small SVG files for the docs."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def ratios(path: Path, rows: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """A bar for each row and model: the median ratio to the peer, with the least and the most."""
    models = list(dict.fromkeys(model for cells in rows.values() for model in cells))
    figure = _figure(height=1.4 + 0.13 * len(rows) * (len(models) + 1))
    axes = figure.subplots()
    for place, model in enumerate(models):
        turns = {i: cells[model] for i, cells in enumerate(rows.values()) if model in cells}
        places = [i + (place - (len(models) - 1) / 2) / (len(models) + 1) for i in turns]
        medians = [statistics.median(values) for values in turns.values()]
        axes.barh(places, medians, 1 / (len(models) + 1), label=model)
        spans = [list(map(end, turns.values())) for end in (min, max)]
        axes.hlines(places, *spans, color="black", linewidth=0.8)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.set_xlabel("Amoeba's speed over the faster peer's")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    _save(figure, path)


def speed_by_budget(
    path: Path, title: str, budgets: Sequence[float], speeds: Mapping[str, Sequence[float]]
) -> None:
    """A panel for each kind of speed. `budgets` are fractions of the model's size."""
    figure = _figure(height=3)
    for axes, (name, values) in zip(figure.subplots(1, len(speeds)), speeds.items(), strict=True):
        axes.plot([100 * budget for budget in budgets], values, marker="o")
        axes.set(xlabel="budget (% of the model's size)", ylabel=name)
        axes.set_xlim(left=0)
        axes.set_ylim(bottom=0)
    figure.suptitle(title)
    _save(figure, path)


def _figure(height: float) -> Any:
    # Slow to import, and most runs plot nothing.
    from matplotlib import figure, rcParams

    # Text stays text, and the same figures give the same file.
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False})
    return figure.Figure(figsize=(8, height), layout="constrained")


def _save(figure: Any, path: Path) -> None:
    figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
