"""Whatever a broker or a member sends is dropped and counted, and the node goes on."""

import random
import re
import subprocess
import sys

import pytest
from msgspec.structs import replace

from fedquorum.chain.consensus.pbft import Claim
from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.errors import RuleError
from fedquorum.net import wire
from fedquorum.net.budget import LEAST_COST
from fedquorum.net.messaging import REQUESTS_PER_SECOND
from fedquorum.protocol.encoding import decode, decode_loosely, encode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation
from fedquorum.protocol.weights import Weights
from fedquorum.sim.schedules.mutation import Mutator
from fedquorum.sim.schedules.stand_ins import initial_model, key_of, toy_run
from tests.support.messages import BODIES, valid_messages
from tests.support.network import Script


@pytest.fixture
def script():
    return Script(5).start()


def dropped(script, *messages):
    host = script.hosts[1]
    for message in messages:
        host.deliver(message if isinstance(message, bytes) else encode(message))
    return dict(host.node.context.messaging.dropped)


def sign(script, sender=0, kind=Kind.PREPARE, height=1, body=b"x" * 32, view=0):
    return script.hosts[sender].signer.sign(kind, height, body, view)


def test_a_signature_covers_every_field(script):
    good = sign(script)
    changes = {"kind": Kind.COMMIT, "height": 2, "view": 1, "sender": 2, "body": b"y" * 32}
    spoilt = [replace(good, **{field: value}) for field, value in changes.items()]
    spoilt += [replace(good, signature=bytes(65)), replace(good, sender=10**9)]
    assert dropped(script, good, *spoilt) == {"unsigned": len(spoilt)}


def test_a_message_of_another_run_with_the_same_keys_is_dropped(script):
    foreign = Signer(toy_run(5, 4, seed=1)[0], key_of(0))
    assert dropped(script, foreign.sign(Kind.PREPARE, 1, b"x")) == {"unsigned": 1}


def test_a_device_cannot_vote_attest_or_announce_blocks(script):
    kinds = (Kind.PREPARE, Kind.COMMIT, Kind.ATTESTATION, Kind.RECEIPT, Kind.BLOCK, Kind.APPROVAL)
    assert dropped(script, *(sign(script, 4, kind, body=b"x") for kind in kinds)) == {"invalid": 6}


def test_replays_are_dropped_and_show_no_sign_of_life(script):
    script.reach(2).world.run(0.05)
    replays = [m for m in script.wire if m.sender == 0 and m.height == 1]
    context = script.hosts[1].node.context
    context.messaging.dropped.clear()
    due = context.presence.due(0)
    assert dropped(script, *replays) == {"stale": len(replays)}
    assert context.presence.due(0) == due


def test_oversized_and_deeply_nested_messages_are_dropped(script):
    nested, limit = b"\x91" * 2_000_000, script.world.spec.limits.message
    inside = [sign(script, kind=kind, body=nested) for kind in Kind]
    counts = dropped(script, bytes(limit + 1), nested, *inside)
    assert counts == {"oversized": len(Kind), "malformed": 1, "invalid": 1}


def test_an_attestation_that_is_padded_by_a_repeated_key_is_dropped(script):
    script.drop = lambda sender, _, message: message.kind is Kind.ATTESTATION
    script.reach(1).world.run(1)
    good = script.said(0, Kind.ATTESTATION)[0]
    pair = b"\xa4loss" + encode(decode(good.body, Attestation).figures["loss"])
    for repeats, cause in ((2, "invalid"), (100_000, "oversized")):
        body = good.body.replace(b"\x81" + pair, b"\xdf" + repeats.to_bytes(4) + pair * repeats)
        assert decode_loosely(body, Attestation) == decode(good.body, Attestation)
        assert dropped(script, sign(script, 0, Kind.ATTESTATION, 2, body))[cause] == 1


@pytest.mark.parametrize(
    ("length", "cause"), [(1, "invalid"), (33, "invalid"), (1 << 21, "oversized")]
)
def test_a_view_change_with_a_padded_claim_is_dropped(script, length, cause):
    body = encode(Claim(None, bytes(length)))
    assert dropped(script, sign(script, 0, Kind.VIEW_CHANGE, body=body, view=1)) == {cause: 1}


