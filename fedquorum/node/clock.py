"""A clock that stands still while its process does."""

import time
from threading import Lock

TICK_SECONDS = 0.25
LONGEST_GAP = 1.0


class AwakeClock:
    """Some thread must read it every `TICK_SECONDS`. A longer gap was a pause, and is left out.

    While a node is stopped it hears nobody, which is no reason to count the others as silent.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._read_at = time.monotonic()
        self._paused = 0.0

    def __call__(self) -> float:
        with self._lock:
            now = time.monotonic()
            self._paused += max(0.0, now - self._read_at - LONGEST_GAP)
            self._read_at = now
            return now - self._paused
