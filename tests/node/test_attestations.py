"""A leader cannot choose among attestations that differ. The toy validators' figures all do."""

from fedquorum.node.events import Committed, Refused
from fedquorum.node.node import Node
from fedquorum.node.validator.settling import Settling
from fedquorum.protocol.messages import Kind
from fedquorum.sim.schedules.world import NETWORK
from tests.support.network import Script

EVERYBODY = {0, 1, 2, 3}


def counted(script, height=2):
    return set(script.block(height).attestations())


def test_a_slower_validator_is_waited_for():
    script = Script()
    script.slow[3] = NETWORK.view_timeout / 4
    assert counted(script.start().reach(2)) == EVERYBODY
    assert script.view_of(2, 0) == 0


def test_a_leader_that_omits_an_attestation_is_replaced():
    class Choosing(Settling):
        def content(self):
            return self.content_of(super().content().messages[1:])

    script = Script()
    script.hosts[2].node_type = type("Liar", (Node,), {"settling_type": Choosing})
    script.faulty.add(2)
    assert counted(script.start().reach(2)) == EVERYBODY
    assert script.events(1, Refused)[0].reason == "it omits the attestation of node-0"


def test_answering_all_but_the_leader_does_not_depose_it():
    script = Script()
    script.drop = lambda sender, to, message: (sender, to, message.kind) == (3, 2, Kind.ATTESTATION)
    assert counted(script.start().reach(2)) == EVERYBODY
    assert script.view_of(2, 0) == 0


def test_one_that_never_attests_is_seldom_waited_for_and_can_come_back():
    script = Script(settings={"rounds": 8})
    script.drop = lambda _, to, m: (m.sender, m.kind) == (3, Kind.ATTESTATION) and m.height < 12
    script.start().reach(16)
    times = [event.time for event in script.events(0, Committed)]
    waits = [settled - sealed for sealed, settled in zip(times[::2], times[1::2], strict=True)]
    slow = [number for number, wait in enumerate(waits, 1) if wait >= NETWORK.view_timeout / 2]
    # It leads the settlement of round 2, and so gets into that block.
    assert slow == [1, 3, 4]
    assert counted(script, 16) == EVERYBODY
