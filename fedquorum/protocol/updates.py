"""An update as it travels, exact or compressed, and as its readers see it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedquorum.protocol.blob_format import Blob, size_of
from fedquorum.protocol.compression import Compressed, Vector, compressed_fields
from fedquorum.protocol.constants import Constants
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.weights import Weights, check_update

Sent = Weights | Compressed


class BlobSizes(NamedTuple):
    model: int
    update: int
    """Of every well-formed one, and of a committed change."""


def is_compressed(genesis: Genesis) -> bool:
    return genesis.rules.compression == "int8"


def blob_sizes(genesis: Genesis) -> BlobSizes:
    model = size_of(genesis.layout.fields)
    return BlobSizes(
        model, size_of(compressed_fields(genesis.layout)) if is_compressed(genesis) else model
    )


def encode_update(genesis: Genesis, start: Weights, trained: Weights) -> bytes:
    return (Compressed.between(start, trained) if is_compressed(genesis) else trained).to_blob()


def decode_update(genesis: Genesis, blob: Blob) -> Sent:
    if is_compressed(genesis):
        return Compressed.from_blob(blob, genesis.layout)
    return Weights.from_blob(blob)


def check_sent(genesis: Genesis, sent: Sent) -> None:
    if isinstance(sent, Compressed):
        sent.check(genesis.constants)
    else:
        check_update(sent, genesis.layout, genesis.constants)


@dataclass(frozen=True)
class Update:
    """It is expanded only as far as it is asked for, so that many fit in memory."""

    start: Weights
    sent: Sent
    constants: Constants

    def change(self, place: slice) -> Vector:
        if isinstance(self.sent, Compressed):
            return self.sent.change(place)
        return np.asarray(self.sent.parameters[place] - self.start.parameters[place])

    def parameters(self, place: slice) -> Vector:
        if isinstance(self.sent, Compressed):
            return np.asarray(self.sent.change(place) + self.start.parameters[place])
        return self.sent.parameters[place]

    def weights(self) -> Weights:
        if isinstance(self.sent, Compressed):
            return self.sent.applied(self.start, self.constants)
        return self.sent

    @property
    def rounding(self) -> float:
        return self.sent.rounding if isinstance(self.sent, Compressed) else 0.0
