"""The EVM under Shanghai's rules, with free gas. No other module imports py-evm.

Block 0 holds the deployed contracts. It follows from the genesis, so it is never stored. Every
later block holds one transaction, from its proposer to the ledger.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from fedquorum.chain.execution import Execution
from fedquorum.chain.keys import Key, signer_of
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.contracts import bindings
from fedquorum.contracts.bindings import LEDGER, Log, keccak256
from fedquorum.errors import InputError, RuleError
from fedquorum.protocol.encoding import PROTOCOL

# These imports raise the recursion limit so far that deeply nested input would crash Python.
# The contracts call two deep and no other code is ever run, so the usual limit is enough.
_recursion_limit = sys.getrecursionlimit()
try:
    import rlp  # type: ignore[import-untyped, unused-ignore]
    from eth.abc import BlockHeaderAPI, ComputationAPI, StateAPI, TransactionContextAPI
    from eth.db.atomic import AtomicDB
    from eth.db.backends.base import BaseDB
    from eth.exceptions import Revert
    from eth.vm.execution_context import ExecutionContext
    from eth.vm.forks.shanghai import ShanghaiVM
    from eth.vm.forks.shanghai.blocks import ShanghaiBlockHeader
    from eth.vm.forks.shanghai.state import ShanghaiState
    from eth.vm.forks.shanghai.transactions import ShanghaiLegacyTransaction
    from eth.vm.interrupt import EVMMissingData
    from eth.vm.message import Message
    from eth_bloom.bloom import BloomFilter
    from eth_typing import Address
    from eth_utils.exceptions import ValidationError
    from trie.exceptions import MissingTrieNode
finally:
    sys.setrecursionlimit(_recursion_limit)

BLOCK_GAS = 30_000_000
# By protocol. To settle 1,024 devices whose sums all lie in new words takes nearly a whole block.
TRANSACTION_GAS = {1: 10_000_000, 2: BLOCK_GAS}
_NOBODY = bytes(20)
_ERROR_SELECTOR = keccak256(b"Error(string)")[:4]


class CallError(RuleError):
    def __init__(self, message: str, revert_data: bytes | None = None) -> None:
        super().__init__(message)
        self.revert_data = revert_data


class Transaction(ShanghaiLegacyTransaction):
    """py-evm would recover the sender in pure Python, which takes a hundred times as long."""

    def get_sender(self) -> Address:
        signature = self.r.to_bytes(32) + self.s.to_bytes(32) + bytes([self.y_parity])
        if (signer := signer_of(keccak256(self.get_message_for_signing()), signature)) is None:
            raise ValidationError("no key made this signature")
        return Address(_address(signer))

    def check_signature_validity(self) -> None:
        self.get_sender()


class Evm:
    """Works on top of the store's last executed block, and stores nothing itself."""

    def __init__(self, spec: ChainSpec, store: Store) -> None:
        genesis = spec.at(1).genesis
        contracts = bindings.contracts_of(genesis.protocol)
        if genesis.contracts != contracts.code_hash:
            raise InputError(
                f"the genesis names the contracts {genesis.contracts}, "
                f"but this version of fedquorum has {contracts.code_hash}"
            )
        # Above the ids of public chains, and exact in JavaScript's numbers.
        self.chain_id = 2**40 + int(spec.hash[:10], 16)
        self._genesis, self._genesis_hash, self._store = genesis, spec.hash, store

        nodes, draft = _Nodes(store, {}), self._draft(0, extra_data=bytes.fromhex(spec.hash))
        self._first_header = self._deploy(genesis.protocol, nodes, draft)
        self._first_nodes = nodes.writes
        if store.executed and self.header(1).parent_hash != self._first_header.hash:
            raise InputError(f"{store.name} holds the chain of another genesis")

    def sign(self, key: Key, calldata: bytes) -> bytes:
        """The raw transaction with which the key's owner proposes the next block."""
        nonce = self.nonce(self._store.executed, _address(key.address))
        fields = _expected_fields(nonce, calldata, PROTOCOL).values()
        signature = key.sign(keccak256(rlp.encode([*fields, self.chain_id, 0, 0])))
        r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:64])
        return bytes(rlp.encode([*fields, 35 + 2 * self.chain_id + signature[64], r, s]))

    def execute(
        self,
        proposer: str,
        transaction: bytes,
        calldata: bytes,
        extra: bytes,
        protocol: int = PROTOCOL,
        upgrade: bool = False,
    ) -> Execution:
        """Run the next block. Raise `RuleError` unless the transaction is the expected one.

        With `upgrade`, today's contracts first replace the earlier ones, and keep their storage.
        """
        if len(extra) != 32:
            raise RuleError("a block's extra data must be 32 bytes")
        parent = self.header(self._store.executed)
        height, sender = parent.block_number + 1, _address(proposer)
        draft = self._draft(
            height,
            parent_hash=parent.hash,
            state_root=parent.state_root,
            coinbase=sender,
            extra_data=extra,
        )
        nodes = _Nodes(self._store, self._first_nodes)
        if upgrade:
            draft = self._deploy(PROTOCOL, nodes, draft)
        with self._state(nodes, draft) as state:
            expected = _expected_fields(state.get_nonce(sender), calldata, protocol)
            checked = self._check(transaction, sender, expected, len(calldata))
            computation = state.apply_transaction(checked)
            if computation.is_error:
                raise RuleError(f"the block's transaction fails: {_failure(computation)}")
            state.persist()

        gas_used = ShanghaiVM.finalize_gas_used(checked, computation)
        logs = tuple(
            Log(height, position, address, tuple(map(bindings.word, topics)), data)
            for position, (address, topics, data) in enumerate(computation.get_log_entries())
        )
        bloom = _bloom(logs)
        header = draft.copy(
            state_root=state.state_root,
            transaction_root=_root_of_one(transaction),
            receipt_root=_root_of_one(_receipt(gas_used, bloom, logs)),
            bloom=bloom,
            gas_used=gas_used,
        )
        return Execution(
            block_hash=header.hash.hex(),
            state_root=header.state_root.hex(),
            gas_used=gas_used,
            header=rlp.encode(header),
            transaction_hash=keccak256(transaction),
            writes=nodes.writes,
            logs=logs,
        )

    def header(self, height: int) -> BlockHeaderAPI:
        if height == 0:
            return self._first_header
        encoded = self._store.header(height)
        if encoded is None:
            raise InputError(
                f"{self._store.name} holds no EVM block {height}: only validators keep them"
            )
        return self._decode_stored(encoded, ShanghaiBlockHeader, height)

    def transaction(self, height: int) -> Transaction:
        encoded = self._store.block(height).block.transaction
        return self._decode_stored(encoded, Transaction, height)

    def block_size(self, height: int) -> int:
        """The length of the EVM block as RLP, with its empty uncles and withdrawals."""
        transactions = [self.transaction(height)] if height else []
        return len(rlp.encode([self.header(height), transactions, [], []]))

    def balance(self, height: int, account: bytes) -> int:
        with self._state_after(height) as state:
            return state.get_balance(Address(account))

    def nonce(self, height: int, account: bytes) -> int:
        with self._state_after(height) as state:
            return state.get_nonce(Address(account))

    def code(self, height: int, account: bytes) -> bytes:
        with self._state_after(height) as state:
            return state.get_code(Address(account))

    def storage(self, height: int, account: bytes, slot: int) -> int:
        with self._state_after(height) as state:
            return state.get_storage(Address(account), slot)

    def call(self, height: int, sender: bytes, to: bytes, calldata: bytes, gas: int) -> bytes:
        """The output of a call on the state after a block, or `CallError`."""
        return self._call(height, sender, to, calldata, gas).output

    def gas_used(self, height: int, sender: bytes, to: bytes, calldata: bytes, gas: int) -> int:
        """What that call would use as a transaction, before any refund."""
        return gas - self._call(height, sender, to, calldata, gas).get_gas_remaining()

    def _call(
        self, height: int, sender: bytes, to: bytes, calldata: bytes, gas: int
    ) -> ComputationAPI:
        if to in ShanghaiState.computation_class.get_precompiles():
            # In Python, some take minutes for the gas that a call may have.
            raise CallError("precompiled contracts cannot be called")
        intrinsic = Transaction(0, 0, gas, to, 0, calldata, 0, 0, 0).intrinsic_gas
        if gas < intrinsic:
            raise CallError(f"intrinsic gas too low: the call needs {intrinsic}")
        with self._state_after(height) as state:
            code = state.get_code(Address(to))
            message = Message(gas - intrinsic, Address(to), Address(sender), 0, calldata, code)
            computation = state.computation_class.apply_message(
                state, message, _free_context(state, sender)
            )
        if computation.is_error:
            raise _failure(computation)
        return computation

    def _deploy(self, protocol: int, nodes: _Nodes, draft: BlockHeaderAPI) -> BlockHeaderAPI:
        contracts = bindings.contracts_of(protocol)
        with self._state(nodes, draft) as state:
            for address, code in contracts.data(self._genesis).items():
                state.set_code(Address(address), code)
            for address, code in contracts.deployments(self._genesis_hash, self._genesis).items():
                message = Message(
                    2 * BLOCK_GAS, Address(b""), Address(_NOBODY), 0, b"", code, 0, Address(address)
                )
                state.computation_class.apply_create_message(
                    state, message, _free_context(state, _NOBODY)
                ).raise_if_error()
            state.persist()
        return draft.copy(state_root=state.state_root)

    def _state_after(self, height: int) -> AbstractContextManager[StateAPI]:
        return self._state(_Nodes(self._store, self._first_nodes), self.header(height))

    def _draft(self, height: int, **fields: Any) -> BlockHeaderAPI:
        return ShanghaiBlockHeader(
            difficulty=0,
            block_number=height,  # type: ignore[arg-type]
            gas_limit=BLOCK_GAS,
            timestamp=self._genesis.created + height,
            nonce=bytes(8),
            base_fee_per_gas=0,
            **fields,
        )

    @contextmanager
    def _state(self, nodes: _Nodes, header: BlockHeaderAPI) -> Iterator[StateAPI]:
        context = ExecutionContext(
            coinbase=header.coinbase,
            timestamp=header.timestamp,
            block_number=header.block_number,
            difficulty=header.difficulty,
            mix_hash=header.mix_hash,
            gas_limit=header.gas_limit,
            prev_hashes=(),  # Neither contract asks for a block's hash.
            chain_id=self.chain_id,
            base_fee_per_gas=header.base_fee_per_gas,
        )
        try:
            yield ShanghaiState(AtomicDB(nodes), context, header.state_root)
        except EVMMissingData, MissingTrieNode:
            name = self._store.name
            raise InputError(f"{name} is damaged: it lacks a part of the EVM's state") from None

    def _check(
        self, encoded: bytes, sender: bytes, fields: Mapping[str, int | bytes], calldata: int
    ) -> Transaction:
        # Its other fields take at most 120 bytes.
        if len(encoded) > calldata + 128:
            raise RuleError("the block's transaction is longer than the one expected")
        transaction = _decode(encoded, Transaction)
        for name, expected in fields.items():
            if transaction[name] != expected:
                raise RuleError(f"the block's transaction has the wrong {name.replace('_', ' ')}")
        if transaction.v - 2 * self.chain_id not in (35, 36):
            raise RuleError("the block's transaction has the wrong chain id")
        try:
            transaction.validate()
        except ValidationError:
            raise RuleError("the block's transaction has an invalid signature") from None
        if transaction.sender != sender:
            raise RuleError("the block's transaction is not signed by its proposer")
        return transaction

    def _decode_stored[Decoded](
        self, encoded: bytes, kind: Callable[..., Decoded], height: int
    ) -> Decoded:
        try:
            return _decode(encoded, kind)
        except RuleError as error:
            raise InputError(f"block {height} of {self._store.name} is damaged: {error}") from None


