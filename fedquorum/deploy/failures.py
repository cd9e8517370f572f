"""How a node's process ends, and what a user is shown if it fails."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedquorum.errors import FedquorumError

GOES_ON = 75
"""The exit status of a node whose member needs a new one, as the members have changed."""


@contextmanager
def ending_process(tell: Callable[[bytes], None]) -> Iterator[None]:
    """Exit after the block, without waiting for threads: they hold nothing that needs closing."""
    try:
        yield
    except BaseException as error:
        tell(_describe(error).encode())
        os._exit(1)
    sys.stdout.flush()
    os._exit(0)


def _describe(error: BaseException) -> str:
    """Our errors are a sentence. Any other may be in the user's code, so it has a traceback."""
    if isinstance(error, FedquorumError):
        return str(error)
    summary = "".join(traceback.format_exception_only(error)).strip().partition("\n")[0]
    return f"{summary}\n{''.join(traceback.format_exception(error)).rstrip()}"
