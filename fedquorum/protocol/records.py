"""What a round's members tell each other, and what the round decides.

Devices are numbered by their place in the genesis. Fractions are integers out of `ONE`.
"""

from enum import IntEnum

from msgspec import Struct

from fedquorum.protocol.encoding import Figure, Hash, Natural, Record

Figures = dict[str, tuple[Figure, ...]]
"""Named measurements, each with one value for every sealed update, in member order."""


class UpdateHeader(Record, frozen=True):
    round: Natural
    parent_model: Hash
    update: Hash
    size: Natural
    loss: Figure
    """The training loss, as the device reports it."""


class Attestation(Record, frozen=True):
    seal: Hash
    """The digest of the seal block whose updates were measured."""
    figures: Figures


class RoundState(Struct, frozen=True, forbid_unknown_fields=True):
    """All that a round starts from. Its vectors have one entry for every member."""

    round: Natural
    model: Hash
    previous_model: Hash | None
    """The model before the last change, from which the last global update follows."""
    invited: tuple[Natural, ...]
    ages: tuple[Natural, ...]
    compute_shares: tuple[Natural, ...]
    bandwidth_shares: tuple[Natural, ...]
    memory: dict[str, tuple[Figure, ...]]
    """What the strategy's parts carry from round to round."""
    barren_rounds: Natural
    """How many rounds in a row have left the model as it was."""


class Standing(IntEnum):
    UNINVITED = 0
    MISSING = 1
    LEFT_OUT = 2
    SELECTED = 3


class Outcome(Record, frozen=True):
    """What a round decided about one member."""

    standing: Standing
    reason: str
    """The rule that left it out; empty if it was selected. Audits compare it: reword none."""
    criteria: tuple[Natural, Natural, Natural, Natural]
    """The capped inputs of its score: loss advantage, samples, compute share and age."""
    score: Natural
    shapley: Figure
    weight: Natural
    scale: Natural
    """The factor on its change of the parameters: below ONE when that was clipped."""


class Settlement(Record, frozen=True):
    outcomes: tuple[Outcome, ...]
    """One for every member."""
    following: RoundState
    """The next round's start, with the new model and shares."""
