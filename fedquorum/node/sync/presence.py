"""Who is alive, and who has the last block, by their heartbeats."""

from collections.abc import Iterable

from fedquorum.config.network import Network
from fedquorum.node.host import Host


class Presence:
    def __init__(self, host: Host, network: Network, own_index: int) -> None:
        self._host = host
        self._silence = network.silence
        self._first_due = host.now() + network.startup
        self._due: dict[int, float] = {own_index: float("inf")}
        self.finished = {own_index}

    def hear(self, member: int, finished: bool) -> None:
        self._due[member] = self._host.now() + self._silence
        if finished:
            self.finished.add(member)

    def due(self, member: int) -> float:
        """When the member counts as silent, unless it is heard before."""
        return self._due.get(member, self._first_due)

    def silent(self, members: Iterable[int]) -> tuple[int, ...]:
        now = self._host.now()
        return tuple(member for member in members if self.due(member) <= now)
