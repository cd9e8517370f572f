"""What the nodes' own logs add: proofs of double signing, and how far the run had come."""

from dataclasses import dataclass

from fedquorum.audit.findings import Offence, checking
from fedquorum.chain.blocks import round_of
from fedquorum.chain.spec import ChainSpec
from fedquorum.errors import RuleError
from fedquorum.node.events import Committed, EventReader, Evidence
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.encoding import decode
from fedquorum.protocol.messages import VOTES, Kind, Signed
from fedquorum.protocol.records import Attestation

# An honest member signs many different receipts and statuses at one height.
SIGNED_ONCE = {*VOTES, Kind.UPDATE, Kind.ATTESTATION}


@dataclass(frozen=True)
class Logged:
    height: int
    """The highest block that any node says it committed."""
    evidence: list[tuple[str, Evidence]]
    """Each with its file."""


def read_logs(run: RunFolder) -> Logged:
    height, evidence = 0, []
    for folder in run.nodes():
        for event in EventReader(folder.events).read():
            if isinstance(event, Committed):
                height = max(height, event.height)
            elif isinstance(event, Evidence):
                evidence.append((str(folder.events), event))
    return Logged(height, evidence)


def proven_offences(spec: ChainSpec, logged: Logged) -> tuple[Offence, ...]:
    """An accusation that proves nothing is a fault of the log that holds it."""
    offences = []
    for file, evidence in logged.evidence:
        with checking("evidence", evidence.round, copy=file):
            offences.append(_prove(spec, evidence))
    return tuple(dict.fromkeys(offences))


def _prove(spec: ChainSpec, evidence: Evidence) -> Offence:
    try:
        first, second = (decode(bytes.fromhex(text), Signed) for text in evidence.messages)
    except ValueError:
        raise RuleError("its messages are not hexadecimal") from None
    for message in (first, second):
        spec.check_signers([message.bare()], first.kind, first.height, first.view)
    kind = first.kind.name.lower()
    if not (first.sender == second.sender == evidence.offender and kind == evidence.kind):
        raise RuleError("its messages are not of the member and kind that it names")
    if first.kind not in SIGNED_ONCE or first.body == second.body:
        raise RuleError("its messages do not conflict")
    # A validator that was upgraded in the middle of a round attests once under each protocol.
    if spec.genesis.protocol == 1 and _is_attestation(first) != _is_attestation(second):
        raise RuleError("its messages are of different protocols")
    return Offence(spec.name(first.sender), kind, round_of(first.height))


def _is_attestation(message: Signed) -> bool:
    try:
        return bool(decode(message.body, Attestation))
    except RuleError:
        return False
