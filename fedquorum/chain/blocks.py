"""Blocks. Round r is sealed at height 2r - 1 and settled at height 2r; the genesis is height 0."""

from fedquorum.protocol.encoding import Hash, Natural, Record, encode, hash_of
from fedquorum.protocol.messages import Signed
from fedquorum.protocol.records import Settlement


class Block(Record, frozen=True):
    height: Natural
    parent: Hash
    """The parent's digest; the genesis hash in the first block."""
    proposer: Natural
    messages: tuple[Signed, ...]
    """The sealed update headers or the quorum of attestations, in member order."""
    settlement: Settlement | None
    """None in a seal block."""
    transaction: bytes
    """The one EVM transaction, which records the seal or the settlement."""
    evm_hash: Hash
    state_root: Hash

    @property
    def digest(self) -> str:
        """What validators vote on."""
        return hash_of(encode(self))


class Certified(Record, frozen=True):
    block: Block
    commits: tuple[Signed, ...]
    """A quorum's COMMIT votes for the block's digest, all of one view."""


def round_of(height: int) -> int:
    return (height + 1) // 2


def seal_height(round_number: int) -> int:
    return 2 * round_number - 1


def settle_height(round_number: int) -> int:
    return 2 * round_number


def is_seal(height: int) -> bool:
    return height % 2 == 1
