"""How updates and models travel, over slow links or past cheats. On a virtual clock."""

from collections import Counter

import pytest

from fedquorum.protocol.messages import Kind
from fedquorum.sim.schedules.transfers import Passage, VirtualTransfer
from fedquorum.sim.schedules.world import NETWORK
from tests.support.network import Script

COMPRESSED = {"parameters": 20_000, "rules.compression": "int8"}


def counted(script, member):
    """A function that gives the bytes which the member has sent and received."""
    host, transfers = script.hosts[member], []

    def watched(start):
        def begin(*arguments):
            transfer = start(*arguments)
            transfers.append((start.__name__, transfer, transfer.first_byte))
            return transfer

        return begin

    def totals():
        found = Counter()
        for way, transfer, first_byte in transfers:
            assert isinstance(transfer, VirtualTransfer)
            found[way] += transfer.moved - first_byte
        return found["upload"], found["download"]

    host.upload, host.download = watched(host.upload), watched(host.download)
    return totals


def seconds_for(script, rounds):
    start = script.world.now
    script.reach(len(script.referee.chain) + 2 * rounds, seconds=10_000)
    return script.world.now - start


def test_a_device_sends_its_update_once_and_fetches_only_the_change():
    script = Script(6, settings=COMPRESSED)
    device, validator = counted(script, 4), counted(script, 2)
    script.start().reach(9)
    sizes = script.world.spec.sizes
    assert sizes.update < sizes.model / 3
    assert device() == (5 * sizes.update, 4 * sizes.update)
    assert validator() == (0, 5 * 5 * sizes.update)
    assert script.block(8).settlement.following.model in script.hosts[4].blobs


def test_validators_keep_only_the_latest_change():
    script = Script(settings=COMPRESSED).start().reach(6)
    changes = [script.block(height).settlement.following.change for height in (2, 4, 6)]
    assert [change in script.hosts[0].blobs for change in changes] == [False, False, True]


def test_a_device_fetches_the_model_if_nobody_has_the_change():
    script = Script(5, settings=COMPRESSED)
    script.cut = lambda _, receiver: receiver == 4
    script.start().reach(2)
    for host in script.hosts:
        host.blobs.drop(script.block(2).settlement.following.change)
    script.cut = lambda *_: False
    assert 4 in script.reach(3).sealed(3)


@pytest.mark.parametrize("seconds", [1, 5, 40])
def test_a_slow_link_takes_part_and_carries_little_twice(seconds):
    script = Script(5, settings=COMPRESSED, deadline=200)
    size, totals = script.world.spec.sizes.update, counted(script, 4)
    script.passage = lambda sender, receiver, length: Passage(
        seconds * length / size if 4 in (sender.index, receiver.index) else 0.02
    )
    script.start().reach(19, seconds=10_000)
    assert all(4 in script.sealed(height) for height in range(1, 20, 2))
    assert totals()[0] < 1.1 * 10 * size
    assert totals()[1] == 9 * size


def test_a_validator_that_trickles_to_and_from_a_device_is_avoided():
    script = Script(5, settings=COMPRESSED)
    script.passage = lambda sender, receiver, _: Passage(
        10 if {sender.index, receiver.index} == {0, 4} else 0.02
    )
    assert seconds_for(script.start(), 2) < 3
    assert seconds_for(script, 10) < 6
    assert all(4 in script.sealed(height) for height in range(1, 24, 2))


def test_a_source_that_spoils_a_blob_is_replaced():
    script = Script(5, settings=COMPRESSED)
    script.passage = lambda sender, receiver, _: Passage(
        0.02, (sender.index, receiver.index) == (0, 4)
    )
    assert 4 in script.start().reach(3, seconds=2).sealed(3)


def test_a_validator_that_keeps_an_update_to_itself_is_bypassed():
    script = Script(5)
    script.drop = lambda sender, _, message: (sender, message.kind) == (0, Kind.HOLDING)
    script.cut = lambda sender, _: sender == 0 and script.world.now < 0.3
    assert 4 in script.start().reach(1, seconds=NETWORK.silence).sealed()


def test_a_leader_that_is_still_collecting_is_not_deposed():
    script = Script(5, deadline=100)
    script.slow[4] = 20.0
    script.passage = lambda sender, receiver, _: Passage(
        2.5 if receiver.index == 0 and script.world.now > 1 else 0.02
    )
    script.start().reach(1)
    assert script.world.now > 20 + NETWORK.view_timeout
    assert script.view_of(1, 1) == 0


def test_no_message_on_a_broker_holds_any_part_of_an_update():
    script = Script(5, settings={"parameters": 3000}).start().reach(4)
    updates = [
        script.hosts[0].blobs.held[each.update] for each in script.block(3).headers().values()
    ]
    heard = b"".join(message.body + message.proof for message in script.wire)
    assert not any(update[-64:] in heard for update in updates)
    assert len(set(script.hosts[4].blobs.held.values()) & set(updates)) <= 1
