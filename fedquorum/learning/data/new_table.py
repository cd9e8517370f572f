"""Find a trained model's columns in a table that it is to be applied to."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedquorum.config.data import Data
from fedquorum.errors import InputError
from fedquorum.learning.data.layout import Expected
from fedquorum.learning.data.sheet import Cells, Sheet, check_distinct
from fedquorum.learning.data.source import fold_name
from fedquorum.learning.data.table import Table
from fedquorum.learning.data.table_files import (
    name_of,
    position_in,
    read_labelled_sheet,
    read_sheet,
)
from fedquorum.learning.description import Inputs
from fedquorum.learning.samples import Fetch


def read_new_table(path: Path, inputs: Inputs, data: Data) -> Sheet:
    names = set() if inputs.positions else {column.name for column in inputs.columns}
    return matched(read_sheet(path, Expected(names, header_if_in_doubt=data.header)), inputs, data)


def sheet_of(names: Sequence[object], columns: Sequence[Cells], rows: int) -> Sheet:
    """A table from memory. If its columns are named 0, 1, 2..., it has no header."""
    order = [fold_name(str(name)) for name in names]
    if not (rows and order):
        raise InputError("the table is empty")
    check_distinct("the table", order)
    cells = dict(zip(order, columns, strict=True))
    named = order != list(map(str, range(len(order))))
    return Sheet("the table", cells, np.arange(rows), order, named, unit="row")


def matched(sheet: Sheet, inputs: Inputs, data: Data) -> Sheet:
    """By name if it and the training data have headers, and by position otherwise."""
    # A DataFrame that was read without a header keeps each column's position as its name.
    if inputs.positions and not (sheet.named and all(map(str.isdecimal, sheet.order))):
        target = position_in(data.target)
        if target is None:
            raise InputError(f"the run's tables had no header, but data.target is {data.target!r}")
        order = [str(position) for position in range(inputs.positions)]
        return _by_position(sheet, order, str(target % inputs.positions))
    return sheet if sheet.named else _by_position(sheet, *_training_order(sheet.name, data))


def encode_sheet(sheet: Sheet, inputs: Inputs, decimal: str | None) -> Fetch:
    names = {column.name for column in inputs.columns}
    if lacking := sorted(names - sheet.columns.keys()):
        raise InputError(
            f"{sheet.name} lacks the model's column(s) {', '.join(map(repr, lacking))[:500]}"
        )
    categorical = {column.name for column in inputs.columns if column.categories}
    return Table([sheet], decimal, categorical, sheet.columns.keys() - names).encode(inputs)


def _training_order(name: str, data: Data) -> tuple[Sequence[str], str]:
    """The columns as the training files have them, and the target. A description sorts them."""
    files = (Path(file) for file in (data.path, *data.paths) if file)
    sheets = [read_labelled_sheet(file, data) for file in files if file.is_file()]
    if len({tuple(sheet.order) for sheet in sheets}) != 1:
        cause = "differ in it" if sheets else "are not here"
        raise InputError(
            f"{name} has no header, and the order of its columns is unknown, because the run's "
            f"tables {cause}; give it a header"
        )
    return sheets[0].order, name_of(data.target, "target", sheets)


def _by_position(sheet: Sheet, order: Sequence[str], target: str) -> Sheet:
    # Empty columns at the end may be missing values, or only stray delimiters.
    own = [name for name in sheet.order if name] if sheet.named else list(sheet.columns)
    least = len(own) if sheet.named else len(sheet.order)
    unlabelled = [name for name in order if name != target]
    fitting = [names for names in (order, unlabelled) if least <= len(names) <= len(own)]
    if not fitting:
        raise InputError(
            f"{sheet.name} has {least} columns, but the run's tables have {len(order)} with the "
            f"label, and {len(unlabelled)} without"
        )
    if len(fitting) > 1 and order[-1] != target:
        raise InputError(
            f"{sheet.name}: its last column is empty, so it is unclear whether it has the label's; "
            "write ? for missing values, or remove the delimiters that end its lines"
        )
    columns = {
        new: sheet.columns[old]
        for new, old in zip(fitting[0], own, strict=False)
        if old in sheet.columns
    }
    return replace(sheet, columns=columns, order=fitting[0])
