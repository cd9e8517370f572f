"""A validator's work between a seal and its settlement: measure, attest, aggregate."""

from collections.abc import Sequence

from fedquorum.chain.blocks import Block
from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.node.context import Context
from fedquorum.node.events import Span
from fedquorum.protocol.aggregation import aggregate
from fedquorum.protocol.differences import check_same
from fedquorum.protocol.encoding import decode, encode, hash_of
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation, Figures, Outcome, Settlement
from fedquorum.protocol.work import Sealed

JOURNAL_ENTRY = "attestation"


class Settling:
    def __init__(self, context: Context, arrival: Sequence[int], attesting: bool) -> None:
        self._context = context
        ledger = context.ledger
        self._state, self._sealed, self._height = ledger.state, ledger.sealed, ledger.height
        # After a restart the order of arrival is lost, and member order stands in for it.
        self._arrival = [d for d in dict.fromkeys((*arrival, *self._sealed)) if d in self._sealed]
        self._start = context.host.now()
        self.deadline = self._start + context.timing.network.deadline
        self._attestations: dict[int, Signed] = {}
        self._has_blobs = False
        self._must_measure = attesting
        self._model: tuple[Sequence[Outcome], bytes | None, str | None] | None = None
        self._content: tuple[Sequence[Signed], Settlement] | None = None
        self.busy = False
        """Whether this validator is still measuring."""
        self.ready_since: float | None = None
        saved = ledger.store.load(JOURNAL_ENTRY)
        if saved and (message := decode(saved, Signed)).height == self._height:
            self._must_measure = False
            self._attestations[context.index] = message
            self.resend()

    def receive(self, message: Signed) -> None:
        if message.kind is not Kind.ATTESTATION:
            raise RuleError("a message that belongs to a seal")
        known = self._attestations.get(message.sender)
        if known is None:
            self._context.ledger.figures_of(message, self._context.strategy)
            self._attestations[message.sender] = message
        elif known.body != message.body:
            self._context.report_conflict(known, message)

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
                context.work(self._measure, self._attest)
            else:
                self._attest(dict.fromkeys(context.strategy.figures, ()))
        if self.ready_since is None and len(self._attestations) >= context.spec.validators.quorum:
            self._settle([self._attestations[signer] for signer in sorted(self._attestations)])

    def _measure(self) -> Figures | None:
        context, state = self._context, self._state
        if context.ledger.height != self._height:
            return None
        previous = context.weights(state.previous_model) if state.previous_model else None
        updates = {d: context.weights(header.update) for d, header in self._sealed.items()}
        return context.learner.measure(
            Sealed(state, context.weights(state.model), previous, updates, self._arrival)
        )

    def _attest(self, figures: Figures | None) -> None:
        context = self._context
        self.busy = False
        if figures is None or context.ledger.height != self._height:
            return
        body = encode(Attestation(context.ledger.parent, figures))
        message = context.signer.sign(Kind.ATTESTATION, self._height, body)
        context.ledger.store.save(JOURNAL_ENTRY, encode(message))
        self._attestations[context.index] = message
        self.resend()

    def _settle(self, attestations: Sequence[Signed]) -> Settlement:
        """The first settlement is this validator's own; the leader's usually has the same model."""
        context = self._context
        start = context.host.now()
        settlement = context.ledger.settlement_from(attestations, context.strategy, self._aggregate)
        if self.ready_since is None:
            self._content = attestations, settlement
            context.host.record(Span(self._state.round, "attest", self._start, start))
            self.ready_since = context.record_span(self._state.round, "aggregate", start)
        return settlement

    def _aggregate(self, outcomes: Sequence[Outcome]) -> str | None:
        context = self._context
        if self._model is None or self._model[0] != outcomes:
            model = aggregate(
                context.spec.genesis,
                context.strategy,
                context.weights(self._state.model),
                outcomes,
                lambda device: context.weights(self._sealed[device].update),
            )
            blob = model.to_blob() if model else None
            self._model = outcomes, blob, hash_of(blob) if blob else None
        return self._model[2]

    def content(self) -> tuple[Sequence[Signed], Settlement]:
        assert self._content
        return self._content

    def check(self, block: Block, was_prepared: bool) -> bool:
        """True to prepare the block, False to wait; `RuleError` to refuse it."""
        assert block.settlement
        if not self._has_blobs:
            return False
        members = self._context.spec.genesis.members
        check_same(block.settlement, self._settle(block.messages), members)
        # Whoever prepares a model can serve it.
        self._store_model()
        return True

    def end(self, settlement: Settlement) -> None:
        """Rebuild the model if the block committed without this validator's vote."""
        if self._has_blobs and settlement.following.model not in self._context.blobs:
            self._aggregate(settlement.outcomes)
            self._store_model()
        # Timers and cycles keep this object for many rounds, and with it a whole model.
        self._model = None

    def _store_model(self) -> None:
        if self._model and self._model[1]:
            self._context.blobs.put(self._model[1], self._model[2])
