"""A validator's view of which updates a round has, and so of which seals are fair."""

import hashlib
from collections.abc import Collection, Sequence

from fedquorum.chain.blocks import Block
from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.node.context import Context
from fedquorum.node.device import receipt_for
from fedquorum.node.events import Rejected
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import UpdateHeader
from fedquorum.protocol.weights import check_update

# The second one is evidence; a third would add nothing.
HEADERS_PER_DEVICE = 2


class Sealing:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._state = state = context.ledger.state
        self._height = context.ledger.height
        self._start = context.host.now()
        wait = context.timing.deadline(
            context.spec.genesis, state, context.learner.planned_samples, context.blob_size
        )
        self.deadline = self._start + wait
        self._wake_at = float("inf")
        self._headers: dict[int, list[Signed]] = {}
        self._heard_at: dict[int, float] = {}
        self._receipt_at: dict[int, float] = {}
        self._awaiting_blob: dict[str, list[Signed]] = {}
        self._faults: dict[str, str | None] = {}
        self._held: dict[int, Signed] = {}
        self._outstanding = set(state.invited)
        self._required: set[int] = set()
        """The devices that no seal may omit."""
        self._disgraced: set[int] = set()
        """Those that signed two updates or a malformed one: validators may disagree on them."""
        self.ready_since: float | None = None

    @property
    def busy(self) -> bool:
        """Whether this validator is still collecting."""
        return self.ready_since is None

    @property
    def arrival(self) -> list[int]:
        return list(self._headers)

    @property
    def marks(self) -> tuple[bytes, ...]:
        return tuple(_mark(message) for known in self._headers.values() for message in known)

    def receive(self, message: Signed) -> None:
        if message.kind is not Kind.UPDATE:
            raise RuleError("a message that belongs to a settlement")
        context, device, now = self._context, message.sender, self._context.host.now()
        header = context.ledger.header_of(message)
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
            self._take(message, self._context.ledger.header_of(message))

    def relay(self, to: int, holding: Collection[bytes]) -> None:
        """Send a peer the headers that it lacks; it fetches their blobs itself."""
        context = self._context
        # A newer header is most likely still on its way to the peer.
        overdue = context.host.now() - context.timing.heartbeat / 2
        for device, known in self._headers.items():
            for message in known:
                if self._heard_at[device] <= overdue and _mark(message) not in holding:
                    context.messaging.forward(to, message)

    def resend(self) -> None:
        """Headers are repeated by their devices, and relayed after each heartbeat."""

    def poll(self) -> None:
        """Close the round once nobody is worth waiting for."""
        context = self._context
        if self.ready_since is not None:
            return
        now = context.host.now()
        last_hope = max(map(context.presence.due, self._outstanding), default=now)
        closing = min(self.deadline, last_hope)
        if closing <= now:
            self._become_ready()
        elif not now < self._wake_at <= closing:
            self._wake_at = closing
            context.later(closing - now, self._wake)

    def _wake(self) -> None:
        self._wake_at = float("inf")

    def _become_ready(self) -> None:
        if self.ready_since is None:
            self.ready_since = self._context.record_span(self._state.round, "collect", self._start)

    def content(self) -> tuple[Sequence[Signed], None]:
        return [self._held[device] for device in sorted(self._held)], None

    def check(self, block: Block, was_prepared: bool) -> bool:
        """True to prepare the seal, False to wait; `RuleError` to refuse it."""
        context = self._context
        headers = context.ledger.check_seal(block)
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
            if self.ready_since is None:
                return False
        missing = [header.update for header in headers.values() if not self._can_check(header)]
        if not context.obtain(missing):
            return False
        for device, header in headers.items():
            if fault := self._fault_of(header):
                name = context.spec.name(device)
                raise RuleError(f"it holds a malformed update of {name}: {fault}")
        self._become_ready()
        return True

    def _can_check(self, header: UpdateHeader) -> bool:
        context = self._context
        return (
            header.size != context.blob_size
            or header.update in self._faults
            or header.update in context.blobs
        )

    def _fault_of(self, header: UpdateHeader) -> str | None:
        context = self._context
        if header.size != context.blob_size:
            return "its tensors have the wrong shapes or types"
        if header.update not in self._faults:
            try:
                check_update(context.weights(header.update), context.spec.genesis.layout)
                self._faults[header.update] = None
            except RuleError as error:
                self._faults[header.update] = str(error)
        return self._faults[header.update]

    def _take(self, message: Signed, header: UpdateHeader) -> None:
        context, device = self._context, message.sender
        if fault := self._fault_of(header):
            context.host.record(Rejected(self._state.round, device, fault))
            self._disgrace(device)
            return
        self._held.setdefault(device, message)
        self._outstanding.discard(device)
        # An update that came late, or after its sender had gone silent, may have missed an honest
        # leader.
        now = context.host.now()
        if self.ready_since is None and now <= self.deadline - context.timing.grace:
            self._required.add(device)
        self._sign_receipt(message)

    def _disgrace(self, device: int) -> None:
        self._disgraced.add(device)
        self._outstanding.discard(device)

    def _sign_receipt(self, header: Signed) -> None:
        context = self._context
        self._receipt_at[header.sender] = context.host.now()
        receipt = context.signer.sign(Kind.RECEIPT, self._height, receipt_for(header))
        if header.sender == context.index:
            context.to_self.append(receipt)
        else:
            context.messaging.forward(header.sender, receipt)


def _mark(header: Signed) -> bytes:
    return hashlib.sha256(receipt_for(header)).digest()[:8]
