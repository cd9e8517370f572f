"""The compiled contracts on a stock test chain, through web3."""

import subprocess
import sys

import pytest
from eth_tester.exceptions import TransactionFailed
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict, replace
from web3 import EthereumTesterProvider, Web3

from fedquorum.contracts import bindings, build
from fedquorum.contracts.bindings import LEDGER, MEMBERSHIP, Log
from fedquorum.errors import RuleError
from fedquorum.protocol.amendments import Amendment
from fedquorum.scoring.fixed import LIMIT
from fedquorum.scoring.topsis_vikor import closeness
from tests.support.chain import make_headers, make_settlement, model_hash

MEMBERS, VALIDATORS = 5, 3
GENESIS = bytes(range(32))


def deploy(web3, contract, *arguments):
    factory = web3.eth.contract(abi=contract.abi, bytecode=contract.bytecode)
    sent = factory.constructor(*arguments).transact({"gas": 5_000_000})
    return factory(address=web3.eth.get_transaction_receipt(sent).contractAddress)


def roll_of(web3, accounts):
    """Creation code that returns all that follows its eleven bytes."""
    code = b"\0" + b"".join(bytes.fromhex(account[2:]) for account in accounts)
    sent = web3.eth.send_transaction(
        {"from": accounts[0], "data": bytes.fromhex("600b5981380380925939f3") + code}
    )
    return web3.eth.get_transaction_receipt(sent).contractAddress


@pytest.fixture(scope="module")
def deployed():
    web3 = Web3(EthereumTesterProvider())
    roster = list(range(VALIDATORS)), roll_of(web3, web3.eth.accounts[:MEMBERS])
    membership = deploy(web3, MEMBERSHIP, GENESIS, *roster, web3.eth.accounts[-1])
    return membership, deploy(web3, LEDGER, membership.address, bytes.fromhex(model_hash(0)))


@pytest.fixture
def ledger(deployed):
    contract = deployed[1]
    snapshot = contract.w3.testing.snapshot()
    yield contract
    contract.w3.testing.revert(snapshot)


def transaction(ledger, calldata, sender):
    account = ledger.w3.eth.accounts[sender]
    return {"from": account, "to": ledger.address, "data": calldata, "gas": 1_000_000}


def send(ledger, calldata, sender=0):
    sent = ledger.w3.eth.send_transaction(transaction(ledger, calldata, sender))
    receipt = ledger.w3.eth.get_transaction_receipt(sent)
    assert receipt.status == 1
    return receipt.logs


def refuses(ledger, calldata, reason, sender=0):
    with pytest.raises(TransactionFailed, match=reason):
        ledger.w3.eth.call(transaction(ledger, calldata, sender))


def seal(number):
    return bindings.seal_call(number, make_headers(MEMBERS, number))


def settle(number, members=MEMBERS):
    return bindings.settle_call(number, make_settlement(members, number))


def as_log(entry):
    return Log(1, entry.logIndex, b"", tuple(map(bytes, entry.topics)), bytes(entry.data))


def decoded(event, decoder, entry):
    """A log as our decoder reads it, once web3 has read it alike."""
    ours = decoder(as_log(entry))
    theirs = {
        name: value.hex() if isinstance(value, bytes) else value
        for name, value in event.process_log(entry).args.items()
    }
    if "criteria" in theirs:
        theirs["criteria"] = tuple(theirs["criteria"])
    assert asdict(ours) == theirs
    return ours


@pytest.mark.parametrize("source", build.SOURCES, ids=lambda source: source.stem)
def test_the_shipped_artefact_matches_its_source(source):
    assert source.with_suffix(".json").read_text() == build.artefact(source)


def test_reading_a_chain_needs_no_evm():
    heavy = "{'eth', 'web3', 'vyper', 'rlp'}"
    code = f"import sys, fedquorum.chain.store; sys.exit(str({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b"set()\n"


