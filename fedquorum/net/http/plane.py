"""A node's blob transfers, on a thread of their own, so that no vote waits behind one."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from dataclasses import astuple
from typing import Any

from fedquorum.chain.spec import Signer
from fedquorum.net.access import Access
from fedquorum.net.blobs import BlobFolder
from fedquorum.net.endpoint import Endpoint
from fedquorum.net.http.client import BlobClient, Progress
from fedquorum.net.http.server import BlobServer
from fedquorum.net.http.streams import Counts
from fedquorum.net.routing import Done, Transfer


class _Transfer(Progress):
    future: Future[bool]

    def cancel(self) -> None:
        self.future.cancel()


class BlobPlane:
    """Some thread runs its `loop`. Callbacks and errors go through `post` to the node's."""

    def __init__(
        self,
        signer: Signer,
        endpoints: Mapping[int, Endpoint],
        blobs: BlobFolder,
        is_up: Callable[[int], bool],
        post: Callable[[Callable[[], object]], None],
    ) -> None:
        self.loop = asyncio.new_event_loop()
        self._signer, self._blobs, self._post = signer, blobs, post
        self._counts, self._taken = Counts(), astuple(Counts())
        self._client = BlobClient(endpoints, blobs, self._counts, is_up)

    def serve(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        access: Access,
        on_put: Callable[[str], None],
    ) -> None:
        def tell(blob: str) -> None:
            self._post(lambda: on_put(blob))

        def read_blocks(member: int, first: int) -> Future[bytes]:
            """On the node's thread, to which its store belongs."""
            batch: Future[bytes] = Future()
            batch.set_running_or_notify_cancel()
            self._post(lambda: batch.set_result(access.blocks_for(member, first)))
            return batch

        signer = self._signer
        server = BlobServer(
            signer.spec, signer.index, self._blobs, access, self._counts, tell, read_blocks
        )
        self._serving = asyncio.run_coroutine_threadsafe(server.serve(listener, tls), self.loop)
        self._serving.add_done_callback(lambda future: self._post(future.result))

    def download(
        self, source: int, blob: str, size: int, after: Transfer | None, done: Done
    ) -> Transfer:
        assert after is None or isinstance(after, Progress)
        transfer = _Transfer(after)
        return self._start(transfer, self._client.get(source, blob, size, transfer), done)

    def upload(self, target: int, blob: str, rate: float, done: Done) -> Transfer:
        transfer = _Transfer()
        return self._start(transfer, self._client.put(target, blob, rate, transfer), done)

    def take_counts(self) -> list[int]:
        """Transfers and bytes sent, and the same received, since the last call."""
        before, self._taken = self._taken, astuple(self._counts)
        return [new - old for old, new in zip(before, self._taken, strict=True)]

    def _start(self, transfer: _Transfer, work: Coroutine[Any, Any, bool], done: Done) -> Transfer:
        def ended(future: Future[bool]) -> None:
            if not future.cancelled():
                self._post(lambda: done(future.result()))

        transfer.future = asyncio.run_coroutine_threadsafe(work, self.loop)
        transfer.future.add_done_callback(ended)
        return transfer
