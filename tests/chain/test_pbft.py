"""One test for each rule of the core, on messages handed over one by one."""

import pytest
from msgspec.structs import replace

from fedquorum.chain.consensus.pbft import (
    Ballot,
    Claim,
    Consensus,
    Justification,
    Prepared,
    Verdict,
    digest_of,
)
from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.chain.spec import Signer
from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import decode, encode
from fedquorum.protocol.messages import Kind
from fedquorum.sim.schedules.stand_ins import key_of, toy_run

SPEC, _ = toy_run(5, 4)
SIGNERS = [Signer(SPEC, key_of(index)) for index in range(5)]


def core(index=3, verdict=Verdict.ACCEPT, ballot=None):
    return Consensus(SIGNERS[index], range(4), ballot or Ballot(1), lambda proposal: verdict)


def vote(kind, sender, value=b"a", view=0):
    return SIGNERS[sender].sign(kind, 1, digest_of(value), view)


def prepared(value, view=0, senders=(0, 1, 2)):
    return Prepared(value, tuple(vote(Kind.PREPARE, sender, value, view) for sender in senders))


def view_change(sender, view=1, proof=None):
    claim = Claim(proof.prepares[0].view, digest_of(proof.value)) if proof else Claim()
    return SIGNERS[sender].sign(
        Kind.VIEW_CHANGE, 1, encode(claim), view, encode(proof) if proof else b""
    )


def proposal(value=b"a", view=0, changes=(), prepares=(), sender=None):
    proof = Justification(value, tuple(change.bare() for change in changes), prepares)
    signer = SIGNERS[view % 4 if sender is None else sender]
    return signer.sign(Kind.PRE_PREPARE, 1, digest_of(value), view, encode(proof))


def kinds(step):
    return [message.kind for message in step.send]


def feed(consensus, *messages):
    return [consensus.receive(message) for message in messages][-1]


@pytest.mark.parametrize("count", range(1, 65))
def test_any_two_quorums_share_an_honest_validator_and_the_honest_are_a_quorum(count):
    validators = ValidatorSet(range(count))
    assert 2 * validators.quorum - count > validators.tolerated
    assert validators.quorum <= count - validators.tolerated


@pytest.mark.parametrize("count", [1, 2, 4, 5, 6, 10])
def test_every_validator_leads_both_kinds_of_block_and_some_view(count):
    everyone = set(range(3, 3 + 2 * count, 2))
    rotation = ValidatorSet(everyone).rotation
    for first in (1, 2):
        assert {rotation(first + 2 * step)[0] for step in range(count)} == everyone
    assert set(rotation(7)) == everyone


def test_three_phases_decide_with_a_certificate():
    consensus = core()
    assert kinds(consensus.receive(proposal())) == [Kind.PREPARE]
    assert kinds(consensus.receive(vote(Kind.PREPARE, 0))) == []
    assert kinds(consensus.receive(vote(Kind.PREPARE, 1))) == [Kind.COMMIT]
    assert consensus.receive(vote(Kind.COMMIT, 0)).decided is None
    value, commits = consensus.receive(vote(Kind.COMMIT, 2)).decided
    assert (value, [commit.sender for commit in commits]) == (b"a", [0, 2, 3])


def test_every_vote_is_in_the_ballot_of_its_step():
    consensus = core(0)
    steps = [consensus.propose(b"a"), feed(consensus, *prepared(b"a").prepares[1:])]
    for step in [*steps, consensus.time_out()]:
        assert step.send
        assert set(step.send) <= set(step.ballot.sent)


def test_a_repeated_vote_counts_once():
    step = feed(core(), proposal(), vote(Kind.PREPARE, 0), vote(Kind.PREPARE, 0))
    assert (step.send, step.conflict) == ([], None)


def test_commits_of_different_views_or_values_do_not_add_up():
    commits = [vote(Kind.COMMIT, 0), vote(Kind.COMMIT, 1, view=1), vote(Kind.COMMIT, 2)]
    assert feed(core(), proposal(), *commits).decided is None
    commits[1] = vote(Kind.COMMIT, 1, b"b")
    assert feed(core(), proposal(), *commits).decided is None


def test_a_second_proposal_gets_no_vote_and_is_evidence():
    step = feed(core(), proposal(b"a"), proposal(b"b"))
    assert step.send == []
    assert [message.body for message in step.conflict] == [digest_of(b"a"), digest_of(b"b")]
    assert all(map(SPEC.is_authentic, step.conflict))


def test_a_restart_keeps_its_vote():
    ballot = core().receive(proposal(b"a")).ballot
    restarted = core(ballot=decode(encode(ballot), Ballot))
    assert restarted.receive(proposal(b"b")).send == []
    assert kinds(feed(restarted, vote(Kind.PREPARE, 0), vote(Kind.PREPARE, 1))) == [Kind.COMMIT]


