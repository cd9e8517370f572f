"""One member of the network, as a state machine: all its I/O and time come from its host."""

from functools import partial
from itertools import islice, pairwise
from operator import add
from typing import ClassVar

from fedquorum.chain.blocks import Block, Certified, round_of
from fedquorum.chain.execution import Execution
from fedquorum.chain.validity import validate_block
from fedquorum.errors import RuleError
from fedquorum.net.access import Access
from fedquorum.net.messaging import HEIGHT_BOUND
from fedquorum.net.routing import Audience
from fedquorum.net.wire import Status
from fedquorum.node.approvals import send_approvals
from fedquorum.node.context import Context
from fedquorum.node.device import Device
from fedquorum.node.events import Committed, Settled, Traffic
from fedquorum.node.site_test import SiteTest
from fedquorum.node.sync.catchup import Backfill, Catchup, blobs_of
from fedquorum.node.sync.heartbeat import Heartbeat
from fedquorum.node.validator.attendance import Attendance
from fedquorum.node.validator.evaluation import Evaluation
from fedquorum.node.validator.recovery import Recovery
from fedquorum.node.validator.sealing import Sealing
from fedquorum.node.validator.settling import Settling
from fedquorum.node.validator.voting import Validator
from fedquorum.protocol.encoding import decode
from fedquorum.protocol.failure import check_progress
from fedquorum.protocol.messages import Kind, Signed


