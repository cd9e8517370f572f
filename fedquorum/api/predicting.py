"""`predict`: a run's model on new data, as a CSV file or as columns."""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from fedquorum.api.new_file import new_file
from fedquorum.audit.text import csv_text, printable
from fedquorum.config.settings import Config
from fedquorum.deploy.local.keyring import FILE, Keyring
from fedquorum.errors import InputError
from fedquorum.learning.data.frames import cells_of
from fedquorum.node.folder import NodeFolder, RunFolder

if TYPE_CHECKING:
    from fedquorum.learning.inference import NewData, Predictions
    from fedquorum.learning.state import State
    from fedquorum.learning.trained import TrainedModel

Columns = dict[str, NDArray[Any]]
PackedColumn = bytes | list[str]
"""Numbers in NumPy's format, or text."""

MODELS_OF_A_DEVICE = 3


class Packed(Struct, frozen=True):
    """A table or, without names, one array, as it passes between processes."""

    names: list[str]
    columns: list[PackedColumn]
    rows: int = 0


def to_file(
    folder: Path, new: Path, to: Path, round_number: Any, task: Path | None
) -> tuple[int, int]:
    """Return the model's round, and how many rows were written."""
    if to.suffix.lower() not in (".csv", ".txt", ""):
        raise InputError(f"predictions are written as CSV, so name the file {to.stem}.csv")
    rows = 0
    with new_file(to) as file:
        round_number, trained = _open(folder, new, round_number, task)
        for batch in trained.predict(new):
            columns = _columns(batch, trained.described.targets.classes)
            file.write(("" if rows else csv_text([map(printable, columns)])) + _lines(columns))
            rows += len(batch.places)
    return round_number, rows


def as_columns(
    folder: Path, path: Path | None, given: Packed | None, round_number: Any, task: Path | None
) -> Packed:
    """For the file or folder at `path`, or else for what is `given`."""
    _, trained = _open(folder, path, round_number, task)
    classes = trained.described.targets.classes
    batches = [_columns(batch, classes) for batch in trained.predict(path or _new_data(given))]
    joined = (np.concatenate([batch.pop(name) for batch in batches]) for name in list(batches[0]))
    return Packed(list(batches[0]), list(map(_packed_column, joined)))


def packed(data: Any) -> Packed:
    """A DataFrame, a dict of columns, or an array."""
    from pandas import DataFrame, Series

    try:
        if not isinstance(data, DataFrame | Series | dict):
            data = np.asarray(data)
            if data.dtype.kind in "biuf":
                return Packed([], [_packed_column(data)])
        table = DataFrame(data)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"data must be a path, a DataFrame or an array: {error}") from None
    if table.empty:
        raise InputError("the table is empty")
    cells = (cells_of(column) for _, column in table.items())
    columns = [each if isinstance(each, list) else _packed_column(each) for each in cells]
    return Packed(list(map(str, table.columns)), columns, len(table))


def unpacked(column: PackedColumn) -> Any:
    return column if isinstance(column, list) else np.load(io.BytesIO(column), allow_pickle=False)


def _packed_column(values: NDArray[Any]) -> PackedColumn:
    if values.dtype.kind == "U":
        # A file's name may be no valid text.
        return [text.encode(errors="backslashreplace").decode() for text in values.tolist()]
    np.save(buffer := io.BytesIO(), values, allow_pickle=False)
    return buffer.getvalue()


def _new_data(given: Packed | None) -> NewData:
    from fedquorum.learning.data.new_table import sheet_of

    assert given
    columns = list(map(unpacked, given.columns))
    return sheet_of(given.names, columns, given.rows) if given.names else columns[0]


def _open(
    folder: Path, new: Path | None, round_number: Any, task: Path | None
) -> tuple[int, TrainedModel]:
    run = RunFolder(folder)
    config = _config_of(run)
    if config.task and not task:
        raise InputError(
            f"the run has a task file, {Path(config.task).name}, and code that a run folder names "
            "is never run; name your own copy with --task FILE, or with task= in Python"
        )
    if task and not config.task:
        raise InputError("the run has a built-in model, so it needs no task file")
    if task and task.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{task} is in the run folder, whose code is never run; use your own copy")
    if new and not new.exists():
        raise InputError(f"{new} does not exist")

    from fedquorum.deploy.documents import read_document
    from fedquorum.learning.trained import trained_model

    round_number, state = _committed(run, round_number)
    own = structs.replace(config, task=str(task.resolve()) if task else None)
    party = next((node.index for node in run.nodes() if run.spec.genesis.hosts), None)
    return round_number, trained_model(own, read_document(folder / "task.json", dict), state, party)


def _config_of(run: RunFolder) -> Config:
    """Only the user who started a run has the paths of its tables, which show their columns."""
    with suppress(InputError):
        if (run.path / FILE).exists():
            return Keyring.of(run).config()
    return run.config()


class _DeviceFolder(RunFolder):
    """A device's own copy of the chain stands in for the validators'."""

    def validators(self) -> list[NodeFolder]:
        return [folder for folder in self.nodes() if folder.chain.exists()]


def _committed(run: RunFolder, round_number: Any) -> tuple[int, State]:
    from fedquorum.audit.export import committed_model
    from fedquorum.learning.data.source import NOTES

    if run.validators():
        return committed_model(run, round_number)
    run = _DeviceFolder(run.path)
    with run.longest_chain() as store:
        latest = store.height // 2
    if round_number is None:
        for number in range(latest, max(0, latest - MODELS_OF_A_DEVICE), -1):
            with suppress(InputError):
                found = committed_model(run, number)
                if number < latest:
                    NOTES.warning(f"this device's latest model is of round {number} of {latest}")
                return found
    try:
        return committed_model(run, round_number)
    except InputError as error:
        raise InputError(f"{error}; a device keeps only the latest models") from None


def _columns(batch: Predictions, classes: tuple[str, ...]) -> Columns:
    def each(name: str, values: NDArray[Any]) -> Columns:
        if values.shape[1] == 1:
            return {name: values[:, 0]}
        return {f"{name}_{index}": column for index, column in enumerate(values.T)}

    places = {batch.unit: np.asarray(batch.places)}
    if batch.values is not None:
        return places | each("value", batch.values)
    assert batch.labels is not None and batch.probabilities is not None
    if batch.labels.ndim > 1:
        return places | each("label", batch.labels) | each("probability", batch.probabilities)
    names = (f"probability_{name}" for name in classes)
    labels: Columns = {"label": batch.labels.astype(_type_of(classes))}
    return places | labels | dict(zip(names, batch.probabilities.T, strict=True))


@lru_cache(1)
def _type_of(classes: tuple[str, ...]) -> type:
    """Labels are numbers if that loses nothing, as it would of 007."""
    for kind in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            if all(name in (str(kind(name)), f"{kind(name):g}") for name in classes):
                return kind
    return str


def _lines(columns: Columns) -> str:
    """Several times faster than the csv module, which only text needs."""

    def fields(column: NDArray[Any]) -> Iterator[object]:
        return map(_field, column.tolist()) if column.dtype.kind == "U" else iter(column.tolist())

    line = ",".join("%.9g" if each.dtype.kind == "f" else "%s" for each in columns.values()) + "\n"
    return "".join(map(line.__mod__, zip(*map(fields, columns.values()), strict=True)))


@lru_cache(1 << 14)
def _field(text: str) -> str:
    return csv_text([[printable(text)]]).removesuffix("\n")
