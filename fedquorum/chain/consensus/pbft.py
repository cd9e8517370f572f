"""PBFT for one height, in the form that IBFT 2.0 gives it, without I/O or a clock.

Authentic messages and timer events go in, and a `Step` comes out. The caller has one ordering
duty: a step's ballot reaches disk before any of its messages leaves.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from fedquorum.chain.spec import Signer
from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import Natural, Record, decode, encode
from fedquorum.protocol.messages import VOTES, Kind, Signed


class Prepared(Record, frozen=True):
    """A value with a quorum's PREPARE votes of one view: the proof of a VIEW_CHANGE."""

    value: bytes
    prepares: tuple[Signed, ...]


class Claim(Record, frozen=True):
    """The body of a VIEW_CHANGE: the latest value that its sender prepared, if any."""

    view: Natural | None = None
    digest: Annotated[bytes, Meta(max_length=32)] = b""


class Justification(Record, frozen=True):
    """The proof of a PRE_PREPARE: the value, and why the leader may propose it in this view."""

    value: bytes
    view_changes: tuple[Signed, ...] = ()
    prepares: tuple[Signed, ...] = ()


class Ballot(Record, frozen=True):
    """All that a validator must remember so as never to vote against itself."""

    height: Natural
    view: Natural = 0
    sent: tuple[Signed, ...] = ()
    """Its messages of this view."""
    accepted: bytes | None = None
    prepared: Prepared | None = None


@dataclass(frozen=True)
class Proposal:
    value: bytes
    leader: int
    view: int
    was_prepared: bool
    """Whether a quorum prepared it in an earlier view."""


class Verdict(Enum):
    ACCEPT = auto()
    WAIT = auto()
    REFUSE = auto()


@dataclass
class Step:
    ballot: Ballot | None = None
    send: list[Signed] = field(default_factory=list)
    decided: tuple[bytes, tuple[Signed, ...]] | None = None
    """The value and its commit certificate."""
    conflict: tuple[Signed, Signed] | None = None
    """Two different messages that one validator signed for the same step."""


def digest_of(value: bytes) -> bytes:
    return hashlib.sha256(value).digest()


