"""A validator's part of one height: it drives PBFT with timers, storage and the validity rule."""

from collections.abc import Callable, Iterable
from functools import partial

from fedquorum.chain.blocks import Block, Certified
from fedquorum.chain.consensus.pbft import Ballot, Consensus, Proposal, Step, Verdict
from fedquorum.chain.execution import Execution
from fedquorum.chain.validity import check_link, validate_block
from fedquorum.errors import RuleError, RunError
from fedquorum.net.routing import Audience
from fedquorum.node.context import Context
from fedquorum.node.events import Refused
from fedquorum.node.validator.sealing import Sealing
from fedquorum.node.validator.settling import Settling
from fedquorum.protocol.differences import SettlementError
from fedquorum.protocol.encoding import PROTOCOL, decode, encode
from fedquorum.protocol.messages import VOTES, Signed

JOURNAL_ENTRY = "ballot"


class Validator:
    def __init__(
        self,
        context: Context,
        stage: Sealing | Settling,
        voting: bool,
        commit: Callable[[Certified, Execution | None], None],
    ) -> None:
        self._context = context
        self.stage = stage
        self._commit = commit
        self._height = context.ledger.height
        self._executions: dict[bytes, Execution | None] = {}
        self._valid = b""
        self._differing: set[int] = set()
        self._timed_view = -1
        self._began = context.host.awake()
        self._resends = 0
        saved = context.ledger.store.load(JOURNAL_ENTRY)
        ballot = decode(saved, Ballot) if saved else None
        if ballot is None or ballot.height != self._height:
            ballot = Ballot(self._height)
        self.consensus = Consensus(
            context.signer, context.ledger.leaders, ballot, self._judge, voting
        )
        self._send(ballot.sent)
        context.later(context.timing.retry, self._resend)

    def receive(self, message: Signed) -> None:
        if message.kind in VOTES:
            self._carry_out(self.consensus.receive(message))
        else:
            self.stage.receive(message)

    def poll(self) -> None:
        context, consensus = self._context, self.consensus
        self.stage.poll()
        # The timer waits for readiness, so that slow training deposes nobody.
        ready = self.stage.ready_since is not None
        if ready and consensus.wants_value:
            self._carry_out(consensus.propose(self._build()))
        elif consensus.is_waiting:
            self._carry_out(consensus.poll())
        if context.ledger.height != self._height:
            return
        if self.stage.ready_since is not None and consensus.wants_value:
            self.poll()
        elif ready and self._timed_view < consensus.view and consensus.view_is_open:
            view = self._timed_view = consensus.view
            # Those who are still at work get as long again as this validator has needed.
            now, timeout = context.host.awake(), context.timing.view_timeout(view)
            latest = now + timeout + (0 if view else now - self._began)
            context.later(timeout, partial(self._time_out, view, latest))

    def _build(self) -> bytes:
        block, execution = self._context.ledger.build(self._context.signer, self.stage.content())
        value = block.to_bytes()
        self._executions = {value: execution}
        return value

    def _judge(self, proposal: Proposal) -> Verdict:
        context, value = self._context, proposal.value
        try:
            block = Block.from_bytes(value)
            check_link(context.ledger, block)
            # A block that was prepared before an upgrade may be committed somewhere.
            is_new = block.proposer == proposal.leader and block.protocol == PROTOCOL
            if not (is_new or proposal.was_prepared):
                raise RuleError("it names another proposer, or an earlier protocol")
            if not self.stage.can_judge(block, proposal.was_prepared):
                return Verdict.WAIT
            if value != self._valid:
                built = self._executions.get(value)
                execution = validate_block(context.ledger, block, context.round, built)
                self._valid, self._executions = value, {value: execution}
            if not self.stage.accepts(block, proposal):
                return Verdict.WAIT
        except RuleError as error:
            self._refuse(proposal.leader, error)
            return Verdict.REFUSE
        return Verdict.ACCEPT

    def _refuse(self, leader: int, error: RuleError) -> None:
        context = self._context
        context.host.record(Refused(context.ledger.state.round, leader, str(error)))
        if isinstance(error, SettlementError):
            self._differing.add(leader)
            # At least one of so many is honest, so the code itself must give different results.
            if len(self._differing) > context.spec.validators.tolerated:
                raise RunError(
                    f"{context.spec.name(context.index)} settles round "
                    f"{context.ledger.state.round} differently from "
                    f"{context.spec.names(self._differing)}: {error}. "
                    "Every part of the strategy must give the same result on every validator"
                )

    def _carry_out(self, step: Step) -> None:
        context = self._context
        if step.ballot:
            context.ledger.store.save(JOURNAL_ENTRY, encode(step.ballot))
            self._resends = 0
        self._send(step.send)
        if step.conflict:
            context.report_conflict(*step.conflict)
        if step.decided:
            value, commits = step.decided
            self._commit(Certified(Block.from_bytes(value), commits), self._executions.get(value))

    def _send(self, messages: Iterable[Signed]) -> None:
        for message in messages:
            self._context.messaging.forward(Audience.VALIDATORS, message)

    def _time_out(self, view: int, latest: float) -> None:
        context, validators = self._context, self._context.spec.validators
        if self.consensus.view != view:
            return
        busy, rest = context.presence.busy(), latest - context.host.awake()
        is_held_up = (
            context.ledger.leaders[0] in busy or len(validators) - len(busy) < validators.quorum
        )
        if is_held_up and rest > context.timing.retry:
            pause = min(rest, context.timing.view_timeout(view))
            context.later(pause, partial(self._time_out, view, latest))
        else:
            self._carry_out(self.consensus.time_out())

    def _resend(self) -> None:
        """Repeat this view's messages, ever more rarely, so that an outage ends without a storm."""
        if self._resends:
            self._send(self.consensus.ballot.sent)
            self.stage.resend()
        waiting = self.consensus.ballot.sent or self.stage.has_sent
        delay = self._context.timing.backoff(self._resends // 2)
        self._resends += bool(waiting)
        self._context.later(delay, self._resend)
