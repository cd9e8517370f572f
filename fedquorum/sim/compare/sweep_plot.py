"""A sweep's plot: where each round's time went, and consensus against training."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedquorum.audit.report.charts import TIME_PARTS
from fedquorum.audit.report.plots import STYLE
from fedquorum.sim.compare.sweep import Cost

Means = dict[str, dict[str, float]]


def draw_sweep(costs: Sequence[Cost], path: Path) -> None:
    means = _means(costs)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(11, max(3.6, 1.6 + 0.32 * len(means))))
        whole, pair = figure.subplots(1, 2, sharey=True)
        _parts(whole, means)
        _consensus_against_training(pair, means)
        whole.invert_yaxis()
        figure.legend(*whole.get_legend_handles_labels(), loc="outside lower center", ncols=8)
        figure.savefig(path, dpi=130)


def _means(costs: Sequence[Cost]) -> Means:
    """Over the seeds, by a label that names only what varies."""
    named = [
        {key.rpartition(".")[2]: value for key, value in cost.point.settings.items()}
        | {"strategy": cost.point.cell.strategy, "scenario": cost.point.cell.scenario}
        for cost in costs
    ]
    varying = [key for key in named[0] if len({each[key] for each in named}) > 1]
    groups = defaultdict(list)
    for cost, each in zip(costs, named, strict=True):
        label = ", ".join(f"{key} {each[key]}" for key in varying or list(each)[:1])
        groups[label].append(cost.figures)
    return {
        label: {name: fmean(each[name] for each in group) for name in group[0]}
        for label, group in groups.items()
    }


def _parts(axes: Axes, means: Means) -> None:
    left = [0.0] * len(means)
    for key, part in TIME_PARTS.items():
        seconds = [figures[f"{key}_seconds"] for figures in means.values()]
        axes.barh(list(means), seconds, 0.7, left, color=part.colour, label=part.label)
        left = [start + length for start, length in zip(left, seconds, strict=True)]
    axes.set(title="A round", xlabel="seconds")
    axes.grid(axis="x")


def _consensus_against_training(axes: Axes, means: Means) -> None:
    for key, offset in (("training", -0.19), ("consensus", 0.19)):
        seconds = [figures[f"{key}_seconds"] for figures in means.values()]
        places = [place + offset for place in range(len(means))]
        bars = axes.barh(places, seconds, 0.36, color=TIME_PARTS[key].colour)
        axes.bar_label(bars, fmt="%.3f", padding=3, fontsize=8)
    axes.set(title="Consensus against training", xlabel="seconds a round")
    axes.margins(x=0.1)
    axes.grid(axis="x")
