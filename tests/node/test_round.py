"""The rules that close the protocol's known holes, one test each, on whole nodes."""

import math

import pytest
from msgspec.structs import replace

from fedquorum.chain.blocks import Block
from fedquorum.chain.evm import Evm
from fedquorum.chain.ledger import Content
from fedquorum.errors import RunError
from fedquorum.node.events import Evidence, Refused, Rejected, Span
from fedquorum.node.node import Node
from fedquorum.node.validator.sealing import Sealing
from fedquorum.node.validator.settling import Settling
from fedquorum.node.validator.voting import Validator
from fedquorum.protocol.encoding import decode, encode, hash_of
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation, UpdateHeader
from fedquorum.protocol.work import Trained
from fedquorum.scoring.fixed import ONE
from fedquorum.sim.schedules.stand_ins import initial_model, weights_of
from fedquorum.sim.schedules.world import NETWORK, VirtualHost
from tests.support.network import Script


def leader_that(script, index, stage_type, content):
    """Make a validator propose `content(stage)` as soon as that is not None."""

    class Stage(stage_type):
        def poll(self):
            super().poll()
            if content(self) and self.ready_since is None:
                self.ready_since = 0.0

        def content(self):
            return Content(*content(self))

    name = "sealing_type" if stage_type is Sealing else "settling_type"
    script.hosts[index].node_type = type("Liar", (Node,), {name: Stage})
    script.faulty.add(index)


def everything(stage):
    """A seal of all five headers, whatever became of their blobs."""
    headers = [known[0] for _, known in sorted(stage._headers.items())]
    return (headers, None) if len(headers) == 5 else None


def test_a_calm_round_needs_no_view_change_and_leaders_rotate():
    script = Script(6).start().reach(8)
    assert [script.block(height).proposer for height in range(1, 9)] == [0, 2, 1, 3, 2, 0, 3, 1]
    assert script.sealed(7) == set(range(6))


def test_a_dead_leader_is_replaced():
    script = Script().start(without={0}).reach(2)
    assert (script.view_of(1, 1), script.sealed()) == (1, {1, 2, 3})


def test_slow_training_deposes_nobody_and_is_not_consensus_time():
    script = Script(5)
    script.slow[4] = 5 * NETWORK.view_timeout
    script.start().reach(2)
    assert (script.view_of(1, 1), script.sealed()) == (0, set(range(5)))
    seconds = {span.phase: span.end - span.start for span in script.events(1, Span)}
    assert seconds["collect"] > script.slow[4] > 50 * seconds["seal"]


def test_a_straggler_misses_the_deadline_and_takes_part_again():
    script = Script(5)
    script.slow[4] = NETWORK.deadline + 1
    script.start().reach(2)
    script.slow.clear()
    script.reach(3)
    assert (script.sealed(1), script.sealed(3)) == ({0, 1, 2, 3}, {0, 1, 2, 3, 4})


def test_a_round_without_a_usable_update_commits_and_several_end_the_run():
    script = Script(barren_limit=2)
    for host in script.hosts:
        host.learner.step = math.nan
    script.start().reach(2)
    assert script.block(2).settlement.following.model == hash_of(initial_model(2))
    with pytest.raises(RunError, match="no update earned any weight for 2 rounds"):
        script.reach(6)


@pytest.mark.parametrize(
    ("update", "reason"),
    [
        (weights_of(math.nan, 0), "NaN"),
        (weights_of(1e20, 0), "beyond"),
        (weights_of(1, 2, 3), "shapes"),
    ],
)
def test_a_malformed_update_is_left_out_at_once_and_its_sender_named(update, reason):
    script = Script(5)
    script.hosts[4].learner.train = lambda *_: Trained(update, 1.0)
    script.start().reach(1, seconds=1)
    [rejected] = script.events(1, Rejected)
    assert (script.sealed(), rejected.device) == ({0, 1, 2, 3}, 4)
    assert reason in rejected.reason


def test_a_seal_with_a_malformed_update_is_refused():
    script = Script(5)
    script.hosts[4].learner.step = math.nan

    leader_that(script, 0, Sealing, everything)
    script.start().reach(1)
    assert "malformed update of node-4" in script.events(1, Refused)[0].reason


def test_a_partial_seal_is_not_prepared_before_the_deadline():
    script = Script(5)
    script.slow[4] = 1.0
    leader_that(
        script, 0, Sealing, lambda stage: Sealing.content(stage) if len(stage._held) > 3 else None
    )
    script.start().world.run(0.9)
    assert script.said(0, Kind.PRE_PREPARE)
    assert not script.said(1, Kind.PREPARE)
    assert 4 in script.reach(1).sealed()


