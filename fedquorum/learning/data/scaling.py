"""Standardise numbers, a few megabytes at a time."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedquorum.config.privacy import LEAST_RECORDS
from fedquorum.learning.description import Inputs, Moments, Scaling
from fedquorum.learning.partition import Rows
from fedquorum.learning.samples import Fetch

LARGEST_VALUE = 1e30
MOST_DEVIATIONS = 10
VALUES_AT_ONCE = 1 << 20
WHITE = 255


def fit_scaling(values: NDArray[Any], rows: Rows, unit: float = 1.0) -> Scaling:
    return measure_moments(values, rows, unit).scaling()


def measure_moments(values: NDArray[Any], rows: Rows, unit: float = 1.0) -> Moments:
    """The mean and deviation along the second axis, over these rows, leaving out NaN.

    A channel with values in too few rows counts as empty, as its figures would give them away.
    """
    channels, chunks = values.shape[1], _chunks(rows, values)

    def total(measure: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[np.float64]:
        sums = np.zeros(channels)
        for chunk in chunks:
            piece = values[chunk].reshape(len(chunk), channels, -1) / np.float64(unit)
            sums += np.nansum(measure(piece), axis=(0, 2))
        return sums

    present = total(np.isfinite)
    count = np.maximum(present, 1)
    mean = total(lambda piece: piece) / count
    deviation = np.sqrt(total(lambda piece: (piece - mean[:, None]) ** 2) / count)
    shares = present / (len(rows) * prod(values.shape[2:]))
    is_few = total(lambda piece: np.isfinite(piece).any(axis=2, keepdims=True)) < LEAST_RECORDS
    return Moments(
        *(tuple(np.where(is_few, 0, each).tolist()) for each in (shares, mean, deviation))
    )


def standardise(values: NDArray[Any], inputs: Inputs) -> NDArray[np.float32]:
    """A missing value becomes the mean. Outliers are cut off, as one can derail training."""
    mean, deviation = _along_channels(inputs)
    result = np.empty(values.shape, np.float32)
    for chunk in _chunks(np.arange(len(values)), values):
        piece = slice(chunk[0], chunk[-1] + 1)
        scaled = ((values[piece] - mean) / deviation).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        result[piece] = np.where(np.isnan(scaled), 0, scaled)
    return result


def fetch_pixels(pixels: NDArray[Any], inputs: Inputs, white: int = WHITE) -> Fetch:
    """Keep the pixels as bytes, and scale one batch at a time."""
    source = torch.from_numpy(pixels)
    mean, deviation = (torch.from_numpy(white * numbers) for numbers in _along_channels(inputs))
    offset, factor = mean.float(), deviation.reciprocal().float()
    return lambda rows: source.index_select(0, rows).float().sub_(offset).mul_(factor)


def _along_channels(inputs: Inputs) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    scaling = inputs.scaling or Scaling((0.0,), (1.0,))
    shape = [-1] if inputs.channels_last else [-1, *[1] * (len(inputs.shape) - 1)]
    return np.reshape(scaling.mean, shape), np.reshape(scaling.deviation, shape)


def _chunks(rows: Rows, values: NDArray[Any]) -> Sequence[Rows]:
    step = max(1, VALUES_AT_ONCE // prod(values.shape[1:]))
    return [rows[start : start + step] for start in range(0, len(rows), step)]
