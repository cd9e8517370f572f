"""What the HTTP server adds to JSON-RPC: large requests, and clients that leave."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager

import pytest
from web3 import Web3
from web3.exceptions import Web3RPCError

from fedquorum.chain.rpc import http
from fedquorum.chain.rpc.dispatch import MOST_REQUEST_BYTES, Rpc
from fedquorum.sockets import LOOPBACK, listen, url_of
from tests.support.chain import LedgerChain
from tests.support.mqtt import PATIENCE, in_event_loop, until


@asynccontextmanager
async def served(blobs):
    chain = LedgerChain()
    rpc, listener = Rpc(chain.spec, chain.store, blobs), listen(LOOPBACK, 0)
    runner = await http.start(http.application(lambda: rpc), listener)
    try:
        yield listener, runner.server, Web3(Web3.HTTPProvider(url_of(listener)))
    finally:
        await runner.cleanup()


@pytest.mark.parametrize("size", [MOST_REQUEST_BYTES // 2, 5 * MOST_REQUEST_BYTES])
@in_event_loop
async def test_a_large_request_gets_the_code_for_a_limit(size):
    async with served({}.get) as (_, _, web3):
        with pytest.raises(Web3RPCError, match=r"-32005.*over 2097152 bytes"):
            await asyncio.to_thread(web3.eth.call, {"to": bytes(20), "data": bytes(size)})
        assert await asyncio.to_thread(web3.is_connected)


@in_event_loop
async def test_no_work_is_done_for_clients_that_have_left():
    asked, gone = [], threading.Event()

    def blobs(name):
        asked.append(name)
        assert gone.wait(PATIENCE)

    request = {"jsonrpc": "2.0", "id": 1, "method": "fedquorum_getBlob", "params": ["a" * 64]}
    async with served(blobs) as (listener, server, web3):
        writers = []
        for message in ([request] * 100, request, [request] * 100):
            _, writer = await asyncio.open_connection(*listener.getsockname())
            body = json.dumps(message).encode()
            head = f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write(head.encode() + body)
            writers.append(writer)
            await until(lambda: asked and server.requests_count == len(writers))
        for writer in writers:
            writer.close()
        await until(lambda: not any(each.transport for each in server.connections))
        gone.set()
        await asyncio.to_thread(web3.provider.make_request, "fedquorum_getBlob", ["b" * 64])
    assert asked == ["a" * 64, "b" * 64]
