"""Telling the others where this node stands, and noticing when the network has stalled."""

from collections.abc import Callable

from fedquorum.errors import RunError
from fedquorum.net.routing import Audience, Route
from fedquorum.net.wire import Status
from fedquorum.node.context import Context
from fedquorum.node.events import Silent, Waiting
from fedquorum.node.timing import HEARTBEATS_PER_SILENCE
from fedquorum.node.validator.recovery import Recovery
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.messages import Kind, Signed


class Heartbeat:
    def __init__(
        self,
        context: Context,
        standing: Callable[[], tuple[bool, bool, tuple[bytes, ...] | None]],
        deadline: Callable[[], float],
        recovery: Recovery | None,
    ) -> None:
        """`standing` gives the three fields after a status's stamp.

        Only validators have a `recovery`.
        """
        self._context = context
        self._standing = standing
        self._deadline = deadline
        self._recovery = recovery
        self._broker = context.index
        # After a change of the members, its log may still name some as silent.
        self._silent: tuple[int, ...] | None = None if context.spec.amendments else ()
        self._awaited: tuple[int, ...] = ()
        self._calm_at = context.host.awake()
        self._answered: dict[int, float] = {}

    def start(self) -> None:
        context = self._context
        if self._recovery:
            self._send(Audience.EVERYONE, Route.USUAL)
        else:
            # Enough brokers in turn that any f+1 are passed before the device counts as silent.
            for _ in range(1 + context.spec.validators.tolerated // (HEARTBEATS_PER_SILENCE - 1)):
                self._broker += 1
                self._send(Audience.VALIDATORS, self._broker)
        if not context.is_over:
            self._watch()
        context.after_event()
        context.host.later(context.timing.heartbeat, self.start)

    def announce_end(self) -> None:
        self._send(Audience.VALIDATORS, Route.ALL)

    def hear(self, message: Signed, status: Status) -> None:
        context, sender = self._context, message.sender
        context.presence.hear(sender, message.height if status.finished else None)
        if not self._recovery:
            return
        self._recovery.note_status(message, status)
        if sender in context.spec.validators:
            context.presence.note_busy(sender, status.busy)
        # Answering at once spares a recovering validator the wait for the next heartbeat.
        now = context.host.awake()
        if status.recovering and now >= self._answered.get(sender, 0) + context.timing.retry:
            self._answered[sender] = now
            self._send(sender, Route.USUAL)

    def note_progress(self) -> None:
        self._calm_at = self._context.host.awake()

    def _send(self, to: Audience | int, via: Route | int) -> None:
        context, recovery = self._context, self._recovery
        validators = context.spec.validators if recovery else ()
        heard = tuple(context.messaging.last_stamp(other, Kind.STATUS) for other in validators)
        status = Status(
            context.messaging.next_stamp(),
            *self._standing(),
            heard,
            bool(recovery and recovery.pending),
        )
        context.messaging.send(to, Kind.STATUS, context.ledger.height, encode(status), via)
        if recovery:
            recovery.note_sent(status)

    def _watch(self) -> None:
        context, spec = self._context, self._context.spec
        now = context.host.awake()
        missing = context.presence.silent(spec.validators)
        stalled = len(spec.validators) - len(missing) < spec.validators.quorum
        members = spec.ids.values()
        awaited = context.presence.awaited(members if self._recovery else spec.validators)
        if awaited and awaited != self._awaited:
            self._awaited, rest = awaited, context.presence.first_due - now
            context.host.record(Waiting(context.ledger.state.round, awaited, rest))
        if self._recovery:
            silent = context.presence.silent(members)
            if silent != self._silent:
                self._silent = silent
                context.host.record(Silent(context.ledger.state.round, silent))
            # Others may rightly wait for a device that only they hear, but not past the deadline.
            others_busy = context.presence.busy() and now < self._deadline()
            stalled |= not (self._standing()[1] or others_busy)
        limit = context.timing.network.stall_limit
        if not stalled:
            self._calm_at = now
        elif now - self._calm_at >= limit:
            cause = f"; nothing is heard from {spec.names(missing)}" if missing else ""
            if context.ledger.finished:
                cause += (
                    f". The run has {context.ledger.last_round} rounds, until so many validators "
                    f"are started with the same --rounds {context.options.rounds}"
                )
            raise RunError(
                f"no block for {limit:g} s in round {context.ledger.state.round}: "
                f"{spec.validators.quorum} of {len(spec.validators)} validators must agree{cause}"
            )
        self._check_blobs_come(limit)

    def _check_blobs_come(self, limit: float) -> None:
        context, state = self._context, self._context.ledger.state
        needed = dict.fromkeys(state.blobs, "earlier model or optimiser's state")
        needed |= {state.model: "model"} | {
            header.update: f"update of {context.spec.name(device)}"
            for device, header in context.ledger.sealed.items()
        }
        for blob, what in needed.items():
            if context.downloads.idle_seconds(blob) >= limit:
                raise RunError(
                    f"round {state.round} needs the {what} ({blob}), "
                    f"and no validator has supplied it for {limit:g} s"
                )
