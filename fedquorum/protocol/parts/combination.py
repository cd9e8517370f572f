"""How the selected updates' parameters become the model's, for one slice of them.

Only element-wise float64 operations in member order are used, because their results are the same
on every machine.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fedquorum.config.rules import Rules
from fedquorum.protocol.compression import Vector
from fedquorum.protocol.parts.tally import Part
from fedquorum.scoring.fixed import ONE, to_fixed
from fedquorum.scoring.shapley import Floats


class Contribution(NamedTuple):
    parameters: Vector
    weight: int
    scale: int


Combination = Callable[[Vector, Iterable[Contribution], Rules], Floats]


def mean(base: Vector, updates: Iterable[Contribution], rules: Rules) -> Floats:
    """base + sum of weight * scale * (update - base), with the terms in base gathered."""
    total, rest = np.zeros(len(base)), ONE**2
    for parameters, weight, scale in updates:
        total += parameters * np.float64(weight * scale / ONE**2)
        rest -= weight * scale
    if rest:
        total += base * np.float64(rest / ONE**2)
    return total


def by_coordinate(combine: Callable[[Floats, Floats, Rules], Floats]) -> Combination:
    """A rule from a function of scaled changes (a row an update) and weights."""

    def rule(base: Vector, updates: Iterable[Contribution], rules: Rules) -> Floats:
        rows, weights, scales = zip(*updates, strict=True)
        changes = np.array(rows, dtype=np.float64)
        changes -= base
        changes *= np.array([[scale / ONE] for scale in scales])
        return base.astype(np.float64) + combine(changes, np.array(weights) / ONE, rules)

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
