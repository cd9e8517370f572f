"""The MQTT topics of a run. Its hash is in each, so that runs can share a broker."""

from fedquorum.chain.charter import Charter
from fedquorum.node.host import Audience
from fedquorum.node.wire import LARGEST_MESSAGE

LARGEST_PACKET = LARGEST_MESSAGE + 128
"""A message with its topic."""


def topic(charter: Charter, to: Audience | int) -> str:
    ending = to.value if isinstance(to, Audience) else f"node/{to}"
    return f"fedquorum/{charter.hash[:16]}/{ending}"


def all_topics(charter: Charter) -> set[str]:
    audiences: list[Audience | int] = [*Audience, *range(len(charter.genesis.members))]
    return {topic(charter, to) for to in audiences}
