"""Changes of the members, as a schedule's honest operators approve them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from random import Random

from msgspec.structs import replace

from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.chain.keys import Key
from fedquorum.errors import RuleError
from fedquorum.protocol.amendments import Amendment, Change, Role, amended, entry_of, leaving
from fedquorum.protocol.genesis import Genesis
from fedquorum.sim.schedules.stand_ins import key_of

KINDS = (
    "join",
    "join",
    "device joins",
    "leave",
    "replace",
    "replace",
    "promote",
    "demote",
    "new key",
)
# Beyond the ids, so that a new key is nobody's first.
NEW_KEYS = 100


def draw_changes(
    draw: Random, genesis: Genesis, faulty: Collection[int], count: int
) -> Iterator[tuple[str, Amendment, Genesis]]:
    """One for each round in turn. No set of validators gets more faulty ones than it tolerates."""
    number = 1
    while number <= count:
        kind = draw.choice(KINDS)
        with suppress(RuleError, IndexError):
            amendment = Amendment(0, _changes(kind, draw, genesis, faulty), number)
            after = amended(genesis, amendment, number)
            validators = ValidatorSet(after.validators)
            if (
                len(validators) >= 3
                and sum(each in faulty for each in validators) <= validators.tolerated
            ):
                yield kind, amendment, after
                genesis, number = after, number + 1


def key_for(member: int, address: str) -> Key:
    return key_of(member if key_of(member).address == address else NEW_KEYS + member)


def _changes(
    kind: str, draw: Random, genesis: Genesis, faulty: Collection[int]
) -> tuple[Change, ...]:
    new = len(genesis.members)
    newcomer = Change(f"node-{new}", Role.VALIDATOR, key_of(new).address, 100)
    # Operators mostly remove a validator for a reason.
    going = draw.choice(
        [*genesis.validators, *[each for each in genesis.validators if each in faulty] * 8]
    )
    match kind:
        case "join":
            return (newcomer,)
        case "device joins":
            return (replace(newcomer, role=Role.DEVICE),)
        case "leave":
            return (leaving(genesis, going),)
        case "replace":
            return leaving(genesis, going), newcomer
        case "promote":
            device = draw.choice(sorted({*genesis.present} - {*genesis.validators}))
            return (replace(entry_of(genesis, device), role=Role.VALIDATOR),)
        case "demote":
            return (replace(entry_of(genesis, going), role=Role.DEVICE),)
    return (replace(entry_of(genesis, going), address=key_of(NEW_KEYS + going).address),)
