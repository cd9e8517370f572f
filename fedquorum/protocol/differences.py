"""Where a claimed settlement departs from the one that the rules give."""

import reprlib
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from msgspec import Struct

from fedquorum.errors import BlockError
from fedquorum.protocol.genesis import Member

# In the order in which they follow from each other, so that the first difference is the cause.
OUTCOME_FIELDS = ("shapley", "criteria", "score", "standing", "reason", "weight", "scale")
MEMBER_VECTORS = {
    "ages": "age",
    "compute_shares": "compute_share",
    "bandwidth_shares": "bandwidth_share",
}

# A liar chooses what is quoted.
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 100


class SettlementError(BlockError):
    def __init__(self, device: str | None, field: str, claimed: object, expected: object) -> None:
        owner = f" of {device}" if device else ""
        stated, right = (_SHORT.repr(value) for value in (claimed, expected))
        super().__init__(
            field, f"the {field}{owner} is {stated}, but the rules give {right}", device
        )


class Decided(Protocol):
    """A settlement of any protocol."""

    @property
    def outcomes(self) -> Sequence[object]: ...

    @property
    def following(self) -> Struct: ...


def check_same(claimed: Decided, expected: Decided, members: Sequence[Member]) -> None:
    """Raise `SettlementError` for the first field that differs."""
    if claimed == expected:
        return
    for device, field, stated, right in _pairs(claimed, expected):
        if stated != right:
            name = members[device].name if device is not None and device < len(members) else None
            raise SettlementError(name, field, stated, right)


def _pairs(claimed: Decided, expected: Decided) -> Iterator[tuple[int | None, str, Any, Any]]:
    yield None, "number of outcomes", len(claimed.outcomes), len(expected.outcomes)
    for field in OUTCOME_FIELDS:
        for device, pair in enumerate(zip(claimed.outcomes, expected.outcomes, strict=True)):
            yield device, field, getattr(pair[0], field), getattr(pair[1], field)
    states = claimed.following, expected.following
    for vector, field in MEMBER_VECTORS.items():
        vectors = (getattr(state, vector) for state in states)
        for device, (stated, right) in enumerate(zip(*vectors, strict=False)):
            yield device, field, stated, right
    for field in states[0].__struct_fields__:
        yield None, field, getattr(states[0], field), getattr(states[1], field)
