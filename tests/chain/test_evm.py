import sqlite3
import subprocess
import sys
from contextlib import closing

import eth_abi
import pytest
import rlp
from eth.chains.base import Chain
from eth.db.atomic import AtomicDB
from eth.vm.forks.shanghai import ShanghaiVM
from eth.vm.forks.shanghai.blocks import ShanghaiBlock
from eth_account import Account
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fedquorum.chain.evm import BLOCK_GAS, TRANSACTION_GAS, Evm
from fedquorum.chain.store import Store
from fedquorum.config.section import MOST_DEVICES
from fedquorum.contracts import bindings
from fedquorum.contracts.bindings import (
    LEDGER,
    MEMBERSHIP,
    contracts_of,
    device_settled,
    seal_call,
    settle_call,
)
from fedquorum.errors import InputError, RuleError
from fedquorum.protocol.records import Standing
from fedquorum.scoring.fixed import LIMIT
from fedquorum.scoring.topsis_vikor import closeness
from tests.support.chain import (
    LedgerChain,
    make_headers,
    make_keys,
    make_settlement,
    make_spec,
    selector,
)

EXTRA = bytes(32)
CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


@pytest.fixture(scope="module")
def chain():
    return LedgerChain().grow(2)


def signed_by_a_wallet(chain, key, **changes):
    fields = {
        "nonce": chain.evm.nonce(chain.store.height, bytes.fromhex(key.address[2:])),
        "gasPrice": 0,
        "gas": TRANSACTION_GAS[2],
        "to": LEDGER.address,
        "value": 0,
        "data": chain.next_call(),
        "chainId": chain.evm.chain_id,
    } | changes
    fields = {name: value for name, value in fields.items() if value is not None}
    return bytes(Account.sign_transaction(fields, key.secret).raw_transaction)


def execute(chain, transaction, proposer=0):
    return chain.evm.execute(chain.keys[proposer].address, transaction, chain.next_call(), EXTRA)


def test_block_hashes_never_change(monkeypatch):
    """Stored runs can be audited only while the same input gives the same blocks."""
    keys = make_keys(5)
    spec = make_spec(keys)
    spec.genesis = replace(spec.genesis, protocol=1, contracts=contracts_of(1).code_hash)
    # Pinned, so that a new setting in the genesis leaves this test alone.
    spec.hash = "ab" * 32
    evm, calldata = Evm(spec, Store(None)), LedgerChain().next_call()
    monkeypatch.setattr("fedquorum.chain.evm.PROTOCOL", 1)
    execution = evm.execute(
        keys[1].address, evm.sign(keys[1], calldata), calldata, EXTRA, protocol=1
    )
    assert (
        evm.header(0).hash.hex()
        == "000c0d56f5819288ce7b4780488916507fdd5712b766a7128f6dee3878713c1c"
    )
    assert (
        execution.block_hash == "2894a97432beba08266bf40cb9763e26797ffc65d1301072e91266f32d51bf69"
    )


def test_stock_py_evm_imports_the_blocks_and_gets_the_same_hashes():
    ours = LedgerChain().grow(6)
    first = ours.evm.header(0)
    # Our blocks use so little gas that the base fee stays 0 under Ethereum's rule too.
    stock_class = Chain.configure(vm_configuration=((0, ShanghaiVM),), chain_id=ours.evm.chain_id)
    stock = stock_class.from_genesis_header(AtomicDB(), first)
    for node_hash, node in ours.evm._first_nodes.items():
        stock.chaindb.db[node_hash] = node
    for height in range(1, 7):
        block = ShanghaiBlock(ours.evm.header(height), [ours.evm.transaction(height)])
        imported = stock.import_block(block, perform_validation=True).imported_block
        assert imported.hash.hex() == ours.store.block(height).block.evm_hash
        assert len(rlp.encode(imported)) == ours.evm.block_size(height)


def test_the_header_follows_from_the_genesis_and_the_block(chain):
    header, block = chain.evm.header(2), chain.store.block(2).block
    assert header.timestamp == chain.spec.genesis.created + 2
    assert "0x" + header.coinbase.hex() == chain.keys[block.proposer].address
    assert (header.extra_data.hex(), header.state_root.hex()) == (block.parent, block.state_root)
    assert chain.evm.header(0).extra_data.hex() == chain.spec.hash


def test_executing_stores_nothing(chain):
    transaction = chain.evm.sign(chain.keys[0], chain.next_call())
    assert transaction == signed_by_a_wallet(chain, chain.keys[0])
    execution = execute(chain, transaction)
    assert execution == execute(chain, transaction)
    assert chain.store.state_node(bytes.fromhex(execution.state_root)) is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nonce": 7}, "wrong nonce"),
        ({"gasPrice": 1}, "wrong gas price"),
        ({"gas": TRANSACTION_GAS[2] - 1}, "wrong gas"),
        ({"to": MEMBERSHIP.address}, "wrong to"),
        ({"to": None}, "wrong to"),
        ({"value": 1}, "wrong value"),
        ({"data": bindings.seal_call(2, {})}, "wrong data"),
        ({"data": bytes(5000)}, "longer"),
        ({"chainId": 1}, "wrong chain id"),
        ({"chainId": None}, "wrong chain id"),
        ({"gasPrice": None, "maxFeePerGas": 0, "maxPriorityFeePerGas": 0}, "malformed"),
    ],
)
def test_any_other_transaction_is_refused(chain, changes, cause):
    with pytest.raises(RuleError, match=cause):
        execute(chain, signed_by_a_wallet(chain, chain.keys[0], **changes))


