"""Ctrl-C and SIGTERM end a command at any moment.

One `KeyboardInterrupt` is not enough. Python drops an exception that is raised in a finaliser, in a
weak reference's callback or in a fork's hook, and every import runs such a callback.
"""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

EXIT_STATUS = 128 + signal.SIGINT
REPEAT_SECONDS = 0.05
CLEANUP_SECONDS = 5.0


@contextmanager
def interruptible(last_word: Callable[[], None]) -> Iterator[None]:
    """On either signal, call `last_word` and raise `KeyboardInterrupt`, or exit if need be."""
    owner, deadline = os.getpid(), 0.0

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal deadline
        if os.getpid() != owner:
            # A process that was just forked, or a task's own.
            if number == signal.SIGTERM:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            return
        if not deadline:
            deadline = time.monotonic() + CLEANUP_SECONDS
            sys.unraisablehook = lambda dropped: None
            before[signal.SIGALRM] = signal.signal(signal.SIGALRM, interrupt)
            signal.setitimer(signal.ITIMER_REAL, REPEAT_SECONDS, REPEAT_SECONDS)
        # An exception inside an extension module's import can abort the interpreter.
        if _is_importing(frame) or time.monotonic() > deadline:
            signal.setitimer(signal.ITIMER_REAL, 0)
            try:
                last_word()
            finally:
                os._exit(EXIT_STATUS)
        # While an exception is handled, the command is most likely cleaning up.
        if sys.exception() is None:
            raise KeyboardInterrupt

    hook = sys.unraisablehook
    # A shell starts a background job with Ctrl-C ignored, and that stays so.
    ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    numbers = [signal.SIGTERM] if ignored else [signal.SIGTERM, signal.SIGINT]
    before = {number: signal.getsignal(number) for number in numbers}
    try:
        for number in numbers:
            signal.signal(number, interrupt)
        yield
        if deadline:
            raise KeyboardInterrupt
    except BaseException as error:
        if not (deadline or isinstance(error, KeyboardInterrupt)):
            raise
        if deadline:
            signal.setitimer(signal.ITIMER_REAL, 0)
        last_word()
        # A library may have turned it into an error of its own.
        raise KeyboardInterrupt from None
    finally:
        sys.unraisablehook = hook
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
