"""Shapley values of any game: exact, sampled, by GTG-Shapley, and leave-one-out.

A player's value is what it adds to the players before it, averaged over all their orders:

    value_i = sum over S without i of  |S|! (n - |S| - 1)! / n!  *  (v(S with i) - v(S))

A game is a function from a batch of coalitions, as rows of booleans, to their worths. No method
asks it for the same coalition twice. The empty coalition is asked for like any other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, comb

import numpy as np
from numpy.typing import NDArray

Coalitions = NDArray[np.bool_]
Floats = NDArray[np.float64]
Utility = Callable[[Coalitions], NDArray[np.floating]]

MOST_EXACT_PLAYERS = 24
BATCH = 4096
# GTG-Shapley has converged when a pass of this many orders moves the values by under this share.
GTG_PASS = 20
GTG_CONVERGED = 0.05


@dataclass(frozen=True)
class Estimate:
    values: Floats
    errors: Floats
    """The standard error of each value; zero where nothing was sampled."""
    evaluations: int
    """How many coalitions were evaluated."""


def exact(utility: Utility, players: int) -> Estimate:
    """The true values, from all 2^players coalitions."""
    if players > MOST_EXACT_PLAYERS:
        raise ValueError(f"exact values need at most {MOST_EXACT_PLAYERS} players, not {players}")
    # Bit i of a coalition's number says whether player i is in it.
    numbers = np.arange(1 << players, dtype="<u4")
    worths = np.empty(len(numbers))
    for start in range(0, len(numbers), BATCH):
        octets = numbers[start : start + BATCH].view(np.uint8).reshape(-1, 4)
        bits = np.unpackbits(octets, axis=1, count=players, bitorder="little")
        worths[start : start + BATCH] = _ask(utility, bits.view(np.bool_))
    by_size = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    values = np.empty(players)
    if players:
        chances = by_size[np.bitwise_count(numbers[: len(numbers) // 2])]
        for player in range(players):
            pairs = worths.reshape(-1, 2, 1 << player)
            values[player] = (pairs[:, 1] - pairs[:, 0]).ravel() @ chances
    return Estimate(values, np.zeros(players), len(numbers))


def sampled(utility: Utility, players: int, permutations: int, seed: int) -> Estimate:
    """Unbiased values from random orders. One order gives an infinite error."""
    if permutations < 1:
        raise ValueError(f"sampling needs at least one permutation, not {permutations}")
    game, random = _Remembered(utility), np.random.default_rng(seed)
    gains = np.empty((permutations, players))
    sizes = np.arange(players + 1)[:, None]
    together = max(1, BATCH // (players + 1))
    for start in range(0, permutations, together):
        count = min(together, permutations - start)
        places = random.permuted(np.tile(np.arange(players), (count, 1)), axis=1)
        coalitions = (places[:, None, :] < sizes).reshape(count * len(sizes), players)
        steps = np.diff(game(coalitions).reshape(count, -1))
        gains[start : start + count] = np.take_along_axis(steps, places, axis=1)
    return from_samples(gains, game.evaluations)


def gtg(
    utility: Utility,
    players: int,
    seed: int,
    permutations: int = 500,
    tolerance: float = 0.0005,
    least_gain: float = 0.001,
) -> Estimate:
    """GTG-Shapley: sampling in which the players take turns to come first.

    An order stops once its worth is within `tolerance` of everybody's, and those who are left add
    nothing. If everybody together changes the worth by at most `least_gain`, all values are zero.
    """
    game, random = _Remembered(utility), np.random.default_rng(seed)
    nobody, everybody = game(np.array([[False] * players, [True] * players], dtype=bool))
    if abs(everybody - nobody) <= least_gain:
        return Estimate(np.zeros(players), np.zeros(players), game.evaluations)
    # The first place is worth far more than the others, so only whole turns are unbiased.
    turns = max(1, permutations // players)
    turns_per_pass = ceil(GTG_PASS / players)
    means: list[Floats] = []
    before = np.zeros(players)
    for done in range(0, turns, turns_per_pass):
        firsts = np.tile(np.arange(players), min(turns_per_pass, turns - done))
        keys = random.random((len(firsts), players))
        keys[np.arange(len(firsts)), firsts] = -1
        gains = _truncated_gains(game, keys.argsort(axis=1), nobody, everybody, tolerance)
        means.extend(gains.reshape(-1, players, players).mean(axis=1))
        values = np.mean(means, axis=0)
        if np.abs(values - before).sum() < GTG_CONVERGED * np.abs(values).sum():
            break
        before = values
    return from_samples(np.array(means), game.evaluations)


def leave_one_out(utility: Utility, players: int) -> Estimate:
    """What everybody together loses without each player. These are not Shapley values."""
    worths = _ask(utility, ~np.eye(players + 1, players, dtype=bool))
    return Estimate(worths[-1] - worths[:-1], np.zeros(players), players + 1)


def from_samples(samples: Floats, evaluations: int) -> Estimate:
    """The mean of independent estimates, one a row, with its standard error."""
    count, players = samples.shape
    spread = samples.std(axis=0, ddof=1) if count > 1 else np.full(players, np.inf)
    return Estimate(samples.mean(axis=0), spread / count**0.5, evaluations)


def _truncated_gains(
    game: _Remembered, orders: NDArray[np.intp], nobody: float, everybody: float, tolerance: float
) -> Floats:
    """Walk all orders side by side, so that the game is asked in batches."""
    gains = np.zeros(orders.shape)
    coalitions = np.zeros(orders.shape, dtype=bool)
    worths = np.full(len(orders), nobody)
    for joining in orders.T:
        walking = np.flatnonzero(np.abs(everybody - worths) >= tolerance)
        if not len(walking):
            break
        coalitions[walking, joining[walking]] = True
        reached = game(coalitions[walking])
        gains[walking, joining[walking]] = reached - worths[walking]
        worths[walking] = reached
    return gains


class _Remembered:
    """A game that evaluates each coalition once."""

    def __init__(self, utility: Utility) -> None:
        self._utility = utility
        self._worths: dict[bytes, float] = {}

    @property
    def evaluations(self) -> int:
        return len(self._worths)

    def __call__(self, coalitions: Coalitions) -> Floats:
        keys = [row.tobytes() for row in np.packbits(coalitions, axis=1)]
        new = {key: row for row, key in enumerate(keys) if key not in self._worths}
        if new:
            worths = _ask(self._utility, coalitions[list(new.values())])
            self._worths.update(zip(new, worths.tolist(), strict=True))
        return np.array([self._worths[key] for key in keys])


def _ask(utility: Utility, coalitions: Coalitions) -> Floats:
    worths = np.asarray(utility(coalitions), dtype=np.float64)
    if worths.shape != (len(coalitions),):
        raise ValueError(
            f"a utility returns one number for each of its {len(coalitions)} coalitions, "
            f"not an array of shape {worths.shape}"
        )
    return worths
