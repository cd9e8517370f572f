"""The explorer of a live run, in a process that outlasts the nodes just long enough."""

import multiprocessing
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.process import BaseProcess

from fedquorum.audit.server import serve
from fedquorum.deploy.forking import fork
from fedquorum.node.folder import RunFolder

# An open page asks again at once, until it has all that it needs of a run that has ended.
# One that has not asked since the end may be busy drawing.
QUIET_SECONDS, BUSY_SECONDS, MOST_SECONDS = 2.5, 12.0, 20.0


@contextmanager
def exploring(
    run: RunFolder, listener: socket.socket, others: Sequence[socket.socket]
) -> Iterator[None]:
    """`others` are sockets that must close with their own processes."""
    visited = multiprocessing.RawValue("d", -BUSY_SECONDS)

    def life() -> None:
        for each in others:
            each.close()
        serve(run, listener, lambda: setattr(visited, "value", time.monotonic()))

    def let_pages_finish() -> None:
        end = time.monotonic()
        while time.monotonic() < end + MOST_SECONDS:
            patience = QUIET_SECONDS if visited.value > end else BUSY_SECONDS
            if time.monotonic() > visited.value + patience:
                return
            time.sleep(0.1)

    started: list[BaseProcess] = []
    try:
        fork(life, started)
        yield
    except Exception:
        let_pages_finish()
        raise
    else:
        let_pages_finish()
    finally:
        for process in started:
            process.kill()
            process.join()
