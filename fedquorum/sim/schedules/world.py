"""Nodes in one thread, with a virtual clock. What the network does to a message is handed in."""

import heapq
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from math import inf

from fedquorum.chain.blocks import round_of
from fedquorum.chain.keys import Key
from fedquorum.chain.ledger import Ledger, Machine
from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.chain.store import Store
from fedquorum.config.network import Network
from fedquorum.net.access import Access
from fedquorum.net.http.chain_client import append_blocks
from fedquorum.net.routing import Audience, Done, Route, Transfer
from fedquorum.node.context import Context, Options
from fedquorum.node.events import Committed, Event
from fedquorum.node.node import Node
from fedquorum.node.validator.recovery import mark_first_start
from fedquorum.protocol.amendments import Amendment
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
from fedquorum.sim.schedules.transfers import Passage, VirtualTransfer

NETWORK = Network(
    deadline=12, silence=6, startup=6, view_timeout=1.5, stall_limit=1e9, barren_limit=10**9
)
Service = tuple[Access, Callable[[str], None]]
LATENCY = 0.01
JOB_SECONDS = 0.1
ENTERING_SECONDS = 0.2


class CrashError(Exception):
    """A node dies in the middle of a write."""


class Conditions:
    """A perfect network and disk. Subclasses spoil them, and watch."""

    def delays(
        self, sender: VirtualHost, receiver: VirtualHost, message: Signed
    ) -> Iterable[float]:
        """One delay for each copy that arrives."""
        return (LATENCY,)

    def passage(self, sender: VirtualHost, receiver: VirtualHost, size: int) -> Passage:
        """Of so many bytes of a blob."""
        return Passage(2 * LATENCY)

    def job_seconds(self, host: VirtualHost) -> float:
        return JOB_SECONDS

    def write(self, host: VirtualHost, action: Callable[[], None]) -> None:
        action()

    def sent(self, host: VirtualHost, message: Signed, data: bytes) -> Iterable[bytes]:
        """What goes out in the message's place."""
        return (data,)

    def logged(self, host: VirtualHost, event: Event) -> None: ...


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

    def audience(self, to: Audience | int) -> list[VirtualHost]:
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

    def __init__(self, world: World, index: int, key: Key | None = None) -> None:
        self.world = world
        self.index = index
        self.key = key or key_of(index)
        self.spec = world.spec
        """The epoch that its node serves."""
        self.approved: list[Amendment] = []
        self.has_left = False
        self.node_type = Node
        self.learner = ToyLearner(index, world.strategy.figures)
        self.rounds = world.spec.genesis.rounds
        self.events: list[Event] = []
        self.node: Node | None = None
        self.service: Service | None = None
        self._requests = count(index)
        self._life = 0
        self._busy_until = self._slept = 0.0
        self._started = False
        self.wipe()
        mark_first_start(self.store)

    @property
    def validates(self) -> bool:
        return self.index in self.spec.validators

    @property
    def signer(self) -> Signer:
        return Signer(self.spec, self.key)

    def wipe(self) -> None:
        self.store, self.blobs = FallibleStore(self._write), FallibleBlobs(self._write)

    def start(self) -> None:
        def approved(ledger: Ledger) -> list[Amendment]:
            return self.approved

        def boot() -> None:
            world = self.world
            if not (epoch := self.store.epoch(world.spec).last_with(self.key.address)):
                self._enter()
                return
            self.spec = epoch
            machine = world.machine(world.spec, self.store) if self.validates else None
            ledger = Ledger(world.spec, self.store, machine)
            self.blobs.put(initial_model(world.spec.genesis.layout.length("parameters")))
            self.node = self.node_type(
                Context(
                    self,
                    self.signer,
                    ledger,
                    self.blobs,
                    world.strategy,
                    self.learner,
                    Options(
                        world.network, self.rounds, approved=approved if self.approved else None
                    ),
                )
            )
            self.node.start()

        self._started = True
        if self.node is None and not self.has_left:
            self._attempt(boot)

    def _enter(self) -> None:
        """As `fetch_chain` does, from a validator that knows the key."""
        ledger = Ledger(self.world.spec, self.store)
        peers = [h for h in self.world.hosts if h.service and self.key.address in h.spec.ids]
        if peers:
            peer = peers[next(self._requests) % len(peers)]
            if peer.service and self.world.conditions.passage(peer, self, 1).seconds < inf:
                batch = peer.service[0].blocks_for(self.index, ledger.height)
                if batch and append_blocks(ledger, batch):
                    self.record(
                        Committed(round_of(ledger.height - 1), ledger.height - 1, 0, self.now())
                    )
        self.later(ENTERING_SECONDS, self.start)

    def kill(self) -> None:
        self.node, self.service, self._busy_until = None, None, 0.0
        self._life += 1

    def deliver(self, data: bytes) -> None:
        if node := self.node:
            self.world.deliveries += 1
            self._attempt(lambda: node.receive(data))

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

    def serve(self, access: Access, on_put: Callable[[str], None]) -> None:
        self.service = access, on_put

    def take_counts(self) -> list[int]:
        return [0] * 4

    def download(
        self, source: int, blob: str, size: int, after: Transfer | None, done: Done
    ) -> Transfer:
        assert after is None or isinstance(after, VirtualTransfer)
        transfer, (peer, service) = VirtualTransfer(self.now, after), self._reach(source)
        length = size - transfer.first_byte
        passage = self.world.conditions.passage(peer, self, length)
        if not (service and blob in peer.blobs and service[0].may_get(self.index, blob, length)):
            return self._end(
                transfer, inf if passage.seconds == inf else LATENCY, lambda: done(False)
            )
        content = peer.blobs.mapped(blob)

        def arrive() -> None:
            if is_whole := not transfer.is_spoilt and len(content) == size:
                self.blobs.put(content, blob)
            done(is_whole)

        transfer.begin(size, passage)
        return self._end(transfer, passage.seconds, arrive)

    def upload(self, target: int, blob: str, rate: float, done: Done) -> Transfer:
        transfer, (peer, service) = VirtualTransfer(self.now), self._reach(target)
        content = self.blobs.held.get(blob, b"")
        seconds, spoils = self.world.conditions.passage(self, peer, len(content))
        is_needless = bool(service and not service[0].needs(blob))
        is_update = len(content) == self.world.spec.sizes.update
        if is_needless or not (service and is_update and service[0].may_put(self.index)):
            return self._end(
                transfer, inf if seconds == inf else LATENCY, lambda: done(is_needless)
            )

        def arrive() -> None:
            done(not spoils and peer.take_upload(service, self.index, blob, content))

        transfer.begin(len(content), Passage(seconds := max(seconds, len(content) / rate)))
        return self._end(transfer, seconds, arrive)

    def take_upload(self, service: Service, member: int, blob: str, content: bytes) -> bool:
        def take() -> None:
            self.blobs.put(content, blob)
            service[0].count_put(member)
            service[1](blob)

        if service is self.service:
            self._attempt(take)
        return service is self.service

    def _reach(self, member: int) -> tuple[VirtualHost, Service | None]:
        """Twins answer in turn."""
        address = self.spec.genesis.members[member].address
        twins = [host for host in self.world.audience(member) if host.key.address == address]
        peer = twins[next(self._requests) % len(twins)]
        return peer, peer.service if self.key.address in peer.spec.ids else None

    def _end(self, transfer: VirtualTransfer, seconds: float, end: Callable[[], None]) -> Transfer:
        if seconds < inf:
            self.later(seconds, lambda: None if transfer.is_cancelled else end())
        return transfer

    def work[Result](self, job: Callable[[], Result], done: Callable[[Result], None]) -> None:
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
        if (node := self.node) and node.done and node.context.is_outdated:
            self.kill()
            self.has_left = not node.goes_on
            self.later(LATENCY, self.start)
