"""The approvals of amendments that a validator gives and collects for one seal."""

from collections import defaultdict

from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.node.context import Context
from fedquorum.protocol.encoding import decode, encode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Amendment


class Approvals:
    def __init__(self, context: Context) -> None:
        """It approves only what its own operator asks for."""
        self._context = context
        self._latest: dict[int, Signed] = {}
        self.own: Signed | None = None
        if context.wants_more:
            body = encode(Amendment(context.options.rounds))
            self.own = context.signer.sign(Kind.APPROVAL, context.ledger.height, body)
            self.receive(self.own)
            self.resend()

    def receive(self, approval: Signed) -> None:
        if (
            decode(approval.body, Amendment).last_round
            <= self._context.ledger.chain_state.planned_rounds
        ):
            raise RuleError("an approval of no more rounds")
        self._latest[approval.sender] = approval

    def resend(self) -> None:
        if self.own:
            self._context.messaging.forward(Audience.VALIDATORS, self.own)

    def quorum(self) -> list[Signed]:
        """Those of one amendment, or none."""
        alike = defaultdict(list)
        for _, approval in sorted(self._latest.items()):
            alike[approval.body].append(approval)
        needed = self._context.spec.validators.quorum
        return next((approvals for approvals in alike.values() if len(approvals) >= needed), [])