def test_only_the_proposer_signs_and_only_a_validator_proposes(chain):
    nonce = chain.evm.nonce(2, bytes.fromhex(chain.keys[2].address[2:]))
    with pytest.raises(RuleError, match="not signed by its proposer"):
        execute(chain, signed_by_a_wallet(chain, chain.keys[4], nonce=nonce), proposer=2)
    with pytest.raises(RuleError, match="not a validator"):
        execute(chain, signed_by_a_wallet(chain, chain.keys[4], nonce=0), 4)


def test_a_signature_fits_one_encoding_only(chain):
    fields = rlp.decode(signed_by_a_wallet(chain, chain.keys[0]))
    with pytest.raises(RuleError, match="malformed"):
        execute(chain, rlp.encode([fields[0], [], *fields[2:]]))
    v, r, s = (int.from_bytes(field) for field in fields[6:])
    other_v = 4 * chain.evm.chain_id + 71 - v
    for signature in (
        (other_v, r, CURVE_ORDER - s),
        (v, 0, s),
        (v, r, 0),
        (v, 5, s),
        (v, 2**260, s),
    ):
        with pytest.raises(RuleError, match="invalid signature"):
            execute(chain, rlp.encode([*fields[:6], *signature]))


@settings(max_examples=300)
@given(st.data())
def test_damaged_bytes_are_a_rule_error(chain, data):
    good = chain.evm.sign(chain.keys[0], chain.next_call())
    start = data.draw(st.integers(0, 40) | st.integers(len(good) - 75, len(good)))
    damaged = good[:start] + data.draw(st.binary(max_size=3))
    damaged += good[start + data.draw(st.sampled_from([0, 1, 2, 3, 999])) :]
    if damaged != good:
        with pytest.raises(RuleError):
            execute(chain, damaged)


def test_deep_nesting_is_a_rule_error(chain):
    nested = b""
    for _ in range(3000):
        nested = rlp.codec.length_prefix(len(nested), 0xC0) + nested
    with pytest.raises(RuleError, match="malformed"):
        chain.evm.execute(chain.keys[0].address, nested, bytes(len(nested)), EXTRA)


def test_a_transaction_that_reverts_is_refused_with_its_reason(chain):
    calldata = bindings.seal_call(9, {})
    with pytest.raises(RuleError, match=r"RoundLedger: not the next seal$"):
        chain.evm.execute(
            chain.keys[0].address, chain.evm.sign(chain.keys[0], calldata), calldata, EXTRA
        )


def test_a_restart_carries_on_the_same_chain(tmp_path):
    first = LedgerChain(tmp_path / "chain.db").grow(4)
    first.store.close()
    again = LedgerChain(tmp_path / "chain.db")
    assert again.grow(2).store.block(6) == LedgerChain().grow(6).store.block(6)


def test_other_contracts_another_genesis_and_a_device_store_are_refused(chain):
    with pytest.raises(InputError, match="names the contracts 0000"):
        Evm(make_spec(chain.keys, contracts="00" * 32), Store(None))
    with pytest.raises(InputError, match="another genesis"):
        Evm(make_spec(chain.keys, seed=1), chain.store)
    device = Store(None)
    device.append(chain.store.block(1), None)
    with pytest.raises(InputError, match="only validators"):
        Evm(chain.spec, device).header(1)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM state",
        "UPDATE state SET node = x'c0'",
        "UPDATE headers SET header = x'c0' WHERE height = 2",
    ],
)
def test_damaged_state_is_named(tmp_path, damage):
    chain = LedgerChain(tmp_path / "chain.db").grow(2)
    with closing(sqlite3.connect(tmp_path / "chain.db")) as connection, connection:
        connection.execute(damage)
    with pytest.raises(InputError, match=r"chain\.db is damaged"):
        chain.grow(1)


def test_the_largest_network_fits_the_gas_limits():
    chain = LedgerChain(members=1024, validators=64).grow(2)
    assert len(chain.store.logs(first=2)) == 1025
    rows = [(LIMIT, LIMIT - index, index, index**5 % LIMIT) for index in range(1024)]
    weights = (10**9, LIMIT, LIMIT, LIMIT)
    arguments = eth_abi.encode(["uint256[4][]", "uint256[4]"], [rows, weights])
    calldata = selector("closeness(uint256[4][],uint256[4])") + arguments
    output = chain.evm.call(2, bytes(20), LEDGER.address, calldata, BLOCK_GAS)
    assert list(eth_abi.decode(["uint256[]"], output)[0]) == closeness(rows, weights)


@pytest.mark.long
def test_the_most_invited_of_the_most_members_fit_one_transaction():
    chain, made = LedgerChain(members=MOST_DEVICES), make_settlement(MOST_DEVICES, 1)
    invited = {device: make_headers(1, 1)[0] for device in range(0, MOST_DEVICES, 16)}
    outcomes = [
        replace(each, standing=Standing.SELECTED if device in invited else Standing.UNINVITED)
        for device, each in enumerate(made.outcomes)
    ]
    calls = [seal_call(1, invited), settle_call(1, replace(made, outcomes=outcomes))]
    chain.next_call = lambda: calls.pop(0)
    *events, _ = chain.grow(2).store.logs(first=2)
    assert [device_settled(event).device for event in events] == list(invited)


def test_importing_leaves_the_recursion_limit_and_needs_no_development_tool():
    code = (
        "import sys; before = sys.getrecursionlimit(); import fedquorum.chain.rpc.dispatch; "
        "print(sys.getrecursionlimit() - before, {'web3', 'vyper'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0 set()\n"