class Consensus:
    def __init__(
        self,
        signer: Signer,
        leaders: Sequence[int],
        ballot: Ballot,
        judge: Callable[[Proposal], Verdict],
        voting: bool = True,
    ) -> None:
        """Take up `ballot.height`. A validator that is not `voting` only watches."""
        self.ballot = ballot
        self._signer = signer
        self._spec = signer.spec
        self._leaders = leaders
        self._judge = judge
        self._voting = voting
        # Only each sender's highest view is kept, which bounds memory whatever liars send.
        self._latest: dict[Kind, dict[int, Signed]] = {kind: {} for kind in VOTES}
        self._proposals: dict[int, Proposal] = {}
        self._refused_view = -1
        self._step = Step()
        self.is_waiting = True
        """Whether `poll` can do anything before the next message or timeout."""
        for message in ballot.sent:
            # Under protocol 1, a liar could get its padding into an honest proposal.
            with suppress(RuleError):
                self._note(message)

    @property
    def view(self) -> int:
        return self.ballot.view

    @property
    def view_is_open(self) -> bool:
        """Whether a quorum has reached this view, so that its timer may run.

        Without that, a validator that is cut off would climb through ever longer views alone.
        """
        changes = self._latest[Kind.VIEW_CHANGE].values()
        return (
            self.view == 0
            or sum(m.view >= self.view for m in changes) >= self._spec.validators.quorum
        )

    @property
    def wants_value(self) -> bool:
        """Whether this validator leads the view and is free to propose a new value."""
        return self._may_propose() and self._highest_prepared(self._view_changes()) is None

    def receive(self, message: Signed) -> Step:
        """Take a validator's authentic message for this height, or raise `RuleError`."""
        known = self._latest[message.kind].get(message.sender)
        if known and known.view >= message.view:
            differs = known.view == message.view and known.body != message.body
            return Step(conflict=(known.bare(), message.bare()) if differs else None)
        self._note(message)
        return self.poll()

    def propose(self, value: bytes) -> Step:
        if self.wants_value:
            self._pre_prepare(Prepared(value, ()))
        return self.poll()

    def time_out(self) -> Step:
        self._enter(self.view + 1)
        return self.poll()

    def poll(self) -> Step:
        """Apply every rule that holds now. Call it when a verdict of WAIT may have changed."""
        self.is_waiting = False
        self._follow_later_views()
        self._prepare()
        if self._may_propose() and (prepared := self._highest_prepared(self._view_changes())):
            self._pre_prepare(prepared)
            self._prepare()
        self._commit()
        self._decide()
        step, self._step = self._step, Step()
        return step

    def _follow_later_views(self) -> None:
        """Join a view that f+1 validators ask for, since one of them is honest."""
        changes, tolerated = self._latest[Kind.VIEW_CHANGE], self._spec.validators.tolerated
        if len(changes) > tolerated:
            view = sorted(message.view for message in changes.values())[-1 - tolerated]
            if view > self.view:
                self._enter(view)

    def _prepare(self) -> None:
        proposal = self._proposals.get(self._leader(self.view))
        if not self._voting or not proposal or proposal.view != self.view:
            return
        if self.ballot.accepted is None and self._refused_view < self.view:
            verdict = self._judge(proposal)
            self.is_waiting = verdict is Verdict.WAIT
            if verdict is Verdict.ACCEPT:
                self.ballot = replace(self.ballot, accepted=proposal.value)
                self._cast(Kind.PREPARE, digest_of(proposal.value))
            elif verdict is Verdict.REFUSE:
                self._refused_view = self.view
                # Only f leaders in a row can be liars. Beyond that the honest disagree, and
                # views that passed at the network's speed would double the timeout without end.
                if self.view < self._spec.validators.tolerated:
                    self._enter(self.view + 1)
                    self.is_waiting = True

    def _commit(self) -> None:
        value = self.ballot.accepted
        if value is None or self._has_sent(Kind.COMMIT):
            return
        digest = digest_of(value)
        if prepares := self._certificate(Kind.PREPARE, self.view, digest):
            self.ballot = replace(self.ballot, prepared=Prepared(value, prepares))
            self._cast(Kind.COMMIT, digest)

    def _decide(self) -> None:
        commits = self._latest[Kind.COMMIT]
        if len(commits) < self._spec.validators.quorum:
            return
        values = [proposal.value for proposal in self._proposals.values()]
        if self.ballot.prepared:
            values.append(self.ballot.prepared.value)
        for value in values:
            digest = digest_of(value)
            for view in sorted({commit.view for commit in commits.values()}):
                if certificate := self._certificate(Kind.COMMIT, view, digest):
                    self._step.decided = value, certificate
                    return

    def _enter(self, view: int) -> None:
        prepared = self.ballot.prepared
        self.ballot = Ballot(self.ballot.height, view, prepared=prepared)
        if prepared:
            claim = Claim(prepared.prepares[0].view, digest_of(prepared.value))
            self._cast(Kind.VIEW_CHANGE, encode(claim), encode(prepared))
        else:
            self._cast(Kind.VIEW_CHANGE, encode(Claim()))

    def _pre_prepare(self, prepared: Prepared) -> None:
        changes = tuple(message.bare() for message in self._view_changes())
        proof = Justification(prepared.value, changes, prepared.prepares)
        self._cast(Kind.PRE_PREPARE, digest_of(prepared.value), encode(proof))

    def _cast(self, kind: Kind, body: bytes, proof: bytes = b"") -> None:
        if self._voting:
            message = self._signer.sign(kind, self.ballot.height, body, self.view, proof)
            self.ballot = self._step.ballot = replace(
                self.ballot, sent=(*self.ballot.sent, message)
            )
            self._step.send.append(message)
            self._note(message)

    def _note(self, message: Signed) -> None:
        if message.kind is Kind.PRE_PREPARE:
            self._note_proposal(message)
        elif message.kind is Kind.VIEW_CHANGE:
            claim = self._claim_of(message)
            if claim.view is not None:
                prepared = decode(message.proof, Prepared)
                self._check_prepared(claim, prepared.value, prepared.prepares)
            elif message.proof:
                raise RuleError("a view change with a proof of nothing")
        self._latest[message.kind][message.sender] = message

    def _note_proposal(self, message: Signed) -> None:
        if message.sender != self._leader(message.view):
            raise RuleError("a proposal from a validator that does not lead the view")
        proof = decode(message.proof, Justification)
        if digest_of(proof.value) != message.body:
            raise RuleError("a proposal whose value is not the signed one")
        claim = None
        if message.view > 0:
            self._spec.check_quorum(
                proof.view_changes, Kind.VIEW_CHANGE, self.ballot.height, message.view
            )
            if highest := self._highest_claim(proof.view_changes):
                claim = self._claim_of(highest)
                self._check_prepared(claim, proof.value, proof.prepares)
        if (proof.view_changes and not message.view) or (proof.prepares and not claim):
            raise RuleError("a proposal with a proof of nothing")
        self._proposals[message.sender] = Proposal(
            proof.value, message.sender, message.view, was_prepared=claim is not None
        )
        if message.view > self.view:
            self._enter(message.view)

    def _check_prepared(self, claim: Claim, value: bytes, prepares: Sequence[Signed]) -> None:
        self._spec.check_quorum(prepares, Kind.PREPARE, self.ballot.height, claim.view or 0)
        if any(
            digest != claim.digest for digest in (digest_of(value), *(m.body for m in prepares))
        ):
            raise RuleError("a prepared certificate for another value")

    def _claim_of(self, view_change: Signed) -> Claim:
        claim = decode(view_change.body, Claim)
        if view_change.view <= (claim.view or 0):
            raise RuleError("a view change that claims a view which has not ended")
        if claim.digest and claim.view is None:
            raise RuleError("a view change that claims a value without a view")
        return claim

    def _highest_claim(self, view_changes: Sequence[Signed]) -> Signed | None:
        """The view change with the latest prepared value, which alone may have been committed."""
        claims = [(self._claim_of(message).view, message) for message in view_changes]
        prepared = [(view, message) for view, message in claims if view is not None]
        return max(prepared, key=lambda pair: pair[0])[1] if prepared else None

    def _highest_prepared(self, view_changes: Sequence[Signed]) -> Prepared | None:
        highest = self._highest_claim(view_changes)
        return decode(highest.proof, Prepared) if highest else None

    def _may_propose(self) -> bool:
        return (
            self._voting
            and self._leader(self.view) == self._signer.index
            and not self._has_sent(Kind.PRE_PREPARE)
            and (self.view == 0 or len(self._view_changes()) >= self._spec.validators.quorum)
        )

    def _view_changes(self) -> list[Signed]:
        changes = sorted(self._latest[Kind.VIEW_CHANGE].items())
        return [message for _, message in changes if message.view == self.view]

    def _certificate(self, kind: Kind, view: int, digest: bytes) -> tuple[Signed, ...]:
        votes = [m for m in self._latest[kind].values() if m.view == view and m.body == digest]
        if len(votes) < self._spec.validators.quorum:
            return ()
        return tuple(sorted(votes, key=lambda vote: vote.sender))

    def _has_sent(self, kind: Kind) -> bool:
        return any(message.kind is kind for message in self.ballot.sent)

    def _leader(self, view: int) -> int:
        return self._leaders[view % len(self._leaders)]
