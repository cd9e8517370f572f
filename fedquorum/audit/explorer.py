"""The routes of `fedquorum serve`: JSON-RPC, and the report of a run that may be growing."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache, lru_cache

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from fedquorum.audit.following import Follower, is_replaced
from fedquorum.audit.report.detail import detail
from fedquorum.audit.report.page import explorer_page, news, packed
from fedquorum.audit.report.rounds import Rounds
from fedquorum.audit.verify import verify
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


# A page waits here, since a browser slows the timers of a tab that is not in front.
PAUSE_SECONDS = 1.0
OUTCOMES_AT_ONCE = 2000


def application(run: RunFolder, on_visit: Callable[[], None]) -> web.Application:
    chain, explorer, page = Follower(run), _Explorer(run), cache(explorer_page)
    reader, auditor = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    latest_rpc = lru_cache(maxsize=1)(rpc_over)

    def current_rpc() -> Rpc:
        chain.look()
        return latest_rpc(chain.run, chain.store)

    def route(
        answer: Callable[[web.Request], bytes],
        kind: str = "application/json",
        pool: Executor = reader,
    ) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            on_visit()
            await asyncio.sleep(PAUSE_SECONDS * ("pause" in request.query))
            try:
                body = await asyncio.get_running_loop().run_in_executor(pool, answer, request)
            except FedquorumError as error:
                raise web.HTTPInternalServerError(text=str(error), headers=HEADERS) from None
            on_visit()
            return web.Response(body=body, content_type=kind, headers=HEADERS)

        return handle

    app, number = http.application(current_rpc), "{number:[0-9]{1,9}}"
    app.router.add_get("/", route(lambda _: page().encode(), "text/html"))
    app.router.add_get("/figures", route(explorer.figures))
    app.router.add_get(f"/rounds/{number}", route(explorer.round))
    app.router.add_get(f"/rounds/through/{number}", route(explorer.rounds_through))
    app.router.add_get(
        "/audit", route(lambda _: msgspec.json.encode(verify(run.path)), pool=auditor)
    )
    return app


class _Explorer:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._rounds: Rounds | None = None
        self._reading = ""
        """A page must not take the versions of another server or run for its own."""

    def _current(self) -> Rounds:
        run = RunFolder(self._run.path)
        if self._rounds is None or is_replaced(self._rounds.run, run):
            if self._rounds:
                self._rounds.close()
            self._rounds, self._reading = Rounds(run), secrets.token_hex(8)
        self._rounds.refresh()
        return self._rounds

    def figures(self, request: web.Request) -> bytes:
        rounds = self._current()
        reading, _, version = request.query.get("since", "").partition("-")
        is_own = reading == self._reading and version.isdecimal() and len(version) < 20
        answer = news(rounds, int(version) if is_own else None)
        return msgspec.json.encode(answer | {"version": f"{self._reading}-{rounds.version}"})

    def round(self, request: web.Request) -> bytes:
        return msgspec.json.encode(detail(*self._settled(request)))

    def rounds_through(self, request: web.Request) -> bytes:
        """Some of them, from the last one back, for a page to keep."""
        rounds, last = self._settled(request)
        numbers = range(last, 0, -1)[: 1 + OUTCOMES_AT_ONCE // (20 + len(rounds.totals))]
        return msgspec.json.encode({number: packed(rounds, number) for number in numbers})

    def _settled(self, request: web.Request) -> tuple[Rounds, int]:
        rounds, number = self._current(), int(request.match_info["number"])
        if not 1 <= number <= len(rounds.settled):
            raise web.HTTPNotFound(text=f"round {number} is not settled")
        return rounds, number
