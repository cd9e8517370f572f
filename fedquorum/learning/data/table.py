"""Tables: agree on columns by name, and encode numbers and categories."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedquorum.config.data import Data
from fedquorum.errors import InputError
from fedquorum.learning.data.numbers import (
    MARKS,
    MISSING,
    Numbers,
    read_numbers,
    tell_decimal_mark,
)
from fedquorum.learning.data.scaling import fit_scaling, measure_moments, standardise
from fedquorum.learning.data.sheet import TEXT, Sheet, read_sheet
from fedquorum.learning.data.source import (
    LARGEST_SOURCE,
    Part,
    Source,
    fold_name,
    fold_value,
    origins_of,
    read_pieces,
)
from fedquorum.learning.description import Column, Inputs, Moments
from fedquorum.learning.partition import Rows
from fedquorum.learning.samples import Fetch, fetch_from

IDENTIFIERS = {"id", "unnamed:_0"}
"""Columns that only number the rows. In a file sorted by class they give the label away."""
LEAST_OF_A_CATEGORY = 3
"""Rarer values stay out of the description, as they could point to one person."""
MOST_CATEGORIES = 100


def read_tables(data: Data, only_device: int | None) -> Source:
    target = fold_name(data.target)

    def read(path: Path) -> dict[Part, Sheet]:
        return {"training": read_sheet(path, target)}

    pieces = read_pieces(data, only_device, read)
    table = Table([sheet for _, sheet in pieces], data)
    origins = origins_of((role, len(sheet.lines)) for role, sheet in pieces)
    return Source(table.labels(), origins, table.describe, table.encode, moments=table.moments)


class Table:
    """The rows of several sheets, one after the other."""

    def __init__(self, sheets: Sequence[Sheet], data: Data) -> None:
        self._sheets, self._data, self._target = sheets, data, fold_name(data.target)
        self._categorical = set(map(fold_name, data.categorical))
        self._all = {name for sheet in sheets for name in sheet.columns}
        ignored = set(map(fold_name, data.ignore))
        self._unused = (ignored | IDENTIFIERS) - self._categorical | {self._target}
        self._marks = [
            MARKS[data.decimal]
            if data.decimal
            else tell_decimal_mark(
                sheet, sorted(sheet.columns.keys() - ignored - self._categorical)
            )
            for sheet in sheets
        ]
        self._read = cache(self._read_numbers)

    def labels(self) -> NDArray[Any]:
        name = self._target
        if self._holds_numbers(name):
            labels: NDArray[Any] = self._numbers(name)
            missing = np.isnan(labels)
        else:
            labels = np.array(self._texts(name), TEXT)
            missing = labels == ""
        if missing.any():
            raise InputError(
                f"{self._place(name, missing)} is no label; fill it in or drop the row"
            )
        return labels

    def describe(self, rows: Rows) -> Inputs:
        for key in ("ignore", "categorical"):
            if unknown := set(map(fold_name, getattr(self._data, key))) - self._all:
                raise InputError(f"data.{key} names {min(unknown)!r}, which is no column")
        columns, free_text = [], []
        for name in sorted(self._all - self._unused):
            if self._holds_numbers(name):
                columns.append(Column(name, fit_scaling(self._numbers(name)[:, None], rows)))
                continue
            texts = self._texts(name)
            counts = Counter(text for row in rows.tolist() if (text := texts[row]))
            common = {text: count for text, count in counts.items() if count >= LEAST_OF_A_CATEGORY}
            if 2 * sum(common.values()) < counts.total() and name not in self._categorical:
                free_text.append(f"{name!r} (such as {next(iter(counts))[:40]!r})")
            elif common:
                kept = sorted(common, key=lambda text: (-common[text], text))[:MOST_CATEGORIES]
                columns.append(Column(name, categories=tuple(sorted(kept))))
        if free_text:
            raise InputError(
                f"{self._sheets[0].name}: neither numbers nor categories that repeat are in "
                f"{', '.join(free_text)}; list such columns in data.ignore"
            )
        if not columns:
            raise InputError(f"{self._sheets[0].name} has no column to learn {self._target!r} from")
        return Inputs((sum(column.width for column in columns),), columns=tuple(columns))

    def moments(self, rows: Rows) -> dict[str, Moments]:
        """A column without numbers has none present."""
        return {
            name: measure_moments(self._numbers(name)[:, None], rows)
            if self._holds_numbers(name)
            else Moments((0.0,), (0.0,), (0.0,))
            for name in sorted(self._all - self._unused)
        }

    def encode(self, inputs: Inputs) -> Fetch:
        rows, width = (
            sum(len(sheet.lines) for sheet in self._sheets),
            sum(column.width for column in inputs.columns),
        )
        if 4 * rows * width > LARGEST_SOURCE:
            raise InputError(
                f"{rows} rows of {width} inputs pass the limit of {LARGEST_SOURCE} bytes"
            )
        matrix, start = np.zeros((rows, width), np.float32), 0
        for column in inputs.columns:
            if column.categories:
                offsets = {text: offset for offset, text in enumerate(column.categories)}
                found = np.array([offsets.get(text, -1) for text in self._texts(column.name)])
                matrix[found >= 0, start + found[found >= 0]] = 1
            else:
                values = self._numbers(column.name)[:, None]
                matrix[:, start] = standardise(values, Inputs((1,), column.scaling))[:, 0]
            start += column.width
        return fetch_from(torch.from_numpy(matrix))

    def _cells(self, name: str) -> list[NDArray[Any]]:
        for sheet in self._sheets:
            if name not in sheet.columns:
                raise InputError(f"{sheet.name} lacks the column {name!r}, which other data has")
        return [sheet.columns[name] for sheet in self._sheets]

    def _read_numbers(self, name: str) -> list[Numbers]:
        return list(map(read_numbers, self._cells(name), self._marks))

    def _holds_numbers(self, name: str) -> bool:
        return name not in self._categorical and sum(part.lead for part in self._read(name)) > 0

    def _numbers(self, name: str) -> NDArray[np.float64]:
        parts = self._read(name)
        unreadable = np.concatenate([part.unreadable for part in parts])
        if unreadable.any():
            raise InputError(
                f"{self._place(name, unreadable)} is no number like the others; correct it, "
                "or list the column in data.categorical or data.ignore"
            )
        return np.concatenate([part.values for part in parts])

    def _texts(self, name: str) -> list[str]:
        """Missing ones are empty. In a column declared categorical, even NA is a category."""
        texts = [text for cells in self._cells(name) for text in cells.tolist()]
        missing = () if name in self._categorical else MISSING
        folded = {text: "" if text.lower() in missing else fold_value(text) for text in set(texts)}
        return [folded[text] for text in texts]

    def _place(self, name: str, faulty: NDArray[np.bool_]) -> str:
        """Where the first faulty cell is, and what it holds."""
        row = int(faulty.argmax())
        for sheet in self._sheets:
            if row < len(sheet.lines):
                break
            row -= len(sheet.lines)
        return f"{sheet.place(row, name)}: {sheet.columns[name][row][:40]!r}"
