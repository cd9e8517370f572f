"""The furthest chain of a run that may be growing, being extended or losing validators."""

import time
from contextlib import suppress

from fedquorum.chain.store import Store
from fedquorum.errors import FedquorumError
from fedquorum.node.folder import RunFolder

LOOK_SECONDS = 0.25


class Follower:
    """For one thread at a time. `run` and `store` are replaced only when they are outdated."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.store = Store(None)
        self._next_look = 0.0

    def look(self) -> None:
        if time.monotonic() < self._next_look:
            return
        run = RunFolder(self.run.path)
        if run.spec.documents != self.run.spec.documents:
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
