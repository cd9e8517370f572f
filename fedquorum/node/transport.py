"""A node's MQTT connections, one to each validator's broker. They reconnect by themselves."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fedquorum.chain.charter import Charter, Signer
from fedquorum.config.network import split_address
from fedquorum.node.client import KEEP_ALIVE_SECONDS, Client, Endpoint
from fedquorum.node.credentials import log_in
from fedquorum.node.host import Audience, Route
from fedquorum.node.topics import topic

__all__ = ["Endpoint", "Link", "Transport", "external_endpoints", "report_link"]

UNSENT_BYTES_PER_LINK = 1 << 28
FIRST_RECONNECT_SECONDS = 0.05
LONGEST_RECONNECT_SECONDS = 2.0
# An outage that is over sooner is not worth a message.
QUIET_SECONDS = 1.0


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
        self._told: set[str] = set()

    def publish(self, topic_name: str, data: bytes) -> None:
        if self.unsent_bytes < UNSENT_BYTES_PER_LINK:
            self.unsent_bytes += len(data)
            self._outbox.put_nowait((topic_name, data))

    async def run(self) -> None:
        pause, down_since = FIRST_RECONNECT_SECONDS, time.monotonic()
        while True:
            try:
                await self._converse()
            except* Exception as errors:
                # Nothing that a broker does may end the node.
                self.problem = _explain(errors.exceptions[0])
            if self.connected:
                pause, down_since = FIRST_RECONNECT_SECONDS, time.monotonic()
            self.connected, self._outbox, self.unsent_bytes = False, asyncio.Queue(), 0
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
        async with Client(self._endpoint, self._deliver) as client, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._write(client))
            await client.until_lost()

    async def _write(self, client: Client) -> None:
        async with asyncio.timeout(KEEP_ALIVE_SECONDS):
            answers = await client.subscribe([(name, 0) for name in self._topics])
        if any(answer != 0 for answer in answers):
            raise ConnectionError("it refuses this run's topics")
        self.connected, self.problem = True, ""
        self.tried.set()
        if self._told:
            self._told.clear()
            self._report()
        while True:
            topic_name, data = await self._outbox.get()
            async with asyncio.timeout(2 * KEEP_ALIVE_SECONDS):
                await client.publish(topic_name, data)
            self.unsent_bytes -= len(data)


def report_link(notice: Callable[[str], None], validator: str, address: str, problem: str) -> None:
    """Put what an `Endpoint` reports into words."""
    broker = f"the broker of {validator} at {address}"
    notice(f"cannot use {broker}: {problem}; still trying" if problem else f"connected to {broker}")


def external_endpoints(
    signer: Signer, addresses: Sequence[str], notice: Callable[[str], None]
) -> list[Endpoint]:
    """Brokers on this machine. All nodes would report the same, so each validator has its own."""
    return [
        Endpoint(
            *split_address(address),
            *log_in(signer, broker),
            report=partial(report_link, notice, signer.charter.name(broker), address)
            if broker == signer.index
            else None,
        )
        for broker, address in enumerate(addresses)
    ]


def _explain(error: Exception) -> str:
    text = str(error)
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return "its TLS certificate is not the one in the genesis"
    if "Not authorized" in text:
        return "it refuses the login, as a broker with another genesis would"
    if "timed out" in text or isinstance(error, TimeoutError):
        return "it does not answer"
    return text.partition("] ")[2] or text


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
        # Connecting blocks a thread, and brokers that do not answer must not take them all.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(len(self.links)))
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
