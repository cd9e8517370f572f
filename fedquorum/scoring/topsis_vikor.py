"""TOPSIS-VIKOR closeness in integers (Li et al. 2024, doi 10.1007/s11063-024-11493-4).

Each column of criteria x is divided by its Euclidean length to give z. With weights w, a device
has VIKOR's group utility S and regret R towards the best and the worst point:

    S+ = sum w (1 - z)    R+ = max w (1 - z)    S- = sum w z    R- = min w z
    D  = sqrt(sum w ((S - z)^2 + (R - z)^2) / 2)    for each of + and -
    closeness = D- / (D+ + D-)

The ledger contract repeats these steps, rounding included: change both or neither.
"""

from collections.abc import Sequence
from math import isqrt

from fedquorum.scoring.fixed import ONE

PRECISION = 10**18


def normalise(rows: Sequence[Sequence[int]]) -> list[list[int]]:
    """Scale each column to length PRECISION. A column of zeros stays zeros."""
    lengths = [
        isqrt(sum(value * value for value in column) * PRECISION**2)
        for column in zip(*rows, strict=True)
    ]
    return [
        [
            value * PRECISION**2 // length if length else 0
            for value, length in zip(row, lengths, strict=True)
        ]
        for row in rows
    ]


def closeness(rows: Sequence[Sequence[int]], weights: Sequence[int]) -> list[int]:
    """Each row's closeness, out of ONE. Criteria are non-negative, and larger is better."""
    # With a weight below 1, the formula can rank a device under one that it dominates.
    scaled = [weight * PRECISION // min(weights) for weight in weights]
    result = []
    for row in normalise(rows):
        pairs = list(zip(scaled, row, strict=True))
        gaps = [weight * (PRECISION - value) // PRECISION for weight, value in pairs]
        gains = [weight * value // PRECISION for weight, value in pairs]
        to_best = _distance(pairs, sum(gaps), max(gaps))
        to_worst = _distance(pairs, sum(gains), min(gains))
        result.append(to_worst * ONE // (to_best + to_worst))
    return result


def _distance(pairs: Sequence[tuple[int, int]], utility: int, regret: int) -> int:
    total = sum(
        weight * ((utility - value) ** 2 + (regret - value) ** 2) for weight, value in pairs
    )
    return isqrt(total // (2 * PRECISION))
