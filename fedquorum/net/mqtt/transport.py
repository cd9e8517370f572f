"""A node's MQTT connections, one to each validator's broker. They reconnect by themselves."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.config.network import split_address
from fedquorum.net.credentials import log_in
from fedquorum.net.endpoint import Endpoint, report_link
from fedquorum.net.mqtt.client import Link
from fedquorum.net.mqtt.topics import largest_packet, topic
from fedquorum.net.routing import Audience, Route


def external_endpoints(
    signer: Signer, addresses: Sequence[str], notice: Callable[[str], None]
) -> list[Endpoint]:
    """Brokers on this machine. All nodes would report the same, so each validator has its own."""
    return [
        Endpoint(
            *split_address(address),
            *log_in(signer, broker),
            report=partial(
                report_link, notice, f"the broker of {signer.spec.name(broker)} at {address}"
            )
            if broker == signer.index
            else None,
        )
        for broker, address in zip(signer.spec.validators, addresses, strict=True)
    ]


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
            self._links[broker] = Link(endpoint, topics, largest_packet(spec), deliver)
        self.links = list(self._links.values())

    async def run(self) -> None:
        # Connecting blocks a thread, and brokers that do not answer must not take them all.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(len(self.links)))
        await asyncio.gather(*(link.run() for link in self.links))

    def is_up(self, validator: int) -> bool:
        return self._links[validator].connected

    async def wait_until_tried(self, seconds: float) -> None:
        await asyncio.wait(
            [asyncio.create_task(link.tried.wait()) for link in self.links], timeout=seconds
        )

    async def flush(self, seconds: float) -> None:
        """Wait until the brokers have read all that was published."""
        deadline = asyncio.get_running_loop().time() + seconds
        for link in self.links:
            link.ping_last()
        while any(link.unsent_bytes or link.unanswered_pings for link in self.links):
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
