"""Valid messages of every kind, from which fuzzing starts."""

from functools import cache

from fedquorum.chain.consensus.pbft import Claim
from fedquorum.net import wire
from fedquorum.protocol.amendments import Amendment
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation, UpdateHeader
from tests.support.network import Script

BODIES = {
    **wire.STAMPED,
    Kind.VIEW_CHANGE: Claim,
    Kind.UPDATE: UpdateHeader,
    Kind.LATE_UPDATE: UpdateHeader,
    Kind.ATTESTATION: Attestation,
    Kind.APPROVAL: Amendment,
    Kind.BLOCK: wire.Blocks,
    Kind.HOLDING: Signed,
}


def eventful():
    """A run with an amendment, a prepared block that changes view, and a device that is late."""
    script = Script(5, settings={"rounds": 1}, deadline=2)
    script.slow[4] = 1.0
    for host in script.hosts:
        host.rounds = 100

    def drop(sender, receiver, message):
        first_commit = (message.kind, message.height, message.view) == (Kind.COMMIT, 2, 0)
        withheld = (sender, message.kind) == (4, Kind.UPDATE) and message.height < 5
        return (
            first_commit
            or withheld
            or (receiver, message.kind, message.height) == (4, Kind.BLOCK, 2)
        )

    script.drop = drop
    return script.start()


@cache
def valid_messages():
    """Each with the height of validator 1 when it was sent."""
    script, found = eventful(), {}
    while not script.said(4, Kind.LATE_UPDATE):
        height, seen = script.hosts[1].node.context.ledger.height, len(script.wire)
        assert script.world.run(60, lambda: len(script.wire) > seen)  # noqa: B023
        for message in script.wire[seen:]:
            if message.sender != 1:
                key = message.kind, min(height, 4), message.view, bool(message.proof)
                found.setdefault(key, (height, message))
    assert {message.kind for _, message in found.values()} == set(Kind)
    return list(found.values())
