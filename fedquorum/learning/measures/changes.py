"""A round's changes of the parameters, as a matrix with a row for each update."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedquorum.protocol.compression import Vector, slices
from fedquorum.protocol.updates import Update
from fedquorum.scoring.shapley import Floats

# A larger matrix is made anew for each use, so many values at a time.
MOST_KEPT_VALUES = 1 << 24
VALUES_AT_ONCE = 1 << 22


class Changes:
    def __init__(self, updates: Sequence[Update]) -> None:
        self._updates, self._like = updates, updates[0].start.parameters
        self._all = slice(0, len(self._like))
        fits = len(updates) * len(self._like) <= MOST_KEPT_VALUES
        self._kept: Vector | None = None
        self._kept = self.block(self._all) if fits else None

    def of(self, update: int) -> Vector:
        return self.block(self._all, slice(update, update + 1)).reshape(-1)

    def block(self, place: slice, rows: slice = slice(None)) -> Vector:
        if self._kept is not None:
            return self._kept[rows, place]
        updates = self._updates[rows]
        block = np.empty((len(updates), place.stop - place.start), self._like.dtype)
        for row, update in zip(block, updates, strict=True):
            for piece in slices(len(row)):
                row[piece] = update.change(
                    slice(place.start + piece.start, place.start + piece.stop)
                )
        return block

    def products(self) -> Floats:
        """Of each change with each."""
        width = VALUES_AT_ONCE // len(self._updates)
        places = slices(len(self._like), width) if self._kept is None else [self._all]
        total = np.zeros((len(self._updates),) * 2)
        return sum((block @ block.T for block in map(self.block, places)), total)

    def along(self, direction: Vector) -> Floats:
        """The inner product of each change with a direction."""
        total = np.zeros(len(self._updates))
        for rows, place, block in self._tiles():
            total[rows] += block @ direction[place]
        return total

    def combined(self, factors: Floats) -> Vector:
        """The sum of their multiples."""
        total = np.zeros_like(self._like)
        for rows, place, block in self._tiles():
            total[place] += np.dot(factors[rows].astype(block.dtype), block)
        return total

    def _tiles(self) -> Iterator[tuple[slice, slice, Vector]]:
        """Along the rows, as a short piece of an update costs as much to expand as a long one."""
        if self._kept is not None:
            yield slice(None), self._all, self._kept
            return
        for place in slices(len(self._like)):
            for row, update in enumerate(self._updates):
                yield slice(row, row + 1), place, update.change(place)[None]