class _Nodes(BaseDB):
    """The state trie's nodes. New ones collect in `writes`, and none is ever deleted."""

    def __init__(self, store: Store, first_nodes: Mapping[bytes, bytes]) -> None:
        self._store, self._first_nodes = store, first_nodes
        self.writes: dict[bytes, bytes] = {}

    def __getitem__(self, key: bytes) -> bytes:
        node = self.writes.get(key) or self._first_nodes.get(key)
        if node is not None:
            return node
        node = self._store.state_node(key)
        if node is None or keccak256(node) != key:
            raise KeyError(key)
        return node

    def __setitem__(self, key: bytes, value: bytes) -> None:
        self.writes[key] = value

    def __delitem__(self, key: bytes) -> None:
        """Past states still need the node."""


def _address(text: str) -> Address:
    return Address(bytes.fromhex(text.removeprefix("0x")))


def _expected_fields(nonce: int, calldata: bytes, protocol: int) -> dict[str, int | bytes]:
    """A transaction's fields up to the signature, in their order."""
    return {
        "nonce": nonce,
        "gas_price": 0,
        "gas": TRANSACTION_GAS[protocol],
        "to": LEDGER.address,
        "value": 0,
        "data": calldata,
    }


def _decode[Decoded](encoded: bytes, kind: Callable[..., Decoded]) -> Decoded:
    with suppress(rlp.RLPException, RecursionError, TypeError):
        decoded: Decoded = rlp.decode(encoded, kind)
        # The decoder takes an empty list for the number 0, so one signature would fit several
        # transaction hashes.
        if rlp.encode(decoded, kind) == encoded:
            return decoded
    what = "transaction" if kind is Transaction else "header"
    raise RuleError(f"the block's {what} is malformed")


