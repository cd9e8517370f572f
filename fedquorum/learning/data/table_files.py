"""Open a run's tables, and find the columns and rows that its settings mean."""

import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from fedquorum.config.data import ColumnKey, Data
from fedquorum.errors import InputError
from fedquorum.learning.data.layout import Expected
from fedquorum.learning.data.numbers import MISSING
from fedquorum.learning.data.sheet import Sheet
from fedquorum.learning.data.source import NOTES, fold_name
from fedquorum.learning.data.text_table import read_text_table

PARQUET_MARK = b"PAR1"


def read_sheet(path: Path, expected: Expected) -> Sheet:
    try:
        with path.open("rb") as file:
            start = file.read(len(PARQUET_MARK) + 1)
        # After the mark comes binary data, and not the rest of a column's name.
        if not (
            start[:-1] == PARQUET_MARK and start[-1:] < b"\x20" and start[-1:] not in b"\t\r\n"
        ):
            return read_text_table(path, expected)
        if not find_spec("pyarrow"):
            raise InputError(f"{path} is a Parquet file; pip install 'fedquorum[parquet]' for it")
        from fedquorum.learning.data.parquet import read_parquet

        return read_parquet(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def read_labelled_sheet(path: Path, data: Data) -> Sheet:
    name = fold_name(str(data.target))
    by_position = position_in(data.target) is not None
    sheet = read_sheet(path, Expected(set() if by_position else {name}, data.header))
    if by_position or (sheet.named and name in sheet.columns):
        return sheet
    if sheet.named:
        found = ", ".join(map(repr, sheet.order))[:500]
        advice = f"the name or position of the column to predict (found: {found})"
    else:
        advice = "the position of the column to predict: 0 is the first, and -1 the last"
    if data.header is None:
        advice += ". If a header with that name was taken for data, set data.header to true"
    raise InputError(f"{path} has no header with a column {name!r}; set data.target to {advice}")


def position_in(key: ColumnKey) -> int | None:
    return int(key) if re.fullmatch(r"-?\d{1,9}", str(key).strip()) else None


def names_of(keys: Iterable[ColumnKey], setting: str, sheets: Sequence[Sheet]) -> set[str]:
    return {name_of(key, setting, sheets) for key in keys}


def name_of(key: ColumnKey, setting: str, sheets: Sequence[Sheet]) -> str:
    """`--set` gives a position as text, so text is a position if no header has it as a name."""
    name, position = fold_name(str(key)), position_in(key)
    if isinstance(key, str) and any(sheet.named and name in sheet.order for sheet in sheets):
        return name
    if position is None:
        raise InputError(f"data.{setting} names {name!r}, which is no column")
    found = {}
    for sheet in sheets:
        order = sheet.order if sheet.named else list(sheet.columns)
        if position < 0 and len(order) > len(sheet.order):
            raise InputError(
                f"{sheet.name} has nothing after column {len(sheet.order) - 1}, so data.{setting} "
                "cannot count from the end; give the position from 0"
            )
        if not -len(order) <= position < len(order):
            raise InputError(
                f"data.{setting} has {key}, but the columns of {sheet.name} are 0 to "
                f"{len(order) - 1}{'' if sheet.named else ', and it has no header (data.header)'}"
            )
        found[order[position]] = f"{order[position]!r} in {sheet.name}"
    if len(found) > 1:
        raise InputError(f"data.{setting}: column {key} is {', but '.join(found.values())}")
    return next(iter(found))


def check_headers(sheets: Sequence[Sheet]) -> None:
    kinds = {sheet.named: sheet.name for sheet in sheets}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} has a header, but {kinds[False]} has none; "
            "give all files one, or none, or set data.header if one was misjudged"
        )


def with_labels(sheet: Sheet, target: str, categorical: bool, note: bool) -> Sheet:
    """Without the rows that have no label."""
    if target not in sheet.columns:
        raise InputError(f"{sheet.name} has no column {target!r} to predict; check data.target")
    cells = sheet.columns[target]
    if isinstance(cells, np.ndarray):
        lacking = np.isnan(cells)
    else:
        texts, codes = sheet.coded(target)
        missing = {""} if categorical and sheet.named else MISSING
        lacking = np.array([text.lower() in missing for text in texts])[codes]
    if not lacking.any():
        return sheet
    if lacking.all():
        raise InputError(f"{sheet.name} has no label in the column {target!r}; check data.target")
    if note:
        row = int(lacking.argmax())
        NOTES.warning(
            f"{sheet.name}: left out {lacking.sum()} of {len(lacking)} rows, which have no label "
            f"(the first is {sheet.unit} {sheet.lines[row]}, with {sheet.cell(row, target)!r})"
        )
    return sheet.select(~lacking)
