"""Staging the config's faults, attacks and bad links around honest nodes."""

import os
import random
import shutil
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from fedquorum.chain.blocks import seal_height
from fedquorum.config.network import Fault
from fedquorum.config.settings import Config
from fedquorum.deploy.local.launcher import Launcher, run_live
from fedquorum.deploy.watcher import Watcher
from fedquorum.net.routing import Audience
from fedquorum.node.events import Committed, Event, Started
from fedquorum.node.folder import RunFolder
from fedquorum.node.member import NodeSetup
from fedquorum.node.process import ProcessHost
from fedquorum.protocol.work import Assignment, Learner, Pace, Trained
from fedquorum.sim.attacks import Attacker, attacks_of, staged_genesis
from fedquorum.sim.changes import with_changes
from fedquorum.sim.eavesdropping import eavesdropping_node, leaking_node
from fedquorum.sim.liars import LIES, lying_node
from fedquorum.sim.wrapping import LearnerWrapper

CRASHES = ("crash", "restart", "wipe")
NAP_SECONDS = 0.05


def run_staged(config: Config, path: Path, watcher: Watcher, resume: bool = False) -> RunFolder:
    """A live run on this machine, with whatever the config stages."""
    return run_live(config, path, watcher, resume, _StagingLauncher, staged_genesis)


def with_bad_link(node: NodeSetup) -> NodeSetup:
    """The node with `network.delay` and `network.loss`, if they are set."""
    network = node.options.network
    return replace(node, host_type=_BadLink) if network.delay or network.loss else node


class _StagingLauncher(Launcher):
    @cached_property
    def _crashes(self) -> list[Fault]:
        """Those still to come, in order. A resumed run does not repeat the one that ended it."""
        first = self._first_round
        crashes = (fault for fault in self._setup.config.faults if fault.kind in CRASHES)
        coming = (fault for fault in crashes if fault.round > first or first == 1)
        return sorted(coming, key=lambda fault: fault.round)

    def _next_crash(self, index: int) -> Fault | None:
        return next((fault for fault in self._crashes if fault.node == index), None)

    def _node(self, honest: NodeSetup) -> NodeSetup:
        config, index, node = self._setup.config, honest.signer.index, with_bad_link(honest)
        faults = [fault for fault in config.faults if fault.node == index]
        if lies := {str(fault.kind): fault.round for fault in faults if fault.kind in LIES}:
            node = replace(node, node_type=lying_node(lies))
        if config.changes:
            node = with_changes(node, config)
        if config.attacks:
            node = replace(node, node_type=leaking_node(node.node_type, config))
        if attacks_of(config, index):
            node = replace(
                node,
                learner=Attacker(self._setup.learner(index), config, self._setup.task, index),
                node_type=eavesdropping_node(node.node_type, config),
                wiring=replace(node.wiring, also_hears=[Audience.VALIDATORS]),
            )
        if delays := [fault for fault in faults if fault.kind == "slow"]:
            node = replace(node, learner=_Straggler(node.learner, delays))
        if crash := self._next_crash(index):
            node = replace(node, observe=_crash_trigger(crash))
        return node

    def _restart_delay(self, index: int) -> float | None:
        crash = self._next_crash(index)
        if crash is None or crash.kind == "crash":
            return None
        self._crashes.remove(crash)
        if crash.kind == "wipe":
            folder = self._setup.run.node(index)
            shutil.rmtree(folder.blobs.path, ignore_errors=True)
            for file in folder.path.glob(f"{folder.chain.name}*"):
                file.unlink()
        return crash.seconds


def _crash_trigger(crash: Fault) -> Callable[[Event], None]:
    """An observer of events that kills its process, broker and all, as the fault's round begins."""

    def observe(event: Event) -> None:
        if (isinstance(event, Started) and event.round >= crash.round) or (
            isinstance(event, Committed) and event.height + 1 >= seal_height(crash.round)
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    return observe


class _Straggler(LearnerWrapper):
    def __init__(self, inner: Learner, delays: Sequence[Fault]) -> None:
        super().__init__(inner)
        self._delays = delays

    def train(self, assignment: Assignment, pace: Pace) -> Trained:
        begun = (fault for fault in self._delays if fault.round <= assignment.state.round)
        until = time.monotonic() + sum(fault.seconds for fault in begun)
        while time.monotonic() < until:
            time.sleep(NAP_SECONDS)
            pace(0)
        return super().train(assignment, pace)


class _BadLink(ProcessHost):
    @cached_property
    def _losses(self) -> random.Random:
        return random.Random(self._signer.index)

    def _deliver(self, data: bytes) -> None:
        if self._losses.random() >= self._network.loss:
            super()._deliver(data)

    def _post(self, item: bytes | Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(
            self._loop.call_later, self._network.delay, super()._post, item
        )
