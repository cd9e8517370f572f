"""The largest size of each kind of message, worked out from the genesis.

Every record has one encoding and bounded fields, so no valid message is longer. Whatever a liar
gets into an honest validator's proposal or view change, that still fits.
"""

from fedquorum.config.network import MOST_CHANGES_AT_ONCE, MOST_VALIDATORS
from fedquorum.protocol.amendments import LONGEST_BROKER, LONGEST_CERTIFICATE, MOST_AMENDMENTS
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.messages import Kind
from fedquorum.protocol.parts.valuation import FIGURES
from fedquorum.protocol.records import MOST_MOMENTS, RoundState

HEADERS_PER_DEVICE = 2
"""A validator keeps a second one as evidence; a third would add nothing."""
MARK_BYTES = 8
MOST_MEMORY_VECTORS = 40
LONGEST_MEMORY_NAME = 68
# Blocks of protocol 1 were bounded by this alone, and nodes that catch up still fetch them.
LEAST_MESSAGE_LIMIT = 1 << 22

# The most that MessagePack takes for a number, a hash, any length, and a member's name.
NUMBER, HASH, LENGTH, NAME = 9, 66, 5, 259
DIGEST, SIGNATURE = 32, 65


def _record(*fields: int) -> int:
    return LENGTH + sum(fields)


def _list(count: int, item: int = NUMBER) -> int:
    return LENGTH + count * item


def _bytes(length: int) -> int:
    return LENGTH + length


def _signed(body: int, proof: int = 0) -> int:
    return _record(4 * NUMBER, _bytes(body), _bytes(SIGNATURE), _bytes(proof))


class Limits:
    """In bytes."""

    def __init__(self, genesis: Genesis) -> None:
        # A settlement that admits members has their shares already.
        members, validators = len(genesis.members) + MOST_CHANGES_AT_ONCE, len(genesis.validators)
        vector = _list(members)
        header = _record(3 * NUMBER, 2 * HASH, _record(3 * NUMBER))
        figures = _record(*(_bytes(len(name)) + vector for name in FIGURES))
        attestation = _record(HASH, figures, 3 * vector, _list(validators), NUMBER)
        change = _record(
            2 * NUMBER, NAME, HASH, _bytes(LONGEST_CERTIFICATE), _bytes(LONGEST_BROKER)
        )
        amendment = _record(3 * NUMBER, _list(MOST_CHANGES_AT_ONCE, change))
        outcomes = _list(members, _record(6 * NUMBER, _list(4)))
        memory = _list(MOST_MEMORY_VECTORS, _bytes(LONGEST_MEMORY_NAME) + vector)
        names = sum(_bytes(len(name)) for name in RoundState.__struct_fields__)
        state = _record(names, 7 * NUMBER, 3 * HASH, 4 * vector, memory, _list(MOST_MOMENTS, HASH))
        chain_state = _record(
            2 * NUMBER,
            _list(validators, _record(4 * NUMBER)),
            _list(members, _record(2 * NUMBER)),
            _list(MOST_AMENDMENTS),
        )
        self.block = _record(
            3 * NUMBER + 3 * HASH,
            max(_list(members, _signed(header)), _list(validators, _signed(attestation))),
            _list(validators, _signed(amendment)),
            _record(outcomes, state),
            chain_state,
            _bytes(512 + 64 * members + 96 * MOST_CHANGES_AT_ONCE),
        )
        votes = _list(validators, _signed(DIGEST))
        claim = _record(NUMBER, _bytes(DIGEST))
        self.certified = _record(self.block, votes)
        self._proofs = {
            Kind.PRE_PREPARE: _record(_bytes(self.block), _list(validators, _signed(claim)), votes),
            Kind.VIEW_CHANGE: _record(_bytes(self.block), votes),
        }
        self.message = max(LEAST_MESSAGE_LIMIT, _signed(DIGEST, self._proofs[Kind.PRE_PREPARE]))
        marks = _list(HEADERS_PER_DEVICE * members, _bytes(MARK_BYTES))
        self._bodies = {
            Kind.PRE_PREPARE: DIGEST,
            Kind.PREPARE: DIGEST,
            Kind.COMMIT: DIGEST,
            Kind.VIEW_CHANGE: claim,
            Kind.UPDATE: header,
            Kind.LATE_UPDATE: header,
            Kind.ATTESTATION: attestation,
            Kind.APPROVAL: amendment,
            Kind.RECEIPT: _record(NUMBER, _bytes(header)),
            Kind.STATUS: _record(4 * NUMBER, marks, _list(MOST_VALIDATORS)),
            Kind.BLOCKS_WANTED: _record(NUMBER),
            Kind.BLOCK: self.message,
            Kind.HOLDING: _signed(header),
        }

    def admit(self, kind: Kind, body: int, proof: int) -> bool:
        return body <= self._bodies[kind] and proof <= self._proofs.get(kind, 0)