def test_a_seal_that_omits_a_held_update_is_refused():
    script = Script(5, liars={0: "censor"}).start().reach(1)
    assert script.sealed() == set(range(5))
    assert script.events(1, Refused)[0].reason == "it omits the update of node-4"


def test_an_update_that_comes_within_the_grace_period_may_be_omitted():
    script = Script(5)
    script.slow[4] = NETWORK.deadline - 0.5
    script.cut = lambda _, receiver: receiver == 0 and script.world.now > 1
    script.start().reach(1)
    assert (script.view_of(1, 1), script.sealed()) == (0, {0, 1, 2, 3})


def test_an_update_that_reached_one_validator_is_relayed_to_the_rest():
    script = Script(5)
    script.drop = lambda sender, receiver, message: (
        sender == 4 and receiver != 3 and message.kind is Kind.UPDATE
    )
    script.cut = lambda sender, receiver: sender == 4 and receiver != 3
    script.start().reach(1)
    assert (script.view_of(1, 1), script.sealed()) == (0, set(range(5)))


def test_a_prepared_seal_is_exempt_from_the_censorship_rule():
    """Validators 0 to 2 never hear device 4, and prepare a seal without it. Then 0 dies."""
    script = Script(5)

    def drop(sender, receiver, message):
        is_offer = message.kind is Kind.HOLDING and decode(message.body, Signed).sender == 4
        cut_off = (message.sender == 4 or is_offer) and receiver != 3
        return cut_off or (message.kind is Kind.COMMIT and message.view == 0)

    script.drop = drop
    script.cut = lambda sender, receiver: sender == 4 and receiver != 3
    script.start().world.run(60, lambda: all(script.said(i, Kind.COMMIT) for i in range(3)))
    script.hosts[0].kill()
    assert len(script.hosts[3].node._sealing._held) == 5
    script.world.run(60, lambda: script.referee.chain)
    assert (script.block(1).proposer, script.sealed()) == (0, {0, 1, 2, 3})


def test_a_device_that_signs_two_updates_cannot_split_the_vote():
    script = Script(5)
    script.faulty.add(4)
    script.hosts.append(twin := VirtualHost(script.world, 4))
    twin.learner.step = 2.0
    script.delays = lambda sender, receiver, _: (
        () if sender.index == 4 and (sender is twin) != (receiver.index >= 2) else (0.01,)
    )
    script.start().reach(2)
    assert (script.view_of(1, 3), script.sealed()) == (0, set(range(5)))
    evidence = script.events(3, Evidence)[0]
    assert (evidence.offender, evidence.kind) == (4, "update")


def test_a_withheld_blob_is_never_sealed():
    script = Script(5)
    script.cut = lambda sender, _: sender == 4

    leader_that(script, 0, Sealing, everything)
    assert script.start().reach(2).sealed() == {0, 1, 2, 3}


def test_a_device_tries_until_f_plus_one_validators_have_signed_a_receipt():
    script = Script(6)
    script.slow[5] = 10.0
    script.drop = lambda sender, receiver, message: message.kind is Kind.RECEIPT and sender != 0
    script.start().world.run(3)
    assert len(script.said(4, Kind.UPDATE)) > 2
    script.drop = lambda *_: False
    script.world.run(3)
    tries = len(script.said(4, Kind.UPDATE))
    script.world.run(3.5)
    assert len(script.said(4, Kind.UPDATE)) == tries


def test_a_header_that_many_peers_relay_at_once_gets_one_receipt():
    script = Script(5)
    script.slow[1] = 60.0
    script.start().world.run(5)
    header, receipts = script.said(4, Kind.UPDATE)[0], len(script.said(0, Kind.RECEIPT))
    for _ in range(10):
        script.hosts[0].node.receive(encode(header))
    assert len(script.said(0, Kind.RECEIPT)) == receipts + 1


def test_a_validator_that_missed_the_seal_fetches_the_updates_and_attests():
    script = Script(5, liars={1: "silent"})
    script.hosts[1].node_type = type(
        "Late", (script.hosts[1].node_type,), {"validator_type": Node.validator_type}
    )
    script.start(without={3}).reach(1)
    script.world.run(5)
    assert max(script.heights()) == 1
    script.hosts[3].start()
    assert 3 in [message.sender for message in script.reach(2).block(2).messages]


