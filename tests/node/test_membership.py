"""Members that join and leave, on a virtual clock."""

import pytest
from msgspec.structs import replace

from fedquorum.chain.ledger import Content, Ledger
from fedquorum.chain.spec import Signer
from fedquorum.chain.store import Store
from fedquorum.chain.validity import validate_block
from fedquorum.errors import RuleError
from fedquorum.protocol.amendments import Amendment, Change, Role, amended, entry_of, leaving
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.messages import Kind
from fedquorum.sim.schedules.stand_ins import HashingMachine, key_of, toy_run
from fedquorum.sim.schedules.world import VirtualHost
from tests.support.network import Script

GENESIS = toy_run(5, 4)[0].genesis
NEWCOMER = Change("node-5", Role.VALIDATOR, key_of(5).address, 100)


def approving(script, operators, *changes, **more):
    for index in operators:
        script.hosts[index].approved = [Amendment(0, changes, 1, **more)]
    return script


def test_nothing_changes_until_a_quorum_of_operators_approves():
    script = approving(Script(5), [0, 1, 4], leaving(GENESIS, 3)).start().reach(6)
    assert not any(block.approvals for block in script.referee.chain)
    script.hosts[2].kill()
    approving(script, [2], leaving(GENESIS, 3)).start().reach(14)
    assert script.referee.spec.validators.ids == (0, 1, 2)
    assert script.hosts[3].has_left
    assert len(script.referee.spec.amendments) == 1


def test_an_expired_approval_is_not_signed():
    script = approving(Script(5), range(4), leaving(GENESIS, 4), expires=1)
    script.world.run(2)
    script.start().reach(4)
    assert not any(script.said(index, Kind.APPROVAL) for index in range(4))


@pytest.mark.parametrize("member", [0, 4])
def test_a_member_may_leave_on_its_own(member):
    script = approving(Script(5), [member], leaving(GENESIS, member)).start().reach(4)
    assert [approval.sender for approval in script.block(1).approvals] == [member]
    assert script.sealed(3) == set(range(5)) - {member}
    following = script.block(2).settlement.following
    assert following.compute_shares[member] == 0 == following.bandwidth_shares[member]


def test_a_newcomer_trains_in_the_next_round_and_starts_with_the_least():
    script = Script(5, settings={"strategy": "fedtsv", "parts.allocation": "score"})
    script.hosts.append(VirtualHost(script.world, 5))
    approving(script, range(4), NEWCOMER).start().reach(4)
    assert script.sealed(3) == set(range(6))
    state = script.block(2).settlement.following
    assert state.compute_shares[5] < min(state.compute_shares[:5])
    assert state.memory["total"][5] == min(state.memory["total"][:5]) < max(state.memory["total"])


def test_no_node_signs_away_the_working_quorum():
    script = approving(Script(5), range(3), leaving(GENESIS, 4), expires=1)
    script.world.run(2)
    script.start(without=[3, 4]).reach(2)
    promotion = replace(entry_of(GENESIS, 4), role=Role.VALIDATOR)
    approving(script, range(3), promotion).reach(8)
    assert not script.referee.spec.amendments
    script.start().reach(16)
    assert len(script.referee.spec.validators) == 5


def seal_with(approvers, amendment):
    spec, _ = toy_run(5, 4)
    ledger = Ledger(spec, store := Store(None), HashingMachine(spec, store))
    approvals = [
        Signer(spec, key_of(each)).sign(Kind.APPROVAL, 1, encode(amendment)) for each in approvers
    ]
    return ledger, ledger.build(Signer(spec, key_of(0)), Content((), None, approvals))[0]


@pytest.mark.parametrize("approvers", [[0], [0, 1], [0, 1, 4], [3, 4]])
def test_a_seal_without_a_quorums_approvals_is_invalid(approvers):
    removal = Amendment(0, (leaving(GENESIS, 3),), 1)
    validate_block(*seal_with([0, 1, 2], removal))
    with pytest.raises(RuleError, match="not a quorum"):
        validate_block(*seal_with(approvers, removal))


def test_an_amendment_counts_once():
    demotion = Amendment(0, (replace(entry_of(GENESIS, 3), role=Role.DEVICE),), 1)
    demoted = amended(GENESIS, demotion, 1)
    again = amended(demoted, Amendment(0, (entry_of(GENESIS, 3),), 2), 2)
    assert again.validators == GENESIS.validators
    with pytest.raises(RuleError, match="has changed since it was proposed"):
        amended(again, demotion, 3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ([leaving(GENESIS, each) for each in range(4)], "leaves 0 validators"),
        (
            [
                leaving(GENESIS, 0),
                leaving(GENESIS, 1),
                NEWCOMER,
                replace(entry_of(GENESIS, 4), role=Role.VALIDATOR),
            ],
            "2 validators keep their place and key, and 3 must",
        ),
        ([replace(NEWCOMER, address=key_of(4).address)], "the same key"),
        ([replace(entry_of(GENESIS, 4), samples=10**6)], "has 104 samples"),
        ([entry_of(GENESIS, 4)], "changes nothing"),
    ],
)
def test_a_change_that_breaks_a_rule_is_refused(changes, cause):
    with pytest.raises(RuleError, match=cause):
        amended(GENESIS, Amendment(0, tuple(changes), 1), 1)


def test_neither_a_name_nor_a_key_comes_back():
    gone = amended(GENESIS, Amendment(0, (leaving(GENESIS, 4),), 1), 1)
    for returning in (entry_of(GENESIS, 4), replace(entry_of(GENESIS, 4), name="other")):
        with pytest.raises(RuleError, match=r"has left|the same key"):
            amended(gone, Amendment(0, (returning,), 2), 2)
