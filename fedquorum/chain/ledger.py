"""The head of a chain: what the next block starts from, how it is built, and how it is stored.

`validity.validate_block` decides whether a block may follow.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from fedquorum.chain.blocks import Block, Certified, is_seal
from fedquorum.chain.execution import Execution
from fedquorum.chain.keys import Key
from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.chain.store import Store
from fedquorum.contracts.bindings import seal_call, settle_call
from fedquorum.protocol.chain_state import (
    ChainState,
    after_attestations,
    after_changes,
    after_leaders,
)
from fedquorum.protocol.encoding import PROTOCOL, encode, hash_of
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.messages import Signed
from fedquorum.protocol.records import Settlement
from fedquorum.protocol.round import Headers


class Machine(Protocol):
    """The EVM, on top of the store's head."""

    def sign(self, key: Key, calldata: bytes) -> bytes: ...

    def execute(
        self,
        proposer: str,
        transaction: bytes,
        calldata: bytes,
        extra: bytes,
        protocol: int,
        upgrade: bool,
    ) -> Execution: ...


class Content(NamedTuple):
    """What a leader chooses for a block."""

    messages: Sequence[Signed]
    settlement: Settlement | None = None
    approvals: Sequence[Signed] = ()


class Ledger:
    def __init__(self, spec: ChainSpec, store: Store, machine: Machine | None = None) -> None:
        """Take up the chain in `store`. Only those who build or execute blocks need a machine."""
        executed = store.executed if machine else store.height
        first = max(1, executed - 1)
        self.spec = spec = store.epoch(spec).at(first)
        """The epoch of the next block."""
        self.store = store
        self.machine = machine
        self.height = 1
        """The height of the next block."""
        self.parent = spec.hash
        self.protocol = spec.genesis.protocol
        self.state = spec.genesis.start
        self.chain_state = spec.chain_state_after(None)
        self.leaders = spec.leaders(None)
        self.sealed: Headers = {}
        """The updates of the round that is waiting to be settled."""
        self.coming: ChainSpec | None = None
        """The epoch that begins once it is, if its seal has changed the members."""
        for certified in store.blocks(first):
            # A device that has become a validator has executed none so far.
            if (block := certified.block).height > executed and machine:
                store.add_execution(block, self.execute(block))
            self._move_to(block)

    @property
    def amended(self) -> Genesis | None:
        return self.coming.genesis if self.coming else None

    @property
    def last_round(self) -> int:
        return self.chain_state.last_round

    @property
    def finished(self) -> bool:
        """Whether only an amendment could add a block."""
        return self.height > 2 * self.last_round

    def is_complete_for(self, rounds: int) -> bool:
        """Whether nothing is left to do for a member that asks for so many rounds."""
        return self.finished and rounds <= self.chain_state.planned_rounds

    @property
    def sealing(self) -> bool:
        return is_seal(self.height)

    def build(self, signer: Signer, content: Content) -> tuple[Block, Execution]:
        assert self.machine
        held = (
            tuple(content.messages),
            tuple(content.approvals),
            content.settlement,
            self.chain_state,
        )
        block = Block(PROTOCOL, self.height, self.parent, signer.index, *held, b"", "", "")
        block = replace(
            block,
            chain_state=self.chain_state_after(block),
            transaction=self.machine.sign(signer.key, self._calldata(block)),
        )
        execution = self.execute(block)
        hashes = {"evm_hash": execution.block_hash, "state_root": execution.state_root}
        return replace(block, **hashes), execution

    def chain_state_after(self, block: Block) -> ChainState:
        """What the next block must hold, whatever it does hold."""
        validators, number = self.spec.validators, self.state.round
        state = after_leaders(
            self.chain_state,
            self.leaders[: self.leaders.index(block.proposer)],
            number,
            self.spec.genesis.constants,
            most=len(validators) - validators.quorum,
        )
        if (amendment := block.amendment) and (last := amendment.last_round):
            state = replace(state, planned_rounds=last, last_round=last)
        if amendment and amendment.changes:
            state = replace(state, amendments=(*state.amendments, block.height))
        if block.settlement is None:
            return state
        if block.settlement.following.stopped:
            state = replace(state, last_round=number)
        attestations, witnesses = list(block.attestations().values()), validators.tolerated + 1
        state = after_attestations(
            state, attestations, self.sealed, number, len(validators), witnesses
        )
        return after_changes(state, self.coming.changes) if self.coming else state

    def execute(self, block: Block) -> Execution:
        """Run the block's transaction, which must record exactly what the block decides."""
        assert self.machine
        # The extra data ties the EVM block to the signed messages that it follows from.
        extra = bytes.fromhex(hash_of(encode(block.messages + block.approvals)))
        upgrade = block.protocol > self.protocol
        proposer = self.spec.genesis.members[block.proposer].address
        return self.machine.execute(
            proposer, block.transaction, self._calldata(block), extra, block.protocol, upgrade
        )

    def append(self, certified: Certified, execution: Execution | None) -> None:
        """Store a block that has passed `validate_block`, and whose certificate holds."""
        self.store.append(certified, execution)
        self._move_to(certified.block)

    def _move_to(self, block: Block) -> None:
        self.height, self.parent, self.protocol = block.height + 1, block.digest, block.protocol
        self.spec = spec = self.spec.through(block, self.store.block)
        self.chain_state, self.leaders = spec.chain_state_after(block), spec.leaders(block)
        self.coming = spec.amended(block)
        if block.settlement:
            self.state, self.sealed = block.settlement.following, {}
        else:
            self.sealed = block.headers()

    def _calldata(self, block: Block) -> bytes:
        if block.settlement:
            changes = self.coming.changes if self.coming else {}
            return settle_call(self.state.round, block.settlement, changes)
        return seal_call(self.state.round, block.headers(), block.amendment)
