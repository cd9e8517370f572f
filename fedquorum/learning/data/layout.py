"""Tell a text table's delimiter, whether it has a header, and where its data starts."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from fedquorum.errors import InputError
from fedquorum.learning.data.numbers import MISSING, is_number
from fedquorum.learning.data.sheet import MOST_COLUMNS
from fedquorum.learning.data.source import NOTES, fold_name

DELIMITERS = ",;\t|"
ROWS_ABOVE_HEADER = 100
SAMPLE_ROWS = 300
SAMPLE_COLUMNS = 200


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: list[str] | None
    width: int
    needed: int
    """The cells that a row must have: empty ones at its end may be left off."""
    lines_above: int
    """Before the first row of data."""


@dataclass(frozen=True)
class Expected:
    """What the settings say about a table."""

    names: Set[str] = frozenset()
    """A row that holds one of these is the header, unless it looks like data."""
    header: bool | None = None
    header_if_in_doubt: bool | None = None


class Row(NamedTuple):
    line: int
    end: int
    cells: tuple[str, ...]


def find_layout(file: TextIO, path: Path, expected: Expected) -> Layout:
    samples = {delimiter: _sample(file, path, delimiter) for delimiter in DELIMITERS}
    found = _naming_row(samples, expected)
    delimiter = found[0] if found else max(samples, key=lambda it: _regularity(it, samples[it]))
    if _usual_width(samples[delimiter]) == 1 and not found:
        # Spaces are in any text, so they separate cells only where nothing else does.
        spaced = _sample(file, path, " ")
        if 2 * _regularity(" ", spaced)[0] > len(spaced):
            samples[delimiter := " "] = spaced
            found = _naming_row({" ": spaced}, expected)
    rows = samples[delimiter]
    if not rows:
        raise InputError(f"{path} is empty: it has no header and no rows")
    profile = Profile(rows)
    if found and (expected.header or not profile.holds_as_value(found[1], expected.names)):
        header: Row | None = found[1]
    else:
        header = _header(path, profile, expected)
    if header is None:
        first = next(row for row in rows if row in profile.lead or profile.could_be_data(row))
        return Layout(delimiter, None, profile.width, profile.needed, first.line - 1)
    _check_above(path, rows, header, expected)
    names = [fold_name(cell) for cell in header.cells]
    return Layout(delimiter, names, len(names), _reach(names), header.end)


def reader_of(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    if delimiter == " ":
        # Spaces that end a line are no empty cell.
        lines = map(str.rstrip, lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


class Profile:
    """What the columns hold in the first rows, to which any one row can be compared."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows, self.width = rows, _usual_width(rows)
        self.needed = max(_reach(row.cells) for row in rows if len(row.cells) == self.width)
        self._copies = Counter(row.cells for row in rows)
        # Copies count once: joined files repeat their header.
        self._values = [
            Counter(text for cells in self._copies if (text := _value(cells, index)))
            for index in range(min(self.needed, SAMPLE_COLUMNS))
        ]
        self._numeric = [
            0 < values.total() <= 2 * sum(values[text] for text in values if is_number(text))
            for values in self._values
        ]
        self._repeating = [
            2 * len(values) <= sum(bool(_value(row.cells, index)) for row in rows)
            for index, values in enumerate(self._values)
        ]
        start = next((at for at, row in enumerate(rows) if self.looks_like_data(row)), 0)
        wide = [row for row in rows[:start] if 2 * _filled(row) > self.needed <= len(row.cells)]
        self.lead = wide or [rows[start]]
        """The rows that could be the header. Titles are narrower."""

    def looks_like_data(self, row: Row) -> bool:
        fitting, words, _ = self._evidence(row)
        return fitting > words and (fitting > 1 or _filled(row) >= self.needed)

    def could_be_data(self, row: Row) -> bool:
        """A row of mostly empty cells does not look like data, but is no title for that."""
        fitting, words, _ = self._evidence(row)
        return fitting > words and len(row.cells) >= self.needed

    def holds_as_value(self, row: Row, names: Set[str]) -> bool:
        if len(names) > 1 and names <= set(map(fold_name, row.cells)):
            return False
        cells = enumerate(row.cells[: len(self._values)])
        return self.is_header(row) is False and all(
            self._fits(row, index) for index, cell in cells if fold_name(cell) in names
        )

    def is_header(self, row: Row) -> bool | None:
        """None if it could be either."""
        fitting, words, unseen = self._evidence(row)
        if words > fitting or self._counts_up(row):
            return True
        if words or (fitting and unseen):
            return None
        return False if fitting else unseen or None

    def _evidence(self, row: Row) -> tuple[int, int, bool]:
        """How many cells fit their columns, how many are words above numbers, and whether the
        columns of categories all hold something here that they hold nowhere else."""
        filled = [index for index in range(len(self._values)) if _value(row.cells, index)]
        odd = {index for index in filled if not self._fits(row, index)}
        words = sum(self._numeric[at] and any(map(str.isalpha, row.cells[at])) for at in odd)
        categories = {at for at in filled if self._repeating[at] and not self._numeric[at]}
        unseen = bool(categories) and categories <= odd and self._copies[row.cells] == 1
        return len(filled) - len(odd), words, unseen

    def _fits(self, row: Row, index: int) -> bool:
        text = _value(row.cells, index)
        return self._values[index][text] > 1 or (self._numeric[index] and is_number(text))

    def _counts_up(self, row: Row) -> bool:
        """Whether its numbers rise in even steps, like years or pandas's names for columns."""
        cells = row.cells[: len(self._values)]
        places = [index for index, cell in enumerate(cells) if cell.isdecimal() and len(cell) < 9]
        if len(places) < 3 or len(places) < sum(map(is_number, cells)):
            return False
        steps = {int(cells[right]) - int(cells[left]) for left, right in pairwise(places)}
        new = sum(self._values[index][cells[index]] == 1 for index in places)
        rising = len(steps) == 1 and min(steps) > 0 and 2 * new > len(places)
        return rising and not all(_is_even(other.cells, places) for other in self.rows[-3:])


