"""A comparison's plots. They are drawn without pyplot, so no display or global state is needed."""

from collections.abc import Iterator, Sequence
from math import ceil, nan
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedquorum.sim.compare.table import Row

DASHES = ("-", "--", ":", "-.")
PANELS_ABREAST = 4


def draw(rows: Sequence[Row], headline: str, folder: Path) -> list[Path]:
    figures = {
        "curves.png": _curves(rows, headline),
    }
    if headline != "loss":
        figures["overview.png"] = _overview(rows, headline)
    if federated := [row for row in rows if row.results[0].devices]:
        figures["weights.png"] = _weights(federated)
    for name, figure in figures.items():
        figure.savefig(folder / name, dpi=110)
    return [folder / name for name in figures]


def _panels(figure: Figure, rows: Sequence[Row]) -> Iterator[tuple[Axes, list[Row]]]:
    """A panel for each scenario, with that scenario's rows."""
    scenarios = list(dict.fromkeys(row.scenario for row in rows))
    abreast = min(PANELS_ABREAST, len(scenarios))
    down = ceil(len(scenarios) / abreast)
    tall = max(3.2, 0.24 * len(rows) / len(scenarios) + 1)
    figure.set_size_inches(4 * abreast + 2.5, tall * down)
    for place, scenario in enumerate(scenarios):
        axes = figure.add_subplot(down, abreast, place + 1, title=scenario)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        yield axes, [row for row in rows if row.scenario == scenario]


def _curves(rows: Sequence[Row], headline: str) -> Figure:
    """The mean over the seeds, in a band from the worst seed to the best."""
    figure = Figure(layout="constrained")
    for axes, group in _panels(figure, rows):
        for index, row in enumerate(group):
            # An early stop ends seeds in different rounds.
            rounds = [r for r in row.results[0].curve if all(r in s.curve for s in row.results)]
            values = np.array(
                [[s.curve[r].get(headline, nan) for r in rounds] for s in row.results]
            )
            colour, dash = f"C{index % 10}", DASHES[index // 10 % len(DASHES)]
            marker = "o" if len(rounds) == 1 else ""
            axes.plot(
                rounds,
                values.mean(axis=0),
                color=colour,
                ls=dash,
                marker=marker,
                label=row.strategy,
            )
            low, high = values.min(axis=0), values.max(axis=0)
            axes.fill_between(rounds, low, high, color=colour, alpha=0.15, linewidth=0)
        # R² has no lower bound, and a diverged run would flatten all the others.
        bottom, top = axes.get_ylim()
        top = top if headline == "loss" else min(max(top, 0.1), 1)
        axes.set(xlabel="round", ylabel=f"test {headline}", ylim=(max(bottom, 0), top))
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def _overview(rows: Sequence[Row], headline: str) -> Figure:
    scenarios = list(dict.fromkeys(row.scenario for row in rows))
    strategies = list(dict.fromkeys(row.strategy for row in rows))
    values = np.full((len(strategies), len(scenarios)), nan)
    for row in rows:
        place = strategies.index(row.strategy), scenarios.index(row.scenario)
        values[place] = row.means.get(headline, nan)
    size = (0.65 * len(scenarios) + 4, 0.35 * len(strategies) + 2)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot(title=f"Last test {headline}, %")
    axes.imshow(values, cmap="cividis", vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(len(scenarios)), scenarios, rotation=40, ha="right")
    axes.set_yticks(range(len(strategies)), strategies)
    for (down, across), value in np.ndenumerate(values):
        text = f"{100 * value:.1f}" if value >= 0 else "-"
        colour = "white" if value < 0.6 else "black"
        axes.text(across, down, text, ha="center", va="center", color=colour)
    return figure


def _weights(rows: Sequence[Row]) -> Figure:
    """Who has a say at the end. A cross marks an attacker."""
    figure = Figure(layout="constrained")
    for axes, group in _panels(figure, rows):
        weights = np.array(
            [
                np.mean(
                    [[device.weight for device in seed.devices] for seed in row.results], axis=0
                )
                for row in group
            ]
        )
        image = axes.imshow(weights, cmap="Blues", vmin=0, aspect="auto", interpolation="nearest")
        for down, row in enumerate(group):
            marked = [at for at, device in enumerate(row.results[0].devices) if device.is_attacker]
            axes.scatter(marked, [down] * len(marked), color="C3", marker="x", s=14, linewidths=1)
        axes.set_yticks(range(len(group)), [row.strategy for row in group])
        axes.set_xlabel("device")
        figure.colorbar(image, label="weight at the end")
    return figure
