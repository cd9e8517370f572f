"""A node's link to one broker. It reconnects, and is safe against a broker that fails or lies."""

import asyncio
import socket
import time
from collections.abc import Callable, Sequence

from fedquorum.net.endpoint import Endpoint, explain
from fedquorum.net.mqtt import packets
from fedquorum.net.mqtt.packets import CONNACK, PINGRESP, PUBLISH, RETAINED, SUBACK, PacketError

CONNECT_SECONDS = 5.0
KEEP_ALIVE_SECONDS = 15
UNSENT_BYTES_PER_LINK = 1 << 28
FIRST_RECONNECT_SECONDS = 0.05
LONGEST_RECONNECT_SECONDS = 2.0
# An outage that is over sooner is not worth a message.
QUIET_SECONDS = 1.0

_PING = packets.packet(packets.PINGREQ)


class Link:
    def __init__(
        self,
        endpoint: Endpoint,
        topics: Sequence[str],
        largest_packet: int,
        deliver: Callable[[bytes], None],
    ) -> None:
        self._endpoint = endpoint
        self._topics = topics
        self._largest_packet = largest_packet
        self._deliver = deliver
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self.unsent_bytes = self.unanswered_pings = 0
        self.connected = False
        self.tried = asyncio.Event()
        self.problem = ""
        """Why the last attempt to connect failed, or the connection ended."""
        self._told: set[str] = set()

    def publish(self, topic: str, data: bytes) -> None:
        if self.unsent_bytes < UNSENT_BYTES_PER_LINK:
            self._enqueue(packets.publish(topic, data))

    def ping_last(self) -> None:
        """Ping behind all that is queued: the answer shows that the broker has read it."""
        if self.connected:
            self.unanswered_pings += 1
            self._enqueue(_PING)

    def _enqueue(self, packet: bytes) -> None:
        self.unsent_bytes += len(packet)
        self._outbox.put_nowait(packet)

    async def run(self) -> None:
        pause, down_since = FIRST_RECONNECT_SECONDS, time.monotonic()
        while True:
            try:
                await self._converse()
            except* Exception as errors:
                # Nothing that a broker does may end the node.
                self.problem = explain(errors.exceptions[0], self.connected)
            if self.connected:
                pause, down_since = FIRST_RECONNECT_SECONDS, time.monotonic()
            self.connected, self._outbox = False, asyncio.Queue()
            self.unsent_bytes = self.unanswered_pings = 0
            self.tried.set()
            if time.monotonic() > down_since + QUIET_SECONDS and self.problem not in self._told:
                self._told.add(self.problem)
                self._report()
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_RECONNECT_SECONDS)

    def _report(self) -> None:
        if self._endpoint.report:
            self._endpoint.report(self.problem)

    async def _converse(self) -> None:
        to = self._endpoint
        # Unlike asyncio's own, this gives each of a host's addresses its time, and a plain error.
        tcp = await asyncio.to_thread(socket.create_connection, (to.host, to.port), CONNECT_SECONDS)
        async with asyncio.timeout(KEEP_ALIVE_SECONDS):
            stream, writer = await asyncio.open_connection(
                sock=tcp,
                ssl=to.tls,
                server_hostname=to.host if to.tls else None,
                limit=packets.READ_BUFFER_BYTES,
            )
        try:
            packets.send_at_once(writer)
            reader = packets.Reader(stream)
            async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                await self._log_in(reader, writer)
            self.connected, self.problem = True, ""
            self.tried.set()
            if self._told:
                self._told.clear()
                self._report()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._write(writer))
                tasks.create_task(self._keep_alive(writer))
                while True:
                    await self._read_until(reader, PINGRESP, 0)
                    self.unanswered_pings = 0
        finally:
            # A polite close would wait for the broker to read, and to answer TLS's goodbye.
            writer.transport.abort()

    async def _log_in(self, reader: packets.Reader, writer: asyncio.StreamWriter) -> None:
        to = self._endpoint
        writer.write(packets.connect(to.username, to.password, KEEP_ALIVE_SECONDS))
        _, _, answer = await reader.read({CONNACK: 2})
        if answer != packets.ACCEPTED:
            raise PacketError("it refuses the login: it has another genesis, or other members")
        writer.write(packets.subscribe(self._topics))
        answer = await self._read_until(reader, SUBACK, 2 + len(self._topics))
        if answer[2:] != packets.GRANTED * len(self._topics):
            raise PacketError("it refuses this run's topics")

    async def _read_until(self, reader: packets.Reader, awaited: int, length: int) -> bytes:
        """Deliver what is published, until a packet of the awaited kind comes. Give its body."""
        largest = {PUBLISH: self._largest_packet, RETAINED: self._largest_packet, awaited: length}
        while True:
            kind, topic, body = await reader.read(largest)
            if kind == awaited:
                return body
            if topic not in self._topics:
                raise PacketError("it sent a message on a topic that was not asked for")
            self._deliver(body)

    async def _write(self, writer: asyncio.StreamWriter) -> None:
        while True:
            writer.write(packet := await self._outbox.get())
            if writer.transport.get_write_buffer_size():
                async with asyncio.timeout(2 * KEEP_ALIVE_SECONDS):
                    await writer.drain()
            self.unsent_bytes -= len(packet)
            if self.unsent_bytes:
                # Other links get their turn, and TLS learns of a lost connection.
                await asyncio.sleep(0)

    async def _keep_alive(self, writer: asyncio.StreamWriter) -> None:
        """These pings pass the queue. They are counted, not timed, as a laptop may sleep."""
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            if self.unanswered_pings >= 2:
                raise TimeoutError
            self.unanswered_pings += 1
            writer.write(_PING)
