"""A validator's embedded broker: for members only, in bounded memory and time."""

import asyncio
import socket
import ssl
from collections import defaultdict
from contextlib import suppress

from fedquorum.chain.spec import ChainSpec
from fedquorum.net.credentials import member_of
from fedquorum.net.endpoint import check_private
from fedquorum.net.mqtt import packets
from fedquorum.net.mqtt.packets import CONNACK, CONNECT, PINGREQ, PUBLISH, SUBSCRIBE, packet
from fedquorum.net.mqtt.topics import all_topics, largest_packet

WAITING_STRANGERS = 256
CONNECTIONS_PER_MEMBER = 4
LARGEST_REQUEST = 1024
"""Of any packet but a publication, in bytes."""
LOGIN_SECONDS = 10.0
IDLE_SECONDS = 45.0
UNREAD_BYTES = 1 << 26


class Connection:
    """A client, as the other clients' tasks can reach it."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._task = asyncio.current_task()
        self.tcp = writer.transport
        """Beneath TLS, if that is started."""
        self.member: str | None = None

    def offer(self, data: bytes) -> None:
        """A client that does not read loses messages, as QoS 0 allows, and holds nobody up."""
        transport = self._writer.transport
        if not self.tcp.is_closing() and transport.get_write_buffer_size() < UNREAD_BYTES:
            transport.write(data)

    def end(self) -> None:
        """End the task, which closes. Closed in a handshake, asyncio would print an error."""
        assert self._task
        self._task.cancel()


class MemberBroker:
    """A session lasts as long as its connection, so client ids count for nothing."""

    def __init__(self, spec: ChainSpec, index: int) -> None:
        self._spec = spec
        self._index = index
        self._tls: ssl.SSLContext | None = None
        self.subscribers: dict[str, set[Connection]] = {name: set() for name in all_topics(spec)}
        self.clients: defaultdict[str | None, list[Connection]] = defaultdict(list)
        """By member's address, oldest first. Those that have not logged in are under None."""

    async def serve(self, listener: socket.socket, tls: ssl.SSLContext | None) -> asyncio.Server:
        check_private(listener.getsockname()[0], tls)
        self._tls = tls
        return await asyncio.start_server(
            self._accept, sock=listener, limit=packets.READ_BUFFER_BYTES, backlog=1024
        )

    async def _accept(self, stream: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client, reader = Connection(writer), packets.Reader(stream)
        self._add(client, len(self._spec.genesis.members) + WAITING_STRANGERS)
        # Whatever a client sends or fails to send ends its own connection, and no more.
        with suppress(Exception, asyncio.CancelledError):
            async with asyncio.timeout(LOGIN_SECONDS):
                packets.send_at_once(writer)
                # Begun here and not by the server, so that handshakes count as waiting too.
                if self._tls:
                    await writer.start_tls(self._tls)
                _, _, body = await reader.read({CONNECT: LARGEST_REQUEST})
            if self._log_in(client, *packets.login_in(body)):
                await self._converse(client, reader)
        # A polite close would wait for the client to read, and to answer TLS's goodbye.
        client.tcp.abort()
        self._remove(client)
        if client.member:
            for subscribers in self.subscribers.values():
                subscribers.discard(client)

    def _log_in(self, client: Connection, username: str, password: str) -> bool:
        if member_of(self._spec, self._index, username, password) is None:
            client.offer(packet(CONNACK, packets.NOT_AUTHORIZED))
            return False
        self._remove(client)
        client.member = username
        self._add(client, CONNECTIONS_PER_MEMBER)
        client.offer(packet(CONNACK, packets.ACCEPTED))
        return True

    async def _converse(self, client: Connection, reader: packets.Reader) -> None:
        largest = {PUBLISH: largest_packet(self._spec), SUBSCRIBE: LARGEST_REQUEST, PINGREQ: 0}
        async with asyncio.timeout(IDLE_SECONDS) as idle:
            while True:
                kind, topic, body = await reader.read(largest)
                idle.reschedule(asyncio.get_running_loop().time() + IDLE_SECONDS)
                if kind == PUBLISH:
                    self._publish(topic, body)
                elif kind == SUBSCRIBE:
                    answers = [self._subscribe(client, name) for name in packets.topics_in(body)]
                    client.offer(packet(packets.SUBACK, body[:2], *answers))
                else:
                    client.offer(packet(packets.PINGRESP))

    def _publish(self, topic: str, data: bytes) -> None:
        if topic not in self.subscribers:
            raise packets.PacketError("it published on a topic that is not the run's")
        publication = packets.publish(topic, data)
        for subscriber in self.subscribers[topic]:
            subscriber.offer(publication)

    def _subscribe(self, client: Connection, topic: str) -> bytes:
        """Only the run's own topics, each by its full name."""
        if topic not in self.subscribers:
            return packets.REFUSED
        self.subscribers[topic].add(client)
        return packets.GRANTED

    def _add(self, client: Connection, most: int) -> None:
        alike = self.clients[client.member]
        alike.append(client)
        if len(alike) > most:
            alike.pop(0).end()

    def _remove(self, client: Connection) -> None:
        with suppress(ValueError):
            self.clients[client.member].remove(client)
