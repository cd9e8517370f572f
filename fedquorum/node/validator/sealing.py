"""A validator's view of which updates a round has, and so of which seals are fair."""

import hashlib
from collections.abc import Collection
from functools import lru_cache
from math import inf

from fedquorum.chain.blocks import Block
from fedquorum.chain.consensus.pbft import Proposal
from fedquorum.chain.ledger import Content
from fedquorum.chain.validity import sealed_headers
from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.node.approvals import Approvals
from fedquorum.node.context import Context
from fedquorum.node.device import receipt_for
from fedquorum.node.events import Rejected
from fedquorum.protocol.encoding import decode, encode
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
        self._taken_at: dict[Signed, float] = {}
        self._receipt_at: dict[int, float] = {}
        self._awaiting_blob: dict[str, list[Signed]] = {}
        self._held: dict[int, Signed] = {}
        # Without anybody to wait for, rounds would pass empty at the network's speed.
        self._outstanding = set(state.invited) - context.unawaited or set(state.invited)
        self._required: set[int] = set()
        """The devices that no seal may omit."""
        self._disgraced: set[int] = set()
        """Those that signed two updates or a malformed one: validators may disagree on them."""
        self.has_sent = False
        self.busy = True
        """Whether this validator is still collecting."""
        self.ready_since: float | None = None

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
        """Of the updates that need not be offered to this validator."""
        is_coming, awaiting = self._context.downloads.is_coming, self._awaiting_blob
        lacking = {each for blob in awaiting if not is_coming(blob) for each in awaiting[blob]}
        known = (message for known in self._headers.values() for message in known)
        return tuple(_mark(message) for message in known if message not in lacking)

    def receive(self, message: Signed) -> None:
        if message.kind is Kind.APPROVAL:
            self._approvals.receive(message)
            return
        if message.kind is Kind.HOLDING:
            self._take_offer(message)
            return
        if message.kind is not Kind.UPDATE:
            raise RuleError("a message that belongs to a settlement")
        context, device, now = self._context, message.sender, self._context.host.awake()
        header = context.header_of(message)
        known = self._headers.setdefault(device, [])
        if any(message.body == other.body for other in known):
            # A device repeats its header if it lacks receipts, but many peers may relay it at once.
            is_held = device in self._held and self._held[device].body == message.body
            if is_held and now >= self._receipt_at.get(device, -inf) + context.timing.retry / 2:
                self._sign_receipt(message)
            return
        if len(known) == HEADERS_PER_DEVICE:
            return
        if known:
            context.report_conflict(known[0], message)
            self._disgrace(device)
        known.append(message)
        if self._can_check(header):
            self._take(message, header, is_first_hand=True)
        else:
            self._awaiting_blob.setdefault(header.update, []).append(message)
            # The validator that it is handed to will offer it. Asking is for when that is lost.
            context.obtain_updates([header.update], wait=context.timing.network.silence)

    def blob_arrived(self, blob: str, is_upload: bool) -> None:
        for message in self._awaiting_blob.pop(blob, ()):
            self._take(message, self._context.header_of(message), is_upload)

    def relay(self, to: int, holding: Collection[bytes]) -> None:
        """Offer a peer the updates that it lacks."""
        context = self._context
        # The offer of a newer one is most likely still on its way to the peer.
        overdue = context.host.awake() - context.timing.heartbeat / 2
        for message, taken_at in self._taken_at.items():
            is_due = taken_at <= overdue and _mark(message) not in holding
            if is_due and context.messaging.may_answer(to, len(message.body)):
                self._offer(to, message)

    def _offer(self, to: Audience | int, header: Signed) -> None:
        self._context.messaging.send(to, Kind.HOLDING, self._height, encode(header))

    def resend(self) -> None:
        """Headers are repeated by their devices, and updates offered after each heartbeat."""

    def poll(self) -> None:
        """Close the round once nobody is worth waiting for."""
        context = self._context
        if self.ready_since is not None:
            return
        now = context.host.awake()
        due = context.presence.due
        if now < self._wake_at < inf and any(due(d) >= self._wake_at for d in self._outstanding):
            return
        last_hope = max(map(due, self._outstanding), default=now)
        closing = min(self.deadline, last_hope)
        if closing <= now:
            self.busy = False
            if self._has_approvals:
                self._become_ready()
        elif not now < self._wake_at <= closing:
            self._wake_at = closing
            context.later(closing - now, self._wake)

    @property
    def _has_approvals(self) -> bool:
        """Those without which the seal must wait."""
        return not self._context.ledger.finished or bool(self._approvals.quorum())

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
            self._note(message)
        omitted = set(self._state.invited) - headers.keys()
        # A quorum has judged a prepared seal already, and it may be committed somewhere.
        if omitted and not was_prepared:
            if censored := omitted & self._required - self._disgraced:
                for device in sorted(censored):
                    self._offer(Audience.VALIDATORS, self._held[device])
                raise RuleError(f"it omits the update of {context.spec.names(censored)}")
            self.poll()
            if self.busy:
                return False
        missing = [header.update for header in headers.values() if not self._can_check(header)]
        return context.obtain_updates(missing)

    def accepts(self, block: Block, proposal: Proposal) -> bool:
        self._become_ready()
        return True

    def _can_check(self, header: UpdateHeader) -> bool:
        return self._context.round.is_judged(header) or header.update in self._context.blobs

    def _take_offer(self, holding: Signed) -> None:
        context, message = self._context, decode(holding.body, Signed)
        context.spec.check_signers([message], Kind.UPDATE, self._height)
        self._note(message)
        context.downloads.offer(context.header_of(message).update, holding.sender)

    def _note(self, message: Signed) -> None:
        if all(message.body != known.body for known in self._headers.get(message.sender, ())):
            self.receive(message)

    def _take(self, message: Signed, header: UpdateHeader, is_first_hand: bool) -> None:
        context, device = self._context, message.sender
        # A malformed one too, or the others would wait for it.
        self._taken_at[message] = context.host.awake()
        if is_first_hand and header.size == context.spec.sizes.update:
            self._offer(Audience.VALIDATORS, message)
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
        # The others answer only if the device has to ask.
        validators = context.spec.validators
        if context.index in validators.starting_at(device)[: validators.tolerated + 1]:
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
