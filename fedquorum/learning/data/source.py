"""What every reader gives, and the scaling that they share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from fedquorum.learning.description import Inputs, Scaling, Targets
from fedquorum.learning.partition import Origins, Rows
from fedquorum.learning.samples import Fetch

Files = Mapping[int | None, Path]
"""Each device's source; the key None stands for one source that is to be partitioned."""

VALUES_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Source:
    """All samples of a run, numbered by row, before anything is fitted to them."""

    targets: NDArray[np.generic]
    origins: Origins
    describe: Callable[[Rows], tuple[Inputs, Targets]]
    """Fits the scaling to these training rows."""
    encode: Callable[[Inputs], Fetch]


def origins_of(
    sizes: Iterable[tuple[int | str | None, int]],
) -> Origins:
    """Number the rows of consecutive pieces, each of a device, None, "validation" or "test"."""
    pieces: dict[int | str | None, list[Rows]] = {}
    start = 0
    for role, size in sizes:
        pieces.setdefault(role, []).append(np.arange(start, start + size))
        start += size
    rows = {role: np.concatenate(parts) for role, parts in pieces.items()}
    own = {role: part for role, part in rows.items() if isinstance(role, int)}
    return Origins(own or rows[None], rows.get("validation"), rows.get("test"))


def fit_scaling(values: NDArray[np.generic], rows: Rows, unit: float = 1.0) -> Scaling:
    """The mean and deviation along the second axis, over these rows, leaving out NaN."""
    channels = values.shape[1]
    chunks = np.array_split(rows, min(len(rows), 1 + len(rows) * values[0].size // VALUES_AT_ONCE))

    def total(measure: Callable[[NDArray[np.float64]], NDArray[np.generic]]) -> NDArray[np.float64]:
        pieces = (
            values[chunk].reshape(len(chunk), channels, -1) / np.float64(unit) for chunk in chunks
        )
        return np.sum([np.nansum(measure(piece), axis=(0, 2)) for piece in pieces], axis=0)

    count = np.maximum(total(np.isfinite), 1)
    mean = total(lambda piece: piece) / count
    deviation = np.sqrt(total(lambda piece: (piece - mean[:, None]) ** 2) / count)
    # What rounding leaves of a constant's deviation must not be blown up.
    deviation[deviation <= 1e-12 * np.abs(mean)] = 1
    return Scaling(tuple(mean.tolist()), tuple(deviation.tolist()))


def fetch_scaled(values: NDArray[np.generic], scaling: Scaling | None, unit: float = 1.0) -> Fetch:
    """Keep the values as compact as they are stored, and scale one batch at a time."""
    assert scaling is not None
    source = torch.from_numpy(values)

    def along_channels(numbers: Sequence[float]) -> torch.Tensor:
        return torch.tensor(numbers).view(-1, *[1] * (values.ndim - 2))

    mean = along_channels([unit * number for number in scaling.mean])
    factor = along_channels([1 / (unit * number) for number in scaling.deviation])
    return lambda rows: source.index_select(0, rows).float().sub_(mean).mul_(factor)
