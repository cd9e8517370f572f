"""Read a CSV file, as people save them, into columns of text."""

import csv
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from fedquorum.errors import InputError
from fedquorum.learning.data.source import fold_name

Cells = NDArray[Any]

TEXT = np.dtypes.StringDType()
DELIMITERS = ",;\t|"
ROWS_ABOVE_HEADER = 100
LARGEST_FILE = 1 << 30
MOST_CELLS = 100_000_000
MOST_COLUMNS = 100_000
CELLS_AT_ONCE = 100_000
SUMMARIES = ("total", "totals", "grand_total", "sum", "average", "mean")


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: Mapping[str, Cells]
    lines: NDArray[np.int64]
    """The line of the file that each row is on."""
    delimiter: str = ","

    def place(self, row: int, column: str) -> str:
        return f"{self.name}, line {self.lines[row]}, column {column!r}"


def read_sheet(path: Path, target: str) -> Sheet:
    """The rows under the header, which is the row that names the target."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is larger than the limit of {LARGEST_FILE} bytes")
        with path.open(encoding="utf-8-sig", newline="") as file:
            delimiter, header, line = _find_header(file, path, target)
            lines, blocks = [], []
            rows = _rows(file, path, delimiter, header, line)
            while block := list(islice(rows, 1 + CELLS_AT_ONCE // len(header))):
                lines.append(np.array([line for line, _ in block]))
                blocks.append(np.strings.strip(np.array([cells for _, cells in block], TEXT)))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    if not blocks:
        raise InputError(f"{path} has no rows under its header")
    last = blocks[-1][-1, 0]
    unique = sum((block[:, 0] == last).sum() for block in blocks) == 1
    if unique and fold_name(last).rstrip(":") in SUMMARIES:
        raise InputError(f"{path}, line {lines[-1][-1]}: the row {last!r} is no sample; delete it")
    columns = (
        np.concatenate([block[:, index] for block in blocks]) for index in range(len(header))
    )
    return Sheet(str(path), _by_name(path, header, columns), np.concatenate(lines), delimiter)


def _find_header(file: TextIO, path: Path, target: str) -> tuple[str, list[str], int]:
    """The delimiter, the header and its line. A title may name the target too, but is narrower."""
    best: tuple[bool, int] = (False, 0)
    found: tuple[str, list[str], int] = (",", [], 0)
    for delimiter in DELIMITERS:
        file.seek(0)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in islice(reader, ROWS_ABOVE_HEADER + 1):
                if len(cells) > MOST_COLUMNS:
                    raise InputError(f"{path} has more than the limit of {MOST_COLUMNS} columns")
                names = [fold_name(cell) for cell in cells]
                if (rank := (target in names, sum(map(bool, names)))) > best:
                    best, found = rank, (delimiter, names, reader.line_num)
        except csv.Error:
            continue
    if not best[0]:
        raise InputError(
            f"{path} has no header with a column {target!r}; set data.target to the column to "
            f"predict (found: {', '.join(map(repr, found[1]))[:500] or 'nothing'})"
        )
    return found


def _rows(
    file: TextIO, path: Path, delimiter: str, header: list[str], header_line: int
) -> Iterator[tuple[int, list[str]]]:
    file.seek(0)
    lines = islice(file, header_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width, line, count = len(header), header_line + 1, 0
    needed = max(index for index, name in enumerate(header) if name) + 1
    try:
        for cells in reader:
            if "".join(cells).strip() and not _repeats(cells, header, needed):
                if len(cells) < needed or "".join(cells[width:]).strip():
                    raise InputError(
                        f"{path}, line {line}: {len(cells)} cells, but the header has {needed}"
                    )
                if (count := count + width) > MOST_CELLS:
                    raise InputError(f"{path} has more than the limit of {MOST_CELLS} cells")
                yield line, cells if len(cells) == width else (cells + [""] * width)[:width]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; check its quotation marks") from None


def _repeats(cells: list[str], header: list[str], needed: int) -> bool:
    """Whether this is the header again, as in files that were joined."""
    return len(cells) >= needed and all(
        fold_name(cell.lstrip("\ufeff")) == name for cell, name in zip(cells, header, strict=False)
    )


def _by_name(path: Path, header: list[str], columns: Iterator[Cells]) -> dict[str, Cells]:
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}")
    named: dict[str, Cells] = {}
    for index, (name, cells) in enumerate(zip(header, columns, strict=True)):
        if name:
            named[name] = cells
        # A first column without a name is the row numbers that pandas and R write.
        elif index and (cells != "").any():
            raise InputError(f"{path}: column {index + 1} holds values but has no name")
    return named
