"""Moving blobs in chunks. Nothing is assumed to arrive: a stalled download asks elsewhere."""

import math
from collections import deque
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from fedquorum.errors import RuleError
from fedquorum.net.blobs import Blobs
from fedquorum.net.messaging import Messaging
from fedquorum.net.routing import Audience, Route, Uplink
from fedquorum.net.throttle import Throttle
from fedquorum.net.wire import CHUNK_BYTES, CHUNKS_PER_REQUEST, Chunk, ChunksWanted
from fedquorum.protocol.encoding import decode, encode, hash_of
from fedquorum.protocol.messages import Kind, Signed


@dataclass
class _Download:
    sources: deque[int]
    parts: dict[int, dict[int, bytes]] = field(default_factory=dict)
    """By sender, so that a liar cannot spoil what another sends."""
    pushers: set[int] = field(default_factory=set)
    asked: int | None = None
    awaited: set[int] = field(default_factory=set)
    progressed: bool = False
    attempts: int = 0


class Transfers:
    def __init__(
        self,
        host: Uplink,
        messaging: Messaging,
        backoff: Callable[[int], float],
        blobs: Blobs,
        blob_size: int,
    ) -> None:
        self._host = host
        self._messaging = messaging
        self._backoff = backoff
        self._blobs = blobs
        self._size = blob_size
        self._chunks = range(math.ceil(blob_size / CHUNK_BYTES))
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
            download = self._downloads[blob] = _Download(deque(sources))
            self._host.later(self._backoff(0), partial(self._watch, blob, download))
        assert download
        if pusher is not None:
            download.pushers.add(pusher)
            if pusher not in download.sources:
                download.sources.append(pusher)
        elif is_new:
            self._ask_next(blob, download)

    def attempts(self, blob: str) -> int:
        """How often the download has stalled."""
        return self._downloads[blob].attempts if blob in self._downloads else 0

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
        download.progressed |= chunk.index not in parts
        parts[chunk.index] = chunk.data
        if len(parts) == len(self._chunks):
            del download.parts[sender]
            blob = b"".join(parts[index] for index in self._chunks)
            if hash_of(blob) != chunk.blob:
                download.pushers.discard(sender)
                download.asked, download.progressed = None, False
                raise RuleError("a blob that does not have its hash")
            del self._downloads[chunk.blob]
            self._blobs.put(blob, chunk.blob)
            self.on_arrival(chunk.blob)
        elif sender == download.asked:
            download.awaited.discard(chunk.index)
            if not download.awaited:
                self._ask(chunk.blob, download)
        return True

    def _watch(self, blob: str, download: _Download) -> None:
        if self._downloads.get(blob) is not download:
            return
        if not download.progressed:
            download.attempts += 1
            self._ask_next(blob, download)
        elif download.asked is not None:
            self._ask(blob, download)
        download.progressed = False
        delay = self._backoff(download.attempts // max(1, len(download.sources)))
        self._host.later(delay, partial(self._watch, blob, download))

    def _ask_next(self, blob: str, download: _Download) -> None:
        if download.asked is not None and download.asked not in download.pushers:
            download.parts.pop(download.asked, None)
        if download.sources:
            download.asked = download.sources[0]
            download.sources.rotate(-1)
            self._ask(blob, download)

    def _ask(self, blob: str, download: _Download) -> None:
        assert download.asked is not None
        held = download.parts.get(download.asked, {})
        missing = [index for index in self._chunks if index not in held][:CHUNKS_PER_REQUEST]
        download.awaited = set(missing)
        request = encode(ChunksWanted(blob, tuple(missing)))
        self._messaging.send(download.asked, Kind.CHUNKS_WANTED, 0, request, via=download.asked)

    def serve(self, message: Signed) -> None:
        request = decode(message.body, ChunksWanted)
        if len(request.indices) > CHUNKS_PER_REQUEST or not all(
            index in self._chunks for index in request.indices
        ):
            raise RuleError("a request for too many chunks, or for ones that do not exist")
        if request.blob == self._own:
            # The asker may only be impatient with a paced upload that is still going.
            if not self._outgoing:
                self._enqueue(request.indices, message.sender, via=message.sender)
        elif request.blob in self._blobs:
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
        data = self._blobs.read_part(blob, index * CHUNK_BYTES, CHUNK_BYTES)
        self._messaging.send(to, Kind.CHUNK, height, encode(Chunk(blob, index, data)), via)

    def _length(self, index: int) -> int:
        return min(CHUNK_BYTES, self._size - index * CHUNK_BYTES)
