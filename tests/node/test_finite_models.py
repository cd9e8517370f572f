"""No model that answers NaN is committed, and a veto cannot be abused. On a virtual clock."""

import pytest

from fedquorum.node.events import Refused
from fedquorum.node.node import Node
from fedquorum.node.validator.settling import Settling
from fedquorum.protocol.reasons import Reason
from fedquorum.sim.schedules.stand_ins import OVERFLOW
from tests.support.network import Script

FEDAVG = {"strategy": "fedavg"}


def leading_with(script, vetoed):
    class Stage(Settling):
        def content(self):
            return self.content_of(self._chosen, vetoed)

    script.hosts[2].node_type = type("Liar", (Node,), {"settling_type": Stage})
    script.faulty.add(2)
    return script


def overflowing(times):
    script = Script(5, settings=FEDAVG)
    script.hosts[4].learner.step = times * OVERFLOW
    return script


def test_the_first_such_round_is_vetoed_and_then_only_the_culprit_is_left_out():
    script = overflowing(45).start().reach(6)
    first, second = script.block(2).settlement, script.block(4).settlement
    assert first.reasons == [Reason.VETOED] * 5
    assert first.following.model == script.world.spec.genesis.start.model != second.following.model
    assert second.reasons == [Reason.NONE] * 4 + [Reason.NOT_FINITE]
    assert script.view_of(2, 1) == 0


def test_a_leader_cannot_commit_such_a_model():
    script = leading_with(overflowing(45), vetoed=False).start().reach(2)
    assert "NaN or infinity" in script.events(0, Refused)[0].reason
    assert script.block(2).settlement.vetoed


def test_a_leader_cannot_veto_a_good_model():
    script = leading_with(Script(settings=FEDAVG), vetoed=True).start().reach(2)
    assert script.events(0, Refused)[0].reason == "it drops a model that is finite"
    assert not script.block(2).settlement.vetoed


@pytest.mark.parametrize(("times", "vetoed"), [(7, False), (15, True), (30, True)])
def test_validators_that_disagree_on_a_model_go_on(times, vetoed):
    """One, two or three of the four find it not finite."""
    assert overflowing(times).start().reach(2).block(2).settlement.vetoed == vetoed