def _is_even(cells: Sequence[str], places: list[int]) -> bool:
    numbers = [int(text) for at in places if (text := _value(cells, at)[:9]).isdecimal()]
    return len(numbers) == len(places) and len({b - a for a, b in pairwise(numbers)}) == 1


def _header(path: Path, profile: Profile, expected: Expected) -> Row | None:
    row = max(profile.lead, key=_filled)
    for answer in (expected.header, profile.is_header(row), expected.header_if_in_doubt):
        if answer is not None:
            return row if answer else None
    raise InputError(
        f"{path}, line {row.line}: {_shown(row)} could be a header or a row of data; "
        "set data.header to true or false"
    )


def _check_above(path: Path, rows: list[Row], header: Row, expected: Expected) -> None:
    at = rows.index(header)
    above = list(filter(Profile(rows[at:]).looks_like_data, rows[:at])) if at else []
    if above and (expected.header or expected.header_if_in_doubt):
        NOTES.warning(
            f"{path}: left out {len(above)} row(s) above the header on line {header.line}"
        )
    elif above:
        raise InputError(
            f"{path}, line {above[0].line}: {_shown(above[0])} looks like data, but is above the "
            f"header on line {header.line}; move the header up, or set data.header to true to "
            "leave out all above it"
        )


def _sample(file: TextIO, path: Path, delimiter: str) -> list[Row]:
    file.seek(0)
    reader, rows, end = reader_of(file, delimiter), [], 0
    with suppress(csv.Error):
        for cells in islice(reader, SAMPLE_ROWS):
            if len(cells) > MOST_COLUMNS:
                raise InputError(f"{path} has more than the limit of {MOST_COLUMNS} columns")
            if "".join(cells).strip():
                stripped = tuple(cell.lstrip("\ufeff").strip() for cell in cells)
                rows.append(Row(end + 1, reader.line_num, stripped))
            end = reader.line_num
            if len(rows) > ROWS_ABOVE_HEADER and len(cells) > SAMPLE_COLUMNS:
                break
    return rows


def _naming_row(samples: dict[str, list[Row]], expected: Expected) -> tuple[str, Row] | None:
    """The widest row with an expected name, since a title may hold one too."""
    if expected.header is False or not expected.names:
        return None
    naming = (
        (delimiter, row)
        for delimiter, rows in samples.items()
        for row in rows[: ROWS_ABOVE_HEADER + 1]
        if not expected.names.isdisjoint(map(fold_name, row.cells))
    )
    return max(naming, key=lambda found: _filled(found[1]), default=None)


def _regularity(delimiter: str, rows: list[Row]) -> tuple[int, bool, int]:
    """A semicolon or tab wins a tie, because decimal commas make regular rows too."""
    width = _usual_width(rows)
    regular = sum(len(row.cells) == width for row in rows) if width > 1 else 0
    return regular, bool(regular) and delimiter in ";\t", width


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _value(cells: Sequence[str], index: int) -> str:
    text = cells[index].lower() if index < len(cells) else ""
    return "" if text in MISSING else text


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _reach(cells: Sequence[str]) -> int:
    return max(index for index, cell in enumerate(cells) if cell) + 1


def _shown(row: Row) -> str:
    return repr(", ".join(row.cells)[:80])
