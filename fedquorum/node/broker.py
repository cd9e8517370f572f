"""A validator's embedded broker: MQTT 3.1.1 at QoS 0, for members only, in bounded memory.

The packets are amqtt's. Its broker is not used, because that bounds neither packets nor queues,
lets a stranger evict a session by its id, and keeps the sessions of some dead connections.
"""

import asyncio
import socket
import ssl
from collections import defaultdict
from contextlib import suppress

from amqtt.adapters import BufferReader, StreamReaderAdapter
from amqtt.mqtt.connack import CONNECTION_ACCEPTED, NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.connect import ConnectPacket
from amqtt.mqtt.packet import CONNECT, PINGREQ, PUBLISH, SUBSCRIBE, MQTTFixedHeader
from amqtt.mqtt.pingresp import PingRespPacket
from amqtt.mqtt.publish import PublishVariableHeader
from amqtt.mqtt.suback import SubackPacket
from amqtt.mqtt.subscribe import SubscribePacket

from fedquorum.chain.charter import Charter
from fedquorum.config.network import is_loopback
from fedquorum.errors import InputError
from fedquorum.node.credentials import is_member
from fedquorum.node.topics import LARGEST_PACKET, all_topics

LARGEST_REQUEST = 1024
"""Of any packet but a publication, in bytes."""
LOGIN_SECONDS = 10.0
IDLE_SECONDS = 45.0
WAITING_STRANGERS = 256
CONNECTIONS_PER_MEMBER = 4
UNREAD_BYTES_PER_CLIENT = 1 << 26
SUBSCRIPTION_REFUSED = 0x80


def listen(host: str, port: int) -> socket.socket:
    """Bind a broker's port; 0 takes a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = error.strerror.partition(" (")[0] if error.strerror else error
        raise InputError(f"cannot listen on {host} port {port}: {cause}") from None


class _Client:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._adapter = StreamReaderAdapter(reader)
        self._writer = writer
        self._connection = writer.transport
        self._task = asyncio.current_task()
        self.topics: set[str] = set()

    async def read(self, largest: int) -> tuple[MQTTFixedHeader, bytes]:
        """The next packet. Its size is checked before any of it is kept."""
        header = await MQTTFixedHeader.from_stream(self._adapter)
        if header is None or header.remaining_length > (
            largest if header.packet_type == PUBLISH else LARGEST_REQUEST
        ):
            raise ConnectionAbortedError
        return header, await self._reader.readexactly(header.remaining_length)

    def offer(self, packet: bytes) -> None:
        """A client that does not read loses messages, as QoS 0 allows, and holds nobody up."""
        transport = self._writer.transport
        if (
            not self._connection.is_closing()
            and transport.get_write_buffer_size() < UNREAD_BYTES_PER_CLIENT
        ):
            transport.write(packet)

    def drop(self) -> None:
        """A polite close would wait for the client to read, and to answer TLS's goodbye."""
        self._connection.abort()

    def evict(self) -> None:
        """End its task, which drops it. Dropped in a handshake, asyncio would print an error."""
        assert self._task
        self._task.cancel()


class MemberBroker:
    def __init__(self, charter: Charter, index: int) -> None:
        self._charter = charter
        self._index = index
        self._tls: ssl.SSLContext | None = None
        self._subscribers: dict[str, set[_Client]] = {name: set() for name in all_topics(charter)}
        self.clients: defaultdict[str | None, list[_Client]] = defaultdict(list)
        """By member's address, oldest first. Those that have not logged in are under None."""

    async def serve(self, listener: socket.socket, tls: ssl.SSLContext | None) -> asyncio.Server:
        if not (tls or is_loopback(host := listener.getsockname()[0])):
            raise InputError(f"a broker on {host} needs TLS: that is no loopback address")
        self._tls = tls
        return await asyncio.start_server(self._accept, sock=listener, limit=1 << 20, backlog=1024)

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client, member = _Client(reader, writer), None
        self._seat(client, None, len(self._charter.genesis.members) + WAITING_STRANGERS)
        try:
            # Whatever a client sends or fails to send ends its own connection, and no more.
            with suppress(Exception, asyncio.CancelledError):
                writer.get_extra_info("socket").setsockopt(
                    socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
                )
                async with asyncio.timeout(LOGIN_SECONDS) as patience:
                    # Begun here and not by the server, so that handshakes count as waiting too.
                    if self._tls:
                        await writer.start_tls(self._tls)
                    member = await self._log_in(client)
                    self._unseat(client, None)
                    self._seat(client, member, CONNECTIONS_PER_MEMBER)
                    await self._converse(client, patience)
        finally:
            client.drop()
            self._unseat(client, member)
            for name in client.topics:
                self._subscribers[name].remove(client)

    def _seat(self, client: _Client, member: str | None, seats: int) -> None:
        seated = self.clients[member]
        seated.append(client)
        if len(seated) > seats:
            seated.pop(0).evict()

    def _unseat(self, client: _Client, member: str | None) -> None:
        with suppress(ValueError):
            self.clients[member].remove(client)

    async def _log_in(self, client: _Client) -> str:
        """The member's address. Client ids, wills and stored sessions are ignored."""
        header, body = await client.read(LARGEST_REQUEST)
        if header.packet_type != CONNECT:
            raise ConnectionAbortedError
        packet = await ConnectPacket.from_stream(BufferReader(body), header)
        admitted = is_member(self._charter, self._index, packet.username, packet.password)
        answer = ConnackPacket.build(0, CONNECTION_ACCEPTED if admitted else NOT_AUTHORIZED)
        client.offer(answer.to_bytes())
        if not admitted:
            raise ConnectionAbortedError
        return str(packet.username)

    async def _converse(self, client: _Client, patience: asyncio.Timeout) -> None:
        """Return at a goodbye, or at a packet that no node sends."""
        clock = asyncio.get_running_loop().time
        while True:
            patience.reschedule(clock() + IDLE_SECONDS)
            header, body = await client.read(LARGEST_PACKET)
            if header.packet_type == PUBLISH and not header.flags:
                await self._pass_on(header, body)
            elif header.packet_type == SUBSCRIBE:
                await self._subscribe(client, header, body)
            elif header.packet_type == PINGREQ:
                client.offer(PingRespPacket.build().to_bytes())
            else:
                return
            # Reading from a full buffer never yields, and the others must get their turn.
            await asyncio.sleep(0)

    async def _pass_on(self, header: MQTTFixedHeader, body: bytes) -> None:
        start = await PublishVariableHeader.from_stream(BufferReader(body), header)
        packet = header.to_bytes() + body
        for subscriber in self._subscribers.get(start.topic_name, ()):
            subscriber.offer(packet)

    async def _subscribe(self, client: _Client, header: MQTTFixedHeader, body: bytes) -> None:
        """Only the run's own topics, each by its full name."""
        packet = await SubscribePacket.from_stream(BufferReader(body), header)
        assert packet.payload and packet.variable_header
        names = [name for name, _ in packet.payload.topics]
        for name in self._subscribers.keys() & names:
            self._subscribers[name].add(client)
            client.topics.add(name)
        codes = [0 if name in client.topics else SUBSCRIPTION_REFUSED for name in names]
        client.offer(SubackPacket.build(packet.variable_header.packet_id, codes).to_bytes())
