"""A node in an operating-system process, on four threads.

The main thread runs the node, with its EVM and its chain. One thread runs the MQTT clients and the
broker, so nothing slow can cost a keep-alive. One moves blobs. The worker trains, measures and
aggregates.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from threading import Thread

from fedquorum.chain.rpc import http
from fedquorum.chain.rpc.dispatch import Rpc
from fedquorum.chain.spec import Signer
from fedquorum.config.network import Network
from fedquorum.net.access import Access
from fedquorum.net.blobs import BlobFolder
from fedquorum.net.budget import LEAST_COST
from fedquorum.net.endpoint import Endpoint
from fedquorum.net.http.plane import BlobPlane
from fedquorum.net.mqtt.broker import MemberBroker
from fedquorum.net.mqtt.transport import Transport
from fedquorum.net.routing import Audience, Done, Route, Transfer
from fedquorum.node.clock import TICK_SECONDS, AwakeClock
from fedquorum.node.events import Event
from fedquorum.node.node import Node

UNREAD_BYTES = 1 << 28
MESSAGES_AT_ONCE = 32
# A device's message comes through several brokers at once. One that is repeated comes later.
ECHO_SECONDS = 0.1
CONNECT_SECONDS = 5.0
FLUSH_SECONDS = 2.0
# The embedded broker needs a moment to pass on what was published last.
BROKER_PARTING_SECONDS = 0.1


@dataclass(frozen=True)
class Wiring:
    """Where each validator's broker and blob service are, and the sockets of this node's own."""

    brokers: Sequence[Endpoint]
    blob_services: Sequence[Endpoint]
    listener: socket.socket | None = None
    blob_listener: socket.socket | None = None
    listener_tls: ssl.SSLContext | None = None
    also_hears: Sequence[Audience] = ()
    rpc_listener: socket.socket | None = None


class ProcessHost:
    def __init__(
        self,
        signer: Signer,
        network: Network,
        wiring: Wiring,
        blobs: BlobFolder,
        record: Callable[[Event], None],
    ) -> None:
        self.record = record
        self._signer = signer
        self._network = network
        self._wiring = wiring
        self._epoch = time.time() - time.monotonic()
        self._clock = AwakeClock()
        self._loop = asyncio.new_event_loop()
        self._inbox: SimpleQueue[bytes | Callable[[], object]] = SimpleQueue()
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        # Each counter has one writing thread, so they need no lock.
        self._delivered = self._read = self._overflowed = 0
        self._echoes, self._echoes_until = set[int](), 0.0
        self.transport = Transport(
            signer.spec, signer.index, wiring.brokers, self._deliver, wiring.also_hears
        )
        services = dict(zip(signer.spec.validators, wiring.blob_services, strict=True))
        self._blobs = BlobPlane(signer, services, blobs, self.transport.is_up, self._post)

    def now(self) -> float:
        return self._epoch + time.monotonic()

    def awake(self) -> float:
        return self._clock()

    def later(self, delay: float, callback: Callable[[], None]) -> None:
        self._loop.call_soon_threadsafe(self._run_at, self.awake() + delay, callback)

    def _run_at(self, due: float, callback: Callable[[], None]) -> None:
        if (rest := due - self.awake()) > 0:
            self._loop.call_later(rest, self._run_at, due, callback)
        else:
            # Behind the messages that came before it, so that a busy node times nobody out.
            self._inbox.put(callback)

    def _tick(self) -> None:
        self.awake()
        self._loop.call_later(TICK_SECONDS, self._tick)

    def send(self, to: Audience | int, data: bytes, via: Route | int = Route.USUAL) -> None:
        self._loop.call_soon_threadsafe(self.transport.publish, to, data, via)

    def download(
        self, source: int, blob: str, size: int, after: Transfer | None, done: Done
    ) -> Transfer:
        return self._blobs.download(source, blob, size, after, done)

    def upload(self, target: int, blob: str, rate: float, done: Done) -> Transfer:
        return self._blobs.upload(target, blob, rate, done)

    def serve(self, access: Access, on_put: Callable[[str], None]) -> None:
        assert self._wiring.blob_listener
        self._blobs.serve(self._wiring.blob_listener, self._wiring.listener_tls, access, on_put)

    def take_counts(self) -> list[int]:
        return self._blobs.take_counts()

    def work[Result](self, job: Callable[[], Result], done: Callable[[Result], None]) -> None:
        self._jobs.put(lambda: self._inbox.put(partial(done, job())))

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def connect(self, current_rpc: Callable[[], Rpc]) -> None:
        """Start the other threads, and give each broker one chance to answer."""
        self._start_thread(self._work)
        self._start_thread(self._loop.run_forever)
        self._start_thread(self._blobs.loop.run_forever)
        asyncio.run_coroutine_threadsafe(self._open(current_rpc), self._loop).result()

    def run(self, node: Node) -> None:
        """Return when the node is done. An error on any thread is raised here."""
        node.start()
        counted = read = 0
        while not node.done:
            item = self._inbox.get()
            if isinstance(item, bytes):
                self._read += LEAST_COST + len(item)
                read += 1
                node.receive(item, self._inbox.empty() or not read % MESSAGES_AT_ONCE)
            else:
                item()
                if self._inbox.empty():
                    node.context.after_event()
            # It may hold a model.
            del item
            if (overflowed := self._overflowed) > counted:
                node.context.messaging.dropped["flood"] += overflowed - counted
                counted = overflowed
        asyncio.run_coroutine_threadsafe(self.transport.flush(FLUSH_SECONDS), self._loop).result()
        if self._wiring.listener:
            time.sleep(BROKER_PARTING_SECONDS)

    async def _open(self, current_rpc: Callable[[], Rpc]) -> None:
        wiring, signer = self._wiring, self._signer
        self._tick()
        if wiring.rpc_listener:
            await http.start(http.application(current_rpc), wiring.rpc_listener)
        if wiring.listener:
            broker = MemberBroker(signer.spec, signer.index)
            self._server = await broker.serve(wiring.listener, wiring.listener_tls)
        self._links = self._loop.create_task(self.transport.run())
        self._links.add_done_callback(lambda task: self._inbox.put(task.result))
        await self.transport.wait_until_tried(CONNECT_SECONDS)

    def _deliver(self, data: bytes) -> None:
        if (now := time.monotonic()) > self._echoes_until:
            self._echoes, self._echoes_until = set(), now + ECHO_SECONDS
        if (echo := hash(data)) in self._echoes:
            return
        self._echoes.add(echo)
        if self._delivered - self._read > UNREAD_BYTES:
            self._overflowed += 1
            return
        self._delivered += LEAST_COST + len(data)
        self._post(data)

    def _post(self, item: bytes | Callable[[], object]) -> None:
        """Hand the node what has come from a peer."""
        self._inbox.put(item)

    def _work(self) -> None:
        while True:
            self._jobs.get()()

    def _start_thread(self, target: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                target()
            except BaseException as error:
                failure: Future[None] = Future()
                failure.set_exception(error)
                self._inbox.put(failure.result)

        Thread(target=guarded, daemon=True).start()
