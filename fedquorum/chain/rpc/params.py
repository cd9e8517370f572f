"""The types of JSON-RPC parameters, and the errors that a request can get."""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct, field

from fedquorum.config.section import MOST_INVITED
from fedquorum.errors import FedquorumError


class Code(IntEnum):
    """From JSON-RPC 2.0, EIP-1474 and, for a revert, the execution API."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    INVALID_INPUT = -32000
    NOT_FOUND = -32001
    LIMIT_EXCEEDED = -32005
    REVERTED = 3


class RpcError(FedquorumError):
    def __init__(self, code: Code, message: str, data: str | None = None) -> None:
        super().__init__(message)
        self.code, self.data = code, data


def _matching(*patterns: str) -> Meta:
    return Meta(pattern=rf"\A(?:{'|'.join(patterns)})\Z")


_DIGIT = "[0-9a-fA-F]"
_HASH = f"0x{_DIGIT}{{64}}"
# Shorter than a hash, so that a block can be named by either.
_NUMBER = f"0x(?:0|[1-9a-fA-F]{_DIGIT}{{0,15}})"
_TAGS = "earliest|latest|safe|finalized|pending"

Address = Annotated[str, _matching(f"0x{_DIGIT}{{40}}")]
Hash = Annotated[str, _matching(_HASH)]
BlobHash = Annotated[str, _matching(f"(?:0x)?{_DIGIT}{{64}}")]
Data = Annotated[str, _matching(f"0x(?:{_DIGIT}{{2}})*+")]
Number = Annotated[str, _matching(_NUMBER)]
Word = Annotated[str, _matching(f"0x{_DIGIT}{{1,64}}")]
NumberOrTag = Annotated[str, _matching(_NUMBER, _TAGS)]
Height = NumberOrTag | Annotated[int, Meta(ge=0)]


class BlockObject(Struct, frozen=True, rename="camel"):
    """EIP-1898's way to name a block. Every block is canonical, so that flag is ignored."""

    block_number: NumberOrTag | None = None
    block_hash: Hash | None = None

    def __post_init__(self) -> None:
        if (self.block_number is None) == (self.block_hash is None):
            raise ValueError("give either blockNumber or blockHash")


AnyBlock = Annotated[str, _matching(_NUMBER, _TAGS, _HASH)] | BlockObject


class Call(Struct, frozen=True):
    """Gas is free, so a call's prices are ignored."""

    to: Address | None = None
    sender: Address | None = field(default=None, name="from")
    gas: Number | None = None
    value: Word | None = None
    input: Data | None = None
    data: Data | None = None

    def __post_init__(self) -> None:
        if self.input and self.data and self.input.lower() != self.data.lower():
            raise ValueError("input and data differ")


_CHOICES = Meta(max_length=MOST_INVITED)
_Topic = Hash | Annotated[list[Hash], _CHOICES] | None


class Filter(Struct, frozen=True, rename="camel"):
    from_block: NumberOrTag | None = None
    to_block: NumberOrTag | None = None
    block_hash: Hash | None = None
    address: Address | Annotated[list[Address], _CHOICES] | None = None
    topics: Annotated[list[_Topic], Meta(max_length=4)] | None = None

    def __post_init__(self) -> None:
        if self.block_hash and (self.from_block or self.to_block):
            raise ValueError("give either blockHash or a range of blocks")
