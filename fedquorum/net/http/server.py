"""A validator's blob service: for members only, on bounded connections.

GET and PUT of /HASH move a blob. With GET of /blocks/HEIGHT, a newcomer reads the chain.
"""

import asyncio
import logging
import re
import socket
import ssl
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from aiohttp import web

from fedquorum.chain.spec import ChainSpec
from fedquorum.errors import DISK_ERRORS
from fedquorum.net.access import Access
from fedquorum.net.blobs import BlobFolder, PartialBlob
from fedquorum.net.credentials import certificate_of, member_of
from fedquorum.net.downloads import TRANSFERS_PER_SOURCE
from fedquorum.net.endpoint import check_private
from fedquorum.net.http.packing import ENCODING
from fedquorum.net.http.streams import PIECE_BYTES, Counts, pieces_of, read_into

WAITING_STRANGERS = 256
CONNECTIONS_PER_MEMBER = 2 * (TRANSFERS_PER_SOURCE + 1)
LONGEST_LINE = 512
MOST_HEADERS = 16
HANDSHAKE_SECONDS = 10.0

# What a peer gets wrong ends its own connection, and is not worth a traceback.
_SILENT = logging.Logger("blob service", logging.CRITICAL + 1)


class BlobServer:
    def __init__(
        self,
        spec: ChainSpec,
        index: int,
        blobs: BlobFolder,
        access: Access,
        counts: Counts,
        on_put: Callable[[str], None],
        read_blocks: Callable[[int, int], Future[bytes]],
    ) -> None:
        self._spec, self._index, self._blobs = spec, index, blobs
        self._access, self._counts, self._on_put = access, counts, on_put
        self._read_blocks = read_blocks
        self.connections: defaultdict[int | None, list[socket.socket]] = defaultdict(list)
        """By member, oldest first. Those that have not logged in are under None."""

    async def serve(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        """It ends only with the error of a disk that takes no more."""
        check_private(listener.getsockname()[0], tls)
        loop = asyncio.get_running_loop()
        self._failure: asyncio.Future[None] = loop.create_future()
        await asyncio.gather(self._failure, self._accept(listener, tls))

    async def _accept(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        listener.setblocking(False)
        async with asyncio.TaskGroup() as handshakes:
            while True:
                with suppress(ConnectionError):
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                    self._add(None, connection, len(self._spec.ids) + WAITING_STRANGERS)
                    handshakes.create_task(self._shake_hands(connection, tls))
                # A queue of connections never makes the call above wait.
                await asyncio.sleep(0)

    async def _shake_hands(self, connection: socket.socket, tls: ssl.SSLContext | None) -> None:
        server = web.Server(
            partial(self._answer, connection),
            logger=_SILENT,
            access_log=None,
            auto_decompress=False,
            lingering_time=0,
            max_line_size=LONGEST_LINE,
            max_field_size=LONGEST_LINE,
            max_headers=MOST_HEADERS,
            read_bufsize=PIECE_BYTES,
        )
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                server,
                connection,
                ssl=tls,
                ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None,
            )
        except OSError:
            connection.close()

    def _add(self, member: int | None, connection: socket.socket, most: int) -> None:
        alike = self.connections[member]
        alike[:] = [*(each for each in alike if each.fileno() >= 0), connection]
        if len(alike) > most:
            with suppress(OSError):
                alike.pop(0).shutdown(socket.SHUT_RDWR)

    async def _answer(
        self, connection: socket.socket, request: web.BaseRequest
    ) -> web.StreamResponse:
        username, _, password = request.headers.get("Authorization", "").partition(" ")
        blocks = re.fullmatch("/blocks/([1-9][0-9]{0,8})", request.path)
        validator = certificate_of(self._spec, self._index) if blocks else self._index
        member = member_of(self._spec, validator, username, password)
        if member is None:
            return _closing(HTTPStatus.UNAUTHORIZED)
        if connection in self.connections[None]:
            self.connections[None].remove(connection)
            self._add(member, connection, CONNECTIONS_PER_MEMBER)
        if blocks and request.method == "GET":
            batch = await asyncio.wrap_future(self._read_blocks(member, int(blocks[1])))
            return web.Response(
                body=batch, status=HTTPStatus.OK if batch else HTTPStatus.TOO_MANY_REQUESTS
            )
        blob = request.path[1:]
        if not re.fullmatch("[0-9a-f]{64}", blob) or request.method not in ("GET", "PUT"):
            return _closing(HTTPStatus.BAD_REQUEST)
        try:
            return await (self._get if request.method == "GET" else self._put)(
                request, member, blob
            )
        except OSError as error:
            if error.errno in DISK_ERRORS and not self._failure.done():
                self._failure.set_exception(error)
            raise

    async def _get(self, request: web.BaseRequest, member: int, blob: str) -> web.StreamResponse:
        """What a member may not have looks like what is not here."""
        if not (file := self._blobs.opened(blob)):
            return web.Response(status=HTTPStatus.NOT_FOUND)
        with file:
            first, size = request.http_range.start or 0, file.seek(0, 2)
            if not (0 <= first < size and self._access.may_get(member, blob, size - first)):
                return web.Response(status=HTTPStatus.NOT_FOUND)
            response = web.StreamResponse(
                status=HTTPStatus.PARTIAL_CONTENT,
                headers={"Content-Range": f"bytes {first}-{size - 1}/{size}"},
            )
            if is_packed := request.headers.get("Accept-Encoding") == ENCODING:
                response.headers["Content-Encoding"] = ENCODING
            else:
                response.content_length = size - first
            file.seek(first)
            await response.prepare(request)
            for _, piece in pieces_of(file, self._counts, is_packed):
                await response.write(piece)
        return response

    async def _put(self, request: web.BaseRequest, member: int, blob: str) -> web.StreamResponse:
        if not self._access.needs(blob):
            return _closing(HTTPStatus.OK)
        if not self._access.may_put(member):
            return _closing(HTTPStatus.FORBIDDEN)
        if request.transport and "Expect" in request.headers:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        arriving = PartialBlob(self._blobs, blob, self._spec.sizes.update)
        is_packed = request.headers.get("Content-Encoding") == ENCODING
        try:
            await read_into(arriving, request.content, self._counts, is_packed)
            if arriving.length < arriving.size or not await asyncio.to_thread(arriving.finish):
                return _closing(HTTPStatus.BAD_REQUEST)
        finally:
            arriving.discard()
        self._access.count_put(member)
        self._on_put(blob)
        return web.Response(status=HTTPStatus.CREATED)


def _closing(status: HTTPStatus) -> web.Response:
    """For a request whose body may be unread."""
    response = web.Response(status=status)
    response.force_close()
    return response
