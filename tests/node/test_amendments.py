"""More rounds, agreed on the chain. On a virtual clock."""

import pytest

from fedquorum.errors import RunError
from tests.support.network import Script


def asking(wishes, agreed=2, **timing):
    script = Script(len(wishes), settings={"rounds": agreed}, **timing)
    for host, rounds in zip(script.hosts, wishes, strict=True):
        host.rounds = rounds
    return script.start()


def test_a_quorum_adds_rounds_and_the_others_follow():
    script = asking([4, 4, 2, 4, 2])
    assert script.world.run(60, lambda: all(host.node.done for host in script.hosts))
    assert script.heights() == [8] * 5
    assert [bool(block.approvals) for block in script.referee.chain] == [True] + [False] * 7


def test_a_finished_run_goes_on_and_wakes_those_who_had_finished():
    script = asking([2] * 5).reach(4)
    for host in script.hosts[:3]:
        host.kill()
        host.rounds = 4
        host.start()
    script.reach(8)
    assert (script.block(5).amendment.last_round, script.sealed(7)) == (4, set(range(5)))


@pytest.mark.parametrize("wishes", [[9, 9, 2, 2, 9], [9, 9, 8, 8, 9]])
def test_without_a_quorum_for_one_number_nothing_is_added_and_the_cause_is_named(wishes):
    script = asking(wishes, stall_limit=20)
    with pytest.raises(RunError, match=r"The run has 2 rounds, until .* the same --rounds"):
        script.world.run(100)
    assert len(script.referee.chain) == 4
