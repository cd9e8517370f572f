"""Hashes, and the one way in which records become bytes and come back."""

import hashlib
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec

from fedquorum.errors import RuleError
from fedquorum.scoring.fixed import LIMIT

Hash = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Natural = Annotated[int, msgspec.Meta(ge=0, le=LIMIT)]
Figure = Annotated[int, msgspec.Meta(ge=-LIMIT, le=LIMIT)]

Decoded = TypeVar("Decoded")


class Record(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """Something that is sent or stored as MessagePack.

    Refusing unknown fields means that the decoder never walks nesting that the type lacks.
    """


def hash_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


encode = msgspec.msgpack.Encoder(order="deterministic").encode


def decode(content: bytes, kind: type[Decoded]) -> Decoded:
    """Decode untrusted bytes as `kind`, or raise `RuleError`."""
    try:
        decoded: Decoded = _decoder(kind).decode(content)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RuleError(f"malformed {kind.__name__}: {error}") from None
    return decoded


@cache
def _decoder(kind: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
