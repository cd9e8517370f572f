"""A live network on this machine. The launcher starts and watches processes, and relays nothing.

Nodes are forked, so that they share one copy of PyTorch and of the data.
"""

import gc
import multiprocessing
import os
import signal
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from fedquorum.audit.server import serve
from fedquorum.chain.spec import Signer
from fedquorum.chain.store import Store
from fedquorum.config.settings import Config
from fedquorum.deploy.declarations import local_genesis
from fedquorum.deploy.failures import ending_process
from fedquorum.deploy.forking import fork
from fedquorum.deploy.local.setup import GenesisOf, Setup, prepared
from fedquorum.deploy.watcher import Watcher
from fedquorum.errors import RunError
from fedquorum.net.mqtt.credentials import log_in
from fedquorum.net.mqtt.transport import Endpoint, external_endpoints
from fedquorum.node.events import EventReader
from fedquorum.node.folder import RunFolder
from fedquorum.node.member import NodeSetup, run_member
from fedquorum.node.process import Wiring
from fedquorum.sockets import LOOPBACK, listen, url_of

POLL_SECONDS = 0.1


def run_live(
    config: Config,
    path: Path,
    watcher: Watcher,
    resume: bool = False,
    launcher: "type[Launcher] | None" = None,
    genesis_of: GenesisOf = local_genesis,
) -> RunFolder:
    """Run to the last round, or raise. No process outlives the call."""
    with ExitStack() as stack:
        ports = () if config.network.brokers else config.network.ports or (0,) * config.validators
        listeners = [stack.enter_context(listen(LOOPBACK, port)) for port in ports]
        ports = tuple(listener.getsockname()[1] for listener in listeners)
        setup = stack.enter_context(prepared(config, path, "live", resume, genesis_of))
        # They stay open here, so that a validator that restarts keeps its address.
        explorer, *rpc = (
            stack.enter_context(listen(LOOPBACK, 0)) for _ in range(1 + config.validators)
        )
        watcher.begin(setup.run, setup.rounds, setup.task.kind_in_words)
        watcher.serving(url_of(explorer), [url_of(listener) for listener in rpc])
        (launcher or Launcher)(setup, ports, rpc, watcher).run(listeners, explorer)
        return setup.run


@dataclass
class _Child:
    process: BaseProcess
    errors: Connection


class Launcher:
    def __init__(
        self, setup: Setup, ports: tuple[int, ...], rpc: list[socket.socket], watcher: Watcher
    ) -> None:
        self._rpc = dict(zip(setup.run.spec.validators, rpc, strict=True))
        self._processes: list[BaseProcess] = []
        self._setup = setup
        self._spec = setup.run.spec
        self._ports = dict(zip(self._spec.validators, ports, strict=False))
        self._watcher = watcher
        nodes = range(setup.config.nodes)
        self._logs = [EventReader(setup.run.node(index).events, from_end=True) for index in nodes]
        self._children: dict[int, _Child] = {}
        self._restarts: dict[int, float] = {}
        self._completed: set[int] = set()
        self._lost: set[int] = set()
        self._first_round = setup.head().state.round

    def run(self, listeners: list[socket.socket], explorer: socket.socket) -> None:
        """`listeners` are the embedded brokers' sockets."""
        # Collections in a child would write to every object's page, and so copy it.
        gc.freeze()
        try:
            for index in range(self._setup.config.nodes):
                self._start(index, dict(zip(self._ports, listeners, strict=True)))
            for listener in listeners:
                listener.close()
            fork(partial(serve, self._setup.run, explorer), self._processes)
            self._watch()
        finally:
            for process in self._processes:
                process.kill()
            for process in self._processes:
                process.join()
            gc.unfreeze()
            self._read_logs()
        self._check_agreement()

    def _start(self, index: int, listeners: dict[int, socket.socket]) -> None:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = fork(partial(self._live, index, listeners, sender), self._processes)
        self._children[index] = _Child(process, receiver)
        sender.close()

    def _live(
        self,
        index: int,
        listeners: dict[int, socket.socket],
        errors: Connection,
    ) -> None:
        """The whole life of a node's process."""
        own_listener = listeners.pop(index, None)
        for listener in listeners.values():
            listener.close()
        # Nodes outnumber cores here. Without this hint of Linux's, each message would interrupt
        # some node's training and empty its processor cache.
        with suppress(AttributeError, OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        setup, config = self._setup, self._setup.config
        with ending_process(errors.send_bytes):
            signer = Signer(self._spec, setup.keyring.key(index))
            endpoints = [
                Endpoint(LOOPBACK, port, *log_in(signer, broker))
                for broker, port in self._ports.items()
            ] or external_endpoints(signer, config.network.brokers, self._watcher.notice)
            wiring = Wiring(endpoints, own_listener, rpc_listener=self._rpc.get(index))
            learner = setup.learner(index)
            honest = NodeSetup(setup.run, signer, setup.strategy, learner, setup.options(), wiring)
            run_member(self._node(honest))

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
            if any(index in self._spec.validators for index in self._completed):
                # The validators have served all who were alive, so a restart would find nobody.
                self._restarts.clear()
                give_up_at = min(give_up_at, now + self._setup.config.network.linger)
                if now > give_up_at:
                    self._watcher.notice(f"stopping {self._spec.names(self._children)}")
                    return
            for index in [index for index, due in self._restarts.items() if due <= now]:
                self._restart(index)

    def _reap(self, index: int, child: _Child) -> None:
        name = self._spec.name(index)
        try:
            raise RunError(f"{name}: {child.errors.recv_bytes().decode()}")
        except EOFError:
            child.process.join()
        del self._children[index]
        status = child.process.exitcode or 0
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
            len(spec.validators) - len(self._lost) < spec.validators.quorum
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
        if index in self._ports:
            with listen(LOOPBACK, self._ports[index]) as listener:
                self._start(index, {index: listener})
        else:
            self._start(index, {})

    def _read_logs(self) -> None:
        for index, log in enumerate(self._logs):
            for event in log.read():
                self._watcher.event(index, event)

    def _check_agreement(self) -> None:
        last, digests = 2 * self._setup.head().last_round, set()
        for folder in self._setup.run.validators():
            with Store(folder.chain, read_only=True) as store:
                if store.height == last:
                    digests.add(store.block(last).block.digest)
                else:
                    name = self._spec.name(folder.index)
                    self._watcher.notice(f"{name} has only {store.height} of {last} blocks")
        if len(digests) != 1:
            raise RunError("the validators did not end on one and the same block")
