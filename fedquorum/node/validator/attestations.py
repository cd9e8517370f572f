"""The attestations that a validator holds in a round, and so which choices of them are fair.

Where validators' figures differ, a median depends on who is counted. So a leader must then count
everybody who answers in time.
"""

from collections.abc import Iterable
from math import inf

from fedquorum.chain.blocks import Block
from fedquorum.chain.validity import check_attestation
from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.node.context import Context
from fedquorum.protocol.encoding import decode
from fedquorum.protocol.messages import Signed
from fedquorum.protocol.records import Attestation

# A validator that missed the last settlement is waited for only once in so many rounds.
ROUNDS_BETWEEN_CHANCES = 4


class Attestations:
    def __init__(self, context: Context) -> None:
        self._context, ledger = context, context.ledger
        self.held: dict[int, Signed] = {}
        self._in_time: set[int] = set()
        self._closes_at, self._is_early, self._differ = inf, True, False
        self._first: Attestation | None = None
        self._awaited = set(context.spec.validators) - context.unawaited
        if ledger.height > 2 and ledger.state.round % ROUNDS_BETWEEN_CHANCES:
            last = ledger.store.block(ledger.height - 2).block
            self._awaited &= {message.sender for message in last.messages}

    def receive(self, message: Signed) -> None:
        context, known = self._context, self.held.get(message.sender)
        if known and known.body == message.body:
            return
        attestation = decode(message.body, Attestation)
        if known:
            context.report_conflict(known, message)
            return
        check_attestation(context.ledger, context.round, message.sender, attestation)
        self.held[message.sender], self._first = message, self._first or attestation
        self._differ |= _differ([self._first, attestation])
        if self._is_early:
            self._in_time.add(message.sender)
        if len(self.held) == context.spec.validators.quorum:
            patience = context.timing.network.view_timeout / 2
            self._closes_at = context.host.awake() + patience
            context.later(patience / 2, self._relay)
            context.later(patience, self._close)

    @property
    def is_complete(self) -> bool:
        """Whether there is a quorum, and nobody else is worth waiting for."""
        has_quorum = self._closes_at < inf
        return has_quorum and not (
            self._differ and self._is_open_to(self._awaited - self.held.keys())
        )

    def is_fair(self, block: Block) -> bool:
        """False while an omitted validator may yet answer; `RuleError` if it has."""
        counted = block.attestations()
        for message in block.messages:
            self.receive(message)
        omitted = self._awaited - counted.keys() if _differ(counted.values()) else set()
        if censored := omitted & self._in_time:
            self._relay()
            raise RuleError(f"it omits the attestation of {self._context.spec.names(censored)}")
        return not self._is_open_to(omitted - self.held.keys())

    def _is_open_to(self, validators: set[int]) -> bool:
        alive = validators.difference(self._context.presence.silent(validators))
        return bool(alive) and self._context.host.awake() < self._closes_at

    def _relay(self) -> None:
        """Or a liar could have an honest leader refused, by answering only the others."""
        self._is_early = False
        for message in self.held.values() if self._differ else ():
            self._context.messaging.forward(Audience.VALIDATORS, message)

    def _close(self) -> None:
        self._closes_at = -inf


def _differ(attestations: Iterable[Attestation]) -> bool:
    first, *others = ((each.figures, each.loss, each.not_finite) for each in attestations)
    return any(other != first for other in others)
