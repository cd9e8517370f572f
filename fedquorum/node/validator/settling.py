"""A validator's work between a seal and its settlement: measure, attest, aggregate."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from fedquorum.chain.blocks import Block
from fedquorum.chain.consensus.pbft import Proposal
from fedquorum.chain.ledger import Content
from fedquorum.chain.validity import counted_attestations
from fedquorum.errors import RuleError
from fedquorum.net.access import Access
from fedquorum.net.routing import Audience
from fedquorum.node.context import Context
from fedquorum.node.events import Span
from fedquorum.node.validator.attendance import Attendance
from fedquorum.node.validator.attestations import Attestations
from fedquorum.node.validator.sealing import Sealing
from fedquorum.protocol.encoding import PROTOCOL, decode, encode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation
from fedquorum.protocol.round import Recipe, recipe_of

JOURNAL_ENTRY = f"attestation {PROTOCOL}"


class Settling:
    def __init__(
        self,
        context: Context,
        sealing: Sealing | None,
        attendance: Attendance,
        access: Access,
        attesting: bool,
    ) -> None:
        """`sealing` is that of this round, unless the validator missed it."""
        self._context = context
        self._attendance, self._access = attendance, access
        ledger = context.ledger
        self._state, self._sealed, self._height = ledger.state, ledger.sealed, ledger.height
        # After a restart the order of arrival is lost, and member order stands in for it.
        arrival, self._overdue = (sealing.arrival, sealing.overdue) if sealing else ([], [])
        self._arrival = [d for d in dict.fromkeys((*arrival, *self._sealed)) if d in self._sealed]
        self._start = context.host.now()
        self._aggregating_since: float | None = None
        self._round, self._amended = context.round, ledger.amended
        self._recipes: dict[tuple[Signed, ...], Recipe] = {}
        self._finite: dict[Recipe, bool | None] = {}
        self.deadline = context.host.awake() + context.timing.network.deadline
        self._attestations = Attestations(context)
        self._has_blobs = False
        self._must_measure = attesting
        self._chosen: tuple[Signed, ...] = ()
        """The attestations that this validator would propose."""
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
        """Whether this validator is still fetching, measuring or aggregating."""
        return not self._has_blobs or self._measuring or None in self._finite.values()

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
            self._has_blobs = context.obtain(self._state.blobs) & context.obtain_updates(updates)
            if not self._has_blobs:
                return
        if self._must_measure:
            self._must_measure = False
            if self._round.needs_measuring(self._sealed):
                self._measuring = True
                context.work(self._measure, self._attest)
            else:
                self._attest(self._measure())
        if not self._chosen and self._attestations.is_complete:
            self._begin_aggregating()
            self._chosen = tuple(each for _, each in sorted(self._attestations.held.items()))
        if self.ready_since is None and self._chosen and self._is_finite(self._chosen) is not None:
            self._become_ready()

    def _measure(self) -> Attestation | None:
        if self._context.ledger.height != self._height:
            return None
        return self._round.measure(self._context.learner, self._sealed, self._arrival)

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
        settlement = self._round.settle(
            self._sealed, _decoded(attestations), vetoed=vetoed, amended=self._amended
        )
        return Content(attestations, settlement)

    def content(self) -> Content:
        return self.content_of(self._chosen, vetoed=False in self._finite.values())

    def _is_finite(self, attestations: tuple[Signed, ...]) -> bool | None:
        """Whether their model answers finitely on this validator's data; None until it is made."""
        context = self._context
        if attestations not in self._recipes:
            decided = self._round.decide(
                self._sealed, _decoded(attestations), amended=self._amended
            )
            self._recipes[attestations] = recipe_of(decided)
        if not (recipe := self._recipes[attestations])[0]:
            return True

        def make_and_try() -> bool:
            model = self._round.aggregate(self._sealed, recipe).model
            is_moot = model == self._state.model or context.ledger.height != self._height
            return is_moot or context.learner.answers_finitely(context.weights(model))

        if recipe not in self._finite:
            self._finite[recipe] = None
            context.work(make_and_try, partial(self._finite.__setitem__, recipe))
        return self._finite[recipe]

    def can_judge(self, block: Block, was_prepared: bool) -> bool:
        """The model is made beforehand, or this node would fall silent while a large one is."""
        if not self._has_blobs:
            return False
        self._begin_aggregating()
        assert block.settlement
        if block.messages not in self._recipes:
            counted_attestations(self._context.ledger, self._round, block)
        return block.settlement.vetoed or self._is_finite(block.messages) is not None

    def accepts(self, block: Block, proposal: Proposal) -> bool:
        """Whether to prepare a valid block yet; `RuleError` to refuse it.

        Validators with data of their own can differ on whether a model is finite. Once more views
        have failed than liars can cause, they take a veto on trust, and any quorum's
        attestations, so that the chain goes on.
        """
        assert block.settlement
        vetoed = block.settlement.vetoed
        is_late = proposal.view > self._context.spec.validators.tolerated
        if not (proposal.was_prepared or is_late or self._attestations.is_fair(block)):
            return False
        is_trusted = vetoed and is_late
        if not (proposal.was_prepared or is_trusted):
            if (finite := self._is_finite(block.messages)) is None:
                return False
            if finite and vetoed:
                raise RuleError("it drops a model that is finite")
            if not (finite or vetoed):
                raise RuleError("its model gives NaN or infinity on the validation data")
            if self.ready_since is None:
                self._chosen = block.messages
                self._become_ready()
        # Devices may hear of the commit before this validator does.
        self._access.publish(block.settlement.following)
        return True

    def store_model(self, block: Block) -> None:
        """It is rebuilt if the block committed without this validator's vote."""
        context, settlement = self._context, block.settlement
        assert settlement
        missing = [blob for blob in settlement.following.blobs if blob not in context.blobs]
        if self._has_blobs and missing:
            context.make(
                missing, partial(self._round.aggregate, self._sealed, recipe_of(settlement))
            )


def _decoded(attestations: Sequence[Signed]) -> list[Attestation]:
    return [decode(message.body, Attestation) for message in attestations]
