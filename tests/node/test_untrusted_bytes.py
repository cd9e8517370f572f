"""Whatever a broker or a member sends is dropped and counted, and the node goes on."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fedquorum.chain.blocks import Block, Certified
from fedquorum.chain.consensus.pbft import Ballot, Justification
from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.errors import RuleError
from fedquorum.net import wire
from fedquorum.net.messaging import STAMPED
from fedquorum.protocol.encoding import decode, encode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation, UpdateHeader
from fedquorum.protocol.weights import Weights
from fedquorum.sim.schedules.stand_ins import INITIAL_MODEL, key_of, toy_run
from tests.support.network import Script

RECORDS = [Signed, Block, Certified, Ballot, Justification, Attestation, UpdateHeader]
RECORDS += [wire.Status, wire.Blocks, wire.Chunk, wire.ChunksWanted]


@pytest.fixture
def script():
    return Script(5).start()


def dropped(script, *messages):
    seat = script.seats[1]
    for message in messages:
        seat.deliver(message if isinstance(message, bytes) else encode(message))
    return dict(seat.node.context.messaging.dropped)


def sign(script, sender=0, kind=Kind.PREPARE, height=1, body=b"x" * 32, view=0):
    return script.seats[sender].signer.sign(kind, height, body, view)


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
    kinds = (Kind.PREPARE, Kind.COMMIT, Kind.ATTESTATION, Kind.RECEIPT, Kind.BLOCK)
    assert dropped(script, *(sign(script, 4, kind) for kind in kinds)) == {"invalid": 5}


def test_replays_are_dropped_and_show_no_sign_of_life(script):
    script.reach(2).world.run(0.05)
    replays = [m for m in script.wire if m.sender == 0 and m.height == 1 and m.kind != Kind.CHUNK]
    context = script.seats[1].node.context
    context.messaging.dropped.clear()
    due = context.presence.due(0)
    assert dropped(script, *replays) == {"stale": len(replays)}
    assert context.presence.due(0) == due


def test_oversized_and_deeply_nested_messages_are_dropped(script):
    nested = b"\x91" * 2_000_000
    inside = [
        sign(script, kind=kind, body=nested, view=int(kind in STAMPED))
        for kind in (Kind.BLOCK, Kind.STATUS, Kind.UPDATE)
    ]
    counts = dropped(script, bytes(wire.LARGEST_MESSAGE + 1), nested, *inside)
    assert counts == {"oversized": 1, "malformed": 1, "invalid": 3}


def test_requests_beyond_the_rate_are_dropped(script):
    stamps = range(1, wire.REQUESTS_PER_SECOND + 51)
    requests = [sign(script, 4, Kind.BLOCKS_WANTED, view=stamp) for stamp in stamps]
    assert dropped(script, *requests) == {"flood": 50}


def test_early_messages_are_held_within_a_budget_for_each_sender(script):
    flood = [sign(script, height=2, body=bytes(1 << 20), view=view) for view in range(30)]
    counts = dropped(script, *flood, sign(script, 2, height=2), sign(script, 3, height=99))
    held = script.seats[1].node.context.messaging.release()
    assert sum(len(message.body) for message in held) <= 3 * wire.LARGEST_MESSAGE
    assert counts == {"early": 32 - len(held)}
    assert held[-1].sender == 2


def test_a_chunk_that_spoils_a_blob_is_not_stored(script):
    context, wanted = script.seats[1].node.context, "ab" * 32
    context.transfers.want(wanted, [0])
    chunk = encode(wire.Chunk(wanted, 0, INITIAL_MODEL))
    assert dropped(script, sign(script, kind=Kind.CHUNK, body=chunk)) == {"invalid": 1}
    assert wanted not in context.blobs


@settings(max_examples=300)
@given(st.binary(max_size=200), st.sampled_from(RECORDS))
def test_decoders_give_a_record_or_a_rule_error(data, kind):
    try:
        record = decode(data, kind)
    except RuleError:
        return
    assert decode(encode(record), kind) == record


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
            (Weights.from_blob, INITIAL_MODEL),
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
    seat = script.seats[liar]
    send = seat.send

    def fuzz(to, data, *via):
        message = decode(data, Signed)
        for _ in range(6):
            body, proof = message.body, message.proof
            if proof and draw.random() < 0.5:
                proof = mutated(proof, draw)
            else:
                body = mutated(body, draw)
            kind = draw.choice(list(Kind)) if draw.random() < 0.2 else message.kind
            send(to, encode(seat.signer.sign(kind, message.height, body, message.view, proof)))
        send(to, data, *via)

    seat.send = fuzz
    script.start().reach(16, seconds=1000)
    assert (
        sum(
            each.dropped.get("invalid", 0)
            for each in script.seats[1].events
            if hasattr(each, "dropped")
        )
        > 50
    )
