"""Which blobs a validator lets each member get and put. Its blob service asks, on any thread."""

from collections import Counter
from collections.abc import Callable

from fedquorum.chain.spec import ChainSpec
from fedquorum.net.blobs import Blobs
from fedquorum.net.budget import LEAST_COST, Budget
from fedquorum.protocol.limits import HEADERS_PER_DEVICE
from fedquorum.protocol.records import RoundState


class Access:
    def __init__(
        self,
        spec: ChainSpec,
        blobs: Blobs,
        now: Callable[[], float],
        is_coming: Callable[[str], bool],
        blocks_for: Callable[[int, int], bytes] = lambda member, first: b"",
    ) -> None:
        self.blocks_for = blocks_for
        """For the node's thread only. Nothing, if the member has asked for too much."""
        self._spec, self._blobs, self._is_coming = spec, blobs, is_coming
        self._budget = Budget(now, self._needs_per_block)
        self._uploads: Counter[int] = Counter()
        self._public: set[str | None] = set(spec.genesis.start.blobs)

    def publish(self, state: RoundState) -> None:
        """Any member may have a model. Updates go to validators alone."""
        self._public.update((*state.blobs, state.change))

    def begin_height(self, height: int) -> None:
        self._budget.blocks, self._uploads = height, Counter()

    def may_get(self, member: int, blob: str, length: int) -> bool:
        """The bytes are counted, if so."""
        return self._may_read(member, blob) and self._budget.spend(member, LEAST_COST + length)

    def needs(self, blob: str) -> bool:
        return not (blob in self._blobs or self._is_coming(blob))

    def may_put(self, member: int) -> bool:
        """So many for each block, which bounds the disk that a liar can fill."""
        return self._uploads[member] < HEADERS_PER_DEVICE

    def count_put(self, member: int) -> None:
        self._uploads[member] += 1

    def _may_read(self, member: int, blob: str) -> bool:
        return member in self._spec.validators or blob in self._public

    def _needs_per_block(self, member: int) -> int:
        """With two blocks a round, this pays for everything twice."""
        spec = self._spec
        updates = len(spec.genesis.members) if member in spec.validators else 0
        return updates * (LEAST_COST + spec.sizes.update) + 2 * (LEAST_COST + spec.sizes.model)
