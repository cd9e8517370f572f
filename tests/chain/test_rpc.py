"""JSON-RPC on the wire: framing, parameters, errors and limits."""

import base64
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedquorum.chain.blocks import Certified
from fedquorum.chain.rpc import dispatch as framing
from fedquorum.chain.rpc import methods as rpc_methods
from fedquorum.chain.rpc.dispatch import Rpc
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.contracts import bindings
from fedquorum.errors import InputError
from fedquorum.protocol.encoding import decode, hash_of
from tests.support.chain import LedgerChain, selector

LEDGER = "0x" + bindings.LEDGER.address.hex()
LATEST_ROUND = {"to": LEDGER, "data": "0x" + selector("latest_round()").hex()}
UNKNOWN = "0x" + "ee" * 32
BLOB = bytes(range(256))


@pytest.fixture(scope="module")
def chain():
    return LedgerChain().grow(6)


@pytest.fixture(scope="module")
def rpc(chain):
    return Rpc(chain.spec, chain.store, {hash_of(BLOB): BLOB}.get)


def request(method, *params, number=1):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def send(rpc, message):
    answer = rpc.handle(message if isinstance(message, bytes) else json.dumps(message).encode())
    return answer and json.loads(answer)


def ask(rpc, method, *params):
    return send(rpc, request(method, *params))["result"]


def test_every_way_to_name_a_block(rpc):
    block_hash = ask(rpc, "eth_getBlockByNumber", "0x4", False)["hash"]
    rounds = [("earliest", 0), ("0x3", 1), (block_hash, 2), ({"blockNumber": "0x2"}, 1)]
    rounds += [({"blockHash": block_hash, "requireCanonical": True}, 2)]
    rounds += [(tag, 3) for tag in ("latest", "safe", "finalized", "pending")]
    for block, expected in rounds:
        assert int(ask(rpc, "eth_call", LATEST_ROUND, block), 16) == expected
    assert int(ask(rpc, "eth_call", {"to": LEDGER, "input": LATEST_ROUND["data"]}), 16) == 3


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (("eth_getBlockByNumber", "0x7", True), None),
        (("eth_getBlockByNumber", "0xffffffffffffffff", True), None),
        (("eth_getBlockByHash", UNKNOWN, True), None),
        (("eth_getTransactionByHash", UNKNOWN), None),
        (("eth_getTransactionReceipt", UNKNOWN), None),
        (("eth_getTransactionByBlockNumberAndIndex", "0x1", "0x1"), None),
        (("eth_getTransactionByBlockNumberAndIndex", "0x0", "0x0"), None),
        (("eth_getBlockTransactionCountByHash", UNKNOWN), None),
        (("eth_getBlockTransactionCountByNumber", "0x0"), "0x0"),
        (("eth_getBlockReceipts", "0x7"), None),
        (("eth_getBlockReceipts", "earliest"), []),
        (("eth_getCode", UNKNOWN[:42], "latest"), "0x"),
        (("eth_call", {"to": UNKNOWN[:42]}), "0x"),
        (("fedquorum_getCertifiedBlock", 0), None),
        (("fedquorum_getCertifiedBlock", "0x7"), None),
        (("fedquorum_getBlob", UNKNOWN), None),
    ],
)
def test_what_is_not_there(rpc, call, result):
    assert ask(rpc, *call) == result


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (b"", -32700),
        (b'{"jsonrpc": "2.0", "method"', -32700),
        (b'"\xff"', -32700),
        (b"[]", -32600),
        (b"7", -32600),
        ({"id": 1, "method": "eth_chainId"}, -32600),
        (request("eth_chainId", number=[1]), -32600),
        (request("eth_sendRawTransaction", "0x00"), -32601),
        (request("eth_chainId", 1), -32602),
        (request("eth_getBalance"), -32602),
        (request("eth_getBalance") | {"params": {"account": LEDGER}}, -32602),
        (request("eth_getBalance", LEDGER[:-2], "latest"), -32602),
        (request("eth_getBlockByNumber", "0x01", False), -32602),
        (request("eth_getBlockByNumber", 1, False), -32602),
        (request("eth_getBlockByHash", "latest", False), -32602),
        (request("eth_call", {"to": LEDGER, "data": "0x1"}), -32602),
        (request("eth_call", LATEST_ROUND | {"input": "0x"}), -32602),
        (request("eth_call", LATEST_ROUND, {}), -32602),
        (request("eth_call", LATEST_ROUND, "latest", {LEDGER: {"code": "0x"}}), -32602),
        (request("eth_getLogs", {"fromBlock": "0x3", "toBlock": "0x2"}), -32602),
        (request("eth_getLogs", {"fromBlock": "0x3", "toBlock": "0x7"}), -32602),
        (request("eth_getLogs", {"blockHash": UNKNOWN, "toBlock": "0x2"}), -32602),
        (request("eth_getLogs", {"topics": [None] * 5}), -32602),
        (request("eth_getLogs", {"address": [LEDGER] * 1025}), -32602),
        (request("fedquorum_getBlob", "../" + "a" * 61), -32602),
        (request("eth_getLogs", {"blockHash": UNKNOWN}), -32001),
        (request("eth_call", LATEST_ROUND, "0x7"), -32001),
        (request("eth_call", {"data": "0x00"}), -32000),
        (request("eth_call", {"to": "0x" + "9".zfill(40)}), -32000),
        (request("eth_call", LATEST_ROUND | {"value": "0x1"}), -32000),
        (request("eth_call", LATEST_ROUND | {"gas": "0x1"}), -32000),
        (request("eth_call", LATEST_ROUND | {"gas": hex(21_100)}), -32000),
        (request("eth_estimateGas", LATEST_ROUND | {"gas": hex(21_100)}), -32000),
        (request("eth_call", {"to": LEDGER, "data": "0x12345678"}), 3),
        pytest.param(b"[" * 500_000, -32005, id="deep"),
        pytest.param(b'["]\\"]",' * 17 + b"1" + b"]" * 17, -32005, id="deep behind strings"),
        pytest.param(b'"' + b'\\"' * 500_000, -32700, id="endless string"),
        pytest.param(b" " * 2**21 + b"1", -32005, id="large"),
        pytest.param([request("eth_chainId")] * 1001, -32005, id="long batch"),
    ],
)
def test_errors_have_their_standard_codes(rpc, message, code):
    answer = send(rpc, message)
    assert answer.keys() == {"jsonrpc", "id", "error"}
    assert answer["error"]["code"] == code