def _free_context(state: StateAPI, origin: bytes) -> TransactionContextAPI:
    return state.get_transaction_context_class()(gas_price=0, origin=Address(origin))


def _failure(computation: ComputationAPI) -> CallError:
    if not isinstance(computation.error, Revert):
        return CallError(str(computation.error))
    output, reason = computation.output, ""
    if output.startswith(_ERROR_SELECTOR):
        reason = ": " + output[68 : 68 + int.from_bytes(output[36:68])].decode()
    return CallError(f"execution reverted{reason}", output)


# py-evm's own receipts and tries give the same bytes as the next three functions, at several
# times the cost. A test has py-evm import the blocks.
def _bloom(logs: Iterable[Log]) -> int:
    distinct = {value for log in logs for value in (log.address, *log.topics)}
    return int(BloomFilter.from_iterable(distinct))


def _receipt(gas_used: int, bloom: int, logs: Sequence[Log]) -> bytes:
    gas = rlp.sedes.big_endian_int.serialize(gas_used)
    entries = [(log.address, log.topics, log.data) for log in logs]
    return bytes(rlp.codec.encode_raw([b"\x01", gas, bloom.to_bytes(256), entries]))


def _root_of_one(item: bytes) -> bytes:
    """The root of a trie whose only node is the leaf for index 0."""
    return keccak256(rlp.codec.encode_raw([b"\x20\x80", item]))
