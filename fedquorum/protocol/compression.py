"""A change of the parameters in 8 bits each: a whole number, times the scale of its block.

Each step is one element-wise operation or a maximum, which every machine rounds alike.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedquorum.protocol.blob_format import Blob, Fields, blob_of, vectors_in
from fedquorum.protocol.constants import Constants
from fedquorum.protocol.weights import Layout, Weights, check_fields, check_values

Vector = NDArray[np.floating]
Use = Literal["codes", "moves"]
"""What a blob calls its whole numbers: a device's `codes`, or the committed `moves`.

So neither blob can pass for the other, which validators drop once it is old.
"""

BLOCK = 256
LARGEST_CODE = 127
# Processors can be set to treat far smaller numbers as zero.
LEAST_SCALE = 1e-30
# Numbers that are worked on at a time: they stay in the processor's cache.
SLICE = 1 << 16


def slices(length: int, width: int = SLICE) -> Iterator[slice]:
    width = max(4, width // BLOCK) * BLOCK
    return (slice(start, min(length, start + width)) for start in range(0, length, width))


def compressed_fields(layout: Layout, use: Use = "codes") -> Fields:
    fields = dict(layout.fields)
    blocks = -(-fields.pop("parameters")[1] // BLOCK)
    return fields | {use: (np.dtype("i1"), blocks * BLOCK), "scales": (np.dtype("f4"), blocks)}


@dataclass(frozen=True)
class Compressed:
    codes: NDArray[np.int8]
    """A row for each block. The last is filled up with zeros."""
    scales: NDArray[np.float32]
    statistics: Vector
    """Like the counters, these are the new values themselves."""
    counters: NDArray[np.int64]

    @classmethod
    def between(cls, start: Weights, end: Weights) -> Compressed:
        codes = np.empty((-(-len(start.parameters) // BLOCK), BLOCK), np.int8)
        scales = np.empty(len(codes), np.float32)
        # What is not finite gives such a scale, and is refused for it.
        with np.errstate(all="ignore"):
            for place in slices(len(start.parameters)):
                change = end.parameters[place] - start.parameters[place]
                if lacking := -len(change) % BLOCK:
                    change = np.append(change, np.zeros(lacking, change.dtype))
                blocks, rows = change.reshape(-1, BLOCK), _rows(place)
                scales[rows] = np.abs(blocks).max(axis=1) / LARGEST_CODE
                blocks /= np.maximum(scales[rows, None], LEAST_SCALE)
                codes[rows] = np.rint(blocks, out=blocks)
        scales[scales < LEAST_SCALE] = 0
        return cls(codes, scales, end.statistics, end.counters)

    @classmethod
    def from_blob(cls, blob: Blob, layout: Layout, use: Use = "codes") -> Compressed:
        """It shares the blob's memory."""
        check_fields(vectors := vectors_in(blob), compressed_fields(layout, use))
        return cls(vectors.pop(use).reshape(-1, BLOCK), **vectors)

    def to_blob(self, use: Use = "codes") -> bytes:
        vectors = dict(vars(self))
        return blob_of({use: vectors.pop("codes").ravel(), **vectors})

    def check(self, constants: Constants) -> None:
        """Raise `RuleError` unless its values are sane."""
        longest = self.scales * np.float64(LARGEST_CODE)
        check_values(vars(self) | {"parameters": longest}, constants)

    def change(self, place: slice) -> NDArray[np.float32]:
        rows = _rows(place)
        blocks = self.codes[rows].astype(np.float32)
        blocks *= self.scales[rows, None]
        first = place.start % BLOCK
        return blocks.ravel()[first : first + place.stop - place.start]

    def applied(self, start: Weights, constants: Constants) -> Weights:
        parameters, largest = np.empty_like(start.parameters), float(constants.largest_parameter)
        for place in slices(len(parameters)):
            np.add(start.parameters[place], self.change(place), out=parameters[place])
            parameters[place].clip(-largest, largest, out=parameters[place])
        return Weights(parameters, self.statistics, self.counters)

    @property
    def rounding(self) -> float:
        """The length that the rounding error is expected to have."""
        return float(np.linalg.norm(self.scales.astype(np.float64)) * (BLOCK / 12) ** 0.5)


def _rows(place: slice) -> slice:
    return slice(place.start // BLOCK, -(-place.stop // BLOCK))
