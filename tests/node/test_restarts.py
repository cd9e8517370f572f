"""Crashes, lost stores, outages and the end of a run, on whole nodes under a virtual clock."""

import pytest

from fedquorum.errors import RunError
from fedquorum.node.events import Silent
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.messages import Kind
from fedquorum.sim.schedules.world import NETWORK
from tests.support.network import Script


def restart(host):
    host.kill()
    host.start()


def bodies(messages):
    return {message.body for message in messages}


def test_a_restart_resends_its_update_and_does_not_train_again():
    script = Script(5)
    script.drop = lambda sender, _, message: message.sender == 4 and message.kind is Kind.UPDATE
    script.start().world.run(1)
    script.hosts[4].learner.step = 7.0
    restart(script.hosts[4])
    script.drop = lambda *_: False
    assert 4 in script.reach(1).sealed()
    assert len(bodies(script.said(4, Kind.UPDATE, 1))) == 1


def test_a_restart_resends_its_attestation_and_does_not_measure_again():
    script = Script()
    script.drop = lambda *route: route[2].kind is Kind.ATTESTATION
    script.start().world.run(5, lambda: script.said(3, Kind.ATTESTATION))
    script.hosts[3].learner.measure = lambda sealed: {"loss": (0,) * len(sealed.updates)}
    script.hosts[0].kill()
    restart(script.hosts[3])
    script.drop = lambda *_: False
    assert 3 in [message.sender for message in script.reach(2).block(2).messages]
    assert len(bodies(script.said(3, Kind.ATTESTATION, 2))) == 1


def test_a_prepared_block_survives_a_restart_of_everyone():
    script = Script()
    script.drop = lambda *route: route[2].kind is Kind.COMMIT and route[2].view == 0
    script.start().world.run(5, lambda: all(script.said(i, Kind.COMMIT) for i in range(4)))
    script.hosts[0].kill()
    for host in script.hosts[1:]:
        restart(host)
    script.reach(1)
    assert bytes.fromhex(script.block(1).digest) == script.said(1, Kind.COMMIT)[0].body
    assert script.view_of(1, 1) > 0


def test_restarts_leave_the_strategy_state_and_the_models_as_they_were():
    def final_state(crash):
        script = Script(5, settings={"strategy": "fedtsv"})
        for host in script.hosts:
            host.learner.measure = script.hosts[0].learner.measure
        script.start().reach(3)
        for host in script.hosts if crash else ():
            restart(host)
        return script.reach(8).block(8).settlement.following

    assert final_state(crash=True) == final_state(crash=False)
    assert final_state(crash=False).memory


def test_a_validator_with_an_empty_store_catches_up_and_votes_only_past_its_old_votes():
    script = Script(5).start().reach(6)
    script.drop = lambda *route: route[2].kind is Kind.COMMIT
    script.world.run(5, lambda: script.said(1, Kind.COMMIT, 7))
    host = script.hosts[1]
    host.kill()
    host.wipe()
    script.wire.clear()
    host.start()
    script.world.run(2 * NETWORK.view_timeout)
    script.drop = lambda *_: False
    script.reach(14)
    votes = [m.height for kind in (Kind.PREPARE, Kind.VIEW_CHANGE) for m in script.said(1, kind)]
    assert 7 < min(votes) < 14
    assert host.blobs.held.keys() >= {script.block(2).settlement.following.model}


def test_replayed_heartbeats_do_not_tell_a_wiped_validator_that_it_may_vote():
    script = Script().start().reach(4)
    old = [m for m in script.wire if m.kind is Kind.STATUS and m.height == 1]
    host = script.hosts[1]
    host.kill()
    host.wipe()
    script.drop = lambda sender, receiver, _: 1 in (sender, receiver)
    host.start()
    for message in old:
        host.deliver(encode(message))
    assert len({message.sender for message in old}) == 4
    assert host.store.load("horizon") is None


def test_a_device_with_an_empty_store_takes_part_again():
    script = Script(5).start().reach(4)
    host = script.hosts[4]
    host.kill()
    host.wipe()
    script.reach(8)
    host.start()
    assert (4 in script.sealed(7), 4 in script.reach(40).sealed(39)) == (False, True)


def test_with_more_than_f_down_nothing_commits_and_the_missing_are_named():
    script = Script(stall_limit=30).start(without={1, 2})
    with pytest.raises(RunError, match=r"3 of 4 validators must agree.*node-1, node-2"):
        script.world.run(100)
    assert script.referee.chain == []
    assert script.events(0, Silent)[-1].members == (1, 2)


def test_validators_that_are_heard_but_never_vote_end_the_run_too():
    script = Script(liars={0: "silent", 1: "silent"}, stall_limit=5, deadline=1000).start()
    with pytest.raises(RunError, match="no block for 5 s"):
        script.world.run(20)


def test_a_device_that_only_some_validators_hear_cannot_make_the_others_give_up():
    script = Script(5, stall_limit=5, deadline=60)
    script.slow[4] = 1000
    script.drop = lambda sender, receiver, _: (sender, receiver) == (4, 3)
    assert script.start().reach(2).sealed() == {0, 1, 2, 3}


def test_a_long_outage_heals_at_once_and_without_a_storm():
    script = Script().start().reach(2)
    script.drop = lambda sender, receiver, _: (sender < 2) != (receiver < 2)
    script.world.run(600)
    before = len(script.wire)
    script.world.run(600)
    assert (len(script.wire) - before) / 600 / 4 < 2
    assert max(script.heights()) <= 3
    assert max(m.view for m in script.wire if m.kind is Kind.VIEW_CHANGE) == 1
    script.drop = lambda *_: False
    script.reach(4, seconds=4 * NETWORK.view_timeout)


def test_finished_validators_serve_a_laggard_and_then_leave():
    script = Script(5, settings={"rounds": 1})
    script.drop = lambda _, receiver, message: receiver == 4 and message.kind is Kind.BLOCK
    script.start().world.run(NETWORK.linger / 2)
    assert script.heights() == [2, 2, 2, 2, 0]
    assert not any(host.node.done for host in script.hosts)
    script.drop = lambda *_: False
    assert script.world.run(5, lambda: all(host.node.done for host in script.hosts))


def test_the_linger_time_ends_the_wait_for_a_laggard():
    script = Script(5, settings={"rounds": 1})
    script.drop = lambda _, receiver, message: receiver == 4 and message.kind is Kind.BLOCK
    script.start().world.run(NETWORK.linger + 1)
    assert [host.node.done for host in script.hosts] == [True] * 4 + [False]
