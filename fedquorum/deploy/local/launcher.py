"""A live network on this machine. The launcher starts and watches processes, and relays nothing.

Nodes are forked, so that they share one copy of PyTorch and of the data.
"""

import gc
import multiprocessing
import os
import signal
import socket
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.config.settings import Config
from fedquorum.deploy.declarations import local_genesis
from fedquorum.deploy.entering import enter
from fedquorum.deploy.failures import GOES_ON, ending_process
from fedquorum.deploy.forking import fork
from fedquorum.deploy.local.explorer import exploring
from fedquorum.deploy.local.setup import GenesisOf, Setup, prepared
from fedquorum.deploy.watcher import Watcher
from fedquorum.errors import RunError
from fedquorum.net.credentials import log_in
from fedquorum.net.endpoint import Endpoint
from fedquorum.net.mqtt.transport import external_endpoints
from fedquorum.node.ending import recording_end
from fedquorum.node.events import EventReader, Settled
from fedquorum.node.folder import RunFolder
from fedquorum.node.member import NodeSetup, run_member
from fedquorum.node.process import Wiring
from fedquorum.sockets import LOOPBACK, allow_many_files, listen, url_of

POLL_SECONDS = 0.1


def run_live(
    config: Config,
    path: Path,
    watcher: Watcher,
    resume: bool = False,
    launcher: type[Launcher] | None = None,
    genesis_of: GenesisOf = local_genesis,
) -> RunFolder:
    """Run to the last round, or raise. No process outlives the call."""
    allow_many_files()
    count = len(config.all_validators)
    with ExitStack() as stack:
        ports = () if config.network.brokers else config.network.ports or (0,) * count
        listeners = [stack.enter_context(listen(LOOPBACK, port)) for port in ports]
        ports = tuple(listener.getsockname()[1] for listener in listeners)
        setup = stack.enter_context(prepared(config, path, "live", resume, genesis_of))
        # They stay open here, so that a validator that restarts keeps its address.
        explorer = stack.enter_context(listen(LOOPBACK, 0))
        rpc, blob_services = (
            [stack.enter_context(listen(LOOPBACK, 0)) for _ in range(count)] for _ in range(2)
        )
        watcher.begin(setup.run, setup.rounds, setup.task.kind_in_words)
        watcher.serving(url_of(explorer), [url_of(listener) for listener in rpc])
        with exploring(setup.run, explorer, listeners), recording_end(path):
            (launcher or Launcher)(setup, ports, rpc, blob_services, watcher).run(listeners)
        return setup.run


@dataclass
class _Child:
    process: BaseProcess
    errors: Connection


