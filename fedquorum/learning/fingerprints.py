"""Digests by which a resumed run knows its data again. They are for their owner alone."""

import hashlib
from collections.abc import Iterable
from math import ceil, log2

import numpy as np
import torch
from torch import Tensor

from fedquorum.learning.nests import size_of, tensors
from fedquorum.learning.samples import Samples
from fedquorum.learning.task_file import seeded

MOST_VALUES = 1 << 20
PROJECTIONS = 4
RESOLUTION = 1 << 12


def digests(samples: Samples) -> tuple[str, str]:
    """Of the inputs and of the targets. Of many inputs, evenly spaced ones stand for all."""
    (inputs, targets), again = (_read(samples, seed) for seed in range(2))
    # What differs from one reading to the next is augmented, and says nothing.
    return (
        _digest(len(samples), inputs if _same(inputs, again[0]) else []),
        _digest(len(samples), targets if _same(targets, again[1]) else []),
    )


def _read(samples: Samples, seed: int) -> tuple[list[Tensor], list[Tensor]]:
    with seeded(seed):
        values = len(samples) * size_of(samples.batch(torch.arange(1)))
        inputs, _ = samples.batch(torch.arange(0, len(samples), ceil(values / MOST_VALUES)))
    # The split deals classes in turn, so without their rows, swapped labels could look the same.
    return tensors(inputs), [samples.rows, samples.targets]


def _same(these: list[Tensor], those: list[Tensor]) -> bool:
    return len(these) == len(those) and all(map(torch.equal, these, those))


def _digest(count: int, parts: Iterable[Tensor]) -> str:
    digest = hashlib.sha256(str(count).encode())
    for part in parts:
        numbers = _rounded_projections(part) if part.is_floating_point() else part.long().numpy()
        digest.update(str(tuple(part.shape)).encode() + np.asarray(numbers, "<i8").tobytes())
    return digest.hexdigest()


def _rounded_projections(part: Tensor) -> list[int]:
    """Machines differ in the last bits of real numbers. A few rounded sums hide that."""
    values = part.double().nan_to_num(0, 0, 0).flatten().numpy()
    length = float(np.sqrt(np.square(values).sum()))
    if not length:
        return []
    weights = np.random.default_rng(0).random(len(values) + PROJECTIONS) - 0.5
    sums = (np.einsum("i,i", values, weights[at:][: len(values)]) for at in range(PROJECTIONS))
    return [round(RESOLUTION * each) for each in (log2(length), *(np.array([*sums]) / length))]
