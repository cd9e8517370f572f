"""The signed envelope in which everything travels."""

import hashlib
import struct
from enum import IntEnum
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from fedquorum.protocol.encoding import Natural, Record


class Kind(IntEnum):
    PRE_PREPARE = 1
    PREPARE = 2
    COMMIT = 3
    VIEW_CHANGE = 4
    UPDATE = 5
    ATTESTATION = 6
    RECEIPT = 7
    STATUS = 8
    BLOCKS_WANTED = 9
    BLOCK = 10
    APPROVAL = 13
    LATE_UPDATE = 14
    HOLDING = 15


VOTES = (Kind.PRE_PREPARE, Kind.PREPARE, Kind.COMMIT, Kind.VIEW_CHANGE)


class Signed(Record, frozen=True):
    kind: Kind
    height: Natural
    view: Natural
    """Zero in all but votes."""
    sender: Natural
    body: bytes
    signature: Annotated[bytes, Meta(min_length=65, max_length=65)]
    proof: bytes = b""
    """Unsigned material that the body is checked against, so that certificates can drop it."""

    def bare(self) -> Signed:
        return replace(self, proof=b"") if self.proof else self


def signing_digest(
    genesis_hash: str, kind: Kind, height: int, view: int, sender: int, body: bytes
) -> bytes:
    """What a signature covers, so that it counts in one run, role, height and view only."""
    digest = hashlib.sha256(b"fedquorum" + bytes.fromhex(genesis_hash))
    digest.update(struct.pack(">BQQQ", kind, height, view, sender))
    digest.update(body)
    return digest.digest()
