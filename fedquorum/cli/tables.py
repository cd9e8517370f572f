"""How `compare` saves and prints its figures."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from fedquorum.audit.text import csv_text


def save(records: Sequence[Mapping[str, object]], stem: Path) -> dict[str, str]:
    """Write records with the same keys as CSV and as JSON, and return both texts by format."""
    texts = {
        "csv": csv_text([records[0], *(record.values() for record in records)]),
        "json": json.dumps(records, indent=2) + "\n",
    }
    for form, text in texts.items():
        stem.with_suffix(f".{form}").write_text(text, encoding="utf-8")
    return texts


def print_table(labels: Iterable[str], figures: Iterable[str], rows: Iterable[list[str]]) -> None:
    """The columns of labels come first, and then those of figures."""
    headings = (Column(heading, justify="right") for heading in figures)
    table = Table(*labels, *headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    # Wider than any table, so that no figure is ever cut short.
    Console(width=1000, markup=False, highlight=False).print(table)
