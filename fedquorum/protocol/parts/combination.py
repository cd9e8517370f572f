"""How the selected updates' parameters become the model's.

Only element-wise float64 operations in member order are used, because their results are the same
on every machine. A rule takes each update from the iterator once, and so decides how many are in
memory together.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedquorum.config.rules import Rules
from fedquorum.protocol.parts.tally import Part
from fedquorum.scoring.fixed import ONE, to_fixed
from fedquorum.scoring.shapley import Floats

# Numbers that are worked on at a time: they stay in the processor's cache.
SLICE = 1 << 15


@dataclass(frozen=True)
class Contribution:
    parameters: NDArray[np.floating]
    weight: int
    scale: int


Combination = Callable[[NDArray[np.floating], Iterator[Contribution], Rules], Floats]


def add_multiple(total: Floats, factor: float, vector: NDArray[np.number]) -> None:
    """total += factor * vector, without a temporary array of their size."""
    scratch = np.empty(min(SLICE, len(total)))
    for start in range(0, len(total), SLICE):
        target = total[start : start + SLICE]
        term = scratch[: len(target)]
        term[:] = vector[start : start + SLICE]
        term *= factor
        target += term


def mean(base: NDArray[np.floating], updates: Iterator[Contribution], rules: Rules) -> Floats:
    """base + sum of weight * scale * (update - base), with the terms in base gathered."""
    total, rest = np.zeros(len(base)), ONE**2
    for update in updates:
        add_multiple(total, update.weight * update.scale / ONE**2, update.parameters)
        rest -= update.weight * update.scale
        del update
    if rest:
        add_multiple(total, rest / ONE**2, base)
    return total


def by_coordinate(combine: Callable[[Floats, Floats, Rules], Floats]) -> Combination:
    """A rule from a function of scaled changes (a row an update, a slice wide) and weights."""

    def rule(base: NDArray[np.floating], updates: Iterator[Contribution], rules: Rules) -> Floats:
        held = list(updates)
        weights = np.array([update.weight / ONE for update in held])
        scales = np.array([[update.scale / ONE] for update in held])
        result = base.astype(np.float64)
        width = max(1024, SLICE // len(held))
        for start in range(0, len(base), width):
            piece = slice(start, start + width)
            changes = np.array([update.parameters[piece] for update in held], dtype=np.float64)
            changes -= result[piece]
            changes *= scales
            result[piece] += combine(changes, weights, rules)
        return result

    return rule


def median(changes: Floats, weights: Floats, rules: Rules) -> Floats:
    return _middle(changes, (len(changes) - 1) // 2)


def trimmed_mean(changes: Floats, weights: Floats, rules: Rules) -> Floats:
    trimmed = to_fixed(rules.assumed_attackers) * len(changes) // ONE
    return _middle(changes, min(trimmed, (len(changes) - 1) // 2))


def _middle(changes: Floats, trimmed: int) -> Floats:
    """The mean of each column without its `trimmed` lowest and highest values."""
    changes.sort(axis=0)
    kept = changes[trimmed : len(changes) - trimmed]
    total = np.zeros(changes.shape[1])
    for row in kept:
        total += row
    return total / len(kept)


COMBINATIONS: dict[str, Part[Combination]] = {
    "mean": Part(mean),
    "median": Part(by_coordinate(median)),
    "trimmed-mean": Part(by_coordinate(trimmed_mean)),
}
