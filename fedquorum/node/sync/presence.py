"""Who is alive, and who has the last block, by their heartbeats."""

from collections.abc import Iterable

from fedquorum.config.network import Network
from fedquorum.node.host import Host


class Presence:
    def __init__(self, host: Host, network: Network, own_index: int) -> None:
        self._host = host
        self._silence = network.silence
        self._began = host.awake()
        self.first_due = self._began + network.startup
        self._due: dict[int, float] = {own_index: float("inf")}
        self._heard = {own_index}
        self._busy: dict[int, bool] = {}
        self.finished_at: dict[int, int] = {}
        """The height at which a member has said that it is done."""

    def hear(self, member: int, finished_at: int | None) -> None:
        self._due[member] = self._host.awake() + self._silence
        self._heard.add(member)
        if finished_at is not None:
            self.finished_at[member] = finished_at

    def note_busy(self, validator: int, is_busy: bool) -> None:
        self._busy[validator] = is_busy

    def busy(self) -> set[int]:
        """The validators that say that they are still collecting, measuring or aggregating."""
        return {each for each, is_busy in self._busy.items() if is_busy and self.is_heard(each)}

    def is_heard(self, member: int) -> bool:
        """Unlike one that is merely not yet silent, at the start."""
        return member in self._heard and not self.silent([member])

    def due(self, member: int) -> float:
        """When the member counts as silent, unless it is heard before, on the `awake` clock."""
        return self._due.get(member, self.first_due)

    def awaited(self, members: Iterable[int]) -> tuple[int, ...]:
        """Those that were never heard, though they could have been, and may yet start in time."""
        if not self._began + self._silence / 2 <= self._host.awake() < self.first_due:
            return ()
        return tuple(member for member in members if member not in self._heard)

    def silent(self, members: Iterable[int]) -> tuple[int, ...]:
        now = self._host.awake()
        return tuple(member for member in members if self.due(member) <= now)
