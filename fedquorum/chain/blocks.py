"""Blocks. Round r is sealed at height 2r - 1 and settled at height 2r; the genesis is height 0."""

from contextlib import suppress
from typing import Self

from fedquorum.errors import RuleError
from fedquorum.protocol.amendments import Amendment
from fedquorum.protocol.chain_state import ChainState
from fedquorum.protocol.differences import check_same
from fedquorum.protocol.encoding import (
    PROTOCOL,
    Hash,
    Natural,
    Record,
    decode,
    decode_loosely,
    encode,
    hash_of,
)
from fedquorum.protocol.format1 import records as format1
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.messages import Signed
from fedquorum.protocol.records import Attestation, Settlement, UpdateHeader


class Block(Record, frozen=True):
    protocol: Natural
    height: Natural
    parent: Hash
    """The parent's digest; the genesis hash in the first block."""
    proposer: Natural
    messages: tuple[Signed, ...]
    """The sealed update headers or the quorum of attestations, in member order."""
    approvals: tuple[Signed, ...]
    """None, or a quorum's approvals of one amendment. Only a seal block can have any."""
    settlement: Settlement | None
    """None in a seal block."""
    chain_state: ChainState
    """After this block."""
    transaction: bytes
    """The one EVM transaction, which records the seal or the settlement."""
    evm_hash: Hash
    state_root: Hash

    @staticmethod
    def from_bytes(content: bytes) -> Block:
        """A block of any protocol, or `RuleError`."""
        try:
            return _of_this_protocol(decode(content, Block))
        except RuleError:
            with suppress(RuleError):
                return _Format1Block.of(decode(content, format1.Block))
            raise

    def to_bytes(self) -> bytes:
        return encode(self.as_signed)

    @property
    def as_signed(self) -> Record:
        return self

    @property
    def digest(self) -> str:
        """What validators vote on."""
        return hash_of(self.to_bytes())

    @property
    def amendment(self) -> Amendment | None:
        return decode(self.approvals[0].body, Amendment) if self.approvals else None

    def headers(self) -> dict[int, UpdateHeader]:
        return {message.sender: UpdateHeader.of(message.body) for message in self.messages}

    def attestations(self) -> dict[int, Attestation]:
        return {message.sender: decode(message.body, Attestation) for message in self.messages}

    def check_settlement(self, expected: Settlement, genesis: Genesis) -> None:
        assert self.settlement
        check_same(self.settlement, expected, genesis.members)


class _Format1Block(Block, frozen=True):
    """In today's form for its readers, and as it was signed for its hash and its rules."""

    original: format1.Block

    @classmethod
    def of(cls, old: format1.Block) -> Self:
        settlement = format1.with_codes(old.settlement) if old.settlement else None
        content = old.messages, (), settlement, ChainState(0, 0)
        execution = old.transaction, old.evm_hash, old.state_root
        return cls(1, old.height, old.parent, old.proposer, *content, *execution, old)

    @property
    def as_signed(self) -> Record:
        return self.original

    def headers(self) -> dict[int, UpdateHeader]:
        return {each.sender: decode_loosely(each.body, UpdateHeader) for each in self.messages}

    def attestations(self) -> dict[int, Attestation]:
        old = {
            each.sender: decode_loosely(each.body, format1.Attestation) for each in self.messages
        }
        return {sender: Attestation(each.seal, each.figures) for sender, each in old.items()}

    def check_settlement(self, expected: Settlement, genesis: Genesis) -> None:
        assert self.original.settlement
        worded = format1.with_sentences(expected, genesis.parts)
        check_same(self.original.settlement, worded, genesis.members)


class Certified(Record, frozen=True):
    block: Block
    commits: tuple[Signed, ...]
    """A quorum's COMMIT votes for the block's digest, all of one view."""

    @staticmethod
    def from_bytes(content: bytes) -> Certified:
        """With a block of any protocol, or `RuleError`."""
        try:
            certified = decode(content, Certified)
        except RuleError:
            with suppress(RuleError):
                old = decode(content, format1.Certified)
                return Certified(_Format1Block.of(old.block), old.commits)
            raise
        _of_this_protocol(certified.block)
        return certified

    def to_bytes(self) -> bytes:
        return encode((self.block.as_signed, self.commits))


def _of_this_protocol(block: Block) -> Block:
    if block.protocol != PROTOCOL:
        raise RuleError(f"it is of protocol {block.protocol}, which this release does not know")
    return block


def round_of(height: int) -> int:
    return (height + 1) // 2


def seal_height(round_number: int) -> int:
    return 2 * round_number - 1


def settle_height(round_number: int) -> int:
    return 2 * round_number


def is_seal(height: int) -> bool:
    return height % 2 == 1
