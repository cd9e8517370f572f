"""The routes of `fedquorum serve`: JSON-RPC, and the report of a run that may be growing."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, lru_cache

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from fedquorum.audit.following import Follower
from fedquorum.audit.report.detail import detail
from fedquorum.audit.report.page import explorer_page, news
from fedquorum.audit.report.rounds import Rounds
from fedquorum.chain.rpc import http
from fedquorum.chain.rpc.dispatch import Rpc
from fedquorum.errors import FedquorumError
from fedquorum.node.folder import RunFolder
from fedquorum.node.rpc import rpc_over

# The page holds the rest of its policy, which a saved report needs as well.
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def application(run: RunFolder) -> web.Application:
    chain, explorer, page = Follower(run), _Explorer(run), cache(explorer_page)
    reader = ThreadPoolExecutor(1)

    latest_rpc = lru_cache(maxsize=1)(rpc_over)

    def current_rpc() -> Rpc:
        chain.look()
        return latest_rpc(chain.run, chain.store)

    def route(answer: Callable[[web.Request], bytes], content_type: str) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            try:
                body = await asyncio.get_running_loop().run_in_executor(reader, answer, request)
            except FedquorumError as error:
                raise web.HTTPInternalServerError(text=str(error), headers=HEADERS) from None
            return web.Response(body=body, content_type=content_type, headers=HEADERS)

        return handle

    app = http.application(current_rpc)
    app.router.add_get("/", route(lambda _: page().encode(), "text/html"))
    app.router.add_get("/figures", route(explorer.figures, "application/json"))
    app.router.add_get("/rounds/{number:[0-9]{1,9}}", route(explorer.round, "application/json"))
    return app


class _Explorer:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        # A page that outlives its server must not take the next one's versions for its own.
        self._server = secrets.token_hex(8)

    @cached_property
    def _rounds(self) -> Rounds:
        return Rounds(self._run)

    def figures(self, request: web.Request) -> bytes:
        server, _, version = request.query.get("since", "").partition("-")
        is_own = server == self._server and version.isdecimal() and len(version) < 20
        self._rounds.refresh()
        answer = news(self._rounds, int(version) if is_own else None)
        return msgspec.json.encode(answer | {"version": f"{self._server}-{self._rounds.version}"})

    def round(self, request: web.Request) -> bytes:
        self._rounds.refresh()
        number = int(request.match_info["number"])
        if not 1 <= number <= len(self._rounds.settled):
            raise web.HTTPNotFound(text=f"round {number} is not settled")
        return msgspec.json.encode(detail(self._rounds, number))
