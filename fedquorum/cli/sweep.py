"""`fedquorum compare --sweep`: live runs over ranges of settings."""

from collections.abc import Sequence
from pathlib import Path

from fedquorum.cli.tables import print_table, save
from fedquorum.config.loading import parse_assignment
from fedquorum.errors import InputError
from fedquorum.sim.compare.sweep import Cost
from fedquorum.sim.compare.sweep_plot import draw_sweep

# A figure's heading, the factor on its value, and its decimals.
COLUMNS = {
    "wall_seconds": ("round s", 1, 3),
    "training_seconds": ("training s", 1, 3),
    "consensus_seconds": ("consensus s", 1, 3),
    "consensus_share": ("consensus %", 100, 1),
    "view_changes": ("view changes", 1, 1),
    "messages": ("messages", 1, 0),
    "bytes": ("MB sent", 1e-6, 2),
    "gas": ("gas", 1, 0),
}


def ranges_from(texts: Sequence[str]) -> dict[str, list[str]]:
    ranges = {}
    for text in texts:
        if "=" not in text:
            raise InputError(f"--sweep takes KEY=A,B, such as network.validators=4,7, not {text!r}")
        key, values = parse_assignment(text)
        listed = values if isinstance(values, list) else str(values).replace(",", " ").split()
        if key in ranges or not listed:
            raise InputError(f"--sweep needs one list of values for {key}")
        ranges[key] = list(dict.fromkeys(map(str, listed)))
    return ranges


def present(costs: Sequence[Cost], folder: Path, form: str) -> None:
    records = [cost.record() for cost in costs]
    texts = save(records, folder / "sweep")
    draw_sweep(costs, folder / "sweep.png")
    if form in texts:
        print(texts[form], end="")
        return
    labels = [*costs[0].point.settings, "strategy", "scenario", "seed"]
    rows = (
        [str(record[label]) for label in labels]
        + [
            f"{scale * cost.figures[name]:.{digits}f}"
            for name, (_, scale, digits) in COLUMNS.items()
        ]
        for cost, record in zip(costs, records, strict=True)
    )
    print_table(labels, (heading for heading, _, _ in COLUMNS.values()), rows)
    print("\nMeans for a round, without the first.")
