"""What each device has contributed to a run: its part of all the weight that was given."""

import re
from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from fedquorum.audit.history import history
from fedquorum.audit.source import Source
from fedquorum.config.limits import shortened
from fedquorum.errors import InputError
from fedquorum.scoring.fixed import ONE, apportion, to_fixed

# With the cents, a float still holds every such amount exactly enough.
MOST_DIGITS = 13


class Contribution(Struct, frozen=True, omit_defaults=True):
    device: str
    samples: int
    """As it declared them."""
    contribution: float
    amount: Decimal | None = None
    """Its part of the budget. The parts add up to the cent."""


def contributions(source: Source, cents: int | None = None) -> list[Contribution]:
    rows = history(source)
    members = [member for member in source.spec.genesis.members if member.first_round]
    weights = dict.fromkeys((member.name for member in members), 0)
    for row in rows:
        weights[row.device] += to_fixed(row.weight)
    if min(weights.values()) < 0:
        raise InputError(f"{source.name} is damaged: it holds a negative weight")
    if not any(weights.values()):
        raise InputError(f"no round of {source.name} has given weight to an update yet")
    claims = list(weights.values())
    amounts = apportion(claims, cents or 0)
    return [
        Contribution(
            member.name, member.samples, part, None if cents is None else Decimal(amount).scaleb(-2)
        )
        for member, part, amount in zip(members, shares_of(claims), amounts, strict=True)
    ]


def shares_of(weights: Sequence[int]) -> list[float]:
    """To nine decimals, which add up to 1. All are 0 while no weight has been given."""
    return [part / ONE for part in apportion(weights, ONE if any(weights) else 0)]


def in_cents(budget: str) -> int:
    """Only one spelling, because 1,500 and 1.500 each mean two things."""
    if not re.fullmatch(rf"[0-9]{{1,{MOST_DIGITS}}}(\.[0-9]{{1,2}})?", text := budget.strip()):
        raise InputError(
            f"the budget cannot be {shortened(budget)}: write it like 2500 or 2500.50, with at "
            f"most {MOST_DIGITS} digits before the point, and no sign, currency or other separator"
        )
    return int(Decimal(text) * 100)
