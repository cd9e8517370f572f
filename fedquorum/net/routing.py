"""Whom a message is for, which brokers carry it, and what sending needs from the world."""

from collections.abc import Callable
from enum import Enum
from typing import Protocol


class Audience(Enum):
    VALIDATORS = "validators"
    DEVICES = "devices"
    """The members that do not validate."""
    EVERYONE = "everyone"


class Route(Enum):
    USUAL = "usual"
    """A validator's own broker; for a device, f+1 brokers."""
    ALL = "all"


class Uplink(Protocol):
    """Every callback runs on the node's one thread."""

    def now(self) -> float:
        """Unix seconds that never step back while the node runs."""

    def awake(self) -> float:
        """Seconds on a clock that stands still while the process does, as under a closed lid."""

    def later(self, delay: float, callback: Callable[[], None]) -> None:
        """The delay is on the clock of `awake`."""

    def send(self, to: Audience | int, data: bytes, via: Route | int = Route.USUAL) -> None:
        """Publish without any promise of delivery. A member in `via` prefers its usual broker."""


class Transfer(Protocol):
    @property
    def moved(self) -> int:
        """How far into the blob it has come, in bytes."""

    def cancel(self) -> None:
        """It may still report its end."""


Done = Callable[[bool], None]


class Carrier(Uplink, Protocol):
    """Moves blobs to and from validators, apart from all messages."""

    def download(
        self, source: int, blob: str, size: int, after: Transfer | None, done: Done
    ) -> Transfer:
        """Store a blob, going on where `after` ended. It fails unless the whole has its hash."""

    def upload(self, target: int, blob: str, rate: float, done: Done) -> Transfer:
        """At most `rate` bytes a second. It moves none if the target has no need of them."""
