"""Fixed-point integers, in which everything that validators must agree on is computed."""

import math
from collections.abc import Iterable, Sequence

ONE = 10**9
# Below 2**53, so that JSON readers keep every figure exact.
LIMIT = 10**6 * ONE


def to_fixed(value: float) -> int:
    """Round to a multiple of 1/ONE, saturating at LIMIT. NaN counts as the largest value."""
    if math.isnan(value):
        return LIMIT
    return round(max(-LIMIT, min(LIMIT, float(value) * ONE)))


def lower_median(values: Iterable[int]) -> int:
    ordered = sorted(values)
    return ordered[(len(ordered) - 1) // 2]


def apportion(claims: Sequence[int], total: int = ONE) -> list[int]:
    """Divide `total` in proportion to the claims, by largest remainder.

    The parts sum to `total` exactly. Ties go to the earlier claim, and claims that are all zero
    share equally.
    """
    if not any(claims):
        claims = [1] * len(claims)
    claimed = sum(claims)
    divided = [divmod(claim * total, claimed) for claim in claims]
    parts = [part for part, _ in divided]
    by_remainder = sorted(range(len(parts)), key=lambda index: -divided[index][1])
    for index in by_remainder[: total - sum(parts)]:
        parts[index] += 1
    return parts
