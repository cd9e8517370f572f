"""Fetching blobs. Each has one transfer at a time, and a source that trickles is replaced."""

from collections import Counter, deque
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from functools import partial

from fedquorum.net.patience import Patience
from fedquorum.net.routing import Carrier, Transfer

# Small blobs travel side by side, to hide a link's delay. A large one fills the link alone.
TRANSFERS_PER_SOURCE, LARGE_BYTES = 4, 1 << 19


@dataclass
class _Attempt:
    source: int
    first_byte: int
    judged_at: float
    seconds: float = 0.0
    """Its part of the time, which the transfers on this node's link share."""


@dataclass
class _Download:
    size: int
    sources: deque[int]
    period: float
    progress_at: float
    is_due: bool
    attempt: _Attempt | None = None
    transfer: Transfer | None = None
    """The latest, which the next one carries on."""
    furthest: int = 0
    resumes: bool = True
    offered_by: set[int] = field(default_factory=set)
    is_coming: bool = False
    attempts: int = 0
    refusals: int = 0


class Downloads:
    def __init__(self, host: Carrier, backoff: Callable[[int], float]) -> None:
        self._host, self._backoff = host, backoff
        self._patience = Patience(host.awake, backoff(0))
        self._wanted: dict[str, _Download] = {}
        self._load: Counter[int] = Counter()
        self._is_watching = False
        self.on_arrival: Callable[[str], None] = lambda _: None

    def want(self, blob: str, size: int, sources: Iterable[int], wait: float = 0.0) -> None:
        """Ask `sources` in turn, after `wait` seconds or as soon as one offers it."""
        if blob not in self._wanted:
            patience = self._patience
            self._wanted[blob] = download = _Download(
                size, patience.in_turn(sources), patience.period, self._host.awake(), is_due=False
            )
            self._ask_after(wait, blob, download)
        elif not (wait or self._wanted[blob].attempts):
            self._ask_after(0, blob, self._wanted[blob])

    def offer(self, blob: str, source: int) -> None:
        """A source says that it has the blob. It is believed once."""
        download = self._wanted.get(blob)
        if not download or source in download.offered_by or source not in download.sources:
            return
        download.offered_by.add(source)
        if download.is_coming:
            return
        download.is_coming, attempt = True, download.attempt
        if attempt and download.transfer:
            if attempt.source == source or download.transfer.moved > attempt.first_byte:
                return
            self._stop(download)
        download.sources.rotate(-download.sources.index(source))
        self._ask_after(0, blob, download)

    def is_coming(self, blob: str) -> bool:
        """Whether it was offered, and that has not failed since. Any thread may ask."""
        return bool((download := self._wanted.get(blob)) and download.is_coming)

    def refusals(self, blob: str) -> int:
        """How often a source has not had it, or could not be reached."""
        return self._wanted[blob].refusals if blob in self._wanted else 0

    def idle_seconds(self, blob: str) -> float:
        """For how long nothing new of a wanted blob has come."""
        download = self._wanted.get(blob)
        return self._host.awake() - download.progress_at if download else 0.0

    def cancel(self, blob: str) -> None:
        if download := self._wanted.pop(blob, None):
            self._stop(download)
            self._start_due()

    def cancel_all_but(self, keep: Container[str | None]) -> None:
        for blob in [blob for blob in self._wanted if blob not in keep]:
            self._stop(self._wanted.pop(blob))
        self._start_due()

    def _ask_after(self, seconds: float, blob: str, download: _Download) -> None:
        download.is_due = not seconds
        if seconds:
            self._host.later(seconds, partial(self._wake, blob, download, download.attempts))
        else:
            self._start(blob, download)

    def _wake(self, blob: str, download: _Download, attempts: int) -> None:
        if self._wanted.get(blob) is download and download.attempts == attempts:
            self._ask_after(0, blob, download)

    def _start_due(self) -> None:
        for blob, download in self._wanted.items():
            if download.is_due:
                self._start(blob, download)

    def _start(self, blob: str, download: _Download) -> None:
        most = TRANSFERS_PER_SOURCE if download.size < LARGE_BYTES else 1
        if not download.sources or self._load[download.sources[0]] >= most:
            return
        source, after = download.sources[0], download.transfer if download.resumes else None
        self._load[source] += 1
        download.is_due, download.attempts = False, download.attempts + 1
        download.attempt = _Attempt(source, after.moved if after else 0, self._host.awake())
        done = partial(self._ended, blob, download, download.attempt)
        download.transfer = self._host.download(source, blob, download.size, after, done)
        if not self._is_watching:
            self._is_watching = True
            self._host.later(self._backoff(0) / 2, self._watch)

    def _stop(self, download: _Download, is_going: bool = True) -> None:
        if download.attempt and download.transfer:
            self._load[download.attempt.source] -= 1
            download.attempt = None
            if is_going:
                download.transfer.cancel()

    def _ended(self, blob: str, download: _Download, attempt: _Attempt, is_stored: bool) -> None:
        is_latest = download.attempt is attempt
        if self._wanted.get(blob) is not download or not (is_stored or is_latest):
            return
        self._stop(download, is_going=not is_latest)
        if is_stored:
            del self._wanted[blob]
            part = max(1, download.size - attempt.first_byte) / download.size
            self._patience.note_success(download.period, attempt.seconds / part)
            self._start_due()
            self.on_arrival(blob)
            return
        assert download.transfer
        if download.transfer.moved >= download.size:
            # Any of its sources may have spoilt it, so each must now give all of it.
            download.resumes = False
            self._patience.avoid(attempt.source)
        download.refusals += 1
        self._ask_next(blob, download)
        self._start_due()

    def _ask_next(self, blob: str, download: _Download) -> None:
        download.is_coming = False
        download.sources.rotate(-1)
        turns, rest = divmod(download.attempts, len(download.sources))
        self._ask_after(0 if rest else self._backoff(turns - 1), blob, download)

    def _watch(self) -> None:
        now, going = self._host.awake(), [each for each in self._wanted.items() if each[1].attempt]
        for blob, download in going:
            attempt, transfer = download.attempt, download.transfer
            assert attempt and transfer
            attempt.seconds += (now - attempt.judged_at) / len(going)
            attempt.judged_at, moved = now, transfer.moved
            if moved > download.furthest:
                download.furthest, download.progress_at = moved, now
            part = (moved - attempt.first_byte) / download.size
            if moved < download.size and attempt.seconds > self._patience.allowed(
                download.period, part
            ):
                self._stop(download)
                self._patience.avoid(attempt.source)
                download.period = self._patience.doubled(download.period, part)
                download.refusals += not part
                self._ask_next(blob, download)
        self._start_due()
        self._is_watching = any(self._load.values())
        if self._is_watching:
            self._host.later(self._backoff(0) / 2, self._watch)