def test_a_false_attestation_cannot_move_the_median_out_of_the_honest_range():
    # The referee checks the range.
    script = Script(liars={0: "false-attestation"}).start().reach(2)
    assert 0 in [message.sender for message in script.block(2).messages]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda good, own: (good[0], good[0], good[1]), "repeated"),
        (lambda good, own: good[:2], "not a quorum"),
        (lambda good, own: (*good[:2], own(seal="0" * 64)), "another seal"),
        (lambda good, own: (*good[:2], own(figures={"loss": (1,)})), "1 values for 4 updates"),
        (lambda good, own: (*good[:2], own(figures={})), "exactly the strategy's figures"),
    ],
)
def test_attestations_are_a_quorum_distinct_whole_and_bound_to_the_seal(spoil, reason):
    script = Script()

    def content(stage):
        if not {0, 1, 2} <= stage._attestations.held.keys() or stage.ready_since is None:
            return None
        good = [stage._attestations.held[signer] for signer in range(3)]

        def own(**changes):
            body = encode(replace(decode(good[2].body, Attestation), **changes))
            return script.hosts[2].signer.sign(Kind.ATTESTATION, 2, body)

        return spoil(good, own), Settling.content(stage).settlement

    script.slow[3] = 0.2
    leader_that(script, 2, Settling, content)
    script.start().reach(2)
    assert reason in script.events(0, Refused)[0].reason


@pytest.mark.parametrize(("lie", "field"), [("wrong-scores", "score"), ("wrong-model", "model")])
def test_a_wrong_settlement_is_refused(lie, field):
    script = Script(liars={2: lie}).start().reach(2)
    assert script.block(2).proposer == 3
    assert script.events(0, Refused)[0].reason.startswith(f"the {field}")


@pytest.mark.parametrize(
    ("field", "reason"),
    [("transaction", "transaction"), ("state_root", "state root"), ("evm_hash", "block hash")],
)
def test_a_block_holds_exactly_the_expected_transaction(field, reason):
    class Liar(Validator):
        def _build(self):
            other, _ = self._context.ledger.build(self._context.signer, Content(()))
            block = decode(super()._build(), Block)
            wrong = other.transaction if field == "transaction" else "0" * 64
            return encode(replace(block, **{field: wrong}))

    script = Script(machine=Evm)
    script.hosts[0].node_type = type("Liar", (Node,), {"validator_type": Liar})
    script.faulty.add(0)
    assert script.start().reach(1).block(1).proposer == 1
    assert reason in script.events(1, Refused)[0].reason


@pytest.mark.parametrize("lie", ["equivocate", "forge", "silent"])
@pytest.mark.parametrize("liar", [0, 2])
def test_the_honest_agree_and_go_on_beside_a_liar(lie, liar):
    script = Script(5, liars={liar: lie}).start().reach(6)
    assert script.sealed(5) >= {0, 1, 2, 3, 4} - {liar}
    evidence = [each for host in script.hosts for each in script.events(host.index, Evidence)]
    assert {each.offender for each in evidence} == ({liar} if lie == "equivocate" else set())


def test_training_and_upload_keep_to_the_committed_shares():
    pools = {"resources.compute_pool": 100, "resources.bandwidth_pool": 200}
    script = Script(5, settings=pools).start().reach(3)
    state = script.block(2).settlement.following
    assert len(set(state.compute_shares)) > 1
    for device in range(5):
        spans = {span.phase: span for span in script.events(device, Span) if span.round == 2}
        train, upload = spans["train"], spans["upload"]
        paced = (100 + device) / (100 * state.compute_shares[device] / ONE)
        assert train.end - train.start == pytest.approx(paced)
        assert train.throttled == pytest.approx(paced)
        paced = len(initial_model(2)) / (200 * state.bandwidth_shares[device] / ONE)
        assert paced <= upload.end - upload.start < paced + 0.1


def test_the_deadline_allows_for_the_least_share():
    pools = {"resources.compute_pool": 5, "resources.bandwidth_pool": 10}
    script = Script(5, settings=pools).start().reach(3, seconds=10_000)
    assert script.world.now > 10 * NETWORK.deadline
    assert script.sealed(1) == script.sealed(3) == set(range(5))


def test_a_header_of_another_round_or_model_is_dropped():
    script = Script(5).start(without={4})
    context = script.hosts[1].node.context
    model = context.ledger.state.model
    for round_number, parent in ((2, model), (1, "0" * 64)):
        header = UpdateHeader(round_number, parent, model, len(initial_model(2)), 0)
        script.hosts[1].deliver(encode(script.hosts[4].signer.sign(Kind.UPDATE, 1, encode(header))))
    assert context.messaging.dropped["invalid"] == 2
