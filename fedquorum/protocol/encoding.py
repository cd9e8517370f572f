"""Hashes, and the one way in which records become bytes and come back."""

import hashlib
from functools import cache, lru_cache
from mmap import mmap
from typing import Annotated, Any

import msgspec

from fedquorum.errors import RuleError
from fedquorum.scoring.fixed import LIMIT

PROTOCOL = 2
"""The version of the rules under which new blocks are made."""

LONGEST_REMEMBERED = 4096

Hash = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Address = Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-f]{40}\Z")]
Natural = Annotated[int, msgspec.Meta(ge=0, le=LIMIT)]
Figure = Annotated[int, msgspec.Meta(ge=-LIMIT, le=LIMIT)]


class Record(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """Something that is sent or stored as MessagePack.

    Refusing unknown fields means that the decoder never walks nesting that the type lacks.
    """


def hash_of(content: bytes | mmap) -> str:
    return hashlib.sha256(content).hexdigest()


encode = msgspec.msgpack.Encoder(order="deterministic").encode


def decode[Decoded](content: bytes, kind: type[Decoded]) -> Decoded:
    """Decode untrusted bytes as `kind`, or raise `RuleError`.

    MessagePack can spell one value in many ways, some of any length. Only ours is valid, so that a
    record's size follows from its type, and its hash from its value.
    """
    # Headers, votes and attestations come through several brokers, and again inside blocks.
    read = _decode_remembered if len(content) <= LONGEST_REMEMBERED else _decode_strictly
    decoded: Decoded = read(content, kind)
    return decoded


def _decode_strictly(content: bytes, kind: type) -> Any:
    decoded: Any = decode_loosely(content, kind)
    if encode(decoded) != content:
        raise RuleError(f"malformed {kind.__name__}: it is not in its one valid encoding")
    return decoded


_decode_remembered = lru_cache(maxsize=512)(_decode_strictly)


def decode_loosely[Decoded](content: bytes, kind: type[Decoded]) -> Decoded:
    """Accepts any spelling, as protocol 1 did."""
    try:
        decoded: Decoded = _decoder(kind).decode(content)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RuleError(f"malformed {kind.__name__}: {error}") from None
    return decoded


@cache
def _decoder(kind: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
