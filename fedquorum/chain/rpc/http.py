"""JSON-RPC over HTTP, for a validator and for `fedquorum serve`."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from aiohttp.typedefs import Handler

from fedquorum.chain.rpc.dispatch import MOST_REQUEST_BYTES, TOO_LARGE, Rpc
from fedquorum.sockets import LOOPBACK

LOOPBACK_NAMES = (LOOPBACK, "localhost", "::1")


def application(current_rpc: Callable[[], Rpc]) -> web.Application:
    """Answers POST /. `current_rpc` is called for each request, off the event loop.

    Requests take turns, so those of a client that has left are dropped.
    """
    reader = ThreadPoolExecutor(1)

    async def answer(request: web.Request) -> web.Response:
        def wanted() -> bool:
            return request.transport is not None

        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return web.Response(body=TOO_LARGE, content_type="application/json")
        reply = await asyncio.get_running_loop().run_in_executor(
            reader, lambda: current_rpc().handle(body, wanted) if wanted() else None
        )
        if reply is None:
            return web.Response(status=204)
        return web.Response(body=reply, content_type="application/json")

    app = web.Application(client_max_size=MOST_REQUEST_BYTES, middlewares=[_loopback_only])
    app.router.add_post("/", answer)
    return app


async def start(app: web.Application, listener: socket.socket) -> web.AppRunner:
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner


@web.middleware
async def _loopback_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A web page could otherwise point its own domain at this address, and read the models."""
    if request.url.host not in LOOPBACK_NAMES:
        raise web.HTTPForbidden(text=f"ask for this server as {LOOPBACK} or localhost")
    return await handler(request)
