"""The largest records that the rules allow fit the limits that the genesis gives."""

import pytest

from fedquorum.chain.blocks import Block, Certified
from fedquorum.chain.consensus.pbft import Claim, Justification, Prepared
from fedquorum.contracts.bindings import settle_call
from fedquorum.net.wire import Blocks, Status
from fedquorum.protocol import amendments, limits
from fedquorum.protocol.chain_state import ChainState, FailedLeader
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.parts.valuation import FIGURES
from fedquorum.protocol.reasons import Reason
from fedquorum.protocol.records import (
    MOST_MOMENTS,
    Attestation,
    Outcome,
    RoundState,
    Settlement,
    Spending,
    Standing,
    UpdateHeader,
)
from fedquorum.scoring.fixed import LIMIT
from tests.support.chain import make_keys, make_spec

HASH = "f" * 64


@pytest.mark.parametrize(("members", "validators"), [(1, 1), (4, 4), (1024, 1), (1024, 64)])
def test_the_largest_proposal_view_change_and_certified_block_fit(members, validators):
    bounds, vector = make_spec(make_keys(members), validators).limits, (LIMIT,) * members

    def signed(kind, body, proof=b""):
        body = body if isinstance(body, bytes) else encode(body)
        message = Signed(kind, LIMIT, LIMIT, LIMIT, body, bytes(65), proof)
        assert bounds.admit(kind, len(body), len(proof)), kind
        assert len(encode(message)) <= bounds.message
        return message

    names = (f"{n:0{limits.LONGEST_MEMORY_NAME}}" for n in range(limits.MOST_MEMORY_VECTORS))
    state = RoundState(
        LIMIT,
        HASH,
        HASH,
        *[vector] * 4,
        dict.fromkeys(names, vector),
        LIMIT,
        (HASH,) * MOST_MOMENTS,
        True,
        LIMIT,
        -LIMIT,
        True,
    )
    outcome = Outcome(Standing.LEFT_OUT, Reason.IN_DEBT, (LIMIT,) * 4, LIMIT, -LIMIT, LIMIT, LIMIT)
    settlement = Settlement((outcome,) * members, state)
    attestation = Attestation(
        HASH, dict.fromkeys(FIGURES, vector), vector, vector, (LIMIT,) * validators, vector, -LIMIT
    )
    failed = (FailedLeader(LIMIT, LIMIT, LIMIT, True),) * validators
    chain_state = ChainState(
        LIMIT, LIMIT, failed, ((LIMIT, LIMIT),) * members, (LIMIT,) * amendments.MOST_AMENDMENTS
    )
    texts = "c" * amendments.LONGEST_CERTIFICATE, "b" * amendments.LONGEST_BROKER
    changes = [amendments.Change("\U0001f3e5" * 64, 2, "0x" + "f" * 40, LIMIT, *texts)] * 16
    approvals = (
        signed(Kind.APPROVAL, amendments.Amendment(LIMIT, changes, LIMIT, LIMIT)),
    ) * validators
    votes = (signed(Kind.PREPARE, bytes(32)),) * validators
    transaction = settle_call(LIMIT, settlement, dict(enumerate(changes))) + bytes(128)
    for messages in (
        (
            signed(
                Kind.UPDATE, UpdateHeader(LIMIT, HASH, HASH, LIMIT, -LIMIT, Spending(*[LIMIT] * 3))
            ),
        )
        * members,
        (signed(Kind.ATTESTATION, attestation),) * validators,
    ):
        content = messages, approvals, settlement, chain_state, transaction
        block = Block(2, LIMIT, HASH, LIMIT, *content, HASH, HASH)
        value, claim = block.to_bytes(), Claim(LIMIT, bytes(32))
        change = signed(Kind.VIEW_CHANGE, claim, encode(Prepared(value, votes)))
        proof = Justification(value, (change.bare(),) * validators, votes)
        signed(Kind.PRE_PREPARE, bytes(32), encode(proof))
        signed(Kind.BLOCK, Blocks((Certified(block, votes).to_bytes(),)))
    marks = (bytes(limits.MARK_BYTES),) * limits.HEADERS_PER_DEVICE * members
    signed(Kind.STATUS, Status(LIMIT, True, True, marks, (LIMIT,) * validators, True))
