"""One faulty member costs little, and an honest slow one is not shut out. On a virtual clock."""

import pytest

from fedquorum.errors import RunError
from fedquorum.net import wire
from fedquorum.net.budget import TRICKLE_BYTES_A_SECOND
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.messages import Kind
from fedquorum.sim.schedules.world import NETWORK
from tests.support.network import Script


def seconds_for(script, rounds):
    start = script.world.now
    script.reach(len(script.referee.chain) + 2 * rounds, seconds=1000)
    return script.world.now - start


@pytest.mark.parametrize(("withheld", "member"), [("header", 4), ("blob", 4), ("blob", 1)])
def test_heartbeats_without_an_update_cost_two_deadlines_and_no_more(withheld, member):
    script = Script(5)
    if withheld == "header":
        headers = Kind.UPDATE, Kind.LATE_UPDATE
        script.drop = lambda sender, _, message: sender == member and message.kind in headers
    else:
        script.cut = lambda sender, _: sender == member
    assert seconds_for(script.start(), 2) > 2 * NETWORK.deadline
    assert seconds_for(script, 60) < 60 * 0.5
    assert script.block(124).chain_state.unawaited(script.world.spec.genesis.constants) == {member}
    script.drop = script.cut = lambda *_: False
    assert script.world.run(60, lambda: not script.referee.chain[-1].chain_state.overdue)
    height = len(script.referee.chain) + 1
    assert member in script.reach(height).sealed(height)


def test_a_slow_device_that_missed_two_rounds_is_waited_for_again_once_it_delivers():
    script = Script(5)
    script.slow[4] = 1.5 * NETWORK.deadline
    script.start().reach(4, seconds=100)
    script.slow[4] = NETWORK.deadline / 3
    assert script.world.run(60, lambda: not script.referee.chain[-1].chain_state.overdue)
    first = len(script.referee.chain) + 1
    script.reach(first + 10)
    assert all(4 in script.sealed(height) for height in range(first, first + 10, 2))


def test_a_device_that_is_always_slower_than_the_deadline_stays_unawaited():
    script = Script(5)
    script.slow[4] = NETWORK.deadline + 1
    script.start().reach(4, seconds=100)
    assert seconds_for(script, 70) < 70 * 0.5


def test_a_device_that_was_down_is_waited_for_when_it_is_back():
    script = Script(5).start().reach(2)
    script.hosts[4].kill()
    script.reach(20)
    script.slow[4] = NETWORK.deadline / 3
    script.hosts[4].start()
    assert 4 in script.reach(25).sealed(25)
    assert not script.said(4, Kind.LATE_UPDATE)


def test_one_validator_cannot_have_a_device_or_leader_judged():
    script = Script(5, liars={0: "false-attestation"}).start().reach(12)
    assert script.referee.chain[-1].attestations()[0].overdue == (0, 1, 2, 3, 4)
    assert all(not block.chain_state.overdue for block in script.referee.chain)


def test_if_nobody_is_worth_waiting_for_rounds_do_not_pass_empty_at_once():
    script = Script(4)
    script.slow = dict.fromkeys(range(4), 1000.0)
    script.start().reach(4)
    assert seconds_for(script, 1) > NETWORK.deadline


def view_changes(script, first=1):
    heights = range(first, len(script.referee.chain) + 1)
    return sum(script.view_of(height, 1) for height in heights if height <= script.heights()[0] - 1)


def test_a_dead_leader_is_passed_over_until_it_is_back():
    script = Script().start(without={0}).reach(60)
    assert view_changes(script) == 2
    script.hosts[0].start()
    script.reach(90)
    assert 0 in {block.proposer for block in script.referee.chain[60:]}
    assert view_changes(script, first=61) == 0
    assert not script.referee.chain[-1].chain_state.failed_leaders


@pytest.mark.parametrize("lie", ["silent", "wrong-scores"])
def test_a_leader_that_is_heard_and_keeps_failing_rests_ever_longer(lie):
    script = Script(liars={0: lie}).start().reach(200, seconds=1000)
    assert view_changes(script) <= 7


def test_answers_are_limited_by_their_bytes():
    script = Script(5).start().reach(20)
    script.drop = lambda *_: True
    signer = script.hosts[4].signer
    script.wire.clear()
    for stamp in range(10**12, 10**12 + 900):
        request = encode(wire.BlocksWanted(stamp))
        script.hosts[1].deliver(encode(signer.sign(Kind.BLOCKS_WANTED, 1, request)))
    answered = sum(len(message.body) for message in script.wire)
    earned = 21 * 2 * script.world.spec.limits.certified
    assert 0 < answered < earned + 2 * TRICKLE_BYTES_A_SECOND
    assert script.hosts[1].node.context.messaging.dropped["flood"] > 100


def test_a_model_that_nobody_holds_ends_the_run_with_that_cause():
    script = Script(stall_limit=30, deadline=1000).start().reach(2)
    model = script.block(2).settlement.following.model
    for host in script.hosts:
        host.kill()
        del host.blobs.held[model]
    with pytest.raises(RunError, match=rf"round 2 needs the model \({model}\)"):
        script.start().world.run(40)
