"""How a run reports to whoever started it."""

from collections.abc import Sequence

from fedquorum.node.events import Event
from fedquorum.node.folder import RunFolder


class Watcher:
    """Ignores everything; subclasses show it."""

    def begin(self, run: RunFolder, rounds: int, task_kind: str) -> None:
        """The folder is ready, and nodes are about to start."""

    def serving(self, explorer: str, validators: Sequence[str]) -> None:
        """The addresses of the explorer and of each validator's JSON-RPC."""

    def event(self, node: int, event: Event) -> None:
        """A node logged something."""

    def notice(self, text: str) -> None:
        """Something happened to a process."""