def test_membership_lists_members_and_knows_validators(deployed):
    views, accounts = deployed[0].functions, deployed[0].w3.eth.accounts
    assert views.genesis_hash().call() == GENESIS
    assert (views.member_count().call(), views.validator_count().call()) == (MEMBERS, VALIDATORS)
    assert views.members(4).call() == accounts[4]
    assert [views.validator_number(accounts[number]).call() for number in (0, 2)] == [0, 2]


def test_any_members_can_be_the_validators_but_not_none(ledger):
    first, second = ledger.w3.eth.accounts[:2]
    roll = roll_of(ledger.w3, [first, second])
    views = deploy(ledger.w3, MEMBERSHIP, GENESIS, [1], roll, first).functions
    assert (views.validator_count().call(), views.validator_number(second).call()) == (1, 1)
    with pytest.raises(TransactionFailed, match="not a validator"):
        views.validator_number(first).call()
    factory = ledger.w3.eth.contract(abi=MEMBERSHIP.abi, bytecode=MEMBERSHIP.bytecode)
    with pytest.raises(TransactionFailed, match="no validator"):
        factory.constructor(GENESIS, [], roll, first).estimate_gas()


def test_only_the_ledger_changes_a_member(deployed):
    membership = deployed[0]
    change = membership.functions.change(2, 0, membership.w3.eth.accounts[0], 0)
    change.call({"from": membership.w3.eth.accounts[-1]})
    with pytest.raises(TransactionFailed, match="not the ledger"):
        change.call({"from": membership.w3.eth.accounts[0]})


def test_a_seal_with_an_amendment_emits_the_new_last_round(ledger):
    send(ledger, seal(1))
    send(ledger, settle(1))
    refuses(ledger, bindings.seal_call(2, {}, Amendment(1)), "last round has passed")
    calldata = bindings.seal_call(2, {}, Amendment(30))
    assert "0x" + calldata.hex() == ledger.encode_abi("seal", [2, [], 30])
    event = ledger.events.RoundsAmended.process_log(send(ledger, calldata)[0])
    assert dict(event.args) == {"round": 2, "last_round": 30}


def test_a_seal_emits_its_updates_in_device_order(ledger):
    headers = {device: make_headers(MEMBERS, 1)[device] for device in (4, 0, 2)}
    calldata = bindings.seal_call(1, headers)
    updates = [(device, headers[device].update) for device in (0, 2, 4)]
    assert "0x" + calldata.hex() == ledger.encode_abi(
        "seal", [1, [(d, "0x" + h) for d, h in updates]]
    )
    *entries, last = send(ledger, calldata, sender=2)
    events = ledger.events
    assert [dict(events.UpdateSealed.process_log(entry).args) for entry in entries] == [
        {"round": 1, "device": device, "update_hash": bytes.fromhex(update)}
        for device, update in updates
    ]
    assert events.RoundSealed.process_log(last).args == {"round": 1, "leader": 2, "updates": 3}


def test_a_settlement_emits_every_figure_even_at_the_extremes(ledger):
    settlement = make_settlement(MEMBERS, 1)
    first, second, *others = settlement.outcomes
    highest = replace(first, criteria=(LIMIT,) * 4, score=LIMIT, shapley=LIMIT, weight=LIMIT)
    lowest = replace(second, criteria=(0,) * 4, score=0, shapley=-LIMIT, weight=0)
    settlement = replace(settlement, outcomes=(highest, lowest, *others))
    send(ledger, bindings.seal_call(1, {}))
    *entries, last = send(ledger, bindings.settle_call(1, settlement), sender=1)

    state = settlement.following
    for device, (entry, outcome) in enumerate(zip(entries, settlement.outcomes, strict=True)):
        figures = (outcome.standing, outcome.score, outcome.shapley, outcome.weight)
        shares = (state.compute_shares[device], state.bandwidth_shares[device])
        expected = bindings.DeviceSettled(1, device, *figures, *shares, outcome.criteria)
        assert decoded(ledger.events.DeviceSettled, bindings.device_settled, entry) == expected
    settled = decoded(ledger.events.RoundSettled, bindings.round_settled, last)
    assert settled == bindings.RoundSettled(1, 1, state.model)
    with pytest.raises(RuleError, match="not the expected event"):
        bindings.device_settled(as_log(last))


