"""Read a table's numbers, with either decimal mark, and refuse to guess between the two."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fedquorum.errors import InputError
from fedquorum.learning.data.scaling import LARGEST_VALUE
from fedquorum.learning.data.sheet import SEPARATOR, Cells, Sheet

MISSING = frozenset(("", "?", "na", "n/a", "#n/a", "nan", "null"))
MARKS = {"point": ".", "comma": ","}
CELLS_THAT_VOTE = 1000

_GAPS = {spell(text): "nan" for text in MISSING for spell in (str.lower, str.upper)}
_TO_ASCII = {0x2212: ord("-")} | {wide: wide - 0xFEE0 for wide in range(0xFF0B, 0xFF1A)}
"""The minus sign, and full-width digits and marks."""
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


def read_numbers(sheet: Sheet, column: str, mark: str) -> Numbers:
    if (values := _read_plain(sheet.columns[column], mark)) is not None:
        return Numbers(values, np.zeros(len(values), bool), int(np.isfinite(values).sum()))
    texts, codes = sheet.coded(column)
    read = [_read(text, mark) for text in texts]
    lead = sum(
        count if value is not None or is_number(text) else -count
        for text, value, count in zip(texts, read, np.bincount(codes).tolist(), strict=True)
        if text.lower() not in MISSING
    )
    unreadable = np.array([value is None for value in read])
    return Numbers(np.array(read, np.float64)[codes], unreadable[codes], lead)


def is_number(text: str) -> bool:
    """With either decimal mark."""
    return text.lower() not in MISSING and any(_read(text, mark) is not None for mark in ".,")


def tell_decimal_mark(sheet: Sheet, columns: Iterable[str]) -> str:
    """The mark with which more cells are numbers. 1,234 is one with both."""
    votes: Counter[str] = Counter()
    doubt = None
    for name in columns:
        for row, text in islice(_marked(sheet.columns[name]), CELLS_THAT_VOTE):
            marks = [mark for mark in ".," if _read(text, mark) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
                break
            # Between commas, an unquoted 1.234 is what every program writes.
            if marks and not doubt and (sheet.delimiter != "," or "," in text):
                doubt = f"{sheet.place(row, name)}: {text!r}"
    if doubt and not votes:
        raise InputError(
            f"{doubt} could have decimals or thousands; set data.decimal to point or comma"
        )
    return "," if votes[","] > votes["."] else "."


def _marked(cells: Cells) -> Iterator[tuple[int, str]]:
    """The texts with a point or a comma, and their rows."""
    start = 0
    for block in cells if isinstance(cells, list) else []:
        if "." in block or "," in block:
            rows = enumerate(block.split(SEPARATOR), start)
            yield from ((row, text.strip()) for row, text in rows if "." in text or "," in text)
        start += block.count(SEPARATOR) + 1


def _read_plain(cells: Cells, mark: str) -> NDArray[np.float64] | None:
    """The whole column at once, if it holds nothing but plain numbers and gaps."""
    if isinstance(cells, np.ndarray):
        values = cells.astype(np.float64, copy=False)
    elif any("_" in block or (mark == "," and "." in block) for block in cells):
        return None
    else:
        try:
            values = np.concatenate([_floats(block.replace(mark, ".")) for block in cells])
        except ValueError:
            return None
    return None if (np.abs(values) > LARGEST_VALUE).any() else values


def _floats(block: str) -> NDArray[np.float64]:
    """NumPy's parser takes half the time of float(), but no gaps."""
    if block.strip():
        with suppress(ValueError):
            return np.loadtxt([block], delimiter=SEPARATOR, comments=None, ndmin=1)
    texts = block.split(SEPARATOR)
    return np.fromiter(
        map(float, map(_GAPS.get, texts, texts, strict=True)), np.float64, len(texts)
    )


def _read(text: str, mark: str) -> float | None:
    """A number as spreadsheets show it; NaN if it is missing, and None if it is no number."""
    if text.lower() in MISSING:
        return math.nan
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    digits = _CURRENCY.sub("", text.translate(_TO_ASCII)).removesuffix("%").rstrip()
    if not _NUMBERS[mark].fullmatch(digits):
        return None
    try:
        value = float(re.sub(rf"[^\deE{mark}+-]", "", digits).replace(",", "."))
    except ValueError:
        return None
    if abs(value) > LARGEST_VALUE:
        return None
    return value / 100 if text.endswith("%") else value
