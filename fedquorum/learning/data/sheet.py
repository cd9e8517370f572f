"""One file's rows, held by column."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedquorum.errors import InputError

Cells = list[str] | NDArray[Any]
"""Blocks of text from `pack`, which take a tenth of the memory of a string for each cell.
Or the numbers of a typed column, with NaN for a missing one."""
Coded = tuple[list[str], NDArray[np.integer]]
"""The different texts of a column, stripped, and which of them each cell holds."""

TEXT = np.dtypes.StringDType()
SEPARATOR = "\0"
LARGEST_FILE = 1 << 30
MOST_CELLS = 100_000_000
MOST_COLUMNS = 100_000


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: Mapping[str, Cells]
    lines: NDArray[np.int64]
    """The line of the file that each row is on."""
    order: Sequence[str]
    """The name of the column at each position, up to the last that is in use."""
    named: bool = True
    """Whether it has a header. If not, the columns' names are their positions."""
    delimiter: str = ","
    unit: str = "line"
    _coded: dict[str, Coded] = field(default_factory=dict, init=False)

    def coded(self, column: str) -> Coded:
        if column not in self._coded:
            self._coded[column] = coded(self.columns[column])
        return self._coded[column]

    def place(self, row: int, column: str) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}, column {column!r}"

    def cell(self, row: int, column: str) -> str:
        texts, codes = self.coded(column)
        return texts[int(codes[row])]

    def select(self, kept: NDArray[np.bool_]) -> Sheet:
        columns = {name: _select(cells, kept) for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[kept])


def pack(texts: Sequence[str]) -> str:
    block = SEPARATOR.join(texts)
    if block.count(SEPARATOR) >= len(texts):
        return SEPARATOR.join(text.replace(SEPARATOR, "") for text in texts)
    return block


def coded(cells: Cells) -> Coded:
    if isinstance(cells, np.ndarray):
        values, codes = np.unique(cells, return_inverse=True)
        return ["" if np.isnan(value) else whole(str(value)) for value in values], codes
    numbers: dict[str, int] = defaultdict(count().__next__)
    blocks = [np.fromiter(map(numbers.__getitem__, texts), np.int32) for texts in _unpacked(cells)]
    return [text.strip() for text in numbers], np.concatenate(blocks)


def is_empty(blocks: list[str]) -> bool:
    return not any("".join(texts).strip() for texts in _unpacked(blocks))


def whole(text: str) -> str:
    """1.0 as 1: programs write whole numbers so, as soon as their column has a gap."""
    digits = text.removesuffix(".0")
    return digits if digits.removeprefix("-").isdecimal() else text


def check_distinct(path: object, names: Sequence[str]) -> None:
    if twice := [name for name, times in Counter(names).items() if name and times > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}")


def _unpacked(blocks: list[str]) -> Iterator[list[str]]:
    return (block.split(SEPARATOR) for block in blocks)


def _select(cells: Cells, kept: NDArray[np.bool_]) -> Cells:
    if isinstance(cells, np.ndarray):
        return cells[kept]
    blocks, start = [], 0
    for texts in _unpacked(cells):
        if chosen := list(compress(texts, kept[start : start + len(texts)].tolist())):
            blocks.append(pack(chosen))
        start += len(texts)
    return blocks
