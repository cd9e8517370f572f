"""How `compare` prints its figures."""

from collections.abc import Iterable

from rich.console import Console
from rich.table import Column, Table


def print_table(labels: Iterable[str], figures: Iterable[str], rows: Iterable[list[str]]) -> None:
    """The columns of labels come first, and then those of figures."""
    headings = (Column(heading, justify="right") for heading in figures)
    table = Table(*labels, *headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    # Wider than any table, so that no figure is ever cut short.
    Console(width=1000, markup=False, highlight=False).print(table)
