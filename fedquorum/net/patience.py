"""How long a transfer may take, and which peers have lately taken too long."""

from collections import deque
from collections.abc import Callable, Iterable

# A transfer goes on while it would finish its blob in so many periods, after one to begin.
PERIODS_PER_BLOB = 8
AVOIDED_FOR_PERIODS = 60
SILENT_PERIODS = 8
RETAINED = 0.9


class Patience:
    """The period doubles for each transfer of a blob that was too slow: it may be the link that is.

    One that then succeeds leaves its period to later blobs, so that a slow link learns only once.
    """

    def __init__(self, now: Callable[[], float], least: float) -> None:
        self._now, self._least = now, least
        self._avoided_until: dict[int, float] = {}
        self.period = least

    def allowed(self, period: float, moved: float) -> float:
        """Seconds for so large a part of a blob."""
        return period * (1 + PERIODS_PER_BLOB * moved)

    def doubled(self, period: float, moved: float) -> float:
        """Mere silence says little about the link, and must not make a later trickle welcome."""
        return 2 * period if moved or period < SILENT_PERIODS * self._least else period

    def note_success(self, period: float, seconds: float) -> None:
        """Never more than the period that it had, or a peer could draw the next one out."""
        needed = min(period, 2 * seconds / PERIODS_PER_BLOB)
        self.period = max(self._least, RETAINED * self.period, needed)

    def avoid(self, peer: int) -> None:
        self._avoided_until[peer] = self._now() + AVOIDED_FOR_PERIODS * self._least

    def in_turn(self, peers: Iterable[int]) -> deque[int]:
        now = self._now()
        return deque(sorted(peers, key=lambda peer: self._avoided_until.get(peer, now) > now))