class Node:
    device_type: ClassVar[type[Device]] = Device
    sealing_type: ClassVar[type[Sealing]] = Sealing
    settling_type: ClassVar[type[Settling]] = Settling
    validator_type: ClassVar[type[Validator]] = Validator
    access_type: ClassVar[type[Access]] = Access

    def __init__(self, context: Context) -> None:
        self.context = context
        self._validates = context.index in context.spec.validators
        self._catchup = Catchup(context)
        self._access = self.access_type(
            context.spec,
            context.blobs,
            context.host.awake,
            context.downloads.is_coming,
            self._catchup.blocks_for,
        )
        self._backfill = Backfill(context, self._access) if self._validates else None
        self._recovery = Recovery(context) if self._validates else None
        self._evaluation = Evaluation(context) if self._validates else None
        self._attendance = Attendance(context) if self._validates else None
        # A party's validator tests every model anyway, and its test data is then the site's.
        is_tested = self._validates and context.options.tests_only_its_site
        self._site_test = None if is_tested else SiteTest(context)
        self._heartbeat = Heartbeat(context, self._status, self._deadline, self._recovery)
        self._device: Device | None = None
        self._validator: Validator | None = None
        self._height = 0
        """The height that the two roles above were made for."""
        self._finished = False
        self._leave_by = float("inf")
        self.done = False
        """Whether the node has the last block of its epoch, and nobody needs it any more."""
        self._history = set() if self._validates else _history_of(context)
        context.after_event = self._advance
        context.downloads.on_arrival = partial(self._blob_arrived, is_upload=False)

    @property
    def goes_on(self) -> bool:
        """Whether its member needs a new node, for the next epoch."""
        context = self.context
        return context.is_outdated and not (context.is_complete or context.has_left)

    def start(self) -> None:
        if budget := self.context.options.budget:
            budget.catch_up(self.context.ledger.store, self.context.spec.genesis.start.invited)
        if self._validates:
            self.context.host.serve(self._access, partial(self._blob_arrived, is_upload=True))
        self._advance()
        self._heartbeat.start()

    def receive(self, data: bytes, is_last: bool = True) -> None:
        """Of messages that wait together, only the last has the node look at what it can do."""
        if message := self.context.messaging.admit(data, self.context.ledger.height):
            self._handle(message)
        if is_last or self._height != self.context.ledger.height:
            self._advance()

    def _handle(self, message: Signed) -> None:
        try:
            self._dispatch(message)
        except RuleError:
            self.context.messaging.dropped["invalid"] += 1

    def _dispatch(self, message: Signed) -> None:
        context, kind = self.context, message.kind
        height = context.ledger.height
        if kind in HEIGHT_BOUND:
            self._catchup.note(message.sender, message.height)
            if message.height == height == self._height:
                self._hand_to_roles(message)
            elif message.height >= height:
                context.messaging.hold(message, height)
        elif kind is Kind.STATUS:
            self._take_status(message)
        elif kind is Kind.BLOCK:
            for certified in self._catchup.next_blocks(message):
                self._commit(certified)
        elif self._validates or self._history:
            self._catchup.send_blocks(message.sender, message.height)

    def _hand_to_roles(self, message: Signed) -> None:
        if message.kind is Kind.RECEIPT:
            if self._device:
                self._device.take_receipt(message)
            return
        if message.kind is Kind.LATE_UPDATE:
            if self._attendance:
                self._attendance.receive(message)
        elif self._validator:
            self._validator.receive(message)

    def _take_status(self, message: Signed) -> None:
        status = decode(message.body, Status)
        self._heartbeat.hear(message, status)
        self._catchup.note(message.sender, message.height)
        if self._sealing and message.height == self._height and status.holding is not None:
            self._sealing.relay(message.sender, set(status.holding))

    @property
    def _sealing(self) -> Sealing | None:
        stage = self._validator and self._validator.stage
        return stage if isinstance(stage, Sealing) else None

    def _blob_arrived(self, blob: str, is_upload: bool) -> None:
        self.context.downloads.cancel(blob)
        if self._sealing and self._height == self.context.ledger.height:
            self._sealing.blob_arrived(blob, is_upload)
        if self._attendance:
            self._attendance.blob_arrived(blob)
        self._advance()

    def _advance(self) -> None:
        """Do all that the last event made possible."""
        context = self.context
        while True:
            if self._height != context.ledger.height:
                self._begin_height()
                for message in context.messaging.release():
                    self._handle(message)
            elif context.to_self:
                self._handle(context.to_self.popleft())
            else:
                for role in (self._device, self._validator):
                    if role:
                        role.poll()
                if self._height == context.ledger.height and not context.to_self:
                    break
        if self._backfill and not self._backfill.done:
            self._backfill.poll()
        # Tests are only for the log, so they wait until the update is handed in.
        has_submitted = bool(self._device and self._device.has_submitted)
        if self._evaluation and (has_submitted or not self._device):
            self._evaluation.poll()
        if self._site_test:
            self._site_test.poll(has_submitted)
        if context.is_over:
            self._wind_down()

    def _begin_height(self) -> None:
        context, ledger = self.context, self.context.ledger
        sealing = self._sealing if self._height == ledger.height - 1 else None
        self._height, self._validator, self._finished = ledger.height, None, False
        context.messaging.budget.blocks = ledger.height
        self._access.begin_height(ledger.height)
        if self._device and not self._device.goes_on():
            self._device = None
        own = self._device.blobs if self._device else set()
        wanted = {*own, *ledger.state.blobs, ledger.state.change}
        if self._attendance and self._backfill and self._evaluation:
            self._attendance.begin_height()
            self._evaluation.begin_height()
            wanted |= self._attendance.blobs | self._backfill.active
            wanted |= {header.update for header in ledger.sealed.values()}
        context.downloads.cancel_all_but(wanted)
        if context.is_over:
            linger = context.timing.network.linger
            self._leave_by = context.host.awake() + linger
            context.later(linger)
            return
        if ledger.sealing:
            send_approvals(context, lambda: not self._backfill or self._backfill.done)
        if ledger.sealing and context.index in ledger.state.invited:
            self._device = self._device or self.device_type(context)
        if self._recovery and self._attendance:
            voting = self._recovery.may_vote(ledger.height)
            stage = (
                self.sealing_type(context)
                if ledger.sealing
                else self.settling_type(context, sealing, self._attendance, self._access, voting)
            )
            self._validator = self.validator_type(context, stage, voting, self._commit)
        elif ledger.sealing:
            # Validators keep the history; a device needs only what it trains from and hands in.
            context.blobs.keep_only(wanted | self._history)

    def _commit(self, certified: Certified, execution: Execution | None = None) -> None:
        context, block = self.context, certified.block
        round_number = round_of(block.height)
        stage = self._validator.stage if self._validator and self._height == block.height else None
        execution = execution or validate_block(context.ledger, block)
        if isinstance(stage, Settling):
            stage.store_model(block)
        change = context.ledger.state.change
        context.ledger.append(certified, execution)
        if change and change != context.ledger.state.change:
            context.blobs.drop(change)
        if block.settlement:
            context.round = context.new_round()
        now = context.host.now()
        if stage and stage.ready_since is not None:
            now = context.record_span(
                round_number, "settle" if block.settlement else "seal", stage.ready_since
            )
        context.host.record(Committed(round_number, block.height, certified.commits[0].view, now))
        self._heartbeat.note_progress()
        if budget := context.options.budget:
            budget.note(block)
        if self._backfill:
            self._backfill.add(block)
        if block.settlement:
            self._end_round(block, is_news=stage is not None)

    def _end_round(self, block: Block, is_news: bool) -> None:
        context = self.context
        if is_news and len(context.spec.validators) < len(context.spec.ids):
            self._catchup.send_blocks(Audience.DEVICES, block.height - 1)
        counts, dropped = context.messaging.take_counts()
        sent, bytes_sent, received, bytes_received = map(
            add, counts, context.host.take_counts(), strict=True
        )
        context.host.record(
            Traffic(round_of(block.height), sent, bytes_sent, received, bytes_received, dropped)
        )
        if is_news or (context.options.standalone and not self._validates):
            context.host.record(Settled.of(block, context.ledger.spec))
        if is_news and block.settlement:
            last = context.options.rounds if context.wants_more else context.ledger.last_round
            limit = min(context.timing.network.barren_limit, last)
            check_progress(context.spec.genesis, block.settlement, limit)

    def _status(self) -> tuple[bool, bool, tuple[bytes, ...] | None]:
        busy = bool(self._validator and self._validator.stage.busy)
        if self._sealing:
            return False, busy, self._sealing.marks
        return self._finished, busy, None

    def _deadline(self) -> float:
        return self._validator.stage.deadline if self._validator else 0.0

    def _wind_down(self) -> None:
        """Serve the others until all have the last block or are gone, or the linger ends."""
        context = self.context
        overdue = context.host.awake() >= self._leave_by
        if self._evaluation and self._evaluation.running:
            return
        has_all = not self._backfill or self._backfill.done
        has_all &= not self._site_test or self._site_test.is_done
        has_all |= self.goes_on or context.has_left
        if not self._finished and (overdue or has_all):
            self._finished = True
            self._heartbeat.announce_end()
            if context.is_complete and not self._validates:
                context.blobs.keep_only({context.ledger.state.model, *self._history})
        members = self._served() if self._validates and not self.goes_on else ()
        done = context.presence.finished_at | {context.index: self._height}
        lagging = [member for member in members if done.get(member, 0) < self._height]
        # Across hosts, a silent member may only be cut off, and nobody would serve it later.
        gone = () if context.options.standalone else context.presence.silent(lagging)
        self.done = self._finished and (overdue or len(gone) == len(lagging))

    def _served(self) -> list[int]:
        """One that leaves may hold the only certificate, which those who stay must get."""
        context, latest = self.context, self.context.ledger.spec
        staying = (member for key, member in context.spec.ids.items() if key in latest.ids)
        return [each for each in staying if context.is_complete or each in context.spec.validators]


def _history_of(context: Context) -> set[str | None]:
    """The blobs that a device has from its time as a validator, which it keeps."""
    steps = pairwise(context.spec.epochs())
    ended = next((new.first_height for new, old in steps if context.index in old.validators), 1)
    blocks = islice(context.ledger.store.blocks(), ended - 1)
    return {blob for certified in blocks for blob in blobs_of(certified.block)}