@pytest.mark.parametrize("score", [-1, 2**51])
def test_a_figure_never_spills_into_its_neighbour(score):
    settlement = make_settlement(1, 1)
    outcomes = (replace(settlement.outcomes[0], score=score),)
    with pytest.raises(RuleError, match="out of range"):
        bindings.settle_call(1, replace(settlement, outcomes=outcomes))


def test_rounds_go_seal_then_settlement_in_order(ledger):
    views = ledger.functions
    for number in (1, 2):
        for wrong in (number - 1, number + 1):
            refuses(ledger, bindings.seal_call(wrong, {}), "not the next seal")
        refuses(ledger, settle(number), "not the sealed round")
        send(ledger, seal(number))
        for wrong in (number, number + 1):
            refuses(ledger, seal(wrong), "not the next seal")
        refuses(ledger, settle(number + 1), "not the sealed round")
        assert views.latest_round().call() == number - 1
        with pytest.raises(TransactionFailed, match="round not settled"):
            views.model_hash(number).call()
        send(ledger, settle(number))
        refuses(ledger, settle(number), "not the sealed round")
    assert views.latest_round().call() == 2
    assert [views.model_hash(n).call().hex() for n in range(3)] == list(map(model_hash, range(3)))


@pytest.mark.parametrize("sender", [VALIDATORS, MEMBERS], ids=["device", "stranger"])
def test_only_validators_write(ledger, sender):
    refuses(ledger, seal(1), "not a validator", sender)
    send(ledger, seal(1))
    refuses(ledger, settle(1), "not a validator", sender)


@pytest.mark.parametrize(
    ("devices", "reason"), [((1, 1), "out of order"), ((2, 1), "out of order"), ((5,), "unknown")]
)
def test_a_seal_names_each_member_at_most_once(ledger, devices, reason):
    refuses(ledger, ledger.encode_abi("seal", [1, [(d, GENESIS) for d in devices]]), reason)


def test_a_settlement_covers_only_members(ledger):
    send(ledger, seal(1))
    refuses(ledger, settle(1, MEMBERS + 1), "unknown device")


criteria = st.integers(0, 3) | st.integers(0, 10**9) | st.integers(0, LIMIT)
weights = st.builds(
    lambda unit, ratios: [unit * ratio for ratio in ratios],
    st.integers(1, 10**9),
    st.tuples(*[st.integers(1, 9) | st.integers(1, 10**6)] * 4),
)


@settings(max_examples=60)
@given(st.lists(st.tuples(*[criteria] * 4), max_size=6), weights)
@example([(0, 0, 0, 0)] * 2, [1, 1, 1, 1])
@example([(LIMIT,) * 4, (0,) * 4], [10**9, LIMIT, LIMIT, LIMIT])
@example([(LIMIT, 0, 1, LIMIT)], [LIMIT, 10**9, LIMIT, LIMIT])
def test_the_view_gives_the_integers_of_the_python_rule(deployed, rows, weights):
    assert deployed[1].functions.closeness(rows, weights).call() == closeness(rows, weights)


@pytest.mark.parametrize(
    ("row", "weights"),
    [
        ([LIMIT + 1, 0, 0, 0], [1, 1, 1, 1]),
        ([1, 1, 1, 1], [1, 0, 1, 1]),
        ([1, 1, 1, 1], [1, 1, 1, 10**6 + 1]),
        ([1, 1, 1, 1], [LIMIT + 1] * 4),
    ],
)
def test_the_view_refuses_what_could_overflow(deployed, row, weights):
    with pytest.raises(TransactionFailed, match="out of range"):
        deployed[1].functions.closeness([row], weights).call()
