"""A validator's view of which updates a round has, and so of which seals are fair."""

import hashlib
from collections.abc import Collection
from functools import lru_cache

from fedquorum.chain.blocks import Block
from fedquorum.chain.consensus.pbft import Proposal
from fedquorum.chain.ledger import Content
from fedquorum.chain.validity import sealed_headers
from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.node.context import Context
from fedquorum.node.device import receipt_for
from fedquorum.node.events import Rejected
from fedquorum.node.validator.approvals import Approvals
from fedquorum.protocol.limits import HEADERS_PER_DEVICE, MARK_BYTES
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import UpdateHeader


class Sealing:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._state = state = context.ledger.state
        self._height = context.ledger.height
        self._start, self._awake_at_start = context.host.now(), context.host.awake()
        self.deadline = self._awake_at_start + context.deadline_seconds()
        self._approvals = Approvals(context)
        self._wake_at = float("inf")
        self._headers: dict[int, list[Signed]] = {}
        self._heard_at: dict[int, float] = {}
        self._receipt_at: dict[int, float] = {}
        self._awaiting_blob: dict[str, list[Signed]] = {}
        self._held: dict[int, Signed] = {}
        # Without anybody to wait for, rounds would pass empty at the network's speed.
        self._outstanding = set(state.invited) - context.unawaited or set(state.invited)
        self._required: set[int] = set()
        """The devices that no seal may omit."""
        self._disgraced: set[int] = set()
        """Those that signed two updates or a malformed one: validators may disagree on them."""
        self.busy = True
        """Whether this validator is still collecting."""
        self.ready_since: float | None = None

    @property
    def has_sent(self) -> bool:
        return self._approvals.own is not None

    @property
    def overdue(self) -> list[int]:
        """The devices that kept this validator waiting in vain, by showing signs of life."""
        context = self._context
        network, now = context.timing.network, context.host.awake()
        long = self._awake_at_start + min(network.silence, network.deadline) / 2
        waiting = self._outstanding - context.ledger.sealed.keys()
        return [
            device for device in sorted(waiting) if min(context.presence.due(device), now) > long
        ]

    @property
    def arrival(self) -> list[int]:
        return list(self._headers)

    @property
    def marks(self) -> tuple[bytes, ...]:
        return tuple(_mark(message) for known in self._headers.values() for message in known)

    def receive(self, message: Signed) -> None:
        if message.kind is Kind.APPROVAL:
            self._approvals.receive(message)
            return
        if message.kind is not Kind.UPDATE:
            raise RuleError("a message that belongs to a settlement")
        context, device, now = self._context, message.sender, self._context.host.awake()
        header = context.header_of(message)
        self._heard_at.setdefault(device, now)
        known = self._headers.setdefault(device, [])
        if any(message.body == other.body for other in known):
            # A device repeats its header if it lacks receipts, but many peers may relay it at once.
            is_held = device in self._held and self._held[device].body == message.body
            if is_held and now >= self._receipt_at[device] + context.timing.retry / 2:
                self._sign_receipt(message)
            return
        if len(known) == HEADERS_PER_DEVICE:
            return
        if known:
            context.report_conflict(known[0], message)
            self._disgrace(device)
        known.append(message)
        if self._can_check(header):
            self._take(message, header)
        else:
            self._awaiting_blob.setdefault(header.update, []).append(message)
            # One peer first, which spares the device's bandwidth share, and then the device.
            sources = [other for other in context.other_validators() if other != device]
            sources[1:1] = [device] if device != context.index else []
            context.transfers.want(header.update, sources, pusher=device)

    def blob_arrived(self, blob: str) -> None:
        for message in self._awaiting_blob.pop(blob, ()):
            self._take(message, self._context.header_of(message))

    def relay(self, to: int, holding: Collection[bytes]) -> None:
        """Send a peer the headers that it lacks; it fetches their blobs itself."""
        context = self._context
        # A newer header is most likely still on its way to the peer.
        overdue = context.host.awake() - context.timing.heartbeat / 2
        for device, known in self._headers.items():
            for message in known:
                is_due = self._heard_at[device] <= overdue and _mark(message) not in holding
                if is_due and context.messaging.may_answer(to, len(message.body)):
                    context.messaging.forward(to, message)

    def resend(self) -> None:
        """Headers are repeated by their devices, and relayed after each heartbeat."""
        self._approvals.resend()

    def poll(self) -> None:
        """Close the round once nobody is worth waiting for."""
        context = self._context
        if self.ready_since is not None:
            return
        now = context.host.awake()
        last_hope = max(map(context.presence.due, self._outstanding), default=now)
        closing = min(self.deadline, last_hope)
        if closing <= now:
            self.busy = False
            if not context.ledger.finished or self._approvals.quorum():
                self._become_ready()
        elif not now < self._wake_at <= closing:
            self._wake_at = closing
            context.later(closing - now, self._wake)

    def _wake(self) -> None:
        self._wake_at = float("inf")

    def _become_ready(self) -> None:
        if self.ready_since is None:
            self.busy = False
            self.ready_since = self._context.record_span(self._state.round, "collect", self._start)

    def content(self) -> Content:
        headers = [self._held[device] for device in sorted(self._held)]
        return Content(headers, None, self._approvals.quorum())

    def can_judge(self, block: Block, was_prepared: bool) -> bool:
        """Whether the seal is fair and its updates are here; `RuleError` if it censors one."""
        context = self._context
        headers = sealed_headers(context.ledger, block)
        for message in block.messages:
            if all(message.body != known.body for known in self._headers.get(message.sender, ())):
                self.receive(message)
        omitted = set(self._state.invited) - headers.keys()
        # A quorum has judged a prepared seal already, and it may be committed somewhere.
        if omitted and not was_prepared:
            if censored := omitted & self._required - self._disgraced:
                for device in sorted(censored):
                    context.messaging.forward(Audience.VALIDATORS, self._held[device])
                raise RuleError(f"it omits the update of {context.spec.names(censored)}")
            self.poll()
            if self.busy:
                return False
        missing = [header.update for header in headers.values() if not self._can_check(header)]
        return context.obtain(missing)

    def accepts(self, block: Block, proposal: Proposal) -> bool:
        self._become_ready()
        return True

    def _can_check(self, header: UpdateHeader) -> bool:
        return self._context.round.is_judged(header) or header.update in self._context.blobs

    def _take(self, message: Signed, header: UpdateHeader) -> None:
        context, device = self._context, message.sender
        if fault := context.round.fault_of(header):
            context.host.record(Rejected(self._state.round, device, fault))
            self._disgrace(device)
            return
        self._held.setdefault(device, message)
        # An update that came late, or that nobody waited for, may have missed an honest leader.
        in_time = context.host.awake() <= self.deadline - context.timing.grace
        if self.busy and in_time and device in self._outstanding:
            self._required.add(device)
        self._outstanding.discard(device)
        self._sign_receipt(message)

    def _disgrace(self, device: int) -> None:
        self._disgraced.add(device)
        self._outstanding.discard(device)

    def _sign_receipt(self, header: Signed) -> None:
        context = self._context
        self._receipt_at[header.sender] = context.host.awake()
        receipt = context.signer.sign(Kind.RECEIPT, self._height, receipt_for(header))
        if header.sender == context.index:
            context.to_self.append(receipt)
        else:
            context.messaging.forward(header.sender, receipt)


@lru_cache(maxsize=4096)
def _mark(header: Signed) -> bytes:
    return hashlib.sha256(receipt_for(header)).digest()[:MARK_BYTES]