def test_requests_beyond_the_rate_are_dropped(script):
    stamps = range(1, REQUESTS_PER_SECOND + 51)
    requests = [
        sign(script, 4, Kind.BLOCKS_WANTED, body=encode(wire.BlocksWanted(s))) for s in stamps
    ]
    assert dropped(script, *requests) == {"flood": 50}


def test_early_messages_are_held_within_a_budget_for_each_sender(script):
    flood = [sign(script, height=2, view=view) for view in range(13_000)]
    counts = dropped(script, *flood, sign(script, 2, height=2), sign(script, 3, height=99))
    held = script.hosts[1].node.context.messaging.release()
    assert len(held) * LEAST_COST <= 3 * script.world.spec.limits.message
    assert counts == {"early": len(flood) + 2 - len(held)}
    assert held[-1].sender == 2


@pytest.mark.parametrize("kind", list(BODIES), ids=lambda kind: kind.name)
def test_a_mutated_body_is_refused_or_is_the_one_encoding_of_its_record(kind):
    valid = [message for _, message in valid_messages() if message.kind is kind]
    mutator, accepted = Mutator(Script(5).hosts[0].signer, random.Random(kind)), 0
    for number in range(200):
        body = mutator.mutated(valid[number % len(valid)].body)
        try:
            record = decode(body, BODIES[kind])
        except RuleError:
            continue
        accepted += 1
        assert encode(record) == body
    assert 5 < accepted < 195


def test_a_body_that_spells_a_map_with_numbers_as_keys_can_be_mutated(script):
    data = encode(sign(script, body=b"\x82\x01\x02\x03\x04"))
    mutator = Mutator(script.hosts[0].signer, random.Random(0))
    assert len({mutator.mutated(data) for _ in range(200)}) > 20


@pytest.mark.long
def test_coverage_guided_fuzzing_finds_nothing(tmp_path):
    pytest.importorskip("atheris")
    command = [sys.executable, "-m", "tests.fuzz", tmp_path, "-runs=20000", "-seed=1"]
    result = subprocess.run(
        [*command, f"-artifact_prefix={tmp_path}/"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
    first, *_, last = map(int, re.findall(r"(?:INITED|DONE) +cov: (\d+)", result.stderr))
    assert last > first


def mutated(data, draw):
    data = bytearray(data or b"\0")
    for _ in range(draw.choice((1, 1, 2, 8))):
        place = draw.randrange(len(data))
        data[place : place + draw.choice((0, 1, 1, 1, 4))] = draw.randbytes(draw.choice((1, 1, 2)))
    return bytes(data)


def test_fuzzed_blobs_and_genesis_documents_give_rule_errors():
    draw, document, refused = random.Random(0), toy_run(5, 4)[0].documents[0], 0
    for _ in range(1500):
        for read, data in (
            (Weights.from_blob, initial_model(2)),
            (lambda d: ChainSpec([d]), document),
        ):
            try:
                read(mutated(data, draw))
            except RuleError:
                refused += 1
    assert refused > 1500


@pytest.mark.parametrize("liar", [0, 2])
def test_a_member_that_signs_fuzzed_messages_breaks_nothing(liar):
    """Every message of the liar arrives several times, damaged but with a good signature."""
    script, draw = Script(5), random.Random(liar)
    script.faulty.add(liar)
    host = script.hosts[liar]
    send = host.send

    def fuzz(to, data, *via):
        message = decode(data, Signed)
        for _ in range(6):
            body, proof = message.body, message.proof
            if proof and draw.random() < 0.5:
                proof = mutated(proof, draw)
            else:
                body = mutated(body, draw)
            kind = draw.choice(list(Kind)) if draw.random() < 0.2 else message.kind
            send(to, encode(host.signer.sign(kind, message.height, body, message.view, proof)))
        send(to, data, *via)

    host.send = fuzz
    script.start().reach(16, seconds=1000)
    assert (
        sum(
            sum(each.dropped.values()) - each.dropped.get("stale", 0)
            for each in script.hosts[1].events
            if hasattr(each, "dropped")
        )
        > 50
    )
