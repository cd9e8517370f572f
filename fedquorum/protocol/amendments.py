"""Changes to a running network: more rounds, and members that join, leave or get a new key.

An amendment is in force once a seal block holds a quorum's approvals. Its members count from the
next round on, so both blocks of a round have the same validators.
"""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from fedquorum.config.network import MOST_CHANGES_AT_ONCE, MOST_VALIDATORS, least_kept
from fedquorum.config.section import MOST_DEVICES, MOST_INVITED
from fedquorum.config.settings import Name
from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import Address, Natural, Record, encode, hash_of
from fedquorum.protocol.genesis import NO_ADDRESS, Genesis, Member

LONGEST_CERTIFICATE, LONGEST_BROKER = 1024, 300
MOST_AMENDMENTS = 4096


class Role(IntEnum):
    NONE = 0
    DEVICE = 1
    VALIDATOR = 2


class Change(Record, frozen=True):
    """All that a member is afterwards. A name that no member has gets the next id."""

    name: Name
    role: Role
    address: Address
    samples: Natural
    certificate: Annotated[str, Meta(pattern=rf"\A[\n -~]{{0,{LONGEST_CERTIFICATE}}}\Z")] = ""
    broker: Annotated[str, Meta(pattern=rf"\A[!-~]{{0,{LONGEST_BROKER}}}\Z")] = ""


class Amendment(Record, frozen=True):
    last_round: Natural = 0
    """0 leaves it as it is."""
    changes: Annotated[tuple[Change, ...], Meta(max_length=MOST_CHANGES_AT_ONCE)] = ()
    proposed: Natural = 0
    """In which round. It is void once one of its members has changed since, so it counts once."""
    expires: Natural = 0
    """Unix time from which no honest validator signs it; 0 for never."""

    @property
    def id(self) -> str:
        """Too long for anybody to find another amendment with it."""
        return hash_of(encode(self))[:32]


def entry_of(genesis: Genesis, member: int) -> Change:
    """What the member is now."""
    known, hosts = genesis.members[member], genesis.hosts
    role = Role.VALIDATOR if member in genesis.validators else Role(known.is_present)
    entry = Change(known.name, role, known.address, known.samples)
    if not hosts:
        return entry
    broker = dict(zip(genesis.validators, hosts.brokers, strict=True)).get(member, "")
    return replace(entry, certificate=hosts.certificates[member], broker=broker)


def member_named(genesis: Genesis, name: str) -> Member | None:
    return next((member for member in genesis.members if member.name == name), None)


def leaving(genesis: Genesis, member: int) -> Change:
    return replace(entry_of(genesis, member), role=Role.NONE, broker="")


def is_own_leaving(genesis: Genesis, amendment: Amendment, member: int) -> bool:
    """That needs nobody else's approval."""
    return not amendment.last_round and amendment.changes == (leaving(genesis, member),)


def amended(genesis: Genesis, amendment: Amendment, round_number: int) -> Genesis:
    """With the members of the round after this one, or `RuleError`."""
    changes, hosts = amendment.changes, genesis.hosts
    if amendment.proposed > round_number or len({each.name for each in changes}) < len(changes):
        raise RuleError("it is proposed in a later round, or changes a member twice")
    members, certificates = list(genesis.members), list(hosts.certificates if hosts else ())
    brokers = dict(
        zip(genesis.validators, hosts.brokers if hosts else [""] * len(members), strict=False)
    )
    for change in changes:
        wanted = bool(hosts), bool(hosts) and change.role is Role.VALIDATOR
        if (bool(change.certificate), bool(change.broker)) != wanted:
            raise RuleError("across hosts a member needs a certificate, and a validator a broker")
        if change.address == NO_ADDRESS:
            raise RuleError(f"{change.name} has no key")
        known = member_named(genesis, change.name)
        if known and known.first_round:
            member = _changed(genesis, known, change, amendment.proposed, round_number)
        else:
            member = _joined(genesis, known.id if known else len(members), change, round_number)
        members[member.id : member.id + 1] = [member]
        certificates[member.id : member.id + 1] = [change.certificate]
        brokers.pop(member.id, None)
        brokers |= {member.id: change.broker} if change.role is Role.VALIDATOR else {}
    validators, present = tuple(sorted(brokers)), sum(each.is_present for each in members)
    if not 0 < len(validators) <= MOST_VALIDATORS or len(members) > MOST_DEVICES:
        raise RuleError(f"it leaves {len(validators)} validators among {present} members")
    kept = sum(
        members[d].address == genesis.members[d].address
        for d in brokers.keys() & {*genesis.validators}
    )
    if kept < (needed := least_kept(len(genesis.validators), len(validators))):
        raise RuleError(f"{kept} validators keep their place and key, and {needed} must")
    invited = min(present, MOST_INVITED) if genesis.invites_all else genesis.rules.invited
    try:
        after = replace(
            genesis,
            members=tuple(members),
            validators=validators,
            rules=replace(genesis.rules, invited=invited),
            hosts=hosts
            and replace(
                hosts,
                brokers=tuple(map(brokers.__getitem__, validators)),
                certificates=tuple(certificates),
            ),
        )
        for part in (after.hosts, after):
            if part:
                part.__post_init__()
    except ValueError as error:
        raise RuleError(f"after it, {error}") from None
    return after


def _joined(genesis: Genesis, new_id: int, change: Change, round_number: int) -> Member:
    """Nobody can compare its data with the founders', so it gets the lowest grade."""
    if change.role is Role.NONE:
        raise RuleError(f"{change.name} is no member")
    grade, first = min(each.grade for each in genesis.members if each.first_round), round_number + 1
    return Member(new_id, change.name, change.address, change.samples, grade, first, None, first)


def _changed(
    genesis: Genesis, known: Member, change: Change, proposed: int, round_number: int
) -> Member:
    if not known.is_present:
        raise RuleError(f"{known.name} has left; one that returns needs a new name and key")
    if known.changed > proposed:
        raise RuleError(f"{known.name} has changed since it was proposed")
    if change.samples != known.samples:
        raise RuleError(f"{known.name} has {known.samples} samples, and not {change.samples}")
    if change == entry_of(genesis, known.id):
        raise RuleError(f"it changes nothing about {known.name}")
    has_new_key = change.address != known.address
    return replace(
        known,
        address=change.address,
        last_round=round_number if change.role is Role.NONE else None,
        changed=round_number + 1,
        former_keys=known.former_keys + (known.address,) * has_new_key,
    )


def in_words(genesis: Genesis, change: Change) -> str:
    """`genesis` has the members before it. Whatever it changes is said."""
    known, role = member_named(genesis, change.name), change.role.name.lower()
    at = f" at {change.broker}" if change.broker else ""
    if not (known and known.first_round):
        return (
            f"{change.name} joins as a {role}{at}, "
            f"with {change.samples:,} samples and the key {change.address}"
        )
    if change.role is Role.NONE:
        return f"{change.name} leaves"
    before, parts = entry_of(genesis, known.id), []
    if change.role != before.role:
        parts.append(f"becomes a {role}{at}")
    elif change.broker != before.broker:
        parts.append(f"moves its broker to {change.broker}")
    if change.address != before.address:
        parts.append(f"gets the key {change.address}")
    elif change.certificate != before.certificate:
        parts.append("gets another TLS certificate")
    return f"{change.name} {' and '.join(parts)}"
