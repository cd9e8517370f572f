"""A validator's embedded broker: amqtt, closed to non-members and bounded in memory."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.errors import AMQTTError
from amqtt.mqtt.connack import NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler
from amqtt.mqtt.publish import PublishPacket
from amqtt.session import Session

from fedquorum.chain.charter import Charter
from fedquorum.errors import InputError
from fedquorum.node.credentials import is_member
from fedquorum.node.topics import all_topics
from fedquorum.node.wire import LARGEST_MESSAGE

LARGEST_LOGIN_FIELD = 1024
LOGIN_SECONDS = 30
CONNECTIONS_PER_MEMBER = 4
UNREAD_BYTES_PER_CLIENT = 1 << 26
UNROUTED_MESSAGES_PER_CLIENT = 16
SUBSCRIPTION_REFUSED = 0x80

# It logs every lost connection as an error; nodes report what matters themselves.
logging.getLogger("amqtt").setLevel(logging.CRITICAL)


def listen(host: str, port: int) -> socket.socket:
    """Bind a broker's port; 0 takes a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = error.strerror.partition(" (")[0] if error.strerror else error
        raise InputError(f"cannot listen on {host} port {port}: {cause}") from None


class _Reader(StreamReaderAdapter):
    def __init__(self, reader: asyncio.StreamReader) -> None:
        super().__init__(reader)
        self.limit = LARGEST_LOGIN_FIELD
        self.backlog: Callable[[], int] = lambda: 0

    async def read(self, n: int = -1) -> bytes:
        if not 0 <= n <= self.limit:
            raise AMQTTError("oversized packet")
        while self.backlog() > UNROUTED_MESSAGES_PER_CLIENT:
            await asyncio.sleep(0.001)
        return await super().read(n)


class _Writer(StreamWriterAdapter):
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        super().__init__(writer)
        self.transport = writer.transport
        self.login_timer = asyncio.get_running_loop().call_later(
            LOGIN_SECONDS, self.transport.abort
        )

    def offer(self, packet: bytes) -> None:
        """A client that does not read loses messages, as QoS 0 allows, and holds nobody up."""
        transport = self.transport
        if not (transport.is_closing() or self.is_closed) and (
            transport.get_write_buffer_size() < UNREAD_BYTES_PER_CLIENT
        ):
            transport.write(packet)


class MemberBroker(Broker):
    """amqtt has no hooks for these limits, so this overrides internals of the pinned version."""

    def __init__(self, charter: Charter, index: int) -> None:
        super().__init__({"listeners": {"default": {"type": "external"}}, "plugins": {}})
        self._charter = charter
        self._index = index
        self._topics = all_topics(charter)
        self._logins: dict[str, list[_Writer]] = {}

    async def serve(self, listener: socket.socket, tls: ssl.SSLContext | None) -> asyncio.Server:
        await self.start()
        return await asyncio.start_server(
            self._accept, sock=listener, ssl=tls, limit=1 << 20, backlog=1024
        )

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        adapter = _Writer(writer)
        try:
            await self.external_connected(_Reader(reader), adapter, "default")
        except Exception:
            # amqtt lets parsing and socket errors through; each ends only its own connection.
            writer.transport.abort()
        finally:
            adapter.login_timer.cancel()
            writer.close()

    async def _initialize_client_session(
        self, reader: Any, writer: Any, remote_address: str, remote_port: int
    ) -> tuple[Any, Session]:
        """Check the login first: amqtt would let a stranger evict a member's session by its id."""
        handler, session = await BrokerProtocolHandler.init_from_connect(
            reader, writer, self.plugins_manager
        )
        if not is_member(self._charter, self._index, session.username, session.password):
            await ConnackPacket.build(0, NOT_AUTHORIZED).to_stream(writer)
            raise AMQTTError("not a member")
        writer.login_timer.cancel()
        reader.limit, reader.backlog = LARGEST_MESSAGE, session.delivered_message_queue.qsize
        session.client_id, session.clean_session, session.parent = uuid4().hex, True, 0
        logins = self._logins.setdefault(str(session.username), [])
        logins.append(writer)
        if len(logins) > CONNECTIONS_PER_MEMBER:
            logins.pop(0).transport.abort()
        return handler, session

    async def _authenticate(self, session: Session, _: Any) -> bool:
        return True

    async def add_subscription(self, subscription: tuple[str, int], session: Session) -> int:
        if subscription[0] not in self._topics:
            return SUBSCRIPTION_REFUSED
        return await super().add_subscription((subscription[0], 0), session)

    async def retain_message(self, *_: Any, **__: Any) -> None:
        """Nothing is retained: nodes repeat and fetch what matters."""

    async def _broadcast_message(
        self,
        session: Session | None,
        topic: str | None,
        data: bytes | bytearray | None,
        force_qos: int | None = None,
    ) -> None:
        """Write straight to the subscribers. amqtt's own queue has no bound."""
        if topic and data and (subscribers := self._subscriptions.get(topic)):
            packet = PublishPacket.build(topic, bytes(data), None, False, 0, False).to_bytes()
            for subscriber, _ in subscribers:
                handler = self._get_handler(subscriber)
                if handler and isinstance(handler.writer, _Writer):
                    handler.writer.offer(packet)
