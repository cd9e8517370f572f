"""What each JSON-RPC method answers. Its annotations are the checks on its parameters."""

import base64
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

from fedquorum.chain.evm import BLOCK_GAS, CallError, Evm
from fedquorum.chain.rpc import params
from fedquorum.chain.rpc.params import Code, RpcError
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.contracts.bindings import LEDGER, Log, contracts_of, word

MOST_LOGS = 20_000
# A write to storage needs more than this left, however little it costs (EIP-2200).
STORAGE_RESERVE = 2300

Json = dict[str, Any]


class Methods:
    def __init__(
        self,
        spec: ChainSpec,
        store: Store,
        blobs: Callable[[str], bytes | None],
        pruned_through: Callable[[], int],
    ) -> None:
        self._pruned_through = pruned_through
        self._spec, self._store, self._blobs = spec, store, blobs
        self._evm = Evm(spec, store)

    def by_name(self) -> dict[str, Callable[..., object]]:
        return {
            "web3_clientVersion": lambda: f"fedquorum/{version('fedquorum')}",
            "net_version": lambda: str(self._evm.chain_id),
            "net_listening": lambda: True,
            "eth_chainId": lambda: hex(self._evm.chain_id),
            "eth_syncing": lambda: False,
            "eth_accounts": lambda: (),
            "eth_gasPrice": lambda: "0x0",
            "eth_blockNumber": lambda: hex(self._store.height),
            "eth_getBlockByNumber": self.block_by_number,
            "eth_getBlockByHash": self.block_by_hash,
            "eth_getBlockTransactionCountByNumber": self.transaction_count,
            "eth_getBlockTransactionCountByHash": self.transaction_count,
            "eth_getTransactionByBlockNumberAndIndex": self.transaction_at,
            "eth_getTransactionByBlockHashAndIndex": self.transaction_at,
            "eth_getTransactionByHash": self.transaction_by_hash,
            "eth_getTransactionReceipt": self.receipt,
            "eth_getBlockReceipts": self.block_receipts,
            "eth_getLogs": self.logs,
            "eth_getBalance": self.balance,
            "eth_getTransactionCount": self.nonce,
            "eth_getCode": self.code,
            "eth_getStorageAt": self.storage,
            "eth_call": self.call,
            "eth_estimateGas": self.estimate_gas,
            "fedquorum_genesis": lambda: [text.decode() for text in self._spec.documents],
            "fedquorum_contracts": self.contracts,
            "fedquorum_getCertifiedBlock": self.certified_block,
            "fedquorum_getBlob": self.blob,
            "fedquorum_prunedThrough": lambda: hex(self._pruned_through()),
        }

    def block_by_number(self, block: params.NumberOrTag, hydrated: bool = False) -> Json | None:
        height = self._find(block)
        return None if height is None else self._block(height, hydrated)

    def block_by_hash(self, block: params.Hash, hydrated: bool = False) -> Json | None:
        return self.block_by_number(block, hydrated)

    def transaction_count(self, block: params.AnyBlock) -> str | None:
        height = self._find(block)
        return None if height is None else hex(min(height, 1))

    def transaction_at(self, block: params.AnyBlock, index: params.Number) -> Json | None:
        height = self._find(block)
        return self._transaction(height) if height and index == "0x0" else None

    def transaction_by_hash(self, transaction: params.Hash) -> Json | None:
        height = self._store.height_of_transaction(_bytes(transaction))
        return self._transaction(height) if height else None

    def receipt(self, transaction: params.Hash) -> Json | None:
        height = self._store.height_of_transaction(_bytes(transaction))
        return self._receipt(height) if height else None

    def block_receipts(self, block: params.AnyBlock) -> list[Json] | None:
        height = self._find(block)
        if height is None:
            return None
        return [self._receipt(height)] if height else []

    def logs(self, wanted: params.Filter) -> list[Json]:
        if wanted.block_hash:
            first = last = self._require(wanted.block_hash)
        else:
            head = self._store.height
            first, last = (_number(end, head) for end in (wanted.from_block, wanted.to_block))
            if not first <= last <= head:
                raise RpcError(
                    Code.INVALID_PARAMS,
                    f"the range from block {first} to {last} is reversed or beyond block {head}",
                )
        found = self._store.logs(
            first=first,
            last=last,
            addresses=_choices(wanted.address),
            topics=[_choices(place) for place in wanted.topics or ()],
            limit=MOST_LOGS + 1,
        )
        if len(found) > MOST_LOGS:
            # A block has far fewer logs than the limit, so the range that fits is never empty.
            fits = found[-1].height - 1
            message = f"more than {MOST_LOGS} logs match: ask for blocks {first} to {fits} first"
            raise RpcError(Code.LIMIT_EXCEEDED, message)
        return self._logs(found)

    def balance(self, account: params.Address, block: params.AnyBlock | None = None) -> str:
        return hex(self._evm.balance(self._require(block), _bytes(account)))

    def nonce(self, account: params.Address, block: params.AnyBlock | None = None) -> str:
        return hex(self._evm.nonce(self._require(block), _bytes(account)))

    def code(self, account: params.Address, block: params.AnyBlock | None = None) -> str:
        return _hex(self._evm.code(self._require(block), _bytes(account)))

    def storage(
        self, account: params.Address, slot: params.Word, block: params.AnyBlock | None = None
    ) -> str:
        return _hex(word(self._evm.storage(self._require(block), _bytes(account), int(slot, 16))))

    def call(self, call: params.Call, block: params.AnyBlock | None = None) -> str:
        return _hex(self._evm.call(self._require(block), *_message(call)))

    def estimate_gas(self, call: params.Call, block: params.AnyBlock | None = None) -> str:
        height, (sender, to, calldata, most) = self._require(block), _message(call)
        gas = self._evm.gas_used(height, sender, to, calldata, most)
        # A call can need more than it uses: an inner call gets 63/64 of what is left (EIP-150).
        while gas < most:
            with suppress(CallError):
                self._evm.call(height, sender, to, calldata, gas)
                return hex(gas)
            gas += max(gas // 63, STORAGE_RESERVE)
        return hex(most)

    def contracts(self) -> Json:
        latest = contracts_of((self._store.head() or self._spec.genesis).protocol)
        return {
            contract.name: {"address": _hex(contract.address), "abi": contract.abi}
            for contract in (latest.membership, latest.ledger)
        }

    def certified_block(self, block: params.Height) -> str | None:
        height = self._find(hex(block) if isinstance(block, int) else block)
        return _hex(self._store.encoded_block(height)) if height else None

    def blob(self, blob_hash: params.BlobHash) -> str | None:
        content = self._blobs(_bytes(blob_hash).hex())
        return None if content is None else base64.b64encode(content).decode()

    def _find(self, block: params.AnyBlock | None) -> int | None:
        if isinstance(block, params.BlockObject):
            block = block.block_number or block.block_hash
        if block and len(block) == 66:
            if _bytes(block) == self._evm.header(0).hash:
                return 0
            return self._store.height_of_block(_bytes(block))
        head = self._store.height
        height = _number(block, head)
        return height if height <= head else None

    def _require(self, block: params.AnyBlock | None) -> int:
        height = self._find(block)
        if height is None:
            raise RpcError(Code.NOT_FOUND, "the block is not on this chain")
        return height

    def _block(self, height: int, hydrated: bool) -> Json:
        header = self._evm.header(height)
        transactions = [self._transaction(height)] if height else []
        return {
            "number": hex(height),
            "hash": _hex(header.hash),
            "parentHash": _hex(header.parent_hash),
            "sha3Uncles": _hex(header.uncles_hash),
            "miner": _hex(header.coinbase),
            "stateRoot": _hex(header.state_root),
            "transactionsRoot": _hex(header.transaction_root),
            "receiptsRoot": _hex(header.receipt_root),
            "logsBloom": _hex(header.bloom.to_bytes(256)),
            "difficulty": hex(header.difficulty),
            "gasLimit": hex(header.gas_limit),
            "gasUsed": hex(header.gas_used),
            "timestamp": hex(header.timestamp),
            "extraData": _hex(header.extra_data),
            "mixHash": _hex(header.mix_hash),
            "nonce": _hex(header.nonce),
            "baseFeePerGas": "0x0",
            "withdrawalsRoot": _hex(header.withdrawals_root or b""),
            "size": hex(self._evm.block_size(height)),
            "transactions": [each if hydrated else each["hash"] for each in transactions],
            "withdrawals": [],
            "uncles": [],
        }

    def _transaction(self, height: int) -> Json:
        transaction, place = self._evm.transaction(height), self._place(height)
        numbers = ("nonce", "gas", "value", "v", "r", "s")
        return {
            "hash": place.pop("transactionHash"),
            **place,
            **self._parties(height),
            **{name: hex(transaction[name]) for name in numbers},
            "gasPrice": hex(transaction.gas_price),
            "input": _hex(transaction.data),
            "chainId": hex(self._evm.chain_id),
        }

    def _receipt(self, height: int) -> Json:
        header = self._evm.header(height)
        return {
            **self._place(height),
            **self._parties(height),
            # A block whose transaction fails is never committed.
            "status": "0x1",
            "gasUsed": hex(header.gas_used),
            "cumulativeGasUsed": hex(header.gas_used),
            "effectiveGasPrice": "0x0",
            "contractAddress": None,
            "logsBloom": _hex(header.bloom.to_bytes(256)),
            "logs": self._logs(self._store.logs(first=height, last=height)),
        }

    def _logs(self, logs: Iterable[Log]) -> list[Json]:
        @cache
        def place(height: int) -> Json:
            return self._place(height) | {"blockTimestamp": hex(self._evm.header(height).timestamp)}

        return [
            {
                **place(log.height),
                "logIndex": hex(log.position),
                "address": _hex(log.address),
                "topics": [_hex(topic) for topic in log.topics],
                "data": _hex(log.data),
                "removed": False,
            }
            for log in logs
        ]

    def _place(self, height: int) -> Json:
        block_hash, transaction_hash = self._store.evm_hashes(height)
        return {
            "blockHash": _hex(block_hash),
            "blockNumber": hex(height),
            "transactionHash": _hex(transaction_hash),
            "transactionIndex": "0x0",
        }

    def _parties(self, height: int) -> Json:
        proposer = self._evm.header(height).coinbase
        return {"type": "0x0", "from": _hex(proposer), "to": _hex(LEDGER.address)}


def _message(call: params.Call) -> tuple[bytes, bytes, bytes, int]:
    """A call's sender, recipient, data and gas."""
    if call.to is None:
        raise RpcError(Code.INVALID_INPUT, "a call needs `to`: it cannot bring its own code")
    if int(call.value or "0", 16):
        raise RpcError(Code.INVALID_INPUT, "insufficient funds: no account holds any ether")
    sender = _bytes(call.sender) if call.sender else bytes(20)
    gas = min(int(call.gas, 16), BLOCK_GAS) if call.gas else BLOCK_GAS
    return sender, _bytes(call.to), _bytes(call.input or call.data or ""), gas


def _number(block: str | None, head: int) -> int:
    """A committed block is final and nothing is pending, so all tags but one mean the head."""
    if block and block.startswith("0x"):
        return int(block, 16)
    return 0 if block == "earliest" else head


def _choices(wanted: str | list[str] | None) -> list[bytes]:
    return [_bytes(each) for each in ([wanted] if isinstance(wanted, str) else wanted or ())]


def _hex(content: bytes) -> str:
    return "0x" + content.hex()


def _bytes(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("0x"))
