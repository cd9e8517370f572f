"""What a node needs from the world. A process gives it real ones, the fault simulator virtual."""

from collections.abc import Callable
from typing import Protocol

from fedquorum.net.access import Access
from fedquorum.net.routing import Carrier
from fedquorum.node.events import Event


class Host(Carrier, Protocol):
    def serve(self, access: Access, on_put: Callable[[str], None]) -> None:
        """Open a validator's blob service."""

    def take_counts(self) -> list[int]:
        """Blobs and their bytes sent, and the same received, since the last call."""

    def work[Result](self, job: Callable[[], Result], done: Callable[[Result], None]) -> None:
        """Run `job` off the node's thread, after the jobs before it."""

    def sleep(self, seconds: float) -> None:
        """Pause the job that calls it."""

    def record(self, event: Event) -> None: ...
