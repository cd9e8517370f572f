"""A validator's work between a seal and its settlement: measure, attest, aggregate."""

from collections.abc import Sequence
from functools import partial

from fedquorum.chain.blocks import Block
from fedquorum.chain.ledger import Content
from fedquorum.chain.validity import check_attestation
from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.node.context import Context
from fedquorum.node.events import Span
from fedquorum.node.validator.attendance import Attendance
from fedquorum.node.validator.sealing import Sealing
from fedquorum.protocol.encoding import PROTOCOL, decode, encode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation, Figures
from fedquorum.protocol.round import Round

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
        self._start = self._judging_since = context.host.now()
        self.deadline = context.host.awake() + context.timing.network.deadline
        self._attestations: dict[int, Signed] = {}
        self._has_blobs = False
        self._must_measure = attesting
        self._content: Content | None = None
        self.has_sent = True
        self.busy = False
        """Whether this validator is still measuring."""
        self.ready_since: float | None = None
        saved = ledger.store.load(JOURNAL_ENTRY)
        if saved and (message := decode(saved, Signed)).height == self._height:
            self._must_measure = False
            self._attestations[context.index] = message
            self.resend()

    def receive(self, message: Signed) -> None:
        context = self._context
        if message.kind is not Kind.ATTESTATION:
            raise RuleError("a message that belongs to a seal")
        known = self._attestations.get(message.sender)
        if known and known.body == message.body:
            return
        attestation = decode(message.body, Attestation)
        if known:
            context.report_conflict(known, message)
        else:
            check_attestation(context.ledger, context.round, message.sender, attestation)
            self._attestations[message.sender] = message

    def resend(self) -> None:
        if own := self._attestations.get(self._context.index):
            self._context.messaging.forward(Audience.VALIDATORS, own)

    def poll(self) -> None:
        context, state = self._context, self._state
        if not self._has_blobs:
            updates = (header.update for header in self._sealed.values())
            self._has_blobs = context.obtain((state.model, state.previous_model, *updates))
            if not self._has_blobs:
                return
        if self._must_measure:
            self._must_measure = False
            if self._sealed and context.strategy.figures:
                self.busy = True
                context.work(partial(self._measure, context.new_round()), self._attest)
            else:
                self._attest(dict.fromkeys(context.strategy.figures, ()))
        if self.ready_since is None and len(self._attestations) >= context.spec.validators.quorum:
            start = context.host.now()
            self._content = self.content_of(
                [each for _, each in sorted(self._attestations.items())]
            )
            self._become_ready(start)

    def _measure(self, this: Round) -> Figures | None:
        if self._context.ledger.height != self._height:
            return None
        return self._context.learner.measure(this.sealed(self._sealed, self._arrival))

    def _attest(self, figures: Figures | None) -> None:
        context, seen = self._context, self._attendance
        self.busy = False
        if figures is None or context.ledger.height != self._height:
            return
        members = map(tuple, (self._overdue, sorted(seen.delivered), seen.active))
        body = encode(Attestation(context.ledger.parent, figures, *members))
        message = context.signer.sign(Kind.ATTESTATION, self._height, body)
        context.ledger.store.save(JOURNAL_ENTRY, encode(message))
        self._attestations[context.index] = message
        self.resend()

    def _become_ready(self, aggregating_since: float) -> None:
        context, number = self._context, self._state.round
        context.host.record(Span(number, "attest", self._start, aggregating_since))
        self.ready_since = context.record_span(number, "aggregate", aggregating_since)

    def content_of(self, attestations: Sequence[Signed]) -> Content:
        decoded = [decode(message.body, Attestation) for message in attestations]
        return Content(attestations, self._context.round.settle(self._sealed, decoded))

    def content(self) -> Content:
        assert self._content
        return self._content

    def can_judge(self, block: Block, was_prepared: bool) -> bool:
        self._judging_since = self._context.host.now()
        return self._has_blobs

    def accept(self, block: Block) -> None:
        """The block is valid. Whoever prepares a model can serve it."""
        # Under protocol 1, attestations had another form, which no new block may hold.
        if self.ready_since is None and block.protocol == PROTOCOL:
            self._content = Content(block.messages, block.settlement)
            self._become_ready(self._judging_since)
        self.store_model(block)

    def store_model(self, block: Block) -> None:
        """It is rebuilt if the block committed without this validator's vote."""
        context, settlement = self._context, block.settlement
        assert settlement
        if self._has_blobs and settlement.following.model not in context.blobs:
            model = context.round.model(self._sealed, settlement.outcomes)
            if model:
                context.blobs.put(model.blob, model.hash)
