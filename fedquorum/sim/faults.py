"""Staging the config's faults in a node's own process."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

from fedquorum.chain.blocks import seal_height
from fedquorum.config.network import Fault
from fedquorum.node.events import Committed, Event, Started
from fedquorum.node.node import Node
from fedquorum.protocol.work import Assignment, Learner, Pace, Trained
from fedquorum.sim.liars import LIES, lying_node

CRASHES = ("crash", "restart", "wipe")
NAP_SECONDS = 0.05


def crash_trigger(crash: Fault | None) -> Callable[[Event], None]:
    """An observer of events that kills its process, broker and all, as the fault's round begins."""

    def observe(event: Event) -> None:
        if crash and (
            (isinstance(event, Started) and event.round >= crash.round)
            or (isinstance(event, Committed) and event.height + 1 >= seal_height(crash.round))
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    return observe


def node_type(faults: Sequence[Fault]) -> type[Node]:
    lies: dict[str, int] = {fault.kind: fault.round for fault in faults if fault.kind in LIES}
    return lying_node(lies) if lies else Node


def slowed(learner: Learner, faults: Sequence[Fault]) -> Learner:
    delays = [fault for fault in faults if fault.kind == "slow"]
    return cast(Learner, _Straggler(learner, delays)) if delays else learner


class _Straggler:
    def __init__(self, learner: Learner, delays: Sequence[Fault]) -> None:
        self._learner = learner
        self._delays = delays

    def __getattr__(self, name: str) -> Any:
        return getattr(self._learner, name)

    def train(self, assignment: Assignment, pace: Pace) -> Trained:
        begun = (fault for fault in self._delays if fault.round <= assignment.state.round)
        until = time.monotonic() + sum(fault.seconds for fault in begun)
        while time.monotonic() < until:
            time.sleep(NAP_SECONDS)
            pace(0)
        return self._learner.train(assignment, pace)
