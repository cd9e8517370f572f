"""The furthest chain of a run that may be growing, being extended or losing validators."""

import time
from contextlib import suppress

from fedquorum.chain.store import Store
from fedquorum.errors import FedquorumError
from fedquorum.node.folder import RunFolder

LOOK_SECONDS = 0.25


def is_replaced(before: RunFolder, now: RunFolder) -> bool:
    """Also by a copy of the same run, which may be a shorter one."""
    return before.written != now.written


class Follower:
    """For one thread at a time. `run` and `store` are replaced only when they are outdated."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.store = Store(None)
        self._next_look = 0.0

    def look(self, at_once: bool = False) -> None:
        if time.monotonic() < self._next_look and not at_once:
            return
        run = RunFolder(self.run.path)
        if is_replaced(self.run, run):
            self.store.close()
            self.run, self.store = run, Store(None)
        if (run.spec.documents, run.spec.amendments) != (
            self.run.spec.documents,
            self.run.spec.amendments,
        ):
            self.run = run
        if run.validators():
            longest, height = run.longest_chain(), -1
            # A validator that lost its disk takes the open file with it.
            with suppress(FedquorumError):
                height = self.store.height
            if longest.height > height:
                self.store, longest = longest, self.store
            longest.close()
        self._next_look = time.monotonic() + LOOK_SECONDS
