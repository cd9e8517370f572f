"""A JSON-RPC client that trusts its server with neither memory nor time."""

import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import msgspec

from fedquorum.audit.text import printable
from fedquorum.chain.rpc.params import Code
from fedquorum.errors import InputError

MOST_ANSWER_BYTES = 64 * 2**20
PATIENCE_SECONDS = 30.0
SLOWEST_BYTES_A_SECOND = 10_000
_PIECE = 2**20


class ServerError(InputError):
    """The server cannot be reached or understood, which says nothing about its chain."""


class _Failure(msgspec.Struct):
    code: int
    message: str


class _Answer(msgspec.Struct):
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: _Failure | None = None


class Client:
    """One connection, kept open. It follows no redirect, and so talks only to the given host."""

    def __init__(self, url: str) -> None:
        self._url = url
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("expected http://HOST:PORT")
            kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
            port = parts.port or kind.default_port
            self._connection = kind(parts.hostname, port, timeout=PATIENCE_SECONDS)
        except (ValueError, HTTPException) as error:
            raise InputError(f"{url} is no usable URL: {error}") from None
        self._path = urlunsplit(("", "", parts.path or "/", parts.query, ""))

    def close(self) -> None:
        self._connection.close()

    def call[Decoded](
        self, kind: type[Decoded], method: str, *params: Any, most: int = MOST_ANSWER_BYTES
    ) -> Decoded:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        try:
            body = self._post(msgspec.json.encode(request), most)
        except (OSError, HTTPException, UnicodeError) as error:
            self.close()
            cause = getattr(error, "strerror", None) or str(error)
            raise ServerError(f"no answer from {self._url}: {printable(cause[:200])}") from None
        try:
            answer = msgspec.json.decode(body, type=_Answer)
            if answer.error is None:
                return msgspec.json.decode(answer.result, type=kind)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            raise ServerError(f"{self._url} is no fedquorum server: {method} failed") from None
        problem = InputError if answer.error.code == Code.INTERNAL_ERROR else ServerError
        raise problem(f"{self._url} refused {method}: {printable(answer.error.message[:500])}")

    def _post(self, request: bytes, most: int) -> bytearray:
        # A server may have closed a connection that lay idle. No request has an effect.
        if self._connection.sock:
            with suppress(ConnectionError):
                return self._exchange(request, most)
            self.close()
        return self._exchange(request, most)

    def _exchange(self, request: bytes, most: int) -> bytearray:
        self._connection.request("POST", self._path, request, {"Content-Type": "application/json"})
        with self._connection.getresponse() as response:
            if response.status != 200:
                raise HTTPException(f"HTTP {response.status} {response.reason}")
            body, deadline = bytearray(), time.monotonic() + PATIENCE_SECONDS
            while piece := response.read1(_PIECE):
                body += piece
                if len(body) > most:
                    raise HTTPException(f"it sends more than the limit of {most} bytes")
                if time.monotonic() > deadline + len(body) / SLOWEST_BYTES_A_SECOND:
                    raise HTTPException("it sends too slowly")
        return body
