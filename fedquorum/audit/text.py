"""Text for a terminal, a page or a spreadsheet. What others wrote stays text."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence


def printable(text: str) -> str:
    """Spell out the characters with which text could move the cursor, or reorder a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """No spreadsheet takes any of its fields for a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def aligned(table: Sequence[Sequence[str]], text_columns: Sequence[int]) -> Iterator[str]:
    table = [list(map(printable, cells)) for cells in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        yield "  ".join(
            cell.ljust(width) if column in text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ).rstrip()


def counted(number: float, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: float) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _inert(field: object) -> object:
    is_formula = isinstance(field, str) and field.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{field}" if is_formula else field
