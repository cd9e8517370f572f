"""Moving blobs in chunks. Nothing is assumed to arrive: a slow source is replaced."""

import math
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from fedquorum.errors import RuleError
from fedquorum.net.blobs import Blobs
from fedquorum.net.messaging import Messaging
from fedquorum.net.routing import Audience, Route, Uplink
from fedquorum.net.throttle import Throttle
from fedquorum.net.wire import Chunk, ChunksWanted
from fedquorum.protocol.encoding import decode, encode, hash_of
from fedquorum.protocol.limits import CHUNKS_PER_REQUEST
from fedquorum.protocol.messages import Kind, Signed

# A source keeps its turn while it would finish the blob in this many periods.
PERIODS_PER_BLOB = 8


@dataclass
class _Download:
    sources: deque[int]
    progress_at: float
    parts: dict[int, dict[int, bytes]] = field(default_factory=dict)
    """By sender, so that a liar cannot spoil what another sends."""
    pushers: set[int] = field(default_factory=set)
    asked: int | None = None
    last_asked_for: int = 0
    delivered: Counter[int] = field(default_factory=Counter)
    """New chunks in this period, by sender."""
    reminded: bool = False
    stalls: int = 0
    """Periods in which nothing came."""
    slow_periods: int = 0


class Transfers:
    def __init__(
        self,
        host: Uplink,
        messaging: Messaging,
        backoff: Callable[[int], float],
        blobs: Blobs,
        blob_size: int,
        chunk_bytes: int,
    ) -> None:
        self._host = host
        self._messaging = messaging
        self._backoff = backoff
        self._blobs = blobs
        self._size, self._chunk_bytes = blob_size, chunk_bytes
        self._chunks = range(math.ceil(blob_size / self._chunk_bytes))
        self._downloads: dict[str, _Download] = {}
        self._outgoing: deque[tuple[int, Audience | int, Route | int]] = deque()
        self._own = ""
        self._own_height = 0
        self._rate = math.inf
        self.throttled = 0.0
        """Seconds that the current update has waited for the bandwidth share."""
        self.on_arrival: Callable[[str], None] = lambda _: None

    def want(self, blob: str, sources: Iterable[int], pusher: int | None = None) -> None:
        """Fetch a blob from `sources` in turn, unless `pusher` is sending it unasked."""
        download = self._downloads.get(blob)
        if is_new := download is None:
            download = self._downloads[blob] = _Download(deque(sources), self._host.awake())
            self._host.later(self._backoff(0), partial(self._watch, blob, download))
        assert download
        if pusher is not None:
            download.pushers.add(pusher)
            if pusher not in download.sources:
                download.sources.append(pusher)
        elif is_new:
            self._ask_next(blob, download)

    def stalls(self, blob: str) -> int:
        return self._downloads[blob].stalls if blob in self._downloads else 0

    def idle_seconds(self, blob: str) -> float:
        """For how long nothing of a wanted blob has come."""
        download = self._downloads.get(blob)
        return self._host.awake() - download.progress_at if download else 0.0

    def cancel_all_but(self, keep: Container[str]) -> None:
        self._downloads = {blob: item for blob, item in self._downloads.items() if blob in keep}

    def take_chunk(self, message: Signed) -> bool:
        """Returns whether the chunk was expected."""
        chunk = decode(message.body, Chunk)
        download, sender = self._downloads.get(chunk.blob), message.sender
        if not download or (sender != download.asked and sender not in download.pushers):
            return False
        if chunk.index not in self._chunks or len(chunk.data) != self._length(chunk.index):
            raise RuleError("a chunk of the wrong length")
        parts = download.parts.setdefault(sender, {})
        if chunk.index not in parts:
            download.delivered[sender] += 1
            download.progress_at = self._host.awake()
        parts[chunk.index] = chunk.data
        if len(parts) == len(self._chunks):
            del download.parts[sender]
            blob = b"".join(parts[index] for index in self._chunks)
            if hash_of(blob) != chunk.blob:
                download.pushers.discard(sender)
                download.delivered.pop(sender, None)
                download.asked = None
                raise RuleError("a blob that does not have its hash")
            del self._downloads[chunk.blob]
            self._blobs.put(blob, chunk.blob)
            self.on_arrival(chunk.blob)
        elif sender == download.asked and chunk.index == download.last_asked_for:
            # Chunks come in order, so any of that request that are still missing were lost.
            self._ask(chunk.blob, download)
        return True

    def _watch(self, blob: str, download: _Download) -> None:
        if self._downloads.get(blob) is not download:
            return
        most = max(download.delivered.values(), default=0)
        download.delivered.clear()
        if most * PERIODS_PER_BLOB >= len(self._chunks):
            download.reminded = False
        elif not most and download.asked in download.parts and not download.reminded:
            # It has delivered before, so the end of its answer may only have been lost.
            download.reminded = True
            self._ask(blob, download)
        else:
            download.slow_periods += bool(most)
            download.stalls += not most
            self._ask_next(blob, download)
        # If every source is too slow, the link is: the period doubles until one keeps up.
        count = max(1, len(download.sources))
        period = self._backoff(download.stalls // count) * 2 ** (download.slow_periods // count)
        self._host.later(period, partial(self._watch, blob, download))

    def _ask_next(self, blob: str, download: _Download) -> None:
        # Of the sources that were replaced, only the one that came furthest keeps its part.
        replaced = sorted(download.parts.keys() - download.pushers)
        for source in sorted(replaced, key=lambda source: len(download.parts[source]))[:-1]:
            del download.parts[source]
        if download.sources:
            download.asked = download.sources[0]
            download.sources.rotate(-1)
            self._ask(blob, download)

    def _ask(self, blob: str, download: _Download) -> None:
        assert download.asked is not None
        held = download.parts.get(download.asked, {})
        missing = [index for index in self._chunks if index not in held][:CHUNKS_PER_REQUEST]
        download.last_asked_for = missing[-1]
        request = encode(ChunksWanted(self._messaging.next_stamp(), blob, tuple(missing)))
        self._messaging.send(download.asked, Kind.CHUNKS_WANTED, 0, request, via=download.asked)

    def serve(self, message: Signed) -> None:
        request = decode(message.body, ChunksWanted)
        if not all(index in self._chunks for index in request.indices):
            raise RuleError("a request for chunks that do not exist")
        is_own = request.blob == self._own
        # The asker may only be impatient with a paced upload that is still going.
        if (is_own and self._outgoing) or request.blob not in self._blobs:
            return
        if not self._messaging.may_answer(message.sender, sum(map(self._length, request.indices))):
            return
        if is_own:
            self._enqueue(request.indices, message.sender, via=message.sender)
        else:
            for index in request.indices:
                self._send_chunk(request.blob, index, 0, message.sender, Route.USUAL)

    def upload(self, blob: str, height: int, rate: float, via: int) -> None:
        """Push this device's update to the validators. Every copy of it keeps to `rate`."""
        self._outgoing = deque()
        self._own, self._own_height, self._rate, self.throttled = blob, height, rate, 0.0
        self._enqueue(self._chunks, Audience.VALIDATORS, via)

    def end_upload(self) -> None:
        self._outgoing, self._own = deque(), ""

    def _enqueue(self, indices: Sequence[int], to: Audience | int, via: int) -> None:
        queue = self._outgoing
        queue.extend((index, to, via) for index in indices)
        throttle = Throttle(self._rate, self._host.now())

        def pump(paid: bool) -> None:
            while queue and queue is self._outgoing:
                index, to, via = queue[0]
                if not paid and (delay := throttle.delay(self._length(index), self._host.now())):
                    self.throttled += delay
                    self._host.later(delay, partial(pump, paid=True))
                    return
                queue.popleft()
                self._send_chunk(self._own, index, self._own_height, to, via)
                paid = False

        pump(paid=False)

    def _send_chunk(
        self, blob: str, index: int, height: int, to: Audience | int, via: Route | int
    ) -> None:
        data = self._blobs.read_part(blob, index * self._chunk_bytes, self._chunk_bytes)
        self._messaging.send(to, Kind.CHUNK, height, encode(Chunk(blob, index, data)), via)

    def _length(self, index: int) -> int:
        return min(self._chunk_bytes, self._size - index * self._chunk_bytes)
