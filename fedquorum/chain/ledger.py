"""The head of the chain, and the rules that the next block must keep.

Validators, devices, the simulator and the auditor all follow the chain through this class.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from fedquorum.chain.blocks import Block, Certified, is_seal
from fedquorum.chain.execution import Execution
from fedquorum.chain.keys import Key
from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.chain.store import Store
from fedquorum.contracts.bindings import seal_call, settle_call
from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import decode, encode, hash_of
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation, Figures, Outcome, Settlement, UpdateHeader
from fedquorum.protocol.settlement import check_figures, settle, with_model
from fedquorum.protocol.strategy import Strategy

BuildModel = Callable[[Sequence[Outcome]], str | None]
"""Aggregates the sealed updates and returns the model's hash, or None if it stays as it was."""


class Machine(Protocol):
    """The EVM, on top of the store's head."""

    def sign(self, key: Key, calldata: bytes) -> bytes: ...

    def execute(
        self, proposer: int, transaction: bytes, calldata: bytes, extra: bytes
    ) -> Execution: ...


class Ledger:
    def __init__(self, spec: ChainSpec, store: Store, machine: Machine | None = None) -> None:
        """Take up the chain in `store`. Only those who build or execute blocks need a machine."""
        self.spec = spec
        self.store = store
        self._machine = machine
        self.height = 1
        """The height of the next block."""
        self.parent = spec.hash
        self.state = spec.geneses[0].start
        self.sealed: Mapping[int, UpdateHeader] = {}
        """The updates of the round that is waiting to be settled."""
        for certified in store.blocks(max(1, store.height - 1)):
            self._move_to(certified.block)

    @property
    def finished(self) -> bool:
        return self.height > self.spec.last_height

    @property
    def sealing(self) -> bool:
        return is_seal(self.height)

    def header_of(self, message: Signed) -> UpdateHeader:
        """Read an update's header, which must belong to this round."""
        header = decode(message.body, UpdateHeader)
        name = self.spec.name(message.sender)
        if message.sender not in self.state.invited:
            raise RuleError(f"{name} was not invited")
        if (header.round, header.parent_model) != (self.state.round, self.state.model):
            raise RuleError(f"the update of {name} starts from another round or model")
        return header

    def figures_of(self, message: Signed, strategy: Strategy) -> Figures:
        """Read an attestation, which must cover this round's seal in full."""
        attestation = decode(message.body, Attestation)
        if attestation.seal != self.parent:
            name = self.spec.name(message.sender)
            raise RuleError(f"the attestation of {name} is for another seal")
        check_figures(strategy, attestation.figures, len(self.sealed))
        return attestation.figures

    def check_link(self, block: Block) -> None:
        if block.height != self.height or self.finished:
            raise RuleError(f"it has height {block.height}, which is not the next one")
        if block.parent != self.parent:
            raise RuleError("its parent link is wrong")
        if block.proposer not in self.spec.validators:
            raise RuleError("its proposer is no validator")
        if (block.settlement is None) != self.sealing:
            raise RuleError("it is the wrong kind of block for its height")
        era = self.spec.era(self.height)
        if era != self.spec.era(self.height - 1):
            genesis = self.spec.geneses[era]
            carried = genesis.extends and genesis.extends.block
            if (carried, genesis.start) != (self.parent, self.state):
                raise RuleError("the extension of the genesis does not carry on this chain")

    def check_seal(self, block: Block) -> dict[int, UpdateHeader]:
        self.spec.check_signers(block.messages, Kind.UPDATE, self.height)
        return {message.sender: self.header_of(message) for message in block.messages}

    def settlement_from(
        self, attestations: Sequence[Signed], strategy: Strategy, build_model: BuildModel
    ) -> Settlement:
        """The one settlement that these attestations allow."""
        self.spec.check_quorum(attestations, Kind.ATTESTATION, self.height)
        figures = [self.figures_of(message, strategy) for message in attestations]
        settlement = settle(self.spec.genesis, strategy, self.state, self.sealed, figures)
        model = build_model(settlement.outcomes)
        return settlement if model is None else with_model(settlement, self.state, model)

    def build(
        self, signer: Signer, messages: Sequence[Signed], settlement: Settlement | None = None
    ) -> tuple[Block, Execution]:
        assert self._machine
        messages = tuple(messages)
        calldata = self._calldata(messages, settlement)
        transaction = self._machine.sign(signer.key, calldata)
        execution = self._machine.execute(signer.index, transaction, calldata, _root(messages))
        block = Block(
            self.height,
            self.parent,
            signer.index,
            messages,
            settlement,
            transaction,
            execution.block_hash,
            execution.state_root,
        )
        return block, execution

    def execute(self, block: Block) -> Execution:
        """Run the block's transaction, which must record exactly what the block decides."""
        assert self._machine
        calldata = self._calldata(block.messages, block.settlement)
        execution = self._machine.execute(
            block.proposer, block.transaction, calldata, _root(block.messages)
        )
        if execution.state_root != block.state_root:
            raise RuleError("its state root is wrong")
        if execution.block_hash != block.evm_hash:
            raise RuleError("its EVM block hash is wrong")
        return execution

    def append(self, certified: Certified, execution: Execution | None = None) -> None:
        """Store a block whose certificate is known to hold, executing it if that is not done."""
        self.check_link(certified.block)
        if execution is None and self._machine:
            execution = self.execute(certified.block)
        self.store.append(certified, execution)
        self._move_to(certified.block)

    def _move_to(self, block: Block) -> None:
        self.height, self.parent = block.height + 1, block.digest
        if block.settlement:
            self.state, self.sealed = block.settlement.following, {}
        else:
            self.sealed = headers_in(block.messages)

    def _calldata(self, messages: Sequence[Signed], settlement: Settlement | None) -> bytes:
        if settlement:
            return settle_call(self.state.round, settlement)
        return seal_call(self.state.round, headers_in(messages))


def headers_in(messages: Sequence[Signed]) -> dict[int, UpdateHeader]:
    return {message.sender: decode(message.body, UpdateHeader) for message in messages}


def _root(messages: Sequence[Signed]) -> bytes:
    """Ties the EVM block, through its extra data, to the signed messages that it follows from."""
    return bytes.fromhex(hash_of(encode(messages)))
