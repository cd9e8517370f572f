"""The MQTT topics of a run. Its hash is in each, so that runs can share a broker."""

from fedquorum.chain.spec import ChainSpec
from fedquorum.net.routing import Audience


def largest_packet(spec: ChainSpec) -> int:
    """In bytes: the largest message, with room for its topic and MQTT's header."""
    return spec.largest_message + 256


def topic(spec: ChainSpec, to: Audience | int) -> str:
    ending = to.value if isinstance(to, Audience) else f"node/{to}"
    return f"fedquorum/{spec.hash[:16]}/{ending}"


def all_topics(spec: ChainSpec) -> set[str]:
    audiences: list[Audience | int] = [*Audience, *range(len(spec.genesis.members))]
    return {topic(spec, to) for to in audiences}
