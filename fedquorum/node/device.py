"""A device's part of one round: get the model, train within its share, and hand the update in."""

import math
from contextlib import suppress
from typing import NamedTuple

from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.net.throttle import Throttle, rate_of
from fedquorum.net.upload import Upload
from fedquorum.node.context import Context
from fedquorum.node.events import Rejected, Span, Submitted
from fedquorum.protocol.encoding import Record, decode, encode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import UpdateHeader
from fedquorum.protocol.round import SPENT, abstention, is_spent, submission
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Metrics

JOURNAL_ENTRY = "submission"
LONGEST_PAUSE = 0.25


class Submission(Record, frozen=True):
    """Stored before the header leaves, so that a restart resends and never trains again."""

    header: Signed
    kept: bytes | None


class _Result(NamedTuple):
    header: UpdateHeader
    kept: bytes | None
    metrics: Metrics
    span: Span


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
        self._upload: Upload | None = None
        self._receipts: set[int] = set()
        self._goes_on_until = -math.inf
        if context.index in context.unawaited:
            self._goes_on_until = context.host.awake() + context.deadline_seconds()
        saved = context.ledger.store.load(JOURNAL_ENTRY)
        self._last = decode(saved, Submission) if saved else None
        if self._last and self._last.header.height == self._height:
            self._started = True
            self._hand_in(self._last.header)

    @property
    def blobs(self) -> set[str]:
        """The model that it trains from, and its update."""
        own = [UpdateHeader.of(self._header.body).update] if self._header else []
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
        if not self._started and (budget := context.options.budget):
            # A second update for a round would cost budget, and count as double signing.
            self._started = budget.charged.last_round >= self._state.round
            if not self._started and is_spent(context.spec.genesis, budget.charged.trainings):
                self._started = True
                self._hand_in(
                    context.signer.sign(Kind.UPDATE, self._height, encode(abstention(self._state)))
                )
                context.host.record(Rejected(self._state.round, context.index, SPENT))
        if not self._started and (assignment := self._assignment()):
            self._started = True
            if not self._is_late:
                context.record_span(self._state.round, "download", self._since)
            context.work(lambda: self._train(assignment), self._submit)

    def _assignment(self) -> Assignment | None:
        """None until the model is here."""
        if not self._context.obtain([self._state.model]):
            return None
        last, budget = self._last, self._context.options.budget
        kept = Weights.from_blob(last.kept) if last and last.kept else None
        return self._round.assignment(kept, budget.charged.trainings if budget else 0)

    def _train(self, assignment: Assignment) -> _Result | None:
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
            span = Span(state.round, "train", start, host.now(), throttle.waited)
            header, blob = submission(context.spec.genesis, assignment, trained)
            if budget := context.options.budget:
                # A training that began before this one ended may have been charged meanwhile.
                if budget.charged.trainings != assignment.trainings:
                    return None
                budget.charge(state.round)
            context.blobs.put(blob, header.update)
            kept = trained.kept.to_blob() if trained.kept else None
            return _Result(header, kept, trained.logged, span)
        return None

    def _submit(self, result: _Result | None) -> None:
        context = self._context
        if result is None or not self._is_wanted:
            return
        message = context.signer.sign(Kind.UPDATE, self._height, encode(result.header))
        if self._is_late:
            self._header = message
            self._start_uploading()
            self._offer_late()
            return
        self._since = result.span.end
        context.host.record(result.span)
        context.host.record(Submitted(self._state.round, {**result.metrics}))
        context.ledger.store.save(JOURNAL_ENTRY, encode(Submission(message, result.kept)))
        self._hand_in(message)

    @property
    def _rate(self) -> float:
        pool = self._context.spec.genesis.resources.bandwidth_pool
        return rate_of(pool, self._state.bandwidth_shares[self._context.index])

    def _hand_in(self, message: Signed) -> None:
        context = self._context
        self._header, self._is_uploading = message, True
        # The others fetch a validator's update from it, so it waits out its share beforehand.
        if context.index in context.spec.validators and self._rate < math.inf:
            context.later(context.spec.sizes.update / self._rate, self._announce)
        else:
            self._announce()

    def _announce(self) -> None:
        context = self._context
        assert self._header
        context.to_self.append(self._header)
        context.messaging.forward(Audience.VALIDATORS, self._header)
        self._start_uploading()
        context.later(context.receipts_due, lambda: self._try_next_broker(1))

    def _start_uploading(self) -> None:
        context, host, due = self._context, self._context.host, self._context.receipts_due

        def backoff(attempt: int) -> float:
            return max(due, context.timing.backoff(attempt))

        assert self._header
        header = UpdateHeader.of(self._header.body)
        if header.size == context.spec.sizes.update and header.update in context.blobs:
            way = host, backoff, context.upload_patience, context.other_validators()
            self._upload = Upload(*way, header.update, header.size, self._rate)
            if context.index in context.spec.validators:
                host.later(due, self._upload.start)
            else:
                self._upload.start()

    def _stop_uploading(self) -> None:
        if self._upload:
            self._upload.stop()

    def _try_next_broker(self, attempt: int) -> None:
        """A validator that has the update answers a repeated header with a receipt."""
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
            self._stop_uploading()

    def goes_on(self) -> bool:
        """Call it at each later height, until it says no."""
        context = self._context
        if self._is_uploading and not self._is_received:
            self._record_upload()
        self._is_uploading = False
        awaited = context.index not in context.unawaited
        if awaited or context.index in context.ledger.sealed or context.is_over:
            self._goes_on_until = -math.inf
        if goes_on := self._is_wanted:
            self._offer_late()
        else:
            self._stop_uploading()
        return goes_on

    def _offer_late(self) -> None:
        if self._header:
            context = self._context
            offer = Kind.LATE_UPDATE, context.ledger.height, self._header.body
            context.to_self.append(context.messaging.send(Audience.VALIDATORS, *offer))

    def _record_upload(self) -> None:
        context = self._context
        end, timing = context.host.now(), context.timing
        context.receipts_due = max(timing.retry, min(2 * (end - self._since), timing.grace))
        throttled = min(context.spec.sizes.update / self._rate, end - self._since)
        context.host.record(Span(self._state.round, "upload", self._since, end, throttled))


def receipt_for(header: Signed) -> bytes:
    """The body of a receipt: it names the sender as well, since two updates can be equal."""
    return encode((header.sender, header.body))
