"""Its blocks. They had no single encoding, and held each reason as an English sentence."""

import re
from collections.abc import Sequence

from msgspec import Struct, structs

from fedquorum.config.rules import Parts
from fedquorum.protocol import records
from fedquorum.protocol.encoding import Figure, Hash, Natural, Record
from fedquorum.protocol.messages import Signed
from fedquorum.protocol.reasons import Reason, in_words
from fedquorum.protocol.records import Figures, Standing

SENTENCES = {
    Reason.NONE: "",
    Reason.UNINVITED: "It was not invited.",
    Reason.MISSING: "No valid update of its own came in time.",
    Reason.NO_SEAT: "Devices ranked ahead of it took every seat ({seated}).",
    Reason.NO_WEIGHT: "The weighting {weighting} gave it no weight.",
    Reason.OWN_SELECTION: "The selection {selection} left it out.",
    Reason.FAR_FROM_OTHERS: "Multi-Krum keeps the {seated} updates that lie closest to others.",
    Reason.COPIED: "Its update is empty, noise, or a copy of an earlier one.",
    Reason.HARMFUL: "Its update's value is far below zero.",
    Reason.DISRUPTIVE: "Its update pulls hard towards wrong answers.",
    Reason.ON_PROBATION: "It is on probation after several harmful updates.",
    Reason.IN_DEBT: "Its credit is below zero.",
}
_ANY_SENTENCE = re.compile(
    "|".join(
        f"({re.sub(r'{.*}', '.*', re.sub(r'[.()]', '.', text))})" for text in SENTENCES.values()
    )
)


class Attestation(Record, frozen=True):
    seal: Hash
    figures: Figures


class Outcome(Record, frozen=True):
    standing: Standing
    reason: str
    criteria: tuple[Natural, Natural, Natural, Natural]
    score: Natural
    shapley: Figure
    weight: Natural
    scale: Natural


class RoundState(Struct, frozen=True, forbid_unknown_fields=True):
    round: Natural
    model: Hash
    previous_model: Hash | None
    invited: tuple[Natural, ...]
    ages: tuple[Natural, ...]
    compute_shares: tuple[Natural, ...]
    bandwidth_shares: tuple[Natural, ...]
    memory: dict[str, tuple[Figure, ...]]
    barren_rounds: Natural


class Settlement(Record, frozen=True):
    outcomes: tuple[Outcome, ...]
    following: RoundState


class Block(Record, frozen=True):
    height: Natural
    parent: Hash
    proposer: Natural
    messages: tuple[Signed, ...]
    settlement: Settlement | None
    transaction: bytes
    evm_hash: Hash
    state_root: Hash


class Certified(Record, frozen=True):
    block: Block
    commits: tuple[Signed, ...]


def with_codes(settlement: Settlement) -> records.Settlement:
    """A sentence that no rule wrote gets no code. `with_sentences` lets an audit find it."""
    outcomes = []
    for outcome in settlement.outcomes:
        match = _ANY_SENTENCE.fullmatch(outcome.reason)
        code = list(SENTENCES)[match.lastindex - 1] if match and match.lastindex else Reason.NONE
        outcomes.append(records.Outcome(outcome.standing, code, *structs.astuple(outcome)[2:]))
    return records.Settlement(
        tuple(outcomes), records.RoundState(**structs.asdict(settlement.following))
    )


def with_sentences(settlement: records.Settlement, parts: Parts) -> Settlement:
    sentences: Sequence[str] = in_words(settlement.reasons, parts, SENTENCES)
    outcomes = tuple(
        Outcome(outcome.standing, sentence, *structs.astuple(outcome)[2:])
        for outcome, sentence in zip(settlement.outcomes, sentences, strict=True)
    )
    state = (getattr(settlement.following, name) for name in RoundState.__struct_fields__)
    return Settlement(outcomes, RoundState(*state))
