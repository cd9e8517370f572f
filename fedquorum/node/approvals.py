"""The approvals of amendments that a member signs for one seal, and that a validator collects.

An approval counts at one height only, so none can be kept for later.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.chain.validity import check_amendment
from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.node.context import Context
from fedquorum.node.events import Approved
from fedquorum.protocol.amendments import Amendment, is_own_leaving
from fedquorum.protocol.encoding import decode, encode
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.messages import Kind, Signed

MOST_OPEN = 16
"""Of one member's approvals."""


def check_working(before: Genesis, after: Genesis, silent: Collection[int]) -> None:
    """Raise `RuleError` if the validators after a change could not commit a block.

    One that gets a new key or broker may be silent for that very reason.
    """
    validators = ValidatorSet(after.validators)
    gone = [each for each in validators if each in silent]
    lost = [
        after.members[each].name
        for each in gone
        if each not in before.validators or after.members[each] == before.members[each]
    ]
    if len(validators) - len(lost) < validators.quorum:
        raise RuleError(
            f"it leaves no working quorum: {validators.quorum} of {len(validators)} validators "
            f"must agree, and nothing is heard from {', '.join(lost)}"
        )


def send_approvals(context: Context, has_history: Callable[[], bool]) -> None:
    """Of what the operator asks for, and again at each heartbeat until the seal commits."""
    options = context.options
    wishes = [Amendment(options.rounds)] * (
        context.wants_more and context.index in context.spec.validators
    )
    for amendment in (*wishes, *(options.approved(context.ledger) if options.approved else ())):
        with suppress(RuleError):
            _check_signable(context, amendment, has_history())
            approval = Kind.APPROVAL, context.ledger.height, encode(amendment)
            context.to_self.append(context.messaging.send(Audience.VALIDATORS, *approval))
    if wishes or options.approved:
        context.later(context.timing.heartbeat, lambda: send_approvals(context, has_history))


def _check_signable(context: Context, amendment: Amendment, has_history: bool) -> None:
    spec, after = context.spec, check_amendment(context.ledger, amendment)
    if 0 < amendment.expires <= context.host.now():
        raise RuleError("it has expired")
    if not amendment.changes or is_own_leaving(spec.genesis, amendment, context.index):
        return
    if context.index not in spec.validators:
        raise RuleError("a device has no vote")
    if not (has_history or set(after.validators).issuperset(spec.validators)):
        raise RuleError("the validator that goes may be the last with the old rounds' blobs")
    check_working(spec.genesis, after, context.presence.silent(spec.ids.values()))


class Approvals:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._held: defaultdict[bytes, dict[int, Signed]] = defaultdict(dict)
        self._counts: Counter[int] = Counter()

    def receive(self, approval: Signed) -> None:
        context, sender, body = self._context, approval.sender, approval.body
        if sender in self._held.get(body, ()):
            return
        self._counts[sender] += 1
        if self._counts[sender] > 2 * MOST_OPEN:
            raise RuleError("too many approvals")
        amendment = decode(body, Amendment)
        if not (sender in context.spec.validators or self._is_leaving(approval)):
            raise RuleError("a device's approval of more than its own leaving")
        if 0 < amendment.last_round <= context.ledger.chain_state.planned_rounds:
            raise RuleError("an approval of no more rounds")
        check_amendment(context.ledger, amendment)
        self._held[body][sender] = approval
        if amendment.changes:
            context.host.record(Approved(context.ledger.state.round, sender, amendment))

    def quorum(self) -> list[Signed]:
        """Those that put one amendment in force, or none. More rounds can wait."""
        found = []
        for body, held in self._held.items():
            votes = [
                each
                for _, each in sorted(held.items())
                if each.sender in self._context.spec.validators
            ]
            is_carried = len(votes) >= self._context.spec.validators.quorum
            if enough := votes if is_carried else list(filter(self._is_leaving, held.values())):
                found.append((not decode(body, Amendment).changes, body, enough))
        return min(found)[-1] if found else []

    def _is_leaving(self, approval: Signed) -> bool:
        amendment = decode(approval.body, Amendment)
        return is_own_leaving(self._context.spec.genesis, amendment, approval.sender)
