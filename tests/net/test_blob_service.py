"""A blob service and its clients on loopback."""

import asyncio
import math
import os
import time
from compression import zstd
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fedquorum.net import tls
from fedquorum.net.access import Access
from fedquorum.net.blobs import BlobFolder, PartialBlob
from fedquorum.net.endpoint import Endpoint
from fedquorum.net.http import server
from fedquorum.net.http.client import BlobClient, Progress
from fedquorum.net.http.packing import PACKED_BYTES, packed, read_packed
from fedquorum.net.http.streams import Counts
from fedquorum.protocol.encoding import hash_of
from fedquorum.protocol.weights import Layout, Tensor
from fedquorum.sockets import listen
from tests.support.chain import make_spec
from tests.support.mqtt import KEYS, in_event_loop, login_of, until

SPEC = make_spec(KEYS, layout=Layout((Tensor(("weight",), (200_000,), "float32", "parameters"),)))
SIZE = SPEC.sizes.update
VALIDATOR, DEVICE = 1, 4


@asynccontextmanager
async def client_of(folder, port, login, context=None):
    folder.mkdir()
    blobs, reports = BlobFolder(folder), []
    endpoint = Endpoint("127.0.0.1", port, *login, context, reports.append)
    client = BlobClient({0: endpoint}, blobs, Counts(), lambda _: True)
    async with client.session:
        yield SimpleNamespace(
            blobs=blobs,
            reports=reports,
            get=lambda blob, progress=None: client.get(0, blob, SIZE, progress or Progress()),
            put=lambda blob, rate=math.inf: client.put(0, blob, rate, Progress()),
        )


@asynccontextmanager
async def service(tmp_path, member, login=None, across_hosts=False):
    ours = theirs = None
    if across_hosts:
        (pem := tmp_path / "identity").write_bytes(tls.new_identity(KEYS[0].address))
        pinned = tls.certificate_in(pem.read_bytes(), KEYS[0].address)
        ours, theirs = tls.server_context(pem), tls.client_context(pem, pinned)
    blobs, counts, arrived = BlobFolder(tmp_path / "server"), Counts(), []
    update, access = blobs.put(os.urandom(SIZE)), Access(SPEC, blobs, lambda: 0, lambda _: False)
    served = server.BlobServer(SPEC, 0, blobs, access, counts, arrived.append, None)
    with listen("127.0.0.1", 0) as listener:
        task, port = asyncio.create_task(served.serve(listener, ours)), listener.getsockname()[1]
        async with client_of(
            tmp_path / "client", port, login or login_of(member, 0, SPEC), theirs
        ) as client:
            yield SimpleNamespace(**locals())
        assert not task.done()
        task.cancel()
        await asyncio.wait([task])


@pytest.mark.parametrize("across_hosts", [False, True])
@in_event_loop
async def test_a_validator_gets_an_update_and_only_the_rest_of_one(tmp_path, across_hosts):
    async with service(tmp_path, VALIDATOR, across_hosts=across_hosts) as it:
        progress = Progress()
        progress.partial = PartialBlob(it.client.blobs, it.update, SIZE)
        progress.partial.write(it.blobs.get(it.update)[:1001])
        assert await it.client.get(it.update, progress)
        assert it.client.blobs.get(it.update) == it.blobs.get(it.update)
        assert it.counts.bytes_sent == SIZE - 1001
        assert not await it.client.get("0" * 64)


@in_event_loop
async def test_a_device_gets_a_model_but_no_update(tmp_path):
    async with service(tmp_path, DEVICE) as it:
        assert not await it.client.get(it.update)
        assert not it.counts.bytes_sent
        it.access.publish(SimpleNamespace(blobs=[it.update], change=None))
        assert await it.client.get(it.update)


@pytest.mark.parametrize("login", [("", ""), login_of(1, 2, SPEC), (KEYS[2].address, "zz")])
@in_event_loop
async def test_a_stranger_gets_and_puts_nothing(tmp_path, login):
    async with service(tmp_path, None, login) as it:
        assert not await it.client.get(it.update)
        assert not await it.client.put(it.client.blobs.put(bytes(SIZE)))
        assert it.counts == Counts()


@pytest.mark.parametrize("across_hosts", [False, True])
@in_event_loop
async def test_an_upload_of_another_size_is_not_stored(tmp_path, across_hosts):
    async with service(tmp_path, DEVICE, across_hosts=across_hosts) as it:
        for size in (SIZE - 1, SIZE + 1):
            assert not await it.client.put(it.client.blobs.put(os.urandom(size)))
        assert [file.stem for file in it.blobs.path.iterdir()] == [it.update]


@pytest.mark.parametrize("across_hosts", [False, True])
@in_event_loop
async def test_uploads_are_bounded_and_none_is_carried_twice(tmp_path, across_hosts):
    async with service(tmp_path, DEVICE, across_hosts=across_hosts) as it:
        blobs = [it.client.blobs.put(os.urandom(SIZE)) for _ in range(3)]
        tried = blobs[0], blobs[0], blobs[1], blobs[2]
        assert [await it.client.put(blob) for blob in tried] == [True, True, True, False]
        assert (it.arrived, it.counts.bytes_received) == (blobs[:2], 2 * SIZE)
        it.access.begin_height(2)
        assert await it.client.put(blobs[2])


