"""What a node sends is signed and counted, and what it receives is checked and counted."""

from collections import Counter

from fedquorum.chain.spec import Signer
from fedquorum.errors import RuleError
from fedquorum.net.budget import LEAST_COST, Budget
from fedquorum.net.routing import Audience, Route, Uplink
from fedquorum.net.wire import STAMPED
from fedquorum.protocol.encoding import decode, encode
from fedquorum.protocol.messages import VOTES, Kind, Signed

VALIDATORS_ONLY = frozenset((*VOTES, Kind.ATTESTATION, Kind.RECEIPT, Kind.HOLDING, Kind.BLOCK))
# These count only at their own height.
HEIGHT_BOUND = VALIDATORS_ONLY - {Kind.BLOCK} | {Kind.UPDATE, Kind.LATE_UPDATE, Kind.APPROVAL}
STAMPS_PER_SECOND = 100_000
REQUESTS_PER_SECOND = 1000
HEIGHTS_AHEAD = 2


class Messaging:
    def __init__(self, host: Uplink, signer: Signer) -> None:
        self._host = host
        self._signer = signer
        self._spec = signer.spec
        self._stamp = 0
        self._stamps: dict[tuple[int, Kind], int] = {}
        self._requests: Counter[int] = Counter()
        self._second = 0
        self._early: dict[tuple[bytes, int], Signed] = {}
        self._early_bytes: Counter[int] = Counter()
        self._early_limit = 3 * self._spec.limits.message
        self.budget = Budget(host.awake, self._needs_per_block)
        self._counts = [0, 0, 0, 0]
        self.dropped: Counter[str] = Counter()

    def next_stamp(self) -> int:
        self._stamp = max(self._stamp + 1, int(self._host.now() * STAMPS_PER_SECOND))
        return self._stamp

    def may_answer(self, peer: int, size: int) -> bool:
        """Ask this before any answer is read from disk or signed."""
        if not (allowed := self.budget.spend(peer, LEAST_COST + size)):
            self.dropped["flood"] += 1
        return allowed

    def _needs_per_block(self, peer: int) -> int:
        """With two blocks a round, this pays for everything twice."""
        spec = self._spec
        headers = len(spec.genesis.members) if peer in spec.validators else 0
        return 2 * (headers * LEAST_COST + spec.limits.certified)

    def send(
        self,
        to: Audience | int,
        kind: Kind,
        height: int,
        body: bytes,
        via: Route | int = Route.USUAL,
    ) -> Signed:
        message = self._signer.sign(kind, height, body)
        self.forward(to, message, via)
        return message

    def forward(self, to: Audience | int, message: Signed, via: Route | int = Route.USUAL) -> None:
        data = encode(message)
        self._counts[0] += 1
        self._counts[1] += len(data)
        self._host.send(to, data, via)

    def admit(self, data: bytes, height: int) -> Signed | None:
        """The message in `data`, if a node that waits for block `height` should read it."""
        self._counts[2] += 1
        self._counts[3] += len(data)
        try:
            if len(data) > self._spec.limits.message:
                reason = "oversized"
            else:
                message = decode(data, Signed)
                # Brokers echo. Only its header is news to a node, which may have lost it.
                if message.sender == self._signer.index and message.kind is not Kind.UPDATE:
                    return None
                if not (reason := self._objection(message, height)):
                    return message
        except RuleError:
            reason = "malformed"
        self.dropped[reason] += 1
        return None

    def _objection(self, message: Signed, height: int) -> str:
        kind = message.kind
        if message.height < height and (kind in HEIGHT_BOUND or kind is Kind.BLOCK):
            return "stale"
        if not self._spec.limits.admit(kind, len(message.body), len(message.proof)):
            return "oversized"
        stamp = decode(message.body, STAMPED[kind]).stamp if kind in STAMPED else None
        if stamp is not None and stamp <= self.last_stamp(message.sender, kind):
            return "stale"
        if not self._spec.is_authentic(message):
            return "unsigned"
        if kind in VALIDATORS_ONLY and message.sender not in self._spec.validators:
            return "invalid"
        if message.view and kind not in VOTES:
            return "invalid"
        if stamp is not None:
            self._stamps[message.sender, kind] = stamp
            if (second := int(self._host.now())) != self._second:
                self._second, self._requests = second, Counter()
            self._requests[message.sender] += 1
            if self._requests[message.sender] > REQUESTS_PER_SECOND:
                return "flood"
        return ""

    def last_stamp(self, sender: int, kind: Kind) -> int:
        return self._stamps.get((sender, kind), 0)

    def hold(self, message: Signed, height: int) -> None:
        """Keep a message that came before its height, within each sender's budget."""
        # Anyone can swap the unsigned proof, and a bad copy must not hide the good one.
        key = message.signature, hash(message.proof)
        cost = LEAST_COST + len(message.body) + len(message.proof)
        if key in self._early:
            return
        if (
            message.height > height + HEIGHTS_AHEAD
            or self._early_bytes[message.sender] + cost > self._early_limit
        ):
            self.dropped["early"] += 1
            return
        self._early_bytes[message.sender] += cost
        self._early[key] = message

    def release(self) -> list[Signed]:
        """Hand back all held messages, in the order in which they came."""
        held = list(self._early.values())
        self._early.clear()
        self._early_bytes.clear()
        return held

    def take_counts(self) -> tuple[list[int], dict[str, int]]:
        """Messages and bytes sent, the same received, and those dropped, since the last call."""
        counts, dropped, self._counts = self._counts, dict(self.dropped), [0, 0, 0, 0]
        self.dropped.clear()
        return counts, dropped
