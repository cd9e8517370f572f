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

MOST_VALUES = 1 << 18
MOST_READ = 64
PROJECTIONS = 4
RESOLUTION = 1 << 12


def digests(samples: Samples) -> tuple[str, str]:
    """Of the inputs and of the targets. Of many inputs, evenly spaced ones stand for all."""
    first, again = (_read(samples, seed) for seed in range(2))
    # What differs from one reading to the next is augmented, and says nothing.
    inputs, targets = (
        each if _same(each, other) else [] for each, other in zip(first, again, strict=True)
    )
    # The split deals classes in turn, so without their rows, swapped labels could look the same.
    # The mean of a larger target is left out, as that target may be augmented too.
    labels = [] if samples.read and samples.targets.is_floating_point() else [samples.targets]
    return _digest(len(samples), inputs), _digest(len(samples), [samples.rows, *labels, *targets])


def _read(samples: Samples, seed: int) -> tuple[list[Tensor], list[Tensor]]:
    with seeded(seed):
        values = len(samples) * size_of(samples.batch(torch.arange(1)))
        stride = max(ceil(values / MOST_VALUES), len(samples) // MOST_READ if samples.read else 1)
        inputs, targets = samples.batch(torch.arange(0, len(samples), stride))
    return tensors(inputs), tensors(targets)


def _same(these: list[Tensor], those: list[Tensor]) -> bool:
    return len(these) == len(those) and all(map(torch.equal, these, those, strict=True))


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