def test_a_batch_answers_each_request_but_not_notifications(rpc):
    notification = {"jsonrpc": "2.0", "method": "eth_blockNumber"}
    batch = [notification | {"id": "[" * 40}, notification, 5, request("x", number=2**70)]
    batch.append(notification | {"id": None})
    assert [(each["id"], each.get("result")) for each in send(rpc, batch)] == [
        ("[" * 40, "0x6"),
        (None, None),
        (2**70, None),
        (None, "0x6"),
    ]
    assert send(rpc, notification) is None
    assert send(rpc, [notification] * 2) is None


def test_large_answers_are_refused_with_a_way_on(rpc, monkeypatch):
    monkeypatch.setattr(rpc_methods, "MOST_LOGS", 18)
    error = send(rpc, request("eth_getLogs", {"fromBlock": "0x1"}))["error"]
    assert (error["code"], "blocks 1 to 3" in error["message"]) == (-32005, True)
    assert len(ask(rpc, "eth_getLogs", {"fromBlock": "0x1", "toBlock": "0x3"})) == 18
    monkeypatch.setattr(framing, "MOST_BATCH_BYTES", 100)
    first, second = send(rpc, [request("fedquorum_contracts")] * 2)
    assert ("result" in first, second["error"]["code"]) == (True, -32005)


