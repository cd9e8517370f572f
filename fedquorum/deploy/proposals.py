"""Proposals to change the members: making one, seeing those that are open, and approving one.

An approval is a file beside the operator's key. The node signs what that holds, and the other
validators log it, which is how their operators come to see a proposal.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fedquorum.audit.findings import FaultError
from fedquorum.audit.history import device_index
from fedquorum.audit.verify_logs import Logged, proven_offences
from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.store import Store
from fedquorum.deploy.cards import Card, check_broker, read_card
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.deploy.mosquitto import PRESENT
from fedquorum.deploy.same_data import changed_description
from fedquorum.errors import InputError, RuleError
from fedquorum.learning.description import read_description
from fedquorum.net.tls import certificate_in
from fedquorum.node.approvals import MOST_OPEN, check_working
from fedquorum.node.events import Approved, EventReader, Evidence, Silent
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.amendments import (
    Amendment,
    Change,
    Role,
    amended,
    entry_of,
    in_words,
    is_own_leaving,
    leaving,
    member_named,
)
from fedquorum.protocol.genesis import Genesis

Action = Literal["add", "remove", "promote", "demote", "key", "broker"]
DAY = 86_400
WEEK = 7 * DAY


class Proposal(Struct, frozen=True):
    id: str
    change: str
    approved_by: list[str]
    needed: int
    """So many approvals put it in force."""
    expires: str
    notes: list[str]


class Proposals:
    """As one party's folder has them."""

    def __init__(self, run: RunFolder) -> None:
        if not (run.spec.genesis.hosts and run.nodes()):
            raise InputError(
                f"{run.path} is no party's folder of a network across hosts; "
                "on one machine, [[changes]] in the config stages changes of the members"
            )
        self._run, folder = run, run.nodes()[0]
        with Store(folder.chain, read_only=True) as store:
            head = Ledger(run.spec, store)
        self._spec = head.coming or head.spec
        self._genesis, self._round = self._spec.genesis, head.state.round + bool(head.coming)
        self._approvers: defaultdict[Amendment, set[int]] = defaultdict(set)
        self._silent: tuple[int, ...] = ()
        self._offenders: dict[str, int] = {}
        for event in EventReader(folder.events).read():
            self._take(event)
        for name, since in self._offenders.items():
            self._offer_removal(name, since)

    def open(self) -> list[Proposal]:
        return [self._described(each) for each in list(self._approvers) if self._is_open(each)]

    def propose(
        self, keys: KeyFolder, action: Action, subject: str, broker: str | None, days: float
    ) -> Proposal:
        """To propose is to approve. If the same change is open already, that one is approved."""
        if not 0 < days <= 365:
            raise InputError(f"a proposal lasts up to 365 days, not {days:g}")
        changes = (self._change(action, subject, broker),)
        known = (
            each for each in self._approvers if each.changes == changes and self._is_open(each)
        )
        new = Amendment(0, changes, self._round, int(time.time() + days * DAY))
        return self._approve(keys, next(known, new))

    def approve(self, keys: KeyFolder, proposal: str) -> Proposal:
        for amendment in self._approvers:
            if amendment.id == proposal.strip().lower():
                return self._approve(keys, amendment)
        raise InputError(
            f"this node has not heard of a proposal {proposal}; `fedquorum members list` shows "
            "those that are open, while the proposer's node and this one run"
        )

    def _take(self, event: object) -> None:
        match event:
            case Approved(member=member, amendment=amendment):
                self._approvers[amendment].add(member)
            case Silent(members=members):
                self._silent = members
            case Evidence():
                with suppress(FaultError):
                    (offence,) = proven_offences(self._spec, Logged(0, [("", event)]))
                    self._offenders[offence.member] = offence.round

    def _offer_removal(self, name: str, since: int) -> None:
        """All who hold the proof arrive at the same proposal, within a week."""
        member = self._genesis.members[device_index(self._spec, name)]
        changes = (leaving(self._genesis, member.id),)
        is_same_key = self._spec.at(2 * since).genesis.members[member.id].address == member.address
        if is_same_key and not any(
            each.changes == changes and self._is_open(each) for each in self._approvers
        ):
            expires = (int(time.time()) // WEEK + 2) * WEEK
            self._approvers[Amendment(0, changes, member.changed, expires)] = set()

    def _change(self, action: Action, subject: str, broker: str | None) -> Change:
        check_broker(broker)
        if action in ("promote", "broker") and not broker:
            raise InputError(f"{action} needs --broker HOST:PORT, where the others reach it")
        if action in ("add", "remove", "demote", "key") and broker:
            raise InputError(f"{action} takes no --broker; a new key's card has the address")
        if action in ("add", "key"):
            return self._of_card(read_card(Path(subject)), is_new=action == "add")
        now = entry_of(self._genesis, device_index(self._spec, subject))
        if action == "remove":
            return replace(now, role=Role.NONE, broker="")
        if (now.role is Role.VALIDATOR) == (action == "promote"):
            raise InputError(f"{now.name} is {'already a' if now.broker else 'no'} validator")
        return replace(now, role=Role.VALIDATOR if broker else Role.DEVICE, broker=broker or "")

    def _of_card(self, card: Card, is_new: bool) -> Change:
        agreed = read_description(self._run.description())
        if card.setting != self._spec.hash or card.description != agreed:
            cause = changed_description(agreed, card.description) or "it is for another run"
            raise InputError(
                f"the card of {card.name} does not fit the run: {cause}. "
                "Its owner must make it with `fedquorum keygen --genesis DIR`"
            )
        known = member_named(self._genesis, card.name)
        if bool(known) == is_new:
            raise InputError(
                f"the name {card.name} is taken; a member's new key is proposed with `key`"
                if known
                else f"{card.name} is no member; a newcomer is proposed with `add`"
            )
        broker = card.broker or (entry_of(self._genesis, known.id).broker if known else "")
        role = Role.VALIDATOR if broker else Role.DEVICE
        return Change(card.name, role, card.address, card.samples, card.certificate, broker)

    def _approve(self, keys: KeyFolder, amendment: Amendment) -> Proposal:
        own, run_hash = self._spec.ids.get(keys.key.address), self._spec.hash
        if own is None:
            raise InputError(f"the key in {keys.path} is no member's")
        try:
            after = self._after(amendment)
            if not is_own_leaving(self._genesis, amendment, own):
                if own not in self._spec.validators:
                    raise RuleError(f"{self._spec.name(own)} is no validator, so it can only leave")
                check_working(self._genesis, after, self._silent)
        except RuleError as error:
            raise InputError(f"the proposal is refused: {error}") from None
        approved = dict.fromkeys([*filter(self._is_open, keys.approved(run_hash)), amendment])
        if len(approved) > MOST_OPEN:
            raise InputError(f"{MOST_OPEN} proposals that you have approved are still open")
        keys.approve(run_hash, list(approved))
        self._approvers[amendment].add(own)
        return self._described(amendment)

    def _after(self, amendment: Amendment) -> Genesis:
        if amendment.last_round or not amendment.expires:
            raise RuleError("it changes the number of rounds too, or never expires")
        if amendment.expires <= time.time():
            raise RuleError("it has expired")
        for change in amendment.changes:
            try:
                if (
                    certificate_in(change.certificate.encode(), change.address)
                    != change.certificate
                ):
                    raise ValueError("its TLS certificate is padded")
            except ValueError as error:
                raise RuleError(f"for {change.name}, {error}") from None
        return amended(self._genesis, amendment, self._round)

    def _is_open(self, amendment: Amendment) -> bool:
        with suppress(RuleError):
            return bool(self._after(amendment))
        return False

    def _described(self, amendment: Amendment) -> Proposal:
        genesis, validators = self._genesis, self._spec.validators
        alone = [m for m in self._approvers[amendment] if is_own_leaving(genesis, amendment, m)]
        approvers = alone or sorted(self._approvers[amendment].intersection(validators))
        return Proposal(
            amendment.id,
            "; ".join(in_words(genesis, change) for change in amendment.changes),
            list(map(self._spec.name, approvers)),
            1 if alone else validators.quorum,
            datetime.fromtimestamp(min(amendment.expires, 2**37), UTC).strftime(
                "%Y-%m-%d %H:%M UTC"
            ),
            list(self._notes(amendment)),
        )

    def _notes(self, amendment: Amendment) -> Iterator[str]:
        after = self._after(amendment)
        old, new = self._spec.validators, ValidatorSet(after.validators)
        for change in amendment.changes:
            if change.name in self._offenders and change.role is Role.NONE:
                yield f"{change.name} is proven to have signed two conflicting messages."
        if new.tolerated < old.tolerated:
            yield (
                f"It lowers the number of tolerated faulty validators from {old.tolerated} "
                f"to {new.tolerated}."
            )
        if len({*old} - {*self._silent} & {*new}) < new.quorum:
            yield "No block can commit after it until the new validator's node runs."
        yield f"An operator whose broker is Mosquitto must then restart it with -c keys/{PRESENT}."
