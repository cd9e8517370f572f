"""A blob on its way between two virtual hosts."""

from collections.abc import Callable
from typing import NamedTuple


class Passage(NamedTuple):
    """What a link does to one transfer."""

    seconds: float
    """Infinite if the peer never answers."""
    spoils: bool = False


class VirtualTransfer:
    """Its bytes flow evenly, from `begin` on."""

    def __init__(self, now: Callable[[], float], after: VirtualTransfer | None = None) -> None:
        self._now = now
        self.first_byte: int = after.moved if after else 0
        self.is_spoilt: bool = bool(after and after.is_spoilt)
        self._last_byte, self._began, self._seconds = self.first_byte, 0.0, 1.0
        self.is_cancelled = False

    def begin(self, size: int, passage: Passage) -> None:
        self._last_byte, self._began, self._seconds = size, self._now(), passage.seconds
        self.is_spoilt |= passage.spoils

    @property
    def moved(self) -> int:
        if self._now() >= self._began + self._seconds:
            return self._last_byte
        part = (self._now() - self._began) / self._seconds
        return self.first_byte + int(part * (self._last_byte - self.first_byte))

    def cancel(self) -> None:
        self._last_byte = self.first_byte = self.moved
        self.is_cancelled = True
