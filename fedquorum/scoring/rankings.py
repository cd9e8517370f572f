"""TOPSIS, VIKOR and VIKOR-TOPSIS in integers: the rankings that TOPSIS-VIKOR is compared with.

Each takes rows of non-negative criteria, in which larger is better, and gives every row a merit
out of ONE. Rows that are all alike get equal merits.
"""

from collections.abc import Sequence
from math import isqrt

from fedquorum.scoring.fixed import ONE
from fedquorum.scoring.topsis_vikor import PRECISION, normalise

Rows = Sequence[Sequence[int]]


def topsis(rows: Rows, weights: Sequence[int]) -> list[int]:
    """Distance to the worst point, over the sum of the distances to the worst and the best."""
    points = [
        [weight * value for weight, value in zip(weights, row, strict=True)]
        for row in normalise(rows)
    ]
    columns = list(zip(*points, strict=True))
    best, worst = list(map(max, columns)), list(map(min, columns))
    distances = [(_distance(point, best), _distance(point, worst)) for point in points]
    return [far * ONE // (near + far) if near else ONE for near, far in distances]


def vikor(rows: Rows, weights: Sequence[int]) -> list[int]:
    """One less VIKOR's index Q, in which group utility and regret count equally."""
    utilities, regrets = _utilities_and_regrets(rows, weights)
    return [
        (utility + regret) * ONE // (2 * PRECISION)
        for utility, regret in zip(_shortfalls(utilities), _shortfalls(regrets), strict=True)
    ]


def vikor_topsis(rows: Rows, weights: Sequence[int]) -> list[int]:
    """TOPSIS with VIKOR's group utility and regret as two costs of equal weight."""
    costs = list(zip(*_utilities_and_regrets(rows, weights), strict=True))
    # Turning costs into benefits swaps the best point and the worst.
    return [ONE - merit for merit in topsis(costs, (1, 1))]


def _utilities_and_regrets(rows: Rows, weights: Sequence[int]) -> tuple[list[int], list[int]]:
    columns = [
        [weight * gap for gap in _shortfalls(column)]
        for weight, column in zip(weights, zip(*rows, strict=True), strict=True)
    ]
    gaps = list(zip(*columns, strict=True))
    return list(map(sum, gaps)), list(map(max, gaps))


def _shortfalls(values: Sequence[int]) -> list[int]:
    """How far each value is below the largest, out of PRECISION for the smallest."""
    highest, lowest = max(values), min(values)
    return [(highest - value) * PRECISION // (highest - lowest or 1) for value in values]


def _distance(point: Sequence[int], other: Sequence[int]) -> int:
    return isqrt(sum((a - b) ** 2 for a, b in zip(point, other, strict=True)))
