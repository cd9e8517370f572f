"""The page's charts as files for a paper. They are drawn without pyplot, so without a display."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from fedquorum.audit.report.charts import COLOURS, TIME_PARTS, Chart, charts, labels
from fedquorum.audit.report.fonts import fonts_for
from fedquorum.audit.report.rounds import Rounds
from fedquorum.audit.report.summary import device_totals
from fedquorum.audit.report.timeline import Timeline, timeline

MOST_TICKS = 20
MOST_MARKERS = 30
MOST_PARTED_BARS = 120
LINE_STYLES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}
STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "figure.figsize": (6.4, 3.2),
    "font.size": 9,
    "grid.color": "#e3e6ea",
    "legend.frameon": False,
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
    "savefig.dpi": 300,
    # A name with dollar signs is no formula.
    "text.parse_math": False,
}

Values = NDArray[np.float64]


def save_plots(rounds: Rounds, folder: Path, extension: str) -> list[Path]:
    """They have no titles, since a paper gives each its caption."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    families, names = fonts_for(labels(rounds.run.spec))
    with matplotlib.rc_context(STYLE | {"font.family": families}):
        for key, figure in _figures(rounds, names):
            paths.append(folder / f"{key}.{extension}")
            figure.savefig(paths[-1])
    return paths


def _figures(rounds: Rounds, names: list[str]) -> Iterator[tuple[str, Figure]]:
    for chart in charts(rounds):
        figure = Figure()
        _draw(figure.add_subplot(), chart, rounds, names)
        yield chart.key, figure
    last = timeline(names, rounds.logs, len(rounds.settled))
    if last.bars:
        figure = Figure(figsize=(6.4, 4.2))
        _timeline(figure.add_subplot(), last)
        yield last.key, figure


def _draw(axes: Axes, chart: Chart, rounds: Rounds, names: list[str]) -> None:
    first, settled = chart.series[0], rounds.settled
    axes.set_ylabel(chart.axis)
    axes.grid(chart.form != "heat", axis="y")
    if chart.form == "device-bars":
        totals = [total[first.column] for total in device_totals(rounds)]
        heights = np.array(totals, dtype=float) * first.factor
        axes.bar(range(len(names)), heights, color=first.colour)
        _name_ticks(axes.xaxis, names, rotation=45, ha="right", rotation_mode="anchor")
        return
    if chart.form in ("lines", "stack"):
        table = [[each.figures.get(one.column) for each in settled] for one in chart.series]
        values = np.array(table, dtype=float) * [[one.factor] for one in chart.series]
        names, colours = [one.label for one in chart.series], [one.colour for one in chart.series]
    else:
        table = [list(each.devices.get(first.column, [None] * len(names))) for each in settled]
        values, colours = np.array(table, dtype=float).T * first.factor, list(COLOURS)
    if chart.form == "heat":
        _heat(axes, chart, values, names)
    else:
        (_stack if chart.form == "stack" else _lines)(axes, chart, values, colours)
        _legend(axes, names)
        if chart.from_zero and np.nanmin(values) >= 0:
            axes.set_ylim(bottom=0)
    if chart.counts:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Round", xlim=(0.5, len(settled) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _lines(axes: Axes, chart: Chart, values: Values, colours: Sequence[str]) -> None:
    dashes = cycle(LINE_STYLES[one.dash] for one in chart.series)
    for line, colour, dash in zip(values, colours, dashes, strict=False):
        # A device's gap is a round that it missed; any other is a round that nobody measured.
        drawn = ~np.isnan(line) | (chart.form == "device-lines")
        marker = "o" if drawn.sum() <= MOST_MARKERS else ""
        numbers = np.flatnonzero(drawn) + 1
        axes.plot(numbers, line[drawn], c=colour, ls=dash, lw=1.2, marker=marker, ms=3)


def _stack(axes: Axes, chart: Chart, values: Values, colours: Sequence[str]) -> None:
    heights = np.nan_to_num(values)
    numbers = np.arange(1, heights.shape[1] + 1)
    for top, height, colour in zip(heights.cumsum(axis=0), heights, colours, strict=True):
        if len(numbers) <= MOST_PARTED_BARS:
            axes.bar(numbers, height, bottom=top - height, color=colour)
        else:
            axes.fill_between(numbers, top - height, top, step="mid", color=colour, linewidth=0)
    axes.set_ylim(top=1.05 * heights.sum(axis=0).max() or 1)


def _heat(axes: Axes, chart: Chart, values: Values, names: Sequence[str]) -> None:
    assert chart.heat
    top = float(np.nanquantile(np.abs(values), chart.heat.quantile, method="higher")) or 1
    image = axes.imshow(
        values,
        LinearSegmentedColormap.from_list(chart.key, chart.heat.colours),
        vmin=-top if chart.heat.signed else 0,
        vmax=top,
        aspect="auto",
        interpolation="nearest",
        extent=(0.5, values.shape[1] + 0.5, len(names) - 0.5, -0.5),
    )
    axes.figure.colorbar(image, label=chart.axis)
    axes.set_ylabel("")
    _name_ticks(axes.yaxis, names)


def _timeline(axes: Axes, drawn: Timeline) -> None:
    names = []
    for key, part in TIME_PARTS.items():
        if bars := [(bar.lane, bar.seconds, bar.start) for bar in drawn.bars if bar.part == key]:
            lanes, lengths, starts = zip(*bars, strict=True)
            axes.barh(lanes, lengths, left=starts, color=part.colour)
            names.append(part.label)
    axes.set(xlabel=drawn.axis, ylim=(len(drawn.lanes) - 0.5, -0.5))
    _name_ticks(axes.yaxis, drawn.lanes)
    _legend(axes, names)


def _name_ticks(axis: Axis, names: Sequence[str], **style: str | float) -> None:
    step = -(-len(names) // MOST_TICKS)
    axis.set_ticks(range(0, len(names), step), names[::step], minor=False, **style)


def _legend(axes: Axes, names: Sequence[str]) -> None:
    if len(names) > 1:
        handles = axes.lines or axes.containers or axes.collections
        axes.legend(list(handles), names, loc="upper left", bbox_to_anchor=(1, 1))
