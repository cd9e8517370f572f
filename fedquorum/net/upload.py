"""Handing an update to one validator, which passes it on, and to the next if it does not."""

from collections.abc import Callable, Iterable
from functools import partial

from fedquorum.net.patience import Patience
from fedquorum.net.routing import Carrier, Transfer


class Upload:
    """It goes on until it is stopped. A validator that has no need of the blob costs no bytes."""

    def __init__(
        self,
        host: Carrier,
        backoff: Callable[[int], float],
        patience: Patience,
        targets: Iterable[int],
        blob: str,
        size: int,
        rate: float,
    ) -> None:
        self._host, self._backoff, self._patience = host, backoff, patience
        self._blob, self._size, self._rate = blob, size, rate
        self._targets, self._period = patience.in_turn(targets), patience.period
        self._transfer: Transfer | None = None
        self._holder: int | None = None
        self._attempts = self._pauses = 0
        self._is_stopped = False

    def start(self) -> None:
        if self._is_stopped or not self._targets:
            return
        self._attempts += 1
        attempt, began = self._attempts, self._host.awake() + self._size / self._rate
        done = partial(self._ended, attempt, began)
        self._transfer = self._host.upload(self._targets[0], self._blob, self._rate, done)
        self._host.later(self._period, partial(self._watch, attempt, began))

    def stop(self) -> None:
        self._is_stopped = True
        if self._transfer:
            self._transfer.cancel()
        self._transfer = None

    def _watch(self, attempt: int, began: float) -> None:
        """`began` lies ahead by the time that pacing takes."""
        if attempt != self._attempts or not self._transfer:
            return
        part = self._transfer.moved / self._size
        allowed = self._patience.allowed(self._period, part)
        if part and (rest := began + allowed - self._host.awake()) > 0:
            self._host.later(max(rest, self._period / 8), partial(self._watch, attempt, began))
            return
        self._transfer.cancel()
        self._patience.avoid(self._targets[0])
        self._period = self._patience.doubled(self._period, part)
        self._ended(attempt, began, False)

    def _ended(self, attempt: int, began: float, is_taken: bool) -> None:
        if attempt != self._attempts or not self._transfer:
            return
        if is_taken and self._transfer.moved:
            self._patience.note_success(self._period, self._host.awake() - began)
            if self._holder is not None:
                self._patience.avoid(self._holder)
            self._holder = self._targets[0]
        self._transfer = None
        self._targets.rotate(-1)
        if is_taken or attempt % len(self._targets) == 0:
            self._host.later(self._backoff(self._pauses), self.start)
            self._pauses += 1
        else:
            self.start()
