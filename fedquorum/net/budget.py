"""How many bytes of answers each peer may ask for."""

from collections import Counter
from collections.abc import Callable

TRICKLE_BYTES_A_SECOND = 1 << 21
LEAST_COST = 1024
"""What a message or a request counts as, besides its bytes."""


class Budget:
    """A peer earns, with each block, a multiple of what an honest one could need for that block.

    What it does not use stays, so one that lost its disk can fetch the history at full speed.
    Beyond that it gets a trickle.
    """

    def __init__(self, now: Callable[[], float], per_block: Callable[[int], int]) -> None:
        self._now = now
        self._per_block = per_block
        self._spent: Counter[int] = Counter()
        self._paid_until: dict[int, float] = {}
        self.blocks = 1

    def spend(self, peer: int, size: int) -> bool:
        """Whether the peer may have so many more bytes, which are then counted."""
        if self._spent[peer] + size <= self.blocks * self._per_block(peer):
            self._spent[peer] += size
            return True
        now = self._now()
        paid_until = max(self._paid_until.get(peer, now), now - 1)
        if paid_until > now:
            return False
        self._paid_until[peer] = paid_until + size / TRICKLE_BYTES_A_SECOND
        return True