class Launcher:
    def __init__(
        self,
        setup: Setup,
        ports: tuple[int, ...],
        rpc: list[socket.socket],
        blob_services: list[socket.socket],
        watcher: Watcher,
    ) -> None:
        ever = setup.config.all_validators
        self._rpc = dict(zip(ever, rpc, strict=True))
        self._blob_services = dict(zip(ever, blob_services, strict=True))
        self._processes: list[BaseProcess] = []
        self._setup = setup
        self._ports = dict(zip(ever, ports, strict=False))
        self._brokers = dict(zip(ever, setup.config.network.brokers, strict=False))
        self._listeners: dict[int, socket.socket] = {}
        """Of the embedded brokers that have yet to start."""
        self._started: set[int] = set()
        self._watcher = watcher
        nodes = range(setup.config.nodes)
        self._logs = [EventReader(setup.run.node(index).events, from_end=True) for index in nodes]
        self._children: dict[int, _Child] = {}
        self._restarts: dict[int, float] = {}
        self._completed: set[int] = set()
        self._lost: set[int] = set()
        self._first_round = setup.head().state.round

    @property
    def _spec(self) -> ChainSpec:
        return self._setup.run.spec

    def run(self, listeners: list[socket.socket]) -> None:
        """`listeners` are the embedded brokers' sockets."""
        # Collections in a child would write to every object's page, and so copy it.
        gc.freeze()
        try:
            self._listeners = dict(zip(self._ports, listeners, strict=True))
            self._start_newcomers()
            self._watch()
        finally:
            for process in self._processes:
                process.kill()
            for process in self._processes:
                process.join()
            gc.unfreeze()
            self._read_logs()
        self._setup.run.follow()
        self._check_agreement()

    def _start_newcomers(self) -> None:
        for index in self._spec.ids.values():
            if index not in self._started:
                self._start(index)

    def _start(self, index: int, is_successor: bool = False) -> None:
        if index in self._ports and index not in self._listeners:
            self._listeners[index] = listen(LOOPBACK, self._ports[index])
        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = fork(partial(self._live, index, sender, is_successor), self._processes)
        self._children[index] = _Child(process, receiver)
        self._started.add(index)
        sender.close()
        if listener := self._listeners.pop(index, None):
            listener.close()

    def _live(self, index: int, errors: Connection, is_successor: bool) -> None:
        """The whole life of a node's process."""
        own_listener = self._listeners.pop(index, None)
        for listener in self._listeners.values():
            listener.close()
        # Nodes outnumber cores here. Without this hint of Linux's, each message would interrupt
        # some node's training and empty its processor cache.
        with suppress(AttributeError, OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        setup, key = self._setup, self._setup.keyring.key(index)
        ports = {each: listener.getsockname()[1] for each, listener in self._blob_services.items()}
        with ending_process(errors.send_bytes):
            # One that has been away may know none of today's validators.
            if self._spec.amendments and not is_successor and not self._is_up_to_date(index):
                peers = [(LOOPBACK, ports[each]) for each in self._spec.validators if each != index]
                # Or the validators would wait for its broker, while it waits for their blocks.
                if own_listener:
                    own_listener.close()
                enter(setup.run.node(index).chain, self._spec, key, peers, None)
                own_listener = own_listener and listen(LOOPBACK, self._ports[index])
            signer = setup.signer_of(index, key)
            validators = signer.spec.validators

            def endpoints(ports: Mapping[int, int]) -> list[Endpoint]:
                return [Endpoint(LOOPBACK, ports[v], *log_in(signer, v)) for v in validators]

            brokers = (
                endpoints(self._ports)
                if self._ports
                else external_endpoints(
                    signer, [self._brokers[each] for each in validators], self._watcher.notice
                )
            )
            own = own_listener, self._blob_services.get(index)
            wiring = Wiring(brokers, endpoints(ports), *own, rpc_listener=self._rpc.get(index))
            budget = setup.budget(index, setup.run.path / "spent" / f"{index}.json")
            parts = setup.strategy, setup.learner(index), setup.options(budget), wiring
            if run_member(
                self._node(NodeSetup(setup.run, signer, *parts, is_successor=is_successor))
            ):
                os._exit(GOES_ON)

    def _is_up_to_date(self, index: int) -> bool:
        with Store(self._setup.run.node(index).chain) as store:
            return store.epoch(self._spec).first_height >= self._spec.first_height

    def _node(self, honest: NodeSetup) -> NodeSetup:
        """What a process runs. A subclass may wrap its parts."""
        return honest

    def _restart_delay(self, index: int) -> float | None:
        """The seconds after which a killed node starts again, or None to leave it down."""
        return None

    def _watch(self) -> None:
        give_up_at = float("inf")
        while self._children or self._restarts:
            ended = wait([child.errors for child in self._children.values()], POLL_SECONDS)
            self._setup.run.check_present()
            self._read_logs()
            for index, child in list(self._children.items()):
                if child.errors in ended:
                    self._reap(index, child)
            now = time.monotonic()
            if self._spec.amendments:
                self._follow_members()
            if any(index in self._spec.validators for index in self._completed):
                # The validators have served all who were alive, so a restart would find nobody.
                self._restarts.clear()
                give_up_at = min(give_up_at, now + self._setup.config.network.linger)
                if now > give_up_at:
                    self._watcher.notice(f"stopping {self._spec.names(self._children)}")
                    return
            for index in [index for index, due in self._restarts.items() if due <= now]:
                self._restart(index)

    def _follow_members(self) -> None:
        """A device that has left needs no node, and may never hear of it."""
        if {*self._spec.ids.values()} - self._started and not self._setup.is_over:
            self._start_newcomers()
        for index in self._restarts.keys() - {*self._spec.ids.values()}:
            del self._restarts[index]
        for index in self._children.keys() - {*self._spec.ids.values()} - self._rpc.keys():
            child = self._children.pop(index)
            child.process.kill()
            child.errors.close()

    def _reap(self, index: int, child: _Child) -> None:
        name = self._spec.name(index)
        try:
            raise RunError(f"{name}: {child.errors.recv_bytes().decode()}")
        except EOFError:
            child.process.join()
        del self._children[index]
        status = child.process.exitcode or 0
        if status == GOES_ON:
            self._start(index, is_successor=True)
            return
        if status == 0:
            self._completed.add(index)
            return
        if status > 0:
            raise RunError(f"{name} ended with exit status {status}")
        self._watcher.notice(f"{name} was killed by {signal.Signals(-status).name}")
        if (delay := self._restart_delay(index)) is not None:
            self._restarts[index] = time.monotonic() + delay
        elif index in self._spec.validators:
            self._lose_validator(index)

    def _lose_validator(self, index: int) -> None:
        spec = self._spec
        self._lost.add(index)
        if (
            len({*spec.validators} - self._lost) < spec.validators.quorum
            and not self._setup.is_over
        ):
            raise RunError(
                f"{spec.names(self._lost)} died, and {spec.validators.quorum} of "
                f"{len(spec.validators)} validators must agree on a block. "
                "No round is lost: go on with --resume"
            )

    def _restart(self, index: int) -> None:
        del self._restarts[index]
        self._watcher.notice(f"starting {self._spec.name(index)} again")
        self._start(index)

    def _read_logs(self) -> None:
        for index, log in enumerate(self._logs):
            for event in log.read():
                if isinstance(event, Settled) and event.changes:
                    self._setup.run.follow()
                self._watcher.event(index, event)

    def _check_agreement(self) -> None:
        last, digests = 2 * self._setup.head().last_round, set()
        for folder in map(self._setup.run.node, self._spec.at(last).validators):
            with Store(folder.chain, read_only=True) as store:
                if store.height == last:
                    digests.add(store.block(last).block.digest)
                else:
                    name = self._spec.name(folder.index)
                    self._watcher.notice(f"{name} has only {store.height} of {last} blocks")
        if len(digests) != 1:
            raise RunError("the validators did not end on one and the same block")
