"""Holding a device to its share of a pool."""

import math

from fedquorum.config.network import Pool
from fedquorum.scoring.fixed import ONE


def rate_of(pool: Pool, share: int) -> float:
    """Units a second."""
    return math.inf if isinstance(pool, str) else pool * share / ONE


class Throttle:
    """Work may be used only once the rate has paid for it, so even a single piece is slowed."""

    def __init__(self, rate: float, start: float) -> None:
        self._rate = rate
        self._paid_until = start
        self.waited = 0.0

    def delay(self, amount: int, now: float) -> float:
        """How long to wait now for `amount` more units."""
        self._paid_until += amount / self._rate
        delay = max(0.0, self._paid_until - now)
        self.waited += delay
        return delay
