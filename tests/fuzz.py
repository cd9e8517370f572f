"""Coverage-guided fuzzing of all that a member can send: `make fuzz`.

Each input is a step of a run and a message. Its sender signs it, so that it reaches the decoders
and the rules behind them. The first inputs are valid messages of every kind.
"""

import random
import sys
from contextlib import suppress
from pathlib import Path

import atheris
import msgspec

with atheris.instrument_imports(include=["fedquorum"]):
    from fedquorum.errors import RuleError
    from fedquorum.protocol.encoding import decode, decode_loosely, encode
    from fedquorum.protocol.messages import Signed
    from fedquorum.sim.schedules.mutation import Mutator
    from tests.support.messages import BODIES, eventful, valid_messages

# A node remembers what it accepted, and would soon accept nothing more.
INPUTS_PER_RUN = 100
HEIGHTS = sorted({height for height, _ in valid_messages()})
SIGNERS = [host.signer for host in eventful().hosts]
runs = {}


def run_at(height):
    script, uses = runs.get(height, (None, INPUTS_PER_RUN))
    if uses == INPUTS_PER_RUN:
        script, uses = eventful(), 0
        script.world.run(60, lambda: script.hosts[1].node.context.ledger.height >= height)
        # More than f members lie here, so only validator 1's own conduct is judged.
        script.faulty.update({0, 2, 3, 4})
        script.referee.committed = lambda host, height: None
        script.referee.sent = lambda _, message, size: check_fits(script, message, size)
    runs[height] = script, uses + 1
    return script


def check_fits(script, message, size):
    limits = script.world.spec.limits
    assert size <= limits.message
    assert limits.admit(message.kind, len(message.body), len(message.proof))


def try_one(data):
    if not data:
        return
    script, data = run_at(HEIGHTS[data[0] % len(HEIGHTS)]), data[1:]
    script.hosts[1].deliver(data)
    try:
        message = decode_loosely(data, Signed)
    except RuleError:
        return
    if message.kind in BODIES:
        with suppress(RuleError):
            assert encode(decode(message.body, BODIES[message.kind])) == message.body
    if message.sender in script.faulty:
        fields = message.kind, message.height, message.body, message.view, message.proof
        script.hosts[1].deliver(encode(script.hosts[message.sender].signer.sign(*fields)))


def mutate(data, most, seed):
    """Half of the changes keep the nesting of MessagePack, which random bytes seldom do."""
    if seed % 2:
        try:
            signer = SIGNERS[decode(data[1:], Signed).sender % len(SIGNERS)]
            return (data[:1] + Mutator(signer, random.Random(seed)).mutated(data[1:]))[:most]
        except RuleError, msgspec.DecodeError:
            pass
    return atheris.Mutate(data, most)


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for number, (height, message) in enumerate(valid_messages()):
        (corpus / f"valid-{number}").write_bytes(bytes([HEIGHTS.index(height)]) + encode(message))
    atheris.Setup(sys.argv, try_one, custom_mutator=mutate)
    atheris.Fuzz()
