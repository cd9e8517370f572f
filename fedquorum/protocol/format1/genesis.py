"""Its geneses. They named no protocol, ids or constants, and more rounds took a further genesis."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import Hash
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import RoundState

CONSTANTS = {
    "tier_rates": (4, 2, 1),
    "chance_gain": 100_000_000,
    "forgiven_debt": 2_000_000,
    "loss_divisor": 4,
    "least_cosine_reputation": 1_000_000,
    "tolerated_harm": 700_000_000,
    "tolerated_debt": 5_000_000,
    "tolerated_disruption": 4_000_000_000,
    "stark_stretch": 2_250_000_000,
    "stark_confusion": 1_250_000_000,
    "chance_confusion": 200_000_000,
    "clear_lead": 300_000_000,
    "offences_retained": 800_000_000,
    "overdue_age": 3,
    "longest_in_medians": 2,
    "largest_parameter": 10**5,
    "largest_statistic": 10**15,
    # For the blocks with which such a run goes on under protocol 2.
    "overdue_rounds": 2,
    "leader_failures": 2,
}


class Parent(Struct, frozen=True, forbid_unknown_fields=True):
    genesis: Hash
    block: Hash


class Era(Struct, frozen=True):
    """The rounds whose signatures cover one genesis of the run."""

    hash: Hash
    last_round: int
    start: RoundState
    extends: Parent | None


class _Outline(Struct):
    members: list[dict[str, Any]]
    validators: int
    parts: dict[str, Any]
    rules: dict[str, Any]
    extends: Parent | None = None


def read(documents: Sequence[dict[str, Any]], hashes: Sequence[Hash]) -> tuple[Genesis, list[Era]]:
    """The first genesis in today's form, and an era for it and for each extension."""
    first, eras = None, list[Era]()
    for document, own_hash in zip(documents, hashes, strict=True):
        genesis, parent = _converted(document)
        first = first or genesis
        if eras and (
            structs.replace(genesis, rounds=first.rounds, start=first.start) != first
            or parent is None
            or parent.genesis != eras[-1].hash
            or genesis.rounds <= eras[-1].last_round
        ):
            raise RuleError(f"extension {len(eras)} does not carry on the genesis before it")
        eras.append(Era(own_hash, genesis.rounds, genesis.start, parent))
    assert first
    return first, eras


def _converted(document: dict[str, Any]) -> tuple[Genesis, Parent | None]:
    outline = msgspec.convert(document, _Outline)
    members = [member | {"id": place} for place, member in enumerate(outline.members)]
    present = {key: value for key, value in document.items() if key != "extends"} | {
        "protocol": 1,
        "members": members,
        "validators": list(range(min(outline.validators, len(members) + 1))),
        "parts": outline.parts | {"optimizer": "none"},
        "rules": outline.rules | {"server_rate": 1.0, "compression": "none"},
        "constants": CONSTANTS,
        "invites_all": outline.rules.get("invited") == len(members),
    }
    return msgspec.convert(present, Genesis), outline.extends
