"""One MQTT connection: aiomqtt's client, made safe against a broker that fails or lies.

aiomqtt and paho have no hooks for this, so it overrides their internals.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import aiomqtt

from fedquorum.config.network import is_loopback
from fedquorum.errors import InputError
from fedquorum.net.mqtt.topics import LARGEST_PACKET

Result = TypeVar("Result")

KEEP_ALIVE_SECONDS = 15

_QUIET = logging.getLogger(__name__)
_QUIET.setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    username: str | None = None
    password: str | None = None
    tls: ssl.SSLContext | None = None
    report: Callable[[str], None] | None = None
    """Is told once why the broker cannot be used, and an empty text when it can be again."""

    def __post_init__(self) -> None:
        if not (self.tls or is_loopback(self.host)):
            raise InputError(f"a broker on {self.host} needs TLS: that is no loopback address")


class Client(aiomqtt.Client):
    def __init__(self, endpoint: Endpoint, deliver: Callable[[bytes], None]) -> None:
        super().__init__(
            endpoint.host,
            endpoint.port,
            username=endpoint.username,
            password=endpoint.password,
            tls_context=endpoint.tls,
            keepalive=KEEP_ALIVE_SECONDS,
            logger=_QUIET,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        # At once, and not through aiomqtt's iterator, which costs a task for each message.
        self._client.on_message = lambda _, __, message: deliver(bytes(message.payload))
        receive = self._client._sock_recv

        def bounded(bufsize: int) -> bytes:
            """paho asks for all that a packet still lacks, which can be 256 MB."""
            if bufsize > LARGEST_PACKET:
                raise aiomqtt.MqttError("it sent an oversized packet")
            return receive(bufsize)

        self._client._sock_recv = bounded  # type: ignore[method-assign]

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except aiomqtt.MqttError:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: Any) -> None:
        """aiomqtt leaves the socket open after an error, or waits on it to say goodbye."""
        self._client._sock_close()

    async def until_lost(self) -> None:
        """Raise when the connection ends."""
        await self._wait_for(self._loop.create_future(), None)

    async def _wait_for(self, fut: Awaitable[Result], timeout: float | None) -> Result:
        """End with the connection: aiomqtt would sit out its timeout, and blame that."""
        waiting = asyncio.ensure_future(fut)
        try:
            await asyncio.wait((waiting, self._disconnected), return_when=asyncio.FIRST_COMPLETED)
        finally:
            cut_short = waiting.cancel()
        if cut_short:
            raise aiomqtt.MqttError(str(self._disconnected.exception()))
        return waiting.result()

    def _on_disconnect(
        self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None
    ) -> None:
        cause = "the connection was lost"
        if reason_code == "Keep alive timeout":
            cause = "timed out"
        elif not self._connected.done():
            cause = "it hung up at the login: it may be another genesis's, or expect TLS"
        self._lose(aiomqtt.MqttError(cause))

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        def write() -> None:
            try:
                client.loop_write()
            except Exception as error:
                self._lose(error)

        def register() -> None:
            # It may have closed meanwhile, and its number be another socket's by now.
            if sock.fileno() >= 0:
                self._loop.add_writer(sock.fileno(), write)

        self._loop.call_soon_threadsafe(register)

    def _lose(self, cause: Exception) -> None:
        if not self._disconnected.done():
            self._disconnected.set_exception(cause)
            # Marks it as seen, or asyncio would print it.
            self._disconnected.exception()
