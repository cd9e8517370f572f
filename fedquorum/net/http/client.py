"""A node's transfers to and from the validators' blob services, which may fail or lie."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from http import HTTPStatus
from typing import IO, Any

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from fedquorum.net.blobs import BlobFolder, PartialBlob
from fedquorum.net.endpoint import Endpoint, explain
from fedquorum.net.http.packing import ENCODING
from fedquorum.net.http.streams import PIECE_BYTES, Counts, pieces_of, read_into
from fedquorum.net.throttle import Throttle

PEERS_FAULTS = (aiohttp.ClientError, HttpProcessingError, ConnectionError, TimeoutError)
IDLE_SECONDS = 120
PACED_PIECE_SECONDS = 0.1
# So many requests in a row without an answer are worth a message.
QUIET_FAILURES = 3


class Progress:
    """Of one transfer, for any thread to read."""

    def __init__(self, after: Progress | None = None) -> None:
        self.partial: PartialBlob | None = after.partial if after else None
        self.sent = 0

    @property
    def moved(self) -> int:
        return self.partial.length if self.partial else self.sent


class BlobClient:
    def __init__(
        self,
        endpoints: Mapping[int, Endpoint],
        blobs: BlobFolder,
        counts: Counts,
        is_up: Callable[[int], bool],
    ) -> None:
        """Only a service whose validator `is_up` is reported: its port may not be open."""
        self._endpoints, self._blobs, self._counts, self._is_up = endpoints, blobs, counts, is_up
        self._unanswered: Counter[int] = Counter()

    @cached_property
    def session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            read_bufsize=PIECE_BYTES,
        )

    async def get(self, source: int, blob: str, size: int, progress: Progress) -> bool:
        if progress.partial and progress.moved >= size:
            return await asyncio.to_thread(progress.partial.finish)
        is_packed, headers = self._packs_for(source), {"Range": f"bytes={progress.moved}-"}
        if is_packed:
            headers["Accept-Encoding"] = ENCODING
        try:
            async with self._request("GET", source, blob, headers) as response:
                if response.status != HTTPStatus.PARTIAL_CONTENT:
                    return False
                progress.partial = progress.partial or PartialBlob(self._blobs, blob, size)
                await read_into(progress.partial, response.content, self._counts, is_packed)
                # Meanwhile the body's end arrives, without which the connection would be closed.
                return await asyncio.to_thread(progress.partial.finish)
        except PEERS_FAULTS:
            return False

    async def put(self, target: int, blob: str, rate: float, progress: Progress) -> bool:
        is_packed = self._packs_for(target)

        async def body(file: IO[bytes]) -> AsyncIterator[bytes]:
            throttle, most = Throttle(rate, time.monotonic()), 1 + rate * PACED_PIECE_SECONDS
            for size, piece in pieces_of(file, self._counts, is_packed, most):
                if delay := throttle.delay(size, time.monotonic()):
                    await asyncio.sleep(delay)
                progress.sent += size
                yield piece

        if not (file := self._blobs.opened(blob)):
            return False
        headers = {"Content-Encoding": ENCODING} if is_packed else {}
        with file:
            try:
                async with self._request(
                    "PUT", target, blob, headers, data=body(file), expect100=True
                ) as response:
                    return response.status in (HTTPStatus.OK, HTTPStatus.CREATED)
            except PEERS_FAULTS:
                return False

    def _packs_for(self, peer: int) -> bool:
        """Only a network on one machine goes without TLS, and there packing would cost time."""
        return self._endpoints[peer].tls is not None

    @asynccontextmanager
    async def _request(
        self, method: str, peer: int, blob: str, headers: dict[str, str], **more: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        to, problem = self._endpoints[peer], "it does not answer"
        url = URL.build(
            scheme="https" if to.tls else "http", host=to.host, port=to.port, path=f"/{blob}"
        )
        headers["Authorization"] = f"{to.username} {to.password}"
        moved = self._counts.sent
        try:
            async with self.session.request(
                method, url, headers=headers, ssl=to.tls or True, allow_redirects=False, **more
            ) as response:
                problem = ""
                yield response
        except aiohttp.ClientConnectorError as error:
            problem = explain(error.__cause__ or error)
            raise
        finally:
            self._note(peer, problem if moved == self._counts.sent else "")

    def _note(self, peer: int, problem: str) -> None:
        before = self._unanswered[peer]
        self._unanswered[peer] = before + self._is_up(peer) if problem else 0
        is_news = (before >= QUIET_FAILURES) != (self._unanswered[peer] >= QUIET_FAILURES)
        if is_news and (report := self._endpoints[peer].report):
            report(problem)
