"""What each chart shows. The page draws these with Plotly, and `plots` with Matplotlib."""

from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Literal

from msgspec import Struct

from fedquorum.audit.report.rounds import Rounds
from fedquorum.audit.report.summary import totals
from fedquorum.chain.spec import ChainSpec
from fedquorum.scoring.sites import HEADLINES

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three of Paul Tol's.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
SKY, PINK, YELLOW, INDIGO, GREY = "#56b4e9", "#cc79a7", "#f0e442", "#332288", "#aab1bc"
COLOURS = (BLUE, ORANGE, GREEN, RED, SKY, PINK, INDIGO, "#999933", "#882255", GREY)

DASHES = ("solid", "dash", "dot", "dashdot")

MOST_LINE_ROUNDS = 60
LONGEST_LABEL = 20
PERCENT = 100


class Part(Struct, frozen=True):
    label: str
    colour: str
    meaning: str


TIME_PARTS = {
    "training": Part("Training", BLUE, "Of the slowest update"),
    "throttle": Part("Throttle wait", SKY, "Held to its shares"),
    "transfer": Part("Transfer", YELLOW, "Model down, update up"),
    "waiting": Part("Waiting for devices", PINK, "Starting, dead or late"),
    "evaluation": Part("Evaluation", GREEN, "Measuring the updates"),
    "consensus": Part("Consensus", RED, "Agreeing on both blocks"),
    "aggregation": Part("Aggregation", INDIGO, "Scores and new model"),
    "other": Part("Other", GREY, "Between the phases"),
}


class Series(Struct, frozen=True):
    column: str
    label: str = ""
    colour: str = BLUE
    factor: float = 1
    dash: str = "solid"


class Heat(Struct, frozen=True):
    colours: tuple[str, ...]
    signed: bool = False
    quantile: float = 0.995
    """Of the values' sizes, at which the scale ends, so that one outlier does not blank the map."""


class Chart(Struct, frozen=True):
    key: str
    section: str
    form: Literal["stack", "lines", "device-lines", "heat", "device-bars"]
    """The series name a round's figures in the first two, its devices' in the next two, and the
    devices' totals in the last."""
    title: str
    caption: str
    axis: str
    series: list[Series]
    from_zero: bool = True
    counts: bool = False
    """Whether the values are small whole numbers."""
    heat: Heat | None = None


RISING = Heat(("#f2f6fa", "#9ecae1", "#3b8bc2", "#08306b"))
SIGNED = Heat(("#a63e00", "#f0a868", "#f4f4f4", "#7db8dc", "#08488a"), signed=True)
# Column, title, caption, unit and factor.
_BY_DEVICE = (
    ("score", "Score", "Each update's part of the round's ranking.", "%", PERCENT),
    ("shapley", "Shapley value", "What each update added to the round's model.", "", 1),
    ("weight", "Weight", "Each update's part in the new model.", "%", PERCENT),
    ("training_seconds", "Training time", "With any wait for the compute share.", "s", 1),
    ("compute_share", "Compute share", "What each round sets for the next.", "%", PERCENT),
    ("bandwidth_share", "Bandwidth share", "What each round sets for the next.", "%", PERCENT),
    ("epsilon", "Epsilon", "The privacy that each device declares to have spent.", "", 1),
)
_RATES = ("test_accuracy", "test_precision", "test_recall", "personal_accuracy")


def charts(rounds: Rounds) -> list[Chart]:
    """Those for which the run has figures."""
    if not rounds.settled:
        return []
    groups = (_time, _quality, _devices, _fairness, _network)
    return [chart for group in groups for chart in group(rounds) if chart.series]


def labels(spec: ChainSpec) -> list[str]:
    """The members' names, short enough for an axis and still distinct."""
    names = (member.name for member in spec.genesis.members)
    return [
        name if len(name) <= LONGEST_LABEL else f"{name[:LONGEST_LABEL]}…{index}"
        for index, name in enumerate(names)
    ]


def _time(rounds: Rounds) -> Iterator[Chart]:
    summed = totals(rounds)
    yield Chart(
        "time",
        "time",
        "stack",
        "Time of each round",
        "The parts add up to the wall time on one validator's clock.",
        "Time (s)",
        [
            Series(f"{key}_seconds", part.label, part.colour)
            for key, part in TIME_PARTS.items()
            if summed.get(f"{key}_seconds")
        ],
    )
    both = [
        (each.figures["wall_seconds"], each.figures["modelled_time"])
        for each in rounds.settled
        if each.figures.get("wall_seconds") and each.figures.get("modelled_time")
    ]
    if both:
        unit = sum(wall for wall, _ in both) / sum(modelled for _, modelled in both)
        yield Chart(
            "modelled-time",
            "time",
            "lines",
            "Measured and modelled time",
            f"TV-FedAvg's model gives {summed['modelled_time']:,.0f} units, drawn at "
            f"{1000 * unit:.3g} ms each so that the totals agree.",
            "Time (s)",
            [Series("wall_seconds", "Measured"), Series("modelled_time", "Modelled", ORANGE, unit)],
        )


