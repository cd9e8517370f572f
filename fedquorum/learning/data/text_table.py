"""Read a table of delimited text, as people save them."""

import csv
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from fedquorum.errors import InputError
from fedquorum.learning.data.layout import Expected, Layout, find_layout, reader_of
from fedquorum.learning.data.sheet import (
    LARGEST_FILE,
    MOST_CELLS,
    SEPARATOR,
    Sheet,
    check_distinct,
    coded,
    is_empty,
    pack,
)
from fedquorum.learning.data.source import fold_name

CELLS_AT_ONCE = 20_000
LEAST_ROWS_AT_ONCE = 50
SUMMARIES = ("total", "totals", "grand_total", "sum", "average", "mean")


def read_text_table(path: Path, expected: Expected) -> Sheet:
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is larger than the limit of {LARGEST_FILE} bytes")
    lines = array("q")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            layout = find_layout(file, path, expected)
            columns: list[list[str]] = [[] for _ in range(layout.width)]
            for cells in _blocks(file, path, layout, lines):
                if len(lines) * layout.width > MOST_CELLS:
                    raise InputError(f"{path} has more than the limit of {MOST_CELLS} cells")
                for index, column in enumerate(columns):
                    column.append(pack(cells[index :: layout.width]))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    if not lines:
        raise InputError(f"{path} has no rows under its header")
    _refuse_summary(path, columns[0], lines[-1])

    names = layout.header or [str(index) for index in range(layout.width)]
    check_distinct(path, names)
    used = layout.needed
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        # A first column without a name is the row numbers that pandas and R write.
        if index and (not name or index >= used) and not is_empty(column):
            if not name:
                raise InputError(f"{path}: column {index + 1} holds values but has no name")
            used = index + 1
    named = {name: column for name, column in zip(names, columns, strict=True) if name}
    return Sheet(
        str(path), named, np.asarray(lines), names[:used], bool(layout.header), layout.delimiter
    )


def _blocks(file: TextIO, path: Path, layout: Layout, lines: array[int]) -> Iterator[list[str]]:
    """The cells of several rows at a time, in one list. Each row's line is added to `lines`."""
    file.seek(0)
    reader = reader_of(islice(file, layout.lines_above, None), layout.delimiter, strict=True)
    width, header, first = layout.width, layout.header, layout.lines_above + 1
    # One character of one cell tells most rows from an empty one or a repeated header.
    key, name = max(enumerate(header or [""]), key=lambda it: (it[1][-1:].isalpha(), bool(it[1])))
    suspect, size = name[-1:] + name[-1:].upper(), max(CELLS_AT_ONCE, LEAST_ROWS_AT_ONCE * width)
    block: list[str] = []
    line = first
    try:
        for cells in reader:
            plain = len(cells) == width and cells[key].rstrip()[-1:] not in suspect
            if plain or (cells := _checked(cells, layout, path, line)):
                block += cells
                lines.append(line)
                if len(block) >= size:
                    yield block
                    block = []
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; check its quotation marks") from None
    if block:
        yield block


def _checked(cells: list[str], layout: Layout, path: Path, line: int) -> list[str]:
    """The row at full width; nothing if it is empty, or the header again as in joined files."""
    complete = len(cells) >= layout.needed
    if not "".join(cells).strip() or (complete and _is_header(cells, layout.header)):
        return []
    if not complete or "".join(cells[layout.width :]).strip():
        others = "the header has" if layout.header else "other rows have"
        raise InputError(f"{path}, line {line}: {len(cells)} cells, but {others} {layout.needed}")
    return cells[: layout.width] + [""] * (layout.width - len(cells))


def _is_header(cells: list[str], header: list[str] | None) -> bool:
    return header is not None and all(
        fold_name(cell.lstrip("\ufeff")) == name for cell, name in zip(cells, header, strict=False)
    )


def _refuse_summary(path: Path, first_column: list[str], line: int) -> None:
    last = first_column[-1].rpartition(SEPARATOR)[2].strip()
    if fold_name(last).rstrip(":") in SUMMARIES:
        texts, codes = coded(first_column)
        if texts.count(last) == 1 == (codes == codes[-1]).sum():
            raise InputError(f"{path}, line {line}: the row {last!r} is no sample; delete it")
