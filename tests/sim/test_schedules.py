"""The fault simulator finds nothing in the real code, and finds each planted bug."""

import re
import subprocess
import sys
from collections import Counter
from itertools import chain

import pytest
from msgspec import defstruct

from fedquorum.chain import blocks
from fedquorum.chain.consensus.pbft import Consensus
from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.chain.evm import Evm
from fedquorum.chain.spec import ChainSpec
from fedquorum.node.validator import attestations, settling
from fedquorum.node.validator.voting import Validator
from fedquorum.protocol.encoding import decode, decode_loosely
from fedquorum.protocol.limits import Limits
from fedquorum.sim.schedules import schedule
from fedquorum.sim.schedules.changes import KINDS
from fedquorum.sim.schedules.referee import ViolationError
from fedquorum.sim.schedules.schedule import DEVICE_ROLES, ROLES, SIZES, Schedule
from fedquorum.sim.schedules.stand_ins import toy_run


def test_a_batch_of_schedules_breaks_no_promise_and_covers_every_fault():
    tally = sum((Schedule(seed).play() for seed in range(250)), Counter())
    faults = {*ROLES, *DEVICE_ROLES, "crashes", "lost stores", "partitions", "view changes"} - {
        "wipe"
    }
    faults |= {"amendments", "leaders passed over", "compression int8", "compression none"}
    faults |= {*KINDS, "votes of the removed"}
    assert all(tally[fault] for fault in faults), tally
    assert all(tally[f"{size} validators"] for size in SIZES), tally


@pytest.mark.parametrize("seed", range(6))
def test_schedules_hold_on_the_real_evm(seed):
    assert Schedule(seed, validators=4, machine=Evm).play()["blocks"] >= 2


def test_a_vetoed_only_round_does_not_end_a_run_that_is_to_get_more():
    tally = Schedule(37393).play()
    assert tally["vetoes"]
    assert tally["amendments"]


def test_the_command_plays_schedules_in_several_processes():
    words = [sys.executable, "-m", "fedquorum.sim.schedules", "--count=4", "--processes=2"]
    output = subprocess.check_output(words, text=True, timeout=60)
    assert re.search(r"^4 schedules in \d+ s, 0 failed$", output, re.MULTILINE)


def test_one_seed_gives_one_schedule():
    def trace(seed):
        played = Schedule(seed)
        played.play()
        return [host.events for host in played.world.hosts]

    assert trace(3) == trace(3) != trace(4)


def small_quorum(patch):
    right = ValidatorSet.__init__

    def wrong(self, ids):
        right(self, ids)
        self.quorum -= 1

    patch.setattr(ValidatorSet, "__init__", wrong)


def forgetful_view_change(patch):
    patch.setattr(Consensus, "_highest_claim", lambda self, view_changes: None)


def earlier_quorum(patch):
    """After a change, as many votes are enough as were before it."""
    right = ChainSpec.amended

    def wrong(self, seal):
        if after := right(self, seal):
            after.validators.quorum = self.validators.quorum
        return after

    patch.setattr(ChainSpec, "amended", wrong)


def earlier_validators(patch):
    """The votes of those who were removed still count."""
    is_authentic, amended = ChainSpec.is_authentic, ChainSpec.amended

    class Lenient(ValidatorSet):
        def __contains__(self, member):
            return member in self.ids or member in self.earlier

    def wrong(self, seal):
        if after := amended(self, seal):
            after.validators = Lenient(after.validators)
            after.validators.earlier = self.validators
        return after

    patch.setattr(ChainSpec, "amended", wrong)
    patch.setattr(
        ChainSpec,
        "is_authentic",
        lambda self, message: any(is_authentic(each, message) for each in self.epochs()),
    )


def votes_before_storage(patch):
    right = Validator._carry_out

    def wrong(self, step):
        self._send(step.send)
        step.send = []
        right(self, step)

    patch.setattr(Validator, "_carry_out", wrong)


def without_field_limits(patch):
    patch.setattr(Limits, "admit", lambda *_: True)
    # Only this liar can find such a bug, and the others would make the search four times as long.
    patch.setattr(schedule, "ROLES", ("mutate",))


def any_encoding(patch):
    """An attestation can then be padded by repeating a key."""
    without_field_limits(patch)
    patch.setattr(blocks, "decode", decode_loosely)
    patch.setattr(settling, "decode", decode_loosely)
    patch.setattr(attestations, "decode", decode_loosely)


def unbounded_claim(patch):
    """A view change can then claim a digest of megabytes."""
    without_field_limits(patch)
    loose = defstruct("Claim", [("view", int | None), ("digest", bytes)], array_like=True)
    patch.setattr(Consensus, "_claim_of", lambda self, change: decode(change.body, loose))


# The search starts where it last succeeded, to save time.
FIRST_SEEDS = {small_quorum: 198, votes_before_storage: 112, any_encoding: 62, unbounded_claim: 222}


@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (small_quorum, "two blocks have commit certificates|different blocks"),
        (forgetful_view_change, "two blocks have commit certificates|different blocks"),
        (earlier_quorum, "no quorum of the validators of its height|two blocks have commit"),
        (earlier_validators, "no quorum of the validators of its height"),
        (votes_before_storage, "signed two|forgot the block|which it had left"),
        (any_encoding, "honest PRE_PREPARE message is over its size limit"),
        (unbounded_claim, "honest PRE_PREPARE message is over its size limit"),
    ],
)
@pytest.mark.long
def test_a_planted_bug_is_caught(monkeypatch, plant, finding):
    # Its cache would keep the bug out of this test, or let it into the next.
    monkeypatch.setattr(schedule, "toy_run", toy_run.__wrapped__)
    plant(monkeypatch)
    first = FIRST_SEEDS.get(plant, 0)
    for seed in chain(range(first, 1000), range(first)):
        try:
            Schedule(seed, validators=4).play()
        except ViolationError as violation:
            if re.search(finding, str(violation)):
                return
    pytest.fail("no schedule caught it")