@pytest.mark.parametrize(
    "code",
    [
        # Without data, it calls itself with one byte and fails if that fails. With data, it
        # writes ten words to storage.
        "36 6015 57  5f 5f 6001 5f 5f 30 5a f1  6013 57  5f 5f fd  5b 00  5b"
        + "".join(f"6001 60{slot:02x} 55" for slot in range(10)),
        # Its last write changes nothing, and costs less than must be left for it.
        "5f 5f 55  5f 5f 55",
    ],
    ids=["63/64", "storage reserve"],
)
def test_an_estimate_suffices_where_the_gas_used_does_not(monkeypatch, code):
    runtime = bytes.fromhex(code)
    deployment = bytes.fromhex(f"60{len(runtime):02x} 80 6009 5f 39 5f f3") + runtime
    deployments = {bindings.LEDGER.address: deployment}
    monkeypatch.setattr(bindings.Contracts, "deployments", lambda *_: deployments)
    chain = LedgerChain()
    rpc = Rpc(chain.spec, chain.store, {}.get)
    used = chain.evm.gas_used(0, bytes(20), bindings.LEDGER.address, b"", 10**6)
    assert "error" in send(rpc, request("eth_call", {"to": LEDGER, "gas": hex(used)}))
    estimate = ask(rpc, "eth_estimateGas", {"to": LEDGER})
    assert ask(rpc, "eth_call", {"to": LEDGER, "gas": estimate}) == "0x"
    assert int(estimate, 16) <= 1.02 * used + 2300
    most = hex(int(estimate, 16) - 1)
    assert ask(rpc, "eth_estimateGas", {"to": LEDGER, "gas": most}) == most


def test_log_filters(rpc):
    def heights(**wanted):
        return [int(log["blockNumber"], 16) for log in ask(rpc, "eth_getLogs", wanted)]

    settled, two = "0x" + bindings.ROUND_SETTLED.hex(), "0x" + bindings.word(2).hex()
    assert heights() == [6] * 6
    assert heights(blockHash=ask(rpc, "eth_getBlockByNumber", "0x3")["hash"]) == [3] * 6
    assert heights(fromBlock="earliest", address=LEDGER, topics=[settled]) == [2, 4, 6]
    assert heights(fromBlock="0x0", address=None, topics=[[UNKNOWN, settled], two]) == [4]
    assert heights(fromBlock="0x2", toBlock="0x4", topics=[None, [], two]) == [2, 3, 4]
    assert heights(address=[UNKNOWN[:42]]) == []


def test_an_auditor_gets_the_genesis_certificates_and_blobs(rpc, chain):
    spec = ChainSpec([text.encode() for text in ask(rpc, "fedquorum_genesis")])
    assert spec.documents == chain.spec.documents
    for height in (2, "0x2"):
        encoded = bytes.fromhex(ask(rpc, "fedquorum_getCertifiedBlock", height)[2:])
        assert decode(encoded, Certified) == chain.store.block(2)
        spec.check_certificate(decode(encoded, Certified))
    for name in (hash_of(BLOB), "0x" + hash_of(BLOB).upper()):
        assert base64.b64decode(ask(rpc, "fedquorum_getBlob", name)) == BLOB


def test_it_follows_a_growing_store(tmp_path):
    chain = LedgerChain(tmp_path / "chain.db")
    rpc = Rpc(chain.spec, Store(tmp_path / "chain.db", read_only=True), {}.get)
    for number in range(3):
        assert ask(rpc, "eth_blockNumber") == hex(2 * number)
        assert int(ask(rpc, "eth_call", LATEST_ROUND), 16) == number
        assert len(ask(rpc, "eth_getLogs", {"fromBlock": "earliest"})) == 12 * number
        chain.grow(2)


def test_damage_is_an_internal_error_that_names_its_cause(chain):
    def damaged(name):
        raise InputError(f"the blob {name} is damaged")

    error = send(Rpc(chain.spec, chain.store, damaged), request("fedquorum_getBlob", UNKNOWN))
    assert error["error"] == {"code": -32603, "message": f"the blob {UNKNOWN[2:]} is damaged"}


def test_the_manual_lists_every_method(rpc):
    manual = (Path(__file__).parents[2] / "docs" / "json-rpc.md").read_text()
    assert set(re.findall(r"`((?:eth|net|web3|fedquorum)_\w+)`", manual)) == set(rpc._methods)


atoms = st.sampled_from(
    [None, True, -1, 2**255, 1.5, "", "0x", "0x1", "0x" + "f" * 16, "latest", LEDGER, UNKNOWN]
)
keys = st.sampled_from(["to", "from", "data", "gas", "topics", "address", "toBlock", "blockHash"])
values = st.recursive(
    atoms, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=4
)


@settings(max_examples=40)
@given(st.lists(values, min_size=1, max_size=3))
def test_no_parameters_cause_an_internal_error(rpc, params):
    for answer in send(rpc, [request(method, *params) for method in rpc._methods]):
        assert "result" in answer or answer["error"]["code"] != -32603
