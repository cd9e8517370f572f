"""The routes of `fedquorum serve`."""

from functools import lru_cache

from aiohttp import web

from fedquorum.audit.following import Follower
from fedquorum.chain.rpc import Rpc
from fedquorum.chain.store import Store
from fedquorum.node import web as node_web
from fedquorum.node.folder import RunFolder


def application(run: RunFolder) -> web.Application:
    chain = Follower(run)

    @lru_cache(maxsize=1)
    def rpc_over(run: RunFolder, store: Store) -> Rpc:
        return Rpc(run.charter, store, run.find_blob)

    def current_rpc() -> Rpc:
        chain.look()
        return rpc_over(chain.run, chain.store)

    return node_web.application(current_rpc)
