"""A validator's work between a seal and its settlement: measure, attest, aggregate."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from fedquorum.chain.blocks import Block
from fedquorum.chain.consensus.pbft import Proposal
from fedquorum.chain.ledger import Content
from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.node.context import Context
from fedquorum.node.events import Span
from fedquorum.node.validator.attendance import Attendance
from fedquorum.node.validator.attestations import Attestations
from fedquorum.node.validator.sealing import Sealing
from fedquorum.protocol.encoding import PROTOCOL, decode, encode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation
from fedquorum.protocol.round import Round
from fedquorum.protocol.weights import Weights

JOURNAL_ENTRY = f"attestation {PROTOCOL}"


class Settling:
    def __init__(
        self, context: Context, sealing: Sealing | None, attendance: Attendance, attesting: bool
    ) -> None:
        """`sealing` is that of this round, unless the validator missed it."""
        self._context = context
        self._attendance = attendance
        ledger = context.ledger
        self._state, self._sealed, self._height = ledger.state, ledger.sealed, ledger.height
        # After a restart the order of arrival is lost, and member order stands in for it.
        arrival, self._overdue = (sealing.arrival, sealing.overdue) if sealing else ([], [])
        self._arrival = [d for d in dict.fromkeys((*arrival, *self._sealed)) if d in self._sealed]
        self._start = context.host.now()
        self._aggregating_since: float | None = None
        self._finite: dict[str, bool | None] = {self._state.model: True}
        self.deadline = context.host.awake() + context.timing.network.deadline
        self._attestations = Attestations(context)
        self._has_blobs = False
        self._must_measure = attesting
        self._content: Content | None = None
        self.has_sent = True
        self._measuring = False
        self.ready_since: float | None = None
        saved = ledger.store.load(JOURNAL_ENTRY)
        if saved and (message := decode(saved, Signed)).height == self._height:
            self._must_measure = False
            self._attestations.receive(message)
            self.resend()

    @property
    def busy(self) -> bool:
        """Whether this validator is still at work on its validation data."""
        return self._measuring or None in self._finite.values()

    def receive(self, message: Signed) -> None:
        if message.kind is not Kind.ATTESTATION:
            raise RuleError("a message that belongs to a seal")
        self._attestations.receive(message)

    def resend(self) -> None:
        if own := self._attestations.held.get(self._context.index):
            self._context.messaging.forward(Audience.VALIDATORS, own)

    def poll(self) -> None:
        context = self._context
        if not self._has_blobs:
            updates = (header.update for header in self._sealed.values())
            self._has_blobs = context.obtain((*self._state.blobs, *updates))
            if not self._has_blobs:
                return
        if self._must_measure:
            self._must_measure, measure = False, partial(self._measure, context.new_round())
            if context.round.needs_measuring(self._sealed):
                self._measuring = True
                context.work(measure, self._attest)
            else:
                self._attest(measure())
        if self._content is None and self._attestations.is_complete:
            self._begin_aggregating()
            self._content = self.content_of(
                [each for _, each in sorted(self._attestations.held.items())]
            )
        if (
            self.ready_since is None
            and self._content
            and self._is_finite(self._content) is not None
        ):
            self._become_ready()

    def _measure(self, this: Round) -> Attestation | None:
        if self._context.ledger.height != self._height:
            return None
        return this.measure(self._context.learner, self._sealed, self._arrival)

    def _attest(self, found: Attestation | None) -> None:
        context, seen = self._context, self._attendance
        self._measuring = False
        if found is None or context.ledger.height != self._height:
            return
        attestation = replace(
            found,
            seal=context.ledger.parent,
            overdue=tuple(self._overdue),
            delivered=tuple(sorted(seen.delivered)),
            active=tuple(seen.active),
        )
        message = context.signer.sign(Kind.ATTESTATION, self._height, encode(attestation))
        context.ledger.store.save(JOURNAL_ENTRY, encode(message))
        self._attestations.receive(message)
        self.resend()

    def _begin_aggregating(self) -> None:
        if self._aggregating_since is None:
            self._aggregating_since = self._context.host.now()

    def _become_ready(self) -> None:
        context, number, since = self._context, self._state.round, self._aggregating_since
        assert since is not None
        context.host.record(Span(number, "attest", self._start, since))
        self.ready_since = context.record_span(number, "aggregate", since)

    def content_of(self, attestations: Sequence[Signed], vetoed: bool = False) -> Content:
        decoded = [decode(message.body, Attestation) for message in attestations]
        return Content(
            attestations, self._context.round.settle(self._sealed, decoded, vetoed=vetoed)
        )

    def content(self) -> Content:
        assert self._content
        if False in self._finite.values():
            return self.content_of(self._content.messages, vetoed=True)
        return self._content

    def _is_finite(self, content: Content) -> bool | None:
        """Whether its model answers finitely on this validator's data; None while that is tried."""
        assert content.settlement
        context, model = self._context, content.settlement.following.model
        if model not in self._finite:
            made = context.round.aggregate(self._sealed, content.settlement)
            assert made
            self._finite[model], blob = None, made.blobs[model]
            context.work(
                lambda: context.learner.answers_finitely(Weights.from_blob(blob)),
                partial(self._finite.__setitem__, model),
            )
        return self._finite[model]

    def can_judge(self, block: Block, was_prepared: bool) -> bool:
        if self._has_blobs:
            self._begin_aggregating()
        return self._has_blobs

    def accepts(self, block: Block, proposal: Proposal) -> bool:
        """Whether to prepare a valid block yet; `RuleError` to refuse it.

        Validators with data of their own can differ on whether a model is finite. Once more views
        have failed than liars can cause, they take a veto on trust, and any quorum's
        attestations, so that the chain goes on.
        """
        assert block.settlement
        vetoed = block.settlement.vetoed
        content = Content(block.messages, block.settlement)
        is_late = proposal.view > self._context.spec.validators.tolerated
        if not (proposal.was_prepared or is_late or self._attestations.is_fair(block)):
            return False
        is_trusted = vetoed and is_late
        if not (proposal.was_prepared or is_trusted):
            content = self.content_of(block.messages) if vetoed else content
            if (finite := self._is_finite(content)) is None:
                return False
            if finite and vetoed:
                raise RuleError("it drops a model that is finite")
            if not (finite or vetoed):
                raise RuleError("its model gives NaN or infinity on the validation data")
            if self.ready_since is None:
                self._content = content
                self._become_ready()
        # Whoever prepares a model can serve it.
        self.store_model(block)
        return True

    def store_model(self, block: Block) -> None:
        """It is rebuilt if the block committed without this validator's vote."""
        context, settlement = self._context, block.settlement
        assert settlement
        if self._has_blobs and any(
            blob not in context.blobs for blob in settlement.following.blobs
        ):
            made = context.round.aggregate(self._sealed, settlement)
            for name, blob in made.blobs.items() if made else ():
                context.blobs.put(blob, name)
