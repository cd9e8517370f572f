"""A node's MQTT connections, one to each validator's broker. They reconnect by themselves."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import aiomqtt

from fedquorum.chain.charter import Charter
from fedquorum.node.host import Audience, Route
from fedquorum.node.topics import topic

KEEP_ALIVE_SECONDS = 15
UNSENT_BYTES_PER_LINK = 1 << 28
FIRST_RECONNECT_SECONDS = 0.05
LONGEST_RECONNECT_SECONDS = 2.0

_QUIET = logging.getLogger(__name__)
_QUIET.setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    username: str | None = None
    password: str | None = None
    tls: ssl.SSLContext | None = None


class Link:
    def __init__(
        self, endpoint: Endpoint, topics: Sequence[str], deliver: Callable[[bytes], None]
    ) -> None:
        self._endpoint = endpoint
        self._topics = topics
        self._deliver = deliver
        self._outbox: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue()
        self.unsent_bytes = 0
        self.connected = False
        self.tried = asyncio.Event()
        self.problem = ""
        """Why the last attempt to connect failed, or the connection ended."""

    def publish(self, topic_name: str, data: bytes) -> None:
        if self.unsent_bytes < UNSENT_BYTES_PER_LINK:
            self.unsent_bytes += len(data)
            self._outbox.put_nowait((topic_name, data))

    async def run(self) -> None:
        pause = FIRST_RECONNECT_SECONDS
        while True:
            try:
                await self._converse()
            except* aiomqtt.MqttError as errors:
                self.problem = str(errors.exceptions[0])
            if self.connected:
                pause = FIRST_RECONNECT_SECONDS
            self.connected, self._outbox, self.unsent_bytes = False, asyncio.Queue(), 0
            self.tried.set()
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_RECONNECT_SECONDS)

    async def _converse(self) -> None:
        endpoint, deliver = self._endpoint, self._deliver

        class PassThrough(asyncio.Queue[aiomqtt.Message]):
            """Hands messages on at once: aiomqtt's iterator costs a task for each."""

            def put_nowait(self, item: aiomqtt.Message) -> None:
                deliver(item.payload)

        client = aiomqtt.Client(
            endpoint.host,
            endpoint.port,
            username=endpoint.username,
            password=endpoint.password,
            tls_context=endpoint.tls,
            keepalive=KEEP_ALIVE_SECONDS,
            timeout=2 * KEEP_ALIVE_SECONDS,
            queue_type=PassThrough,
            logger=_QUIET,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        async with client, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._write(client))
            # Yields nothing, and raises when the connection ends.
            await anext(client.messages)

    async def _write(self, client: aiomqtt.Client) -> None:
        await client.subscribe([(name, 0) for name in self._topics])
        self.connected, self.problem = True, ""
        self.tried.set()
        while True:
            topic_name, data = await self._outbox.get()
            await client.publish(topic_name, data)
            self.unsent_bytes -= len(data)


class Transport:
    """A validator publishes on its own broker, a device on f+1, and everyone listens on all."""

    def __init__(
        self,
        charter: Charter,
        index: int,
        endpoints: Sequence[Endpoint],
        deliver: Callable[[bytes], None],
        eavesdrops: bool = False,
    ) -> None:
        self._charter = charter
        self._index = index
        validates = index < charter.validators
        self._copies = 1 if validates else charter.tolerated + 1
        self.links = []
        for broker, endpoint in enumerate(endpoints):
            audiences: list[Audience | int] = [index, Audience.EVERYONE]
            if validates or eavesdrops:
                audiences.append(Audience.VALIDATORS)
            # Every validator announces each block, and f+1 of them include an honest one.
            if not validates and (broker - index) % len(endpoints) < self._copies:
                audiences.append(Audience.DEVICES)
            self.links.append(Link(endpoint, [topic(charter, to) for to in audiences], deliver))

    async def run(self) -> None:
        await asyncio.gather(*(link.run() for link in self.links))

    async def wait_until_tried(self, seconds: float) -> None:
        await asyncio.wait(
            [asyncio.create_task(link.tried.wait()) for link in self.links], timeout=seconds
        )

    async def flush(self, seconds: float) -> None:
        deadline = asyncio.get_running_loop().time() + seconds
        while any(link.unsent_bytes for link in self.links):
            if asyncio.get_running_loop().time() > deadline:
                return
            await asyncio.sleep(0.005)

    def publish(self, to: Audience | int, data: bytes, via: Route | int) -> None:
        first = (self._index if isinstance(via, Route) else via) % len(self.links)
        usable = [link for link in self.links[first:] + self.links[:first] if link.connected]
        if via is not Route.ALL:
            usable = usable[: self._copies if via is Route.USUAL else 1]
        for link in usable:
            link.publish(topic(self._charter, to), data)
