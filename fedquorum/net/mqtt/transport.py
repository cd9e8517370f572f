"""A node's MQTT connections, one to each validator's broker. They reconnect by themselves."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.config.network import split_address
from fedquorum.net.mqtt.client import KEEP_ALIVE_SECONDS, Client, Endpoint
from fedquorum.net.mqtt.credentials import log_in
from fedquorum.net.mqtt.topics import topic
from fedquorum.net.routing import Audience, Route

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
            report=partial(report_link, notice, signer.spec.name(broker), address)
            if broker == signer.index
            else None,
        )
        for broker, address in zip(signer.spec.validators, addresses, strict=True)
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
        spec: ChainSpec,
        index: int,
        endpoints: Sequence[Endpoint],
        deliver: Callable[[bytes], None],
        also_hears: Sequence[Audience] = (),
    ) -> None:
        """`endpoints` has one for each validator, in their order."""
        self._spec = spec
        self._index = index
        validators = spec.validators
        self._copies = 1 if index in validators else validators.tolerated + 1
        self._links: dict[int, Link] = {}
        for broker, endpoint in zip(validators, endpoints, strict=True):
            audiences: list[Audience | int] = [index, Audience.EVERYONE, *also_hears]
            if index in validators:
                audiences.append(Audience.VALIDATORS)
            # Every validator announces each block, and f+1 of them include an honest one.
            elif broker in validators.starting_at(index)[: self._copies]:
                audiences.append(Audience.DEVICES)
            topics = [topic(spec, to) for to in dict.fromkeys(audiences)]
            self._links[broker] = Link(endpoint, topics, deliver)
        self.links = list(self._links.values())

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
        brokers = self._spec.validators.starting_at(self._index if isinstance(via, Route) else via)
        usable = [self._links[broker] for broker in brokers if self._links[broker].connected]
        if via is not Route.ALL:
            usable = usable[: self._copies if via is Route.USUAL else 1]
        for link in usable:
            link.publish(topic(self._spec, to), data)
