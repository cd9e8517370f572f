"""Fetching the blocks that a node missed and, for a validator, their blobs."""

from collections import deque
from collections.abc import Iterator

from fedquorum.chain.blocks import Block, Certified, round_of
from fedquorum.net.access import Access
from fedquorum.net.routing import Audience
from fedquorum.net.wire import Blocks, BlocksWanted
from fedquorum.node.context import Context
from fedquorum.protocol.encoding import decode, encode
from fedquorum.protocol.messages import Kind, Signed

BATCH_BYTES = 1 << 18
PARALLEL_DOWNLOADS = 4


class Catchup:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._ahead: dict[int, int] = {}
        self._last_asked = context.index
        self._waiting = False

    def note(self, sender: int, height: int) -> None:
        """A member shows that it has reached a height. Usually the block is on its way."""
        context = self._context
        if sender in context.spec.validators and height > context.ledger.height:
            self._ahead[sender] = height
            if not self._waiting:
                self._waiting = True
                context.host.later(context.timing.retry / 4, self._ask_in_turn)

    def _ask_in_turn(self) -> None:
        context = self._context
        self._waiting = False
        claims, self._ahead = self._ahead, {}
        if ahead := [sender for sender in claims if claims[sender] > context.ledger.height]:
            # In turn, so that one validator's false claim cannot crowd out the true ones.
            self._last_asked = min(ahead, key=lambda other: (other <= self._last_asked, other))
            self._ask(self._last_asked)
            for sender in set(ahead) - {self._last_asked}:
                self.note(sender, claims[sender])

    def _ask(self, validator: int) -> None:
        context = self._context
        request = encode(BlocksWanted(context.messaging.next_stamp()))
        context.messaging.send(
            validator, Kind.BLOCKS_WANTED, context.ledger.height, request, via=validator
        )

    def send_blocks(self, to: Audience | int, first: int) -> None:
        context = self._context
        if batch := self._batch(to, first):
            context.messaging.send(to, Kind.BLOCK, context.ledger.height - 1, encode(Blocks(batch)))

    def blocks_for(self, member: int, first: int) -> bytes:
        batch = self._batch(member, first)
        return encode(Blocks(batch)) if batch or first >= self._context.ledger.height else b""

    def _batch(self, to: Audience | int, first: int) -> tuple[bytes, ...]:
        messaging, store = self._context.messaging, self._context.ledger.store
        batch, size = list[bytes](), 0
        for height in range(max(1, first), store.height + 1):
            block = store.encoded_block(height)
            size += len(block)
            if batch and size > BATCH_BYTES:
                break
            if isinstance(to, int) and not messaging.may_answer(to, len(block)):
                break
            batch.append(block)
        return tuple(batch)

    def next_blocks(self, message: Signed) -> Iterator[Certified]:
        """Those blocks of a batch that extend the chain; the caller appends each in turn."""
        context = self._context
        ledger, before = context.ledger, context.ledger.height
        for certified in map(Certified.from_bytes, decode(message.body, Blocks).certified):
            if certified.block.height == ledger.height and not context.has_left:
                ledger.spec.check_certificate(certified)
                yield certified
        if before < ledger.height <= message.height:
            self._ask(message.sender)
        else:
            self.note(message.sender, message.height + 1)


def blobs_of(block: Block) -> list[str]:
    """Those that it adds to the history."""
    if block.settlement:
        return [block.settlement.following.model, *block.settlement.following.moments]
    return [header.update for header in block.headers().values()]


class Backfill:
    """Completes a validator's blobs, so that its folder alone can be audited."""

    def __init__(self, context: Context, access: Access) -> None:
        self._context, self._access = context, access
        self._queue: deque[tuple[str, bool]] = deque()
        """Each blob, and whether it is an update."""
        self._active: dict[str, bool] = {}
        for certified in context.ledger.store.blocks():
            self.add(certified.block)

    @property
    def active(self) -> set[str]:
        return set(self._active)

    @property
    def done(self) -> bool:
        return not (self._queue or self._active)

    def add(self, block: Block) -> None:
        context, is_seal = self._context, block.settlement is None
        if block.settlement:
            self._access.publish(block.settlement.following)
        elif round_of(block.height) <= context.options.pruned_through:
            return
        self._queue.extend((blob, is_seal) for blob in blobs_of(block) if blob not in context.blobs)

    def poll(self) -> None:
        context = self._context
        # Every peer may have pruned a blob.
        patience = 3 * len(context.spec.validators)
        self._active = {
            blob: is_update
            for blob, is_update in self._active.items()
            if context.downloads.refusals(blob) < patience and not self._obtain(blob, is_update)
        }
        while self._queue and len(self._active) < PARALLEL_DOWNLOADS:
            blob, is_update = self._queue.popleft()
            if not self._obtain(blob, is_update):
                self._active[blob] = is_update

    def _obtain(self, blob: str, is_update: bool) -> bool:
        return (self._context.obtain_updates if is_update else self._context.obtain)([blob])
