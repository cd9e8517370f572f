"""Child processes that share their parent's PyTorch and data, and never outlive it."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from threading import Thread


def fork(life: Callable[[], None], started: list[BaseProcess]) -> BaseProcess:
    """Run `life` in a child, and record that in `started`."""

    def live_as_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        Thread(target=_die_with_parent, daemon=True).start()
        life()

    process = multiprocessing.get_context("fork").Process(target=live_as_child)
    # No interrupt must come between a fork and its record. In the child Ctrl-C stays blocked,
    # because it is the parent's to handle.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        process.start()
        started.append(process)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return process


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
