"""Who validates, how long nodes wait, what they may spend, and which faults are staged."""

import re
from ipaddress import ip_address
from typing import Annotated, Literal

from msgspec import Meta

from fedquorum.config.section import Count, DeviceIndex, NonNegative, Positive, Section, about

MOST_VALIDATORS = 64
MOST_CHANGES_AT_ONCE = 16

Port = Annotated[int, Meta(ge=1, le=65535)]
LABEL = r"[A-Za-z0-9_-]{1,63}"
HOST_AND_PORT = rf"\A(\[[0-9A-Fa-f:.]{{2,45}}\]|{LABEL}(\.{LABEL}){{0,15}}):[0-9]{{1,5}}\Z"
Pool = Positive | Literal["unlimited"]


def quorum_of(validators: int) -> int:
    """Any two quorums share an honest validator. With 2f+1 they would not, unless n = 3f+1."""
    return -(-2 * validators // 3)


def least_kept(before: int, after: int) -> int:
    """So many validators must stay through a change: they hand the chain and the model on."""
    return quorum_of(min(before, after))


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (re.match(HOST_AND_PORT, address) and 0 < int(port) < 65536):
        raise ValueError(f"{address!r} is not HOST:PORT, such as 10.0.0.1:8883 or [::1]:8883")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Network(Section, frozen=True):
    validators: Annotated[
        Annotated[int, Meta(ge=1, le=MOST_VALIDATORS)] | None,
        about("How many nodes, from the first on, also validate; 4 if unset, or all if fewer."),
    ] = None
    deadline: Annotated[
        Positive, about("Seconds that a round waits for updates, besides the time pacing takes.")
    ] = 600.0
    silence: Annotated[
        Positive, about("Seconds without a heartbeat after which a node is not waited for.")
    ] = 10.0
    startup: Annotated[
        Positive, about("Seconds that a starting validator waits for a node's first heartbeat.")
    ] = 30.0
    view_timeout: Annotated[
        Positive, about("Seconds that a block's first leader gets; each next one gets twice that.")
    ] = 5.0
    stall_limit: Annotated[
        Positive, about("Seconds without a block that is due, after which the run fails.")
    ] = 300.0
    barren_limit: Annotated[
        Count, about("Rounds in a row without a usable update, after which the run fails.")
    ] = 5
    linger: Annotated[
        NonNegative, about("Most seconds that a finished validator serves nodes that lag.")
    ] = 30.0
    ports: Annotated[
        tuple[Port, ...], about("A port for each validator's broker; free ones if unset.")
    ] = ()
    brokers: Annotated[
        tuple[str, ...],
        about("For `run`: an external broker for each validator, as HOST:PORT on loopback."),
    ] = ()
    delay: Annotated[
        NonNegative, about("Seconds added to every message, to stage a slow link.")
    ] = 0.0
    loss: Annotated[
        float, Meta(ge=0, lt=1), about("Share of messages dropped, to stage a bad link.")
    ] = 0.0

    def __post_init__(self) -> None:
        if self.brokers and self.ports:
            raise ValueError("ports are for embedded brokers; set ports or brokers, not both")
        for address in self.brokers:
            if not is_loopback(split_address(address)[0]):
                raise ValueError(
                    f"the broker {address} is not on loopback, so plain text would leave this "
                    "machine; keygen, genesis and node set up TLS across hosts"
                )


class Resources(Section, frozen=True):
    compute_pool: Annotated[
        Pool, about("Samples a second that all devices may train on together.")
    ] = "unlimited"
    bandwidth_pool: Annotated[
        Pool, about("Bytes a second that all devices may upload together.")
    ] = "unlimited"


class MemberChange(Section, frozen=True):
    kind: Annotated[Literal["join", "leave"], about("What the node does.")]
    node: Annotated[DeviceIndex, about("Which node, counted from 0.")]
    round: Annotated[
        Annotated[int, Meta(ge=2, le=10**6)], about("The first round with it, or without it.")
    ]
    validator: Annotated[bool, about("Whether it joins as a validator.")] = False

    def __post_init__(self) -> None:
        if self.validator and self.kind != "join":
            raise ValueError("validator is a setting of a node that joins")


class Fault(Section, frozen=True):
    kind: Annotated[
        Literal[
            "crash",
            "restart",
            "wipe",
            "slow",
            "silent",
            "equivocate",
            "forge",
            "wrong-scores",
            "wrong-model",
            "false-attestation",
            "censor",
        ],
        about("What goes wrong."),
    ]
    node: Annotated[DeviceIndex, about("The node that it happens to, counted from 0.")]
    round: Annotated[Count, about("The round in which it happens or begins.")] = 1
    seconds: Annotated[
        NonNegative, about("How long a restart takes, or how much longer a slow node trains.")
    ] = 2.0
