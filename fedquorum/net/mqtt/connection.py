"""One client's connection to the embedded broker. It sets the bounds that amqtt lacks."""

import asyncio
import io
from collections.abc import Container

from amqtt.adapters import ReaderAdapter, StreamReaderAdapter, StreamWriterAdapter
from amqtt.mqtt.packet import CONNECT, PINGREQ, PUBLISH, SUBSCRIBE, MQTTFixedHeader

from fedquorum.net.mqtt.topics import LARGEST_PACKET

LARGEST_REQUEST = 1024
"""Of any packet but a publication, in bytes."""
LOGIN_SECONDS = 10.0
IDLE_SECONDS = 45.0
UNREAD_BYTES = 1 << 26


class Connection(ReaderAdapter, StreamWriterAdapter):
    """Hands amqtt one packet at a time, each once the last is dealt with, so no queue can grow."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, topics: Container[str]
    ) -> None:
        StreamWriterAdapter.__init__(self, writer)
        self._reader, self._socket, self._topics = reader, writer.transport, topics
        self._packet, self._unread = io.BytesIO(), 0
        self._task = asyncio.current_task()
        self._timer = asyncio.get_running_loop().call_later(LOGIN_SECONDS, self.end)
        self.dealt_with = asyncio.Event()
        self.dealt_with.set()
        self.member: str | None = None

    async def read(self, n: int = -1) -> bytes:
        try:
            if not self._unread and n == 1:
                await self._next_packet()
            if not 0 <= n <= self._unread:
                raise ConnectionAbortedError("a field is longer than its packet")
        except Exception:
            # amqtt would read on after most errors, and keep the session.
            self.end()
            raise ConnectionAbortedError from None
        self._unread -= n
        return self._packet.read(n)

    async def _next_packet(self) -> None:
        await self.dealt_with.wait()
        self.dealt_with.clear()
        header = await MQTTFixedHeader.from_stream(StreamReaderAdapter(self._reader))
        if header is None or header.remaining_length > self._largest(header):
            raise ConnectionAbortedError("a packet that no node sends")
        body = await self._reader.readexactly(header.remaining_length)
        if header.packet_type == PUBLISH and _topic_of(body) not in self._topics:
            raise ConnectionAbortedError("a topic that is not the run's")
        packet = header.to_bytes() + body
        self._packet, self._unread = io.BytesIO(packet), len(packet)
        if self.member:
            self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.end)

    def _largest(self, header: MQTTFixedHeader) -> int:
        """Nodes log in, subscribe, ping, and publish at QoS 0 without retaining."""
        if self.member and header.packet_type == PUBLISH and not header.flags:
            return LARGEST_PACKET
        expected = (SUBSCRIBE, PINGREQ) if self.member else (CONNECT,)
        return LARGEST_REQUEST if header.packet_type in expected else -1

    def feed_eof(self) -> None:
        self._reader.feed_eof()

    def write(self, data: bytes) -> None:
        """amqtt's answer to the client's last packet."""
        self.offer(data)
        self.dealt_with.set()

    def offer(self, packet: bytes) -> None:
        """A client that does not read loses messages, as QoS 0 allows, and holds nobody up."""
        transport = self._writer.transport
        if not self._socket.is_closing() and transport.get_write_buffer_size() < UNREAD_BYTES:
            transport.write(packet)

    async def drain(self) -> None:
        """Never wait for the client."""

    async def close(self) -> None:
        """A polite close would wait for the client to read, and to answer TLS's goodbye."""
        self._timer.cancel()
        self._task = None
        self._socket.abort()
        self.dealt_with.set()

    def end(self) -> None:
        """End the task, which closes. Closed in a handshake, asyncio would print an error."""
        if self._task and self._task is not asyncio.current_task():
            self._task.cancel()
            self._task = None


def _topic_of(publication: bytes) -> str:
    return publication[2 : 2 + int.from_bytes(publication[:2])].decode()
