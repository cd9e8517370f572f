"""Keeping a validator that lost its store from voting against its earlier self.

It can have voted at height h only if a quorum had reached h - 1. So once a quorum of the others
say, in heartbeats newer than its start, that they are no further than it is, its old votes lie
at most one height ahead. It only watches until the chain has passed that horizon.
"""

from fedquorum.chain.store import Store
from fedquorum.errors import RunError
from fedquorum.net.wire import Status
from fedquorum.node.context import Context
from fedquorum.protocol.messages import Signed

JOURNAL_ENTRY = "horizon"


def mark_first_start(store: Store) -> None:
    """Declare that the key has never voted in this run, so that an empty store is no loss."""
    store.save(JOURNAL_ENTRY, b"0")


class Recovery:
    def __init__(self, context: Context) -> None:
        self._context = context
        saved = context.ledger.store.load(JOURNAL_ENTRY)
        self._horizon = None if saved is None else int(saved)
        self._own_stamps: set[int] = set()
        self._heights: dict[int, int] = {}
        spec = context.spec
        if self.pending and len(spec.validators) <= spec.validators.quorum:
            raise RunError(
                f"its store is lost, and {len(spec.validators) - 1} other validators "
                "are too few to go on without it"
            )

    @property
    def pending(self) -> bool:
        return self._horizon is None

    def may_vote(self, height: int) -> bool:
        return self._horizon is not None and height > self._horizon

    def note_sent(self, status: Status) -> None:
        if self.pending:
            self._own_stamps.add(status.stamp)

    def note_status(self, message: Signed, status: Status) -> None:
        context = self._context
        if not self.pending or message.sender not in context.spec.validators:
            return
        heard = dict(zip(context.spec.validators, status.heard, strict=False))
        if heard.get(context.index) in self._own_stamps:
            self._heights.setdefault(message.sender, message.height)
        # Validators that are removed stay at this height, however far the others go on.
        if context.ledger.coming or context.is_outdated:
            return
        height = context.ledger.height
        if (
            sum(other <= height for other in self._heights.values())
            >= context.spec.validators.quorum
        ):
            self._horizon = height + 1
            context.ledger.store.save(JOURNAL_ENTRY, str(self._horizon).encode())
