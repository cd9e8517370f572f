"""Unmodified Ethereum clients read the chain over HTTP."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import rlp
from eth_account import Account
from web3 import Web3
from web3.exceptions import BlockNotFound, ContractLogicError, Web3RPCError

from fedquorum.chain.rpc.dispatch import Rpc
from fedquorum.chain.store import Store
from fedquorum.scoring.topsis_vikor import closeness
from tests.support.chain import LedgerChain, make_settlement, model_hash, serving

OUTCOMES = [make_settlement(5, number).outcomes[2] for number in (1, 2, 3)]


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    return LedgerChain(tmp_path_factory.mktemp("rpc") / "chain.db").grow(6)


@pytest.fixture(scope="module")
def url(chain):
    with (
        Store(Path(chain.store.name), read_only=True) as store,
        serving(Rpc(chain.spec, store, {}.get)) as url,
    ):
        yield url


@pytest.fixture(scope="module")
def web3(url):
    return Web3(Web3.HTTPProvider(url))


def contract(web3, name):
    contracts = web3.provider.make_request("fedquorum_contracts", [])["result"]
    return web3.eth.contract(**contracts[name])


def test_web3_reads_blocks_whose_fields_give_their_hashes(web3, chain):
    assert web3.is_connected()
    assert web3.eth.chain_id == int(web3.net.version) == chain.evm.chain_id
    names = ["parentHash", "sha3Uncles", "miner", "stateRoot", "transactionsRoot", "receiptsRoot"]
    names += ["logsBloom", "difficulty", "number", "gasLimit", "gasUsed", "timestamp", "extraData"]
    names += ["mixHash", "nonce", "baseFeePerGas", "withdrawalsRoot"]
    parent = bytes(32)
    for height in range(web3.eth.block_number + 1):
        block = web3.eth.get_block(height)
        fields = dict(block, miner=bytes.fromhex(block.miner[2:]))
        assert Web3.keccak(rlp.encode([fields[name] for name in names])) == block.hash
        assert (block.parentHash, web3.eth.get_block(block.hash)) == (parent, block)
        parent = block.hash
    assert parent.hex() == chain.store.block(6).block.evm_hash
    with pytest.raises(BlockNotFound):
        web3.eth.get_block(7)


def test_web3_reads_transactions_and_receipts(web3, chain):
    block = web3.eth.get_block(4, full_transactions=True)
    (transaction,) = block.transactions
    names = ("nonce", "gasPrice", "gas", "to", "value", "input", "v", "r", "s")
    fields = dict(transaction, to=bytes.fromhex(transaction.to[2:]))
    fields |= {name: int.from_bytes(fields[name]) for name in "rs"}
    raw = rlp.encode([fields[name] for name in names])
    assert (raw, Web3.keccak(raw)) == (chain.store.block(4).block.transaction, transaction.hash)
    assert Account.recover_transaction(raw) == transaction["from"] == block.miner
    assert web3.eth.get_transaction(transaction.hash) == transaction
    for name in (4, block.hash):
        assert web3.eth.get_transaction_by_block(name, 0) == transaction
        assert web3.eth.get_block_transaction_count(name) == 1

    receipt = web3.eth.get_transaction_receipt(transaction.hash)
    assert web3.eth.get_block_receipts(4) == [receipt]
    assert (receipt.status, receipt.gasUsed, receipt.blockHash) == (1, block.gasUsed, block.hash)
    assert receipt.logs == web3.eth.get_logs({"blockHash": block.hash})
    assert [log.logIndex for log in receipt.logs] == list(range(6))
    assert {Web3.to_int(hexstr=log.blockTimestamp) for log in receipt.logs} == {block.timestamp}


def test_web3_reads_past_state_and_reverts(web3, chain):
    ledger, membership = contract(web3, "RoundLedger"), contract(web3, "Membership")
    views = ledger.functions
    assert [views.latest_round().call(block_identifier=h) for h in (0, 3, 4)] == [0, 1, 2]
    assert views.model_hash(2).call().hex() == model_hash(2)
    with pytest.raises(ContractLogicError, match="RoundLedger: round not settled"):
        views.model_hash(2).call(block_identifier=3)
    rows, weights = [outcome.criteria for outcome in OUTCOMES], [4, 3, 2, 1]
    assert views.closeness(rows, weights).call() == closeness(rows, weights)
    assert membership.functions.genesis_hash().call().hex() == chain.spec.hash
    assert membership.functions.members(4).call().lower() == chain.keys[4].address

    leader = web3.eth.get_block(1).miner
    assert [web3.eth.get_transaction_count(leader, height) for height in (0, 1)] == [0, 1]
    assert views.seal(4, []).call({"from": leader}) == []
    assert (web3.eth.block_number, web3.eth.get_balance(leader)) == (6, 0)
    assert ledger.functions.seal(4, []).selector[2:] in web3.eth.get_code(ledger.address).hex()
    steps = [web3.eth.get_storage_at(ledger.address, 1, height) for height in (0, 5)]
    assert steps == [bytes(32), (5).to_bytes(32)]


def test_web3_estimates_gas(web3):
    ledger, leader = contract(web3, "RoundLedger").functions, web3.eth.get_block(1).miner
    for function in (ledger.latest_round(), ledger.seal(4, [])):
        gas = function.estimate_gas({"from": leader})
        assert function.call({"from": leader, "gas": gas}) == function.call({"from": leader})
        with pytest.raises(Web3RPCError, match="gas"):
            function.call({"from": leader, "gas": gas - 1})
    with pytest.raises(ContractLogicError, match="RoundLedger: round not settled"):
        ledger.model_hash(2).estimate_gas(block_identifier=3)


def test_web3_batches(web3):
    with web3.batch_requests() as batch:
        for height in (2, 5):
            batch.add(web3.eth.get_block(height))
        assert [block.number for block in batch.execute()] == [2, 5]


def test_the_example_in_the_manual(url, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "json-rpc.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert len(example.splitlines()) <= 10
    here, replaced = re.subn(r"http://127\.0\.0\.1:8545", url, example)
    assert replaced == 1
    exec(here, {})
    assert capsys.readouterr().out.splitlines() == [
        *(
            f"{number} {each.score / 1e9} {each.shapley / 1e9} {each.weight / 1e9}"
            for number, each in enumerate(OUTCOMES, 1)
        ),
        model_hash(3),
    ]


def test_ethers(url, chain):
    modules = os.environ.get("FEDQUORUM_TEST_NODE_MODULES")
    if not modules or not Path(modules, "ethers").is_dir():
        pytest.skip("FEDQUORUM_TEST_NODE_MODULES names no node_modules folder that holds ethers")
    script = Path(__file__).with_name("read_with_ethers.cjs")
    command = ["node", script, Path(modules, "ethers").resolve(), url]
    head = chain.store.block(6).block
    assert json.loads(subprocess.check_output(command, timeout=60)) == {
        "block": "0x" + head.evm_hash,
        "signer": chain.keys[head.proposer].address,
        "rehashed": True,
        "logs": 6,
        "shapley": [outcome.shapley for outcome in OUTCOMES],
        "earlier": 2,
        "refusal": "RoundLedger: round not settled",
    }
