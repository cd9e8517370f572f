"""Proportional division with a least or a largest part, in integers."""

from collections.abc import Sequence

from fedquorum.scoring.fixed import apportion


def with_floor(claims: Sequence[int], total: int, floor: int) -> list[int]:
    """Like `apportion`, but parts below `floor` are raised to it, at the cost of the others."""
    return _bounded(claims, total, floor, direction=1)


def with_ceiling(claims: Sequence[int], total: int, ceiling: int) -> list[int]:
    """Like `apportion` for positive claims, but what exceeds `ceiling` goes to the others."""
    return _bounded(claims, total, ceiling, direction=-1)


def _bounded(claims: Sequence[int], total: int, bound: int, direction: int) -> list[int]:
    claimed, held = sum(claims), set()
    for index in sorted(range(len(claims)), key=lambda index: direction * claims[index]):
        if direction * claims[index] * total >= direction * bound * claimed:
            break
        held.add(index)
        claimed -= claims[index]
        total -= bound
    free = iter(apportion([c for index, c in enumerate(claims) if index not in held], total))
    return [bound if index in held else next(free) for index in range(len(claims))]
