"""Trajectory Shapley values (Kuznetsov and Wang, arXiv 2605.30336).

A coalition S is worth more the closer its joint update d comes to a reference update r:

    v(S) = 1 / (1 + |d - r|^2 / max(|r|^2, eps))

In the `mean` form, the paper's, d is the mean of the members' updates. In the `sum` form it is
their sum over the number of all players, so that an empty update is worth nothing. Both need only
the inner products of the updates and the reference, whatever the size of the model.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedquorum.scoring.shapley import Coalitions, Estimate, Floats, Utility, exact, from_samples

Form = Literal["mean", "sum"]

EPSILON = 1e-12
MOST_EXACT = 16
# Numbers that the Gram matrix works on at a time: they stay in the processor's cache.
SLICE = 1 << 18
NARROWEST_SLICE = 2048
# Large rounds evaluate about this many coalitions, on between 4 and 64 circles.
SAMPLED_COALITIONS = 1 << 19


def gram(
    vectors: Sequence[NDArray[np.floating]], origin: NDArray[np.floating] | None = None
) -> Floats:
    """All inner products of the vectors, less `origin` if given, without copying them."""
    count, length = len(vectors), len(vectors[0])
    width = max(NARROWEST_SLICE, SLICE // count)
    buffer = np.empty((count, min(width, length)), dtype=np.result_type(vectors[0], np.float32))
    products = np.zeros((count, count))
    for start in range(0, length, width):
        piece = slice(start, start + width)
        block = buffer[:, : length - start]
        for row, vector in zip(block, vectors, strict=True):
            row[:] = vector[piece]
        if origin is not None:
            block -= origin[piece]
        products += block @ block.T
    return products


def trajectory_utility(products: Floats, form: Form) -> Utility:
    """The game of a Gram matrix whose last row is the reference update's."""

    def utility(coalitions: Coalitions) -> Floats:
        members = coalitions.astype(np.float64)
        sums = members @ products[:-1]
        squares = np.einsum("ij,ij->i", sums[:, :-1], members)
        return _worth(products, form, squares, sums[:, -1], members.sum(axis=1))

    return utility


def trajectory_values(products: Floats, form: Form, seed: int) -> Estimate:
    """The game's Shapley values: exact up to MOST_EXACT players, and sampled beyond."""
    players = len(products) - 1
    if players <= MOST_EXACT:
        return exact(trajectory_utility(products, form), players)
    circles = min(64, max(4, SAMPLED_COALITIONS // players**2))
    return sampled_on_circles(products, form, circles, seed)


def sampled_on_circles(products: Floats, form: Form, circles: int, seed: int) -> Estimate:
    """Unbiased values from random circles of the players, each walked from every start both ways.

    Every player then takes every place equally often, which removes most of the sampling error,
    and running sums give all of a circle's n^2 coalitions in n^2 steps.
    """
    players = len(products) - 1
    random = np.random.default_rng(seed)
    steps, sizes = np.arange(players), np.arange(1, players + 1, dtype=np.float64)
    ahead, behind = (steps[:, None] + steps) % players, (steps[:, None] - steps) % players
    nobody = _worth(products, form, np.zeros(1), np.zeros(1), np.zeros(1))[0]
    samples = np.empty((circles, players))
    for sample in samples:
        circle = random.permutation(players)
        # [seat, k]: what the seat adds to the squared length of the sum of the k seats before it.
        crossed = np.take_along_axis(products[circle], circle[behind], axis=1)
        added = 2 * crossed.cumsum(axis=1) - crossed[:, :1]
        # [seat, k]: the coalition of the seat and the k seats after it.
        squares = added[ahead, steps].cumsum(axis=1)
        towards = products[-1, circle][ahead].cumsum(axis=1)
        worths = _worth(products, form, squares, towards, sizes)
        joining_last = np.bincount(ahead.ravel(), np.diff(worths, prepend=nobody).ravel())
        joining_first = worths.sum(axis=1) - np.roll(worths[:, :-1].sum(axis=1), -1) - nobody
        sample[circle] = (joining_last + joining_first) / (2 * players)
    return from_samples(samples, circles * players**2)


def _worth(products: Floats, form: Form, squares: Floats, towards: Floats, sizes: Floats) -> Floats:
    """v(S) from the squared length of the members' sum, and its product with the reference."""
    reference = float(products[-1, -1])
    divisor = np.maximum(sizes if form == "mean" else len(products) - 1, 1)
    # Rounding can leave a squared distance a little below zero.
    distance = np.maximum((squares / divisor - 2 * towards) / divisor + reference, 0)
    worths: Floats = 1 / (1 + distance / max(reference, EPSILON))
    return worths
