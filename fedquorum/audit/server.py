"""JSON-RPC and the explorer for a run folder, on one port."""

import selectors
import socket
from collections.abc import Callable

from fedquorum.node.folder import RunFolder


def serve(
    run: RunFolder, listener: socket.socket, on_visit: Callable[[], None] = lambda: None
) -> None:
    """Answer on a listening socket until the process is interrupted or killed."""
    # Most runs are never looked at, so nothing is loaded before the first visitor.
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        selector.select()
    on_visit()
    from aiohttp import web

    from fedquorum.audit.explorer import application

    web.run_app(
        application(run, on_visit), sock=listener, print=None, access_log=None, shutdown_timeout=1
    )