def test_a_waiting_verdict_is_asked_for_again_and_a_refusal_changes_the_view():
    verdicts = iter([Verdict.WAIT, Verdict.ACCEPT])
    consensus = Consensus(SIGNERS[3], range(4), Ballot(1), lambda proposal: next(verdicts))
    assert consensus.receive(proposal()).send == []
    assert kinds(consensus.poll()) == [Kind.PREPARE]
    assert kinds(core(verdict=Verdict.REFUSE).receive(proposal())) == [Kind.VIEW_CHANGE]


def test_after_f_refusals_only_the_timer_changes_the_view():
    consensus = core(verdict=Verdict.REFUSE)
    feed(consensus, proposal(), proposal(view=1, changes=PLAIN))
    assert (consensus.view, consensus.ballot.accepted) == (1, None)


def test_a_view_change_carries_the_prepared_certificate():
    consensus = core()
    feed(consensus, proposal(), vote(Kind.PREPARE, 0), vote(Kind.PREPARE, 1))
    consensus.time_out()
    [change] = consensus.time_out().send
    assert (change.view, decode(change.body, Claim)) == (2, Claim(0, digest_of(b"a")))
    assert decode(change.proof, Prepared) == prepared(b"a", senders=(0, 1, 3))


def test_no_vote_is_cast_in_a_view_that_was_left():
    consensus = core()
    consensus.receive(proposal())
    consensus.time_out()
    assert feed(consensus, *prepared(b"a").prepares).send == []


def test_one_liar_cannot_move_the_view_but_f_plus_one_can():
    consensus = core()
    assert consensus.receive(view_change(0, view=9)).send == []
    consensus.receive(view_change(1, view=2))
    assert consensus.view == 2


def test_a_view_opens_only_once_a_quorum_is_in_it():
    consensus = core()
    consensus.time_out()
    consensus.receive(view_change(0))
    assert not consensus.view_is_open
    consensus.receive(view_change(2))
    assert consensus.view_is_open


def test_a_new_leader_proposes_the_latest_prepared_value():
    consensus = core(2)
    changes = view_change(0, 2, prepared(b"old")), view_change(1, 2, prepared(b"new", view=1))
    step = feed(consensus, *changes)
    [pre_prepare] = [message for message in step.send if message.kind is Kind.PRE_PREPARE]
    assert decode(pre_prepare.proof, Justification).value == b"new"
    assert Kind.PREPARE in kinds(core().receive(pre_prepare))


def test_a_new_leader_is_free_when_nothing_was_prepared():
    consensus = core(1)
    consensus.time_out()
    consensus.receive(view_change(0))
    assert not consensus.wants_value
    consensus.receive(view_change(2))
    assert kinds(consensus.propose(b"b")) == [Kind.PRE_PREPARE, Kind.PREPARE]


PLAIN = [view_change(sender) for sender in (0, 1, 2)]
LOCKED = [view_change(0, proof=prepared(b"a")), *PLAIN[1:]]
FORGED = Prepared(b"a", tuple(replace(vote(Kind.PREPARE, 0), sender=i) for i in range(3)))


@pytest.mark.parametrize(
    "message",
    [
        proposal(sender=1),
        replace(proposal(b"a"), proof=proposal(b"b").proof),
        proposal(view=1),
        proposal(view=1, changes=PLAIN[:2]),
        proposal(view=1, changes=[PLAIN[0]] * 3),
        proposal(view=1, changes=[*PLAIN[:2], view_change(4)]),
        proposal(view=2, changes=PLAIN),
        proposal(b"b", 1, LOCKED),
        proposal(b"b", 1, LOCKED, prepared(b"a").prepares),
        proposal(b"b", 1, LOCKED, prepared(b"b").prepares),
        view_change(0, proof=prepared(b"a", senders=(0, 1))),
        view_change(0, proof=FORGED),
        view_change(0, proof=prepared(b"a", view=1)),
        view_change(0, proof=prepared(b"a")).bare(),
    ],
)
def test_unjustified_messages_are_refused_and_change_nothing(message):
    consensus = core()
    with pytest.raises(RuleError):
        consensus.receive(message)
    assert consensus.poll().send == []
    assert kinds(consensus.receive(proposal())) == [Kind.PREPARE]


def test_a_watcher_decides_without_voting():
    consensus = Consensus(
        SIGNERS[3], range(4), Ballot(1), lambda proposal: Verdict.ACCEPT, voting=False
    )
    steps = [consensus.receive(proposal())]
    steps += [consensus.receive(vote(Kind.COMMIT, sender)) for sender in range(3)]
    assert not any(step.send for step in steps)
    assert steps[-1].decided[0] == b"a"
