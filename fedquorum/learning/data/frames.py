"""The columns of a table that a program holds in memory. It needs no PyTorch."""

from collections.abc import Iterable

import numpy as np

from fedquorum.learning.data.sheet import Cells, pack

LARGEST_EXACT = 2**53


def cells_of(column: Iterable[object]) -> Cells:
    """None and pandas's own marks are missing values."""
    values = np.asarray(column) if hasattr(column, "dtype") else np.array([], object)
    if values.dtype.kind in "iuf" and values.ndim == 1 and not (abs(values) > LARGEST_EXACT).any():
        return values if values.dtype.kind == "f" else values.astype(float)
    texts = ("" if cell is None else str(cell) for cell in column)
    return [pack(["" if text in ("<NA>", "NaT") else text for text in texts])]
