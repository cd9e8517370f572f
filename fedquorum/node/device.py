"""A device's part of one round: get the model, train within its share, and hand the update in."""

import math
from contextlib import suppress

from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.net.throttle import Throttle, rate_of
from fedquorum.node.context import Context
from fedquorum.node.events import Span, Submitted
from fedquorum.protocol.encoding import Record, decode, encode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import UpdateHeader
from fedquorum.protocol.round import submission
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Trained

JOURNAL_ENTRY = "submission"
LONGEST_PAUSE = 0.25


class Submission(Record, frozen=True):
    """Stored before the header leaves, so that a restart resends and never trains again."""

    header: Signed
    kept: bytes | None


class _TooLateError(Exception):
    """The round was sealed while this device was still training."""


class Device:
    """One that the validators no longer wait for goes on after the seal.

    Its update then comes too late to count, but shows that it is worth waiting for again.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._round = context.new_round()
        self._state = context.ledger.state
        self._height = context.ledger.height
        self._since = context.host.now()
        self._started = self._is_uploading = False
        self._header: Signed | None = None
        self._receipts: set[int] = set()
        self._goes_on_until = -math.inf
        if context.index in context.unawaited:
            self._goes_on_until = context.host.awake() + context.deadline_seconds()
        saved = context.ledger.store.load(JOURNAL_ENTRY)
        self._last = decode(saved, Submission) if saved else None
        if self._last and self._last.header.height == self._height:
            self._started = True
            self._upload(self._last.header)

    @property
    def blobs(self) -> set[str]:
        """The model that it trains from, and its update."""
        own = [decode(self._header.body, UpdateHeader).update] if self._header else []
        return {self._state.model, *own}

    @property
    def has_submitted(self) -> bool:
        return self._header is not None

    @property
    def _is_late(self) -> bool:
        return self._context.ledger.height != self._height

    @property
    def _is_wanted(self) -> bool:
        return not self._is_late or self._context.host.awake() < self._goes_on_until

    def poll(self) -> None:
        context = self._context
        if not self._started and (assignment := self._assignment()):
            self._started = True
            if not self._is_late:
                context.record_span(self._state.round, "download", self._since)
            context.work(lambda: self._train(assignment), self._submit)

    def _assignment(self) -> Assignment | None:
        """None until the model is here."""
        if not self._context.obtain([self._state.model]):
            return None
        last = self._last
        return self._round.assignment(Weights.from_blob(last.kept) if last and last.kept else None)

    def _train(self, assignment: Assignment) -> tuple[Trained, Span] | None:
        context, state = self._context, self._state
        host, start = context.host, context.host.now()
        pool = context.spec.genesis.resources.compute_pool
        throttle = Throttle(rate_of(pool, state.compute_shares[context.index]), start)

        def pace(samples: int) -> None:
            delay = throttle.delay(samples, host.now())
            while self._is_wanted:
                if delay <= 0:
                    return
                host.sleep(min(delay, LONGEST_PAUSE))
                delay -= LONGEST_PAUSE
            raise _TooLateError

        with suppress(_TooLateError):
            pace(0)
            trained = context.learner.train(assignment, pace)
            return trained, Span(state.round, "train", start, host.now(), throttle.waited)
        return None

    def _submit(self, result: tuple[Trained, Span] | None) -> None:
        context, state = self._context, self._state
        if result is None or not self._is_wanted:
            return
        trained, span = result
        header, blob = submission(state, trained)
        context.blobs.put(blob, header.update)
        message = context.signer.sign(Kind.UPDATE, self._height, encode(header))
        if self._is_late:
            self._header = message
            self._offer_late()
            return
        self._since = span.end
        context.host.record(span)
        context.host.record(Submitted(state.round, {"loss": trained.loss, **trained.metrics}))
        kept = trained.kept.to_blob() if trained.kept else None
        context.ledger.store.save(JOURNAL_ENTRY, encode(Submission(message, kept)))
        self._upload(message)

    def _upload(self, message: Signed) -> None:
        context = self._context
        self._header, self._is_uploading = message, True
        header = decode(message.body, UpdateHeader)
        context.to_self.append(message)
        context.messaging.forward(Audience.VALIDATORS, message)
        if header.size == context.blob_size and header.update in context.blobs:
            pool = context.spec.genesis.resources.bandwidth_pool
            rate = rate_of(pool, self._state.bandwidth_shares[context.index])
            context.transfers.upload(header.update, self._height, rate, via=context.index)
        context.later(context.timing.retry, lambda: self._try_next_broker(1))

    def _try_next_broker(self, attempt: int) -> None:
        """A validator that gets the header this way fetches the blob, and signs a receipt."""
        context = self._context
        if self._header and not self._is_received:
            brokers = context.spec.validators.starting_at(context.index)
            broker = brokers[attempt % len(brokers)]
            context.messaging.forward(Audience.VALIDATORS, self._header, via=broker)
            context.later(
                context.timing.backoff(attempt), lambda: self._try_next_broker(attempt + 1)
            )

    @property
    def _is_received(self) -> bool:
        return len(self._receipts) > self._context.spec.validators.tolerated

    def take_receipt(self, message: Signed) -> None:
        if not self._header or self._is_received or self._is_late:
            return
        if message.body != receipt_for(self._header):
            raise RuleError("a receipt for another update")
        self._receipts.add(message.sender)
        if self._is_received:
            self._record_upload()

    def goes_on(self) -> bool:
        """Call it at each later height, until it says no."""
        context = self._context
        if self._is_uploading and not self._is_received:
            self._record_upload()
        self._is_uploading = False
        context.transfers.end_upload()
        awaited = context.index not in context.unawaited
        if awaited or context.index in context.ledger.sealed or context.is_over:
            self._goes_on_until = -math.inf
        if self._is_wanted:
            self._offer_late()
        return self._is_wanted

    def _offer_late(self) -> None:
        if self._header:
            context = self._context
            offer = Kind.LATE_UPDATE, context.ledger.height, self._header.body
            context.to_self.append(context.messaging.send(Audience.VALIDATORS, *offer))

    def _record_upload(self) -> None:
        context = self._context
        end = context.host.now()
        throttled = min(context.transfers.throttled, end - self._since)
        context.host.record(Span(self._state.round, "upload", self._since, end, throttled))


def receipt_for(header: Signed) -> bytes:
    """The body of a receipt: it names the sender as well, since two updates can be equal."""
    return encode((header.sender, header.body))