def _quality(rounds: Rounds) -> Iterator[Chart]:
    rates = [(column, _worded(column.removeprefix("test_"))) for column in _RATES]
    yield Chart(
        "accuracy",
        "quality",
        "lines",
        "Accuracy, precision and recall",
        "On the test data. Precision and recall are means over the classes.",
        "On the test data (%)",
        _series(rounds, rates, PERCENT),
        from_zero=False,
    )
    others = [c for c in rounds.columns if c.startswith("test_") and c not in _RATES]
    for place, column in enumerate(others):
        name = column.removeprefix("test_")
        name = {"r2": "R²", "f1": "F1", "auc": "AUC", "iou": "IoU"}.get(name, name)
        key = column.removeprefix("test_") if name in ("loss", "R²") else f"metric-{place}"
        title, caption = f"Test {name}", "Of the model that each round commits."
        series = [Series(column, title)]
        yield Chart(key, "quality", "lines", title, caption, title, series, name == "loss")
    yield from _sites(rounds)


def _sites(rounds: Rounds) -> Iterator[Chart]:
    for name in HEADLINES:
        tested = [each for each in rounds.settled if f"site_{name}" in each.devices]
        if tested:
            is_rate, label = name == "accuracy", "R²" if name == "r2" else name.capitalize()
            has_lines = len(tested) > 1 and len(rounds.totals) <= len(COLOURS)
            yield Chart(
                "sites",
                "devices",
                "device-lines" if has_lines else "device-bars",
                f"{label} at each site",
                "Of the committed model, on each site's own part of the test data.",
                f"{label} (%)" if is_rate else label,
                [Series(f"site_{name}", factor=PERCENT if is_rate else 1)],
                from_zero=not has_lines,
            )


def _devices(rounds: Rounds) -> Iterator[Chart]:
    genesis = rounds.run.spec.genesis
    is_small = len(genesis.members) <= len(COLOURS) and 1 < rounds.planned <= MOST_LINE_ROUNDS
    for column, title, caption, unit, factor in _BY_DEVICE:
        if any(any(each.devices.get(column, ())) for each in rounds.settled):
            yield Chart(
                column.replace("_", "-"),
                "devices",
                # Weights jump to zero and back, which tangles lines.
                "device-lines" if is_small and column != "weight" else "heat",
                title,
                caption,
                f"{title} ({unit})" if unit else title,
                [Series(column, factor=factor)],
                heat=SIGNED if column == "shapley" else RISING,
            )


def _fairness(rounds: Rounds) -> Iterator[Chart]:
    losses = {
        "mean_loss": "Mean",
        "largest_tenth_loss": "Tenth with most data",
        "worst_tenth_loss": "Worst tenth",
    }
    variance = rounds.settled[-1].figures.get("loss_variance", 0)
    yield Chart(
        "fairness",
        "devices",
        "lines",
        "Loss across devices",
        f"The training loss that each device last reported. Its variance is now {variance:.3g}.",
        "Training loss",
        _series(rounds, losses.items()),
    )
    yield Chart(
        "selection",
        "devices",
        "device-bars",
        "How often each device was selected",
        "The rounds in which its update went into the model.",
        "Rounds (%)",
        [Series("selection_rate", factor=PERCENT)],
    )


def _network(rounds: Rounds) -> Iterator[Chart]:
    counts = [("messages", "Sent"), ("dropped_messages", "Dropped on arrival")]
    caption = "A broadcast counts once." + _dropped(rounds)
    series = _series(rounds, counts)
    yield Chart("messages", "network", "lines", "Messages", caption, "Messages", series)
    series = _series(rounds, [("bytes", "Sent")], 1e-6)
    caption = "Updates, models, blocks and votes."
    yield Chart("bytes", "network", "stack", "Data sent", caption, "Data (MB)", series)
    series = [Series("view_changes", "View changes", RED)] if totals(rounds)["view_changes"] else []
    caption = "How often a leader was replaced."
    yield Chart(
        "view-changes",
        "network",
        "stack",
        "View changes",
        caption,
        "View changes",
        series,
        counts=True,
    )
    spreads = [(c, c.removeprefix("spread_")) for c in rounds.columns if c.startswith("spread_")]
    differ = any(each.figures.get(column) for each in rounds.settled for column, _ in spreads)
    yield Chart(
        "attestation-spread",
        "network",
        "lines",
        "Spread of the attestations",
        "The widest gap between two validators' figures for one update."
        + ("" if differ else " They agreed exactly."),
        "Gap (% of the largest value)",
        _series(rounds, spreads, PERCENT),
    )


def _dropped(rounds: Rounds) -> str:
    causes = rounds.logs.dropped.most_common()
    return f" Dropped: {', '.join(f'{n:,} {cause}' for cause, n in causes)}." if causes else ""


def _series(rounds: Rounds, named: Iterable[tuple[str, str]], factor: float = 1) -> list[Series]:
    """They differ in their dashes too, since such lines often lie on each other."""
    return [
        Series(column, label, colour, factor, dash)
        for (column, label), colour, dash in zip(named, cycle(COLOURS), cycle(DASHES))
        if column in rounds.columns
    ]


def _worded(name: str) -> str:
    return name.replace("_", " ").capitalize()
