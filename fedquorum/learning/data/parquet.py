"""Read a Parquet file. Its numbers stay numbers, and all else becomes text."""

from pathlib import Path

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet  # type: ignore[import-untyped]

from fedquorum.errors import InputError
from fedquorum.learning.data.sheet import (
    MOST_CELLS,
    MOST_COLUMNS,
    Cells,
    Sheet,
    check_distinct,
    pack,
)
from fedquorum.learning.data.source import LARGEST_SOURCE, NOTES, fold_name

TEXTS_AT_ONCE = 20_000
UNNAMED_INDEX = "__index_level_"


def read_parquet(path: Path) -> Sheet:
    try:
        # Opened here, so that pyarrow cannot take the path for an address.
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
            _check_size(path, file.metadata)
            stored = _stored_names(file.schema_arrow)
            names = [fold_name(name) for name in stored]
            check_distinct(path, names)
            columns = {}
            for name, key in zip(names, stored, strict=True):
                # No threads: the process may fork next.
                column = file.read([key], use_threads=False).column(key)
                if pa.types.is_nested(column.type):
                    NOTES.warning(f"{path}: left out the column {name!r}, of type {column.type}")
                elif name:
                    columns[name] = _cells(column)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"{path} is no Parquet file of numbers and text ({error})") from None
    return Sheet(str(path), columns, np.arange(file.metadata.num_rows) + 1, names, unit="row")


def _stored_names(schema: pa.Schema) -> list[str]:
    """pandas stores its index last. If it has a name, it counts as first, as in a CSV file."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = (name for name in schema.names if not name.startswith(UNNAMED_INDEX))
    return sorted(names, key=lambda name: name not in index)


def _check_size(path: Path, metadata: pyarrow.parquet.FileMetaData) -> None:
    if not metadata.num_rows:
        raise InputError(f"{path} has no rows")
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    for what, amount, limit in (
        ("columns", metadata.num_columns, MOST_COLUMNS),
        ("cells", metadata.num_rows * metadata.num_columns, MOST_CELLS),
        ("bytes", sum(group.total_byte_size for group in groups), LARGEST_SOURCE),
    ):
        if amount > limit:
            raise InputError(f"{path} has more than the limit of {limit} {what}")


def _cells(column: pa.ChunkedArray) -> Cells:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return np.asarray(column.to_numpy())
    starts = range(0, len(column), TEXTS_AT_ONCE)
    blocks = (column.slice(start, TEXTS_AT_ONCE).cast(pa.string()) for start in starts)
    return [pack(block.fill_null("").to_pylist()) for block in blocks]
