"""What a node needs from the world. A process gives it real ones, the fault simulator virtual."""

from collections.abc import Callable
from enum import Enum
from typing import Protocol, TypeVar

from fedquorum.node.events import Event

Result = TypeVar("Result")


class Audience(Enum):
    VALIDATORS = "validators"
    DEVICES = "devices"
    """The members that do not validate."""
    EVERYONE = "everyone"


class Route(Enum):
    USUAL = "usual"
    """A validator's own broker; for a device, f+1 brokers."""
    ALL = "all"


class Host(Protocol):
    """Every callback runs on the node's one thread."""

    def now(self) -> float:
        """Unix seconds that never step back while the node runs."""

    def later(self, delay: float, callback: Callable[[], None]) -> None: ...

    def send(self, to: Audience | int, data: bytes, via: Route | int = Route.USUAL) -> None:
        """Publish without any promise of delivery. A number in `via` prefers that broker."""

    def work(self, job: Callable[[], Result], done: Callable[[Result], None]) -> None:
        """Run `job` off the node's thread, after the jobs before it."""

    def sleep(self, seconds: float) -> None:
        """Pause the job that calls it."""

    def record(self, event: Event) -> None: ...
