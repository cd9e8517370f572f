"""Nodes in one thread, with a virtual clock. What the network does to a message is handed in."""

import heapq
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from typing import TypeVar

from fedquorum.chain.ledger import Ledger, Machine
from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.chain.store import Store
from fedquorum.config.network import Network
from fedquorum.net.routing import Audience, Route
from fedquorum.node.context import Context, Options
from fedquorum.node.events import Event
from fedquorum.node.node import Node
from fedquorum.node.validator.recovery import mark_first_start
from fedquorum.protocol.encoding import decode
from fedquorum.protocol.messages import Signed
from fedquorum.protocol.strategy import Strategy
from fedquorum.sim.schedules.stand_ins import (
    FallibleBlobs,
    FallibleStore,
    HashingMachine,
    ToyLearner,
    initial_model,
    key_of,
)

Result = TypeVar("Result")

NETWORK = Network(
    deadline=12, silence=6, startup=6, view_timeout=1.5, stall_limit=1e9, barren_limit=10**9
)
LATENCY = 0.01
JOB_SECONDS = 0.1


class CrashError(Exception):
    """A node dies in the middle of a write."""


class Conditions:
    """A perfect network and disk. Subclasses spoil them, and watch."""

    def delays(
        self, sender: "VirtualHost", receiver: "VirtualHost", message: Signed
    ) -> Iterable[float]:
        """One delay for each copy that arrives."""
        return (LATENCY,)

    def job_seconds(self, host: "VirtualHost") -> float:
        return JOB_SECONDS

    def write(self, host: "VirtualHost", action: Callable[[], None]) -> None:
        action()

    def sent(self, host: "VirtualHost", message: Signed, data: bytes) -> Iterable[bytes]:
        """What goes out in the message's place."""
        return (data,)

    def logged(self, host: "VirtualHost", event: Event) -> None: ...


class World:
    def __init__(
        self,
        spec: ChainSpec,
        strategy: Strategy,
        conditions: Conditions,
        network: Network = NETWORK,
        machine: Callable[[ChainSpec, Store], Machine] = HashingMachine,
    ) -> None:
        self.spec = spec
        self.strategy = strategy
        self.conditions = conditions
        self.network = network
        self.machine = machine
        self.now = 0.0
        self.deliveries = 0
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self.hosts = [VirtualHost(self, index) for index in range(len(spec.genesis.members))]

    def later(self, delay: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self.now + delay, next(self._order), action))

    def audience(self, to: Audience | int) -> list["VirtualHost"]:
        if isinstance(to, int):
            return [host for host in self.hosts if host.index == to]
        if to is Audience.EVERYONE:
            return self.hosts
        return [host for host in self.hosts if host.validates == (to is Audience.VALIDATORS)]

    def start(self) -> None:
        for host in self.hosts:
            host.start()

    def run(self, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Let time pass. Returns whether `until` came true, which also stops the clock."""
        end, agenda = self.now + seconds, self._agenda
        while not until():
            if not agenda or agenda[0][0] > end:
                self.now = end
                return False
            self.now, _, action = heapq.heappop(agenda)
            action()
        return True


class VirtualHost:
    """One machine, with the disk that outlives its node. Twins are two hosts with one index."""

    def __init__(self, world: World, index: int) -> None:
        self.world = world
        self.index = index
        self.validates = index in world.spec.validators
        self.signer = Signer(world.spec, key_of(index))
        self.node_type = Node
        self.learner = ToyLearner(index, world.strategy.figures)
        self.rounds = world.spec.genesis.rounds
        self.events: list[Event] = []
        self.node: Node | None = None
        self._life = 0
        self._busy_until = self._slept = 0.0
        self._started = False
        self.wipe()
        mark_first_start(self.store)

    def wipe(self) -> None:
        self.store, self.blobs = FallibleStore(self._write), FallibleBlobs(self._write)

    def start(self) -> None:
        def boot() -> None:
            world = self.world
            machine = world.machine(world.spec, self.store) if self.validates else None
            ledger = Ledger(world.spec, self.store, machine)
            self.node = self.node_type(
                Context(
                    self,
                    self.signer,
                    ledger,
                    self.blobs,
                    world.strategy,
                    self.learner,
                    Options(world.network, self.rounds),
                    initial_model(world.spec.genesis.layout.length("parameters")),
                )
            )
            self.node.start()

        self._started = True
        if self.node is None:
            self._attempt(boot)

    def kill(self) -> None:
        self.node, self._busy_until = None, 0.0
        self._life += 1

    def deliver(self, data: bytes) -> None:
        if node := self.node:
            self.world.deliveries += 1
            try:
                node.receive(data)
            except CrashError:
                self.kill()

    def now(self) -> float:
        return self.world.now + self._slept

    def awake(self) -> float:
        return self.now()

    def later(self, delay: float, callback: Callable[[], None]) -> None:
        life = self._life
        self.world.later(delay, lambda: self._attempt(callback) if life == self._life else None)

    def send(self, to: Audience | int, data: bytes, via: Route | int = Route.USUAL) -> None:
        world, message = self.world, decode(data, Signed)
        conditions = world.conditions
        for content in conditions.sent(self, message, data):
            # No broker passes on more.
            if len(content) <= world.spec.limits.message:
                for host in world.audience(to):
                    for delay in conditions.delays(self, host, message) if host is not self else ():
                        world.later(delay, partial(host.deliver, content))

    def work(self, job: Callable[[], Result], done: Callable[[Result], None]) -> None:
        def run() -> None:
            result = job()
            slept, self._slept = self._slept, 0.0
            self.later(slept, lambda: done(result))

        world = self.world
        self._busy_until = max(self._busy_until, world.now) + world.conditions.job_seconds(self)
        self.later(self._busy_until - world.now, run)

    def sleep(self, seconds: float) -> None:
        self._slept += seconds

    def record(self, event: Event) -> None:
        self.events.append(event)
        self.world.conditions.logged(self, event)

    def _write(self, action: Callable[[], None]) -> None:
        if self._started:
            self.world.conditions.write(self, action)
        else:
            action()

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except CrashError:
            self.kill()
