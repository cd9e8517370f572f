"""Tables: agree on columns by name, and encode numbers and categories."""

from collections.abc import Sequence, Set
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedquorum.config.data import Data
from fedquorum.config.privacy import LEAST_RECORDS
from fedquorum.errors import InputError
from fedquorum.learning.data.labels import grouped
from fedquorum.learning.data.numbers import MARKS, MISSING, Numbers, read_numbers, tell_decimal_mark
from fedquorum.learning.data.scaling import fit_scaling, measure_moments, standardise
from fedquorum.learning.data.sheet import TEXT, Coded, Sheet, whole
from fedquorum.learning.data.source import (
    LARGEST_SOURCE,
    NOTES,
    Source,
    fold_value,
    origins_of,
    read_pieces,
)
from fedquorum.learning.data.table_files import (
    check_headers,
    name_of,
    names_of,
    read_labelled_sheet,
    with_labels,
)
from fedquorum.learning.description import Column, Inputs, Moments
from fedquorum.learning.partition import Rows
from fedquorum.learning.samples import Fetch, fetch_from

IDENTIFIERS = {"id", "unnamed:_0"}
"""Columns that only number the rows. In a file sorted by class they give the label away."""
LEAST_REPEATS = 3
"""A column in which most values are rarer is free text."""
MOST_CATEGORIES = 100
LEAST_NUMBERED_ROWS = 20


def read_tables(data: Data, only_device: int | None, *, notes: bool = True) -> Source:
    pieces = read_pieces(
        data, only_device, lambda path: {"training": read_labelled_sheet(path, data)}
    )
    roles, sheets = [role for role, _ in pieces], [sheet for _, sheet in pieces]
    check_headers(sheets)
    target = name_of(data.target, "target", sheets)
    ignored = names_of(data.ignore, "ignore", sheets)
    categorical = names_of(data.categorical, "categorical", sheets)
    if "0" not in {target, *ignored, *categorical} and _is_numbered(sheets[0]):
        ignored.add("0")
        if notes:
            NOTES.warning(f"{sheets[0].name}: left out column 0, which only numbers the rows")
    sheets = [with_labels(sheet, target, target in categorical, notes) for sheet in sheets]
    table = Table(sheets, data.decimal, categorical, ignored, target)
    return Source(
        grouped(table.labels(), data, only_device),
        origins_of((role, len(sheet.lines)) for role, sheet in zip(roles, sheets, strict=True)),
        table.describe,
        table.encode,
        moments=table.moments,
    )


def one_spelling(categories: Set[str]) -> dict[str, str]:
    """1.0 and 1 are one category. Where only 1.0 occurs, it is called so."""
    return {text: whole(text) if whole(text) in categories else text for text in categories}


def _is_numbered(sheet: Sheet) -> bool:
    """Whether a table without a header starts with a column that counts up from 0 or 1."""
    if sheet.named or len(sheet.lines) < LEAST_NUMBERED_ROWS or len(sheet.order) < 3:
        return False
    values = read_numbers(sheet, "0", ".").values
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


class Table:
    """The rows of several sheets, one after the other."""

    def __init__(
        self,
        sheets: Sequence[Sheet],
        decimal: str | None,
        categorical: Set[str],
        ignored: Set[str] = frozenset(),
        target: str = "",
    ) -> None:
        self._sheets, self._target, self._categorical = sheets, target, categorical
        self._all = {name for sheet in sheets for name in sheet.order if name in sheet.columns}
        self._unused = {*ignored, *IDENTIFIERS} - categorical | {target}
        self._marks = [
            MARKS[decimal]
            if decimal
            else tell_decimal_mark(sheet, sorted(sheet.columns.keys() - ignored - categorical))
            for sheet in sheets
        ]
        self._read = cache(self._read_numbers)

    def labels(self) -> NDArray[Any]:
        if self._holds_numbers(self._target):
            return self._numbers(self._target)
        texts, codes = self._texts(self._target)
        return np.asarray(np.array(texts, TEXT)[codes])

    def describe(self, rows: Rows) -> Inputs:
        columns, free_text = [], []
        for name in sorted(self._all - self._unused):
            if self._holds_numbers(name):
                columns.append(Column(name, fit_scaling(self._numbers(name)[:, None], rows)))
                continue
            texts, codes = self._texts(name)
            times = np.bincount(codes[rows]).tolist()
            counts = {text: n for text, n in zip(texts, times, strict=False) if text and n}
            common = {text: count for text, count in counts.items() if count >= LEAST_REPEATS}
            if 2 * sum(common.values()) < sum(counts.values()) and name not in self._categorical:
                free_text.append(f"{name!r} (such as {next(iter(counts))[:40]!r})")
            elif public := [text for text in common if common[text] >= LEAST_RECORDS]:
                kept = sorted(public, key=lambda text: (-common[text], text))[:MOST_CATEGORIES]
                columns.append(Column(name, categories=tuple(sorted(kept))))
        if free_text:
            raise InputError(
                f"{self._sheets[0].name}: neither numbers nor categories that repeat are in "
                f"{', '.join(free_text)}; list such columns in data.ignore"
            )
        if not columns:
            cause = ": the others are empty or NaN, or have only rare values"
            raise InputError(
                f"{self._sheets[0].name} has no column to learn {self._target!r} from"
                + cause * bool(self._all - self._unused)
            )
        return Inputs(
            (sum(column.width for column in columns),),
            columns=tuple(columns),
            positions=max(0 if sheet.named else len(sheet.order) for sheet in self._sheets),
        )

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
                exact = {text: offset for offset, text in enumerate(column.categories)}
                alike = {whole(text): offset for text, offset in exact.items()}
                texts, codes = self._texts(column.name, merge=False)
                found = np.array([exact.get(it, alike.get(whole(it), -1)) for it in texts])[codes]
                matrix[found >= 0, start + found[found >= 0]] = 1
            else:
                values = self._numbers(column.name)[:, None]
                matrix[:, start] = standardise(values, Inputs((1,), column.scaling))[:, 0]
            start += column.width
        return fetch_from(torch.from_numpy(matrix))

    def _holding(self, name: str) -> Sequence[Sheet]:
        for sheet in self._sheets:
            if name not in sheet.columns:
                raise InputError(f"{sheet.name} lacks the column {name!r}, which other data has")
        return self._sheets

    def _read_numbers(self, name: str) -> list[Numbers]:
        return [
            read_numbers(sheet, name, mark)
            for sheet, mark in zip(self._holding(name), self._marks, strict=True)
        ]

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

    def _texts(self, name: str, merge: bool = True) -> Coded:
        """The different values, and which of them each row holds. A missing one is empty.

        Under a header, in a column declared categorical, even NA is a category.
        """
        missing = () if name in self._categorical and self._sheets[0].named else MISSING
        folded: list[str] = []
        codes = []
        for sheet in self._holding(name):
            texts, part = sheet.coded(name)
            codes.append(part + len(folded))
            folded += ["" if text.lower() in missing else fold_value(text) for text in texts]
        if merge:
            folded = list(map(one_spelling(set(folded)).__getitem__, folded))
        numbers = {text: number for number, text in enumerate(dict.fromkeys(folded))}
        return list(numbers), np.array([numbers[text] for text in folded])[np.concatenate(codes)]

    def _place(self, name: str, faulty: NDArray[np.bool_]) -> str:
        """Where the first faulty cell is, and what it holds."""
        row = int(faulty.argmax())
        for sheet in self._sheets:
            if row < len(sheet.lines):
                break
            row -= len(sheet.lines)
        return f"{sheet.place(row, name)}: {sheet.cell(row, name)[:40]!r}"
