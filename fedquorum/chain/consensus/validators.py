"""Who validates, how many of them may fail, how many must agree, and whose turn it is."""

from collections.abc import Iterable, Iterator

from fedquorum.config.network import quorum_of


class ValidatorSet:
    """The validators' member ids, in ascending order."""

    def __init__(self, ids: Iterable[int]) -> None:
        self.ids = tuple(sorted(ids))
        self.tolerated = (len(self.ids) - 1) // 3
        self.quorum = quorum_of(len(self.ids))

    def __contains__(self, member: object) -> bool:
        return member in self.ids

    def __iter__(self) -> Iterator[int]:
        return iter(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def starting_at(self, member: int) -> tuple[int, ...]:
        """All in turn, from the member itself or, for a device, from the one that its id picks."""
        first = self.ids.index(member) if member in self.ids else member % len(self.ids)
        return self.ids[first:] + self.ids[:first]

    def rotation(self, height: int) -> tuple[int, ...]:
        """Leaders advance by round, not by height, so that each leads both kinds of block.

        A round's two blocks are led from opposite sides of the ring.
        """
        rounds_done, settling = divmod(height - 1, 2)
        return self.starting_at(self.ids[(rounds_done + settling * (len(self) // 2)) % len(self)])
