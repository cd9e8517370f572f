"""The fault simulator finds nothing in the real code, and finds each planted bug."""

import re
from collections import Counter

import pytest

from fedquorum.chain.consensus.pbft import Consensus
from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.chain.evm import Evm
from fedquorum.node.validator.voting import Validator
from fedquorum.sim.liars import LIES
from fedquorum.sim.schedules.referee import ViolationError
from fedquorum.sim.schedules.schedule import SIZES, Schedule


def test_a_batch_of_schedules_breaks_no_promise_and_covers_every_fault():
    tally = sum((Schedule(seed).play() for seed in range(250)), Counter())
    faults = (*LIES, "twins", "crashes", "lost stores", "partitions", "view changes")
    assert all(tally[fault] for fault in faults), tally
    assert all(tally[f"{size} validators"] for size in SIZES), tally


@pytest.mark.parametrize("seed", range(6))
def test_schedules_hold_on_the_real_evm(seed):
    assert Schedule(seed, validators=4, machine=Evm).play()["blocks"] >= 2


@pytest.mark.parametrize("seed", [820, 1048, 1720])
def test_honest_validators_that_refuse_each_others_seals_after_a_partition_go_on(seed):
    assert Schedule(seed).play()["view changes"] < 8


def test_one_seed_gives_one_schedule():
    def trace(seed):
        schedule = Schedule(seed)
        schedule.play()
        return [seat.events for seat in schedule.world.seats]

    assert trace(3) == trace(3) != trace(4)


def small_quorum(patch):
    right = ValidatorSet.__init__

    def wrong(self, ids):
        right(self, ids)
        self.quorum -= 1

    patch.setattr(ValidatorSet, "__init__", wrong)


def forgetful_view_change(patch):
    patch.setattr(Consensus, "_highest_claim", lambda self, view_changes: None)


def votes_before_storage(patch):
    right = Validator._carry_out

    def wrong(self, step):
        self._send(step.send)
        step.send = []
        right(self, step)

    patch.setattr(Validator, "_carry_out", wrong)


@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (small_quorum, "two blocks have commit certificates|different blocks"),
        (forgetful_view_change, "two blocks have commit certificates|different blocks"),
        (votes_before_storage, "signed two|forgot the block|which it had left"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, finding):
    plant(monkeypatch)
    for seed in range(500):
        try:
            Schedule(seed, validators=4).play()
        except ViolationError as violation:
            if re.search(finding, str(violation)):
                return
    pytest.fail("no schedule caught it")
