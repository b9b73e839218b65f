"""Plots the JSON reports of `amoeba bench` side by side. Needs matplotlib."""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

REPORT_VERSION = 1
TIMINGS = ("latency", "time_to_first_token", "time_between_tokens")
PERCENTILES = ("p50", "p90", "p99")
TIERS = ("device", "host")

# A run's bars: by the panel's title, and then by the series. NaN draws nothing.
Bars = dict[str, dict[str, float]]


def name_of(report: dict[str, Any]) -> str:
    rate = report["request_rate"]
    load = f"{rate:g} requests/s" if rate else f"{report['concurrency']} at once"
    failed = f", {report['failed']} failed" if report["failed"] else ""
    return f"{report['label']}\n{load}{failed}"


def bars_of(report: dict[str, Any]) -> Bars:
    bars = {"output tokens per second": {"": float(report["output_tokens_per_second"])}}
    for timing in TIMINGS:
        summary = report["seconds"][timing]
        bars[f"{timing.replace('_', ' ')} (ms)"] = {
            name: 1000 * summary[name] if summary else math.nan for name in PERCENTILES
        }
    cache = report["cache"]
    bars["cache hit rate (%)"] = {
        tier: 100 * cache[tier]["hit_rate"] if tier in cache else math.nan for tier in TIERS
    }
    return bars


def read_run(path: Path) -> tuple[str, Bars]:
    try:
        report = json.loads(path.read_bytes())
        if report["version"] != REPORT_VERSION:
            sys.exit(f"{path} has version {report['version']}; this tool reads {REPORT_VERSION}")
        return name_of(report), bars_of(report)
    except OSError as error:
        sys.exit(str(error))
    except (ValueError, KeyError, TypeError) as error:
        sys.exit(f"{path} is not a report of amoeba bench: {error!r}")


def draw_panel(axes: Axes, title: str, runs: list[dict[str, float]]) -> None:
    series = [name for name in runs[0] if not all(math.isnan(run[name]) for run in runs)]
    for index, name in enumerate(series):
        height = 0.8 / len(series)
        places = [row - 0.4 + (index + 0.5) * height for row in range(len(runs))]
        drawn = axes.barh(places, [run[name] for run in runs], height, label=name)
        axes.bar_label(drawn, fmt="%.1f", padding=2, fontsize="small")
    axes.set_title(title)
    axes.margins(x=0.3)
    if any(series):
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=3, frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, metavar="REPORT")
    parser.add_argument("-o", "--output", default="bench.png", help="a PNG, SVG or PDF file")
    arguments = parser.parse_args()
    names, runs = zip(*map(read_run, arguments.reports), strict=True)

    # Labels are the user's text, in which $ starts no formula.
    matplotlib.rcParams.update({"text.parse_math": False, "svg.fonttype": "none"})
    figure = Figure(figsize=(17, 2 + 0.8 * len(runs)), layout="constrained")
    panels = figure.subplots(1, len(runs[0]), sharey=True)
    for axes, title in zip(panels, runs[0], strict=True):
        draw_panel(axes, title, [run[title] for run in runs])
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    try:
        figure.savefig(arguments.output)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {arguments.output}: {error}")


if __name__ == "__main__":
    main()
