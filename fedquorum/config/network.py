"""Who validates, how long nodes wait, what they may spend, and which faults are staged."""

from typing import Annotated, Literal

from msgspec import Meta

from fedquorum.config.section import Count, DeviceIndex, NonNegative, Positive, Section, about

MOST_VALIDATORS = 64

Port = Annotated[int, Meta(ge=1, le=65535)]
Pool = Positive | Literal["unlimited"]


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
    delay: Annotated[
        NonNegative, about("Seconds added to every message, to stage a slow link.")
    ] = 0.0
    loss: Annotated[
        float, Meta(ge=0, lt=1), about("Share of messages dropped, to stage a bad link.")
    ] = 0.0


class Resources(Section, frozen=True):
    compute_pool: Annotated[
        Pool, about("Samples a second that all devices may train on together.")
    ] = "unlimited"
    bandwidth_pool: Annotated[
        Pool, about("Bytes a second that all devices may upload together.")
    ] = "unlimited"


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