@in_event_loop
async def test_a_blob_without_its_hash_is_not_stored_at_either_end(tmp_path):
    async with service(tmp_path, VALIDATOR) as it:
        name = hash_of(b"something else")
        assert not await it.client.put(it.client.blobs.put(bytes(SIZE), name))
        assert [file.stem for file in it.blobs.path.iterdir()] == [it.update]
        it.client.blobs.drop(name)
        assert not await it.client.get(it.blobs.put(bytes(SIZE), name))
        assert not list(it.client.blobs.path.iterdir())


@pytest.mark.parametrize("is_open", [False, True])
@in_event_loop
async def test_a_blob_may_be_dropped_just_as_it_is_opened(tmp_path, monkeypatch, is_open):
    def open_and_drop(path, mode, open_path=Path.open):
        if mode == "rb" and not is_open:
            path.unlink()
        file = open_path(path, mode)
        if mode == "rb":
            path.unlink()
        return file

    async with service(tmp_path, VALIDATOR) as it:
        blob = it.client.blobs.put(os.urandom(SIZE))
        monkeypatch.setattr(Path, "open", open_and_drop)
        assert await it.client.put(blob) == is_open
        assert await it.client.get(it.update) == is_open


@in_event_loop
async def test_an_upload_keeps_to_its_rate(tmp_path):
    async with service(tmp_path, DEVICE) as it:
        blob, began = it.client.blobs.put(bytes(SIZE)), time.monotonic()
        assert await it.client.put(blob, rate=4 * SIZE)
        assert time.monotonic() - began >= 0.25


@in_event_loop
async def test_downloads_are_limited_by_their_bytes(tmp_path):
    async with service(tmp_path, VALIDATOR) as it:
        answers = [await it.client.get(it.update) for _ in range(20)]
        assert answers[:7] == [True] * 7
        assert not any(answers[12:])


@in_event_loop
async def test_strangers_cannot_crowd_out_a_member(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "WAITING_STRANGERS", 5)
    async with service(tmp_path, VALIDATOR) as it:
        assert await it.client.get(it.update)
        strangers = [await asyncio.open_connection("127.0.0.1", it.port) for _ in range(30)]
        strangers[-1][1].write(b"GET /" + b"x" * 10_000)
        await until(lambda: sum(reader.at_eof() for reader, _ in strangers) == 20)
        assert b" 400 " in await strangers[-1][0].read()
        assert await it.client.get(it.update)
        assert len(it.served.connections[VALIDATOR]) == 1
        for _, writer in strangers:
            writer.close()


@pytest.mark.parametrize(
    "answer",
    [
        b"no HTTP at all\r\n\r\n",
        b"HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 206 OK\r\nContent-Length: 99999999\r\n\r\nshort",
        b"HTTP/1.1 206 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"HTTP/1.1 206 OK\r\n\r\n" + bytes(3 * SIZE),
    ],
    ids=["junk", "redirect", "short", "chunks", "endless"],
)
@in_event_loop
async def test_a_service_that_lies_only_fails(tmp_path, answer):
    requests = []

    async def lie(reader, writer):
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(lie, "127.0.0.1", 0) as liar:
        port, progress = liar.sockets[0].getsockname()[1], Progress()
        async with client_of(tmp_path / "client", port, ("", "")) as client:
            assert not await client.get("0" * 64, progress)
    assert (len(requests), progress.moved <= SIZE) == (1, True)


@in_event_loop
async def test_a_closed_port_is_reported_once(tmp_path):
    with listen("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
    async with client_of(tmp_path / "client", port, ("", "")) as client:
        assert not any([await client.get("0" * 64) for _ in range(6)])
    assert len(client.reports) == 1


async def unpacked(data):
    body = asyncio.StreamReader()
    body.feed_data(data)
    body.feed_eof()
    return await read_packed(body)


@pytest.mark.parametrize("first", range(4))
@in_event_loop
async def test_floats_shrink_wherever_their_piece_begins(first):
    floats = np.random.default_rng(0).normal(0, 0.02, PACKED_BYTES // 4).astype("f4")
    piece = floats.tobytes()[first:]
    assert len(packed(piece)) < 0.86 * len(piece)
    assert await unpacked(packed(piece)) == piece


@pytest.mark.parametrize(
    ("frame", "length", "most"),
    [(b"no frame", 8, 0), (b"short", 9, 0), (bytes(1 << 20), 1 << 20, 0)]
    + [(bomb, len(bomb), PACKED_BYTES) for bomb in [zstd.compress(bytes(1 << 19))]],
    ids=["junk", "short", "long", "bomb"],
)
@in_event_loop
async def test_a_frame_gives_one_piece_at_most(frame, length, most):
    assert await unpacked(length.to_bytes(4) + frame) == bytes(most)
