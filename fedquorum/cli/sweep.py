"""`fedquorum compare --sweep`: live runs over ranges of settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedquorum.config.loading import parse_assignment
from fedquorum.errors import InputError

if TYPE_CHECKING:
    from fedquorum.sim.compare.sweep import Cost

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


def present(costs: Sequence["Cost"], folder: Path, form: str) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from fedquorum.sim.compare.sweep_plot import draw_sweep
    from fedquorum.sim.compare.table import to_csv, to_json

    records = [cost.record() for cost in costs]
    texts = {"csv": to_csv(records), "json": to_json(records)}
    for suffix, text in texts.items():
        (folder / f"sweep.{suffix}").write_text(text, encoding="utf-8")
    draw_sweep(costs, folder / "sweep.png")
    if form in texts:
        print(texts[form], end="")
        return
    labels = [*costs[0].point.settings, "strategy", "scenario", "seed"]
    headings = (Column(heading, justify="right") for heading, _, _ in COLUMNS.values())
    table = Table(*labels, *headings, box=None, pad_edge=False)
    for cost, record in zip(costs, records, strict=True):
        figures = (
            f"{factor * cost.figures[name]:.{decimals}f}"
            for name, (_, factor, decimals) in COLUMNS.items()
        )
        table.add_row(*(str(record[label]) for label in labels), *figures)
    Console(width=1000, markup=False, highlight=False).print(table)
    print("\nMeans for a round, without the first.")
