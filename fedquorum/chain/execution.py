"""What running a block on the EVM gives, as plain data that needs no EVM to store or read."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedquorum.contracts.bindings import Log


@dataclass(frozen=True)
class Execution:
    block_hash: str
    state_root: str
    gas_used: int
    header: bytes
    """The EVM block's header, as RLP."""
    transaction_hash: bytes
    writes: Mapping[bytes, bytes]
    """New nodes of the state trie, by hash. Old ones stay, so every past state can be read."""
    logs: tuple[Log, ...]
