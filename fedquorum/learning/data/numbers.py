"""Read a table's numbers, with either decimal mark, and refuse to guess between the two."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedquorum.errors import InputError
from fedquorum.learning.data.scaling import LARGEST_VALUE
from fedquorum.learning.data.sheet import Cells, Sheet

MISSING = frozenset(("", "?", "na", "n/a", "#n/a", "nan", "null"))
MARKS = {"point": ".", "comma": ","}
CELLS_THAT_VOTE = 1000

_CURRENCY = re.compile(r"^[$€£¥₹] ?|(?<=^-)[$€£¥₹]|[$€£¥₹]$")
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}([{grouping}\s'\u2019]\d{{2,3}})*[{grouping}\s'\u2019]\d{{3}})?"
        rf"([{mark}]\d*)?(?<![+-])(e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for mark, grouping in (".,", ",.")
}


@dataclass(frozen=True)
class Numbers:
    values: NDArray[np.float64]
    """NaN where a cell is missing or unreadable."""
    unreadable: NDArray[np.bool_]
    lead: int
    """How many more cells look like numbers, with either mark, than like text."""


def read_numbers(cells: Cells, mark: str) -> Numbers:
    if (values := _read_plain(cells, mark)) is not None:
        return Numbers(values, np.zeros(len(cells), bool), int(np.isfinite(values).sum()))
    texts = cells.tolist()
    counts = Counter(texts)
    read = {text: _read(text, mark) for text in counts}
    other = "," if mark == "." else "."
    lead = sum(
        -count if read[text] is None and _read(text, other) is None else count
        for text, count in counts.items()
        if text.lower() not in MISSING
    )
    values = np.array([read[text] for text in texts], np.float64)
    return Numbers(values, np.array([read[text] is None for text in texts]), lead)


def tell_decimal_mark(sheet: Sheet, columns: Iterable[str]) -> str:
    """The mark with which more cells are numbers. 1,234 is one with both."""
    votes: Counter[str] = Counter()
    doubt = None
    for name in columns:
        cells = sheet.columns[name]
        marked = (np.strings.find(cells, ".") >= 0) | (np.strings.find(cells, ",") >= 0)
        for row in np.flatnonzero(marked)[:CELLS_THAT_VOTE]:
            marks = [mark for mark in ".," if _read(cells[row], mark) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
                break
            # Between commas, an unquoted 1.234 is what every program writes.
            if marks and not doubt and (sheet.delimiter != "," or "," in cells[row]):
                doubt = f"{sheet.place(row, name)}: {cells[row]!r}"
    if doubt and not votes:
        raise InputError(
            f"{doubt} could have decimals or thousands; set data.decimal to point or comma"
        )
    return "," if votes[","] > votes["."] else "."


def _read_plain(cells: Cells, mark: str) -> NDArray[np.float64] | None:
    """The whole column at once, if it holds nothing but plain numbers and gaps."""
    for foreign in "_." if mark == "," else "_":
        if (np.strings.find(cells, foreign) >= 0).any():
            return None
    if mark == ",":
        cells = np.strings.replace(cells, ",", ".")
    try:
        values = np.where(cells == "", "nan", cells).astype(np.float64)
    except ValueError:
        return None
    return None if (np.abs(values) > LARGEST_VALUE).any() else values


def _read(text: str, mark: str) -> float | None:
    """A number as spreadsheets show it; NaN if it is missing, and None if it is no number."""
    if text.lower() in MISSING:
        return math.nan
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    digits = _CURRENCY.sub("", text.replace("\u2212", "-")).removesuffix("%").rstrip()
    if not _NUMBERS[mark].fullmatch(digits):
        return None
    try:
        value = float(re.sub(rf"[^\deE{mark}+-]", "", digits).replace(",", "."))
    except ValueError:
        return None
    if abs(value) > LARGEST_VALUE:
        return None
    return value / 100 if text.endswith("%") else value
