"""Text for a terminal, a page or a spreadsheet. What others wrote stays text."""

import csv
import io
from collections.abc import Iterable


def printable(text: str) -> str:
    """Spell out the characters with which text could move the cursor, or reorder a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """No spreadsheet takes any of its fields for a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def counted(number: float, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: float) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _inert(field: object) -> object:
    is_formula = isinstance(field, str) and field.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{field}" if is_formula else field
