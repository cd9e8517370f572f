"""A validator's embedded broker: amqtt, for members only, in bounded memory."""

import asyncio
import logging
import socket
import ssl
from collections import defaultdict
from contextlib import suppress
from typing import Any

from amqtt.broker import Broker
from amqtt.mqtt.connack import NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler
from amqtt.session import Session

from fedquorum.chain.spec import ChainSpec
from fedquorum.config.network import is_loopback
from fedquorum.errors import InputError
from fedquorum.net.mqtt.connection import Connection
from fedquorum.net.mqtt.credentials import is_member
from fedquorum.net.mqtt.topics import all_topics

WAITING_STRANGERS = 256
CONNECTIONS_PER_MEMBER = 4
SUBSCRIPTION_REFUSED = 0x80

# It logs every lost connection as an error; nodes report what matters themselves.
logging.getLogger("amqtt").setLevel(logging.CRITICAL)


class MemberBroker(Broker):
    """amqtt has no hooks for these limits, so this overrides internals of the pinned version."""

    def __init__(self, spec: ChainSpec, index: int) -> None:
        super().__init__({"listeners": {"default": {"type": "external"}}, "plugins": {}})
        self._spec = spec
        self._index = index
        self._topics = all_topics(spec)
        self._tls: ssl.SSLContext | None = None
        self.clients: defaultdict[str | None, list[Connection]] = defaultdict(list)
        """By member's address, oldest first. Those that have not logged in are under None."""

    async def serve(self, listener: socket.socket, tls: ssl.SSLContext | None) -> asyncio.Server:
        if not (tls or is_loopback(host := listener.getsockname()[0])):
            raise InputError(f"a broker on {host} needs TLS: that is no loopback address")
        self._tls = tls
        await self.start()
        return await asyncio.start_server(self._accept, sock=listener, limit=1 << 20, backlog=1024)

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = Connection(reader, writer, self._topics)
        self._seat(client, len(self._spec.genesis.members) + WAITING_STRANGERS)
        # Whatever a client sends or fails to send ends its own connection, and no more.
        with suppress(Exception, asyncio.CancelledError):
            writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Begun here and not by the server, so that handshakes count as waiting too.
            if self._tls:
                await writer.start_tls(self._tls)
            await self.external_connected(client, client, "default")
        await client.close()
        await self._delete_session(str(id(client)))
        self._unseat(client)

    def _seat(self, client: Connection, seats: int) -> None:
        seated = self.clients[client.member]
        seated.append(client)
        if len(seated) > seats:
            seated.pop(0).end()

    def _unseat(self, client: Connection) -> None:
        with suppress(ValueError):
            self.clients[client.member].remove(client)

    async def _initialize_client_session(
        self, reader: Any, writer: Any, remote_address: str, remote_port: int
    ) -> tuple[BrokerProtocolHandler, Session]:
        """Check the login first: amqtt would let a stranger evict a member's session by its id."""
        handler, session = await BrokerProtocolHandler.init_from_connect(
            reader, writer, self.plugins_manager
        )
        if not is_member(self._spec, self._index, session.username, session.password):
            await ConnackPacket.build(0, NOT_AUTHORIZED).to_stream(writer)
            raise ConnectionAbortedError
        self._unseat(reader)
        reader.member = session.username
        self._seat(reader, CONNECTIONS_PER_MEMBER)
        # A session lasts as long as its connection, which keeps its own time.
        session.client_id, session.parent = str(id(reader)), 0
        session.will_flag, session.keep_alive = False, 0
        return handler, session

    async def _authenticate(self, session: Session, _: Any) -> bool:
        return True

    async def add_subscription(self, subscription: tuple[str, int], session: Session) -> int:
        """Only the run's own topics, each by its full name."""
        if subscription[0] not in self._topics:
            return SUBSCRIPTION_REFUSED
        return await super().add_subscription((subscription[0], 0), session)

    async def _handle_message_delivery(
        self, client_session: Session, handler: Any, wait_deliver: asyncio.Future[Any]
    ) -> bool:
        """Write straight to the subscribers: amqtt's own queue has no bound."""
        if not (message := wait_deliver.result()):
            return False
        packet = message.publish_packet.to_bytes()
        for session, _ in self._subscriptions.get(message.topic, ()):
            subscriber = self._get_handler(session)
            if subscriber and isinstance(subscriber.writer, Connection):
                subscriber.writer.offer(packet)
        handler.reader.dealt_with.set()
        return True
