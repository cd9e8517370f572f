"""What a round's members tell each other, and what the round decides.

Members are named by their ids, which also index the vectors. Fractions are integers out of `ONE`.
"""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct

from fedquorum.protocol.encoding import Figure, Hash, Natural, Record, decode, encode
from fedquorum.protocol.reasons import Reason
from fedquorum.scoring.fixed import LIMIT, ONE

MOST_MOMENTS = 2

Figures = dict[str, tuple[Figure, ...]]
"""Named measurements, each with one value for every sealed update, in member order."""


class Spending(Record, frozen=True):
    """A device's DP-SGD, as it declares it."""

    rate: Annotated[int, Meta(ge=1, le=ONE)]
    """The chance of each record to be in a step."""
    noise: Annotated[int, Meta(ge=ONE // 1000, le=LIMIT)]
    """Its deviation, in clipping norms."""
    steps: Natural
    """All that it has taken in this run, also for updates that were never sealed."""


class UpdateHeader(Record, frozen=True):
    round: Natural
    parent_model: Hash
    update: Hash
    size: Natural
    loss: Figure
    """The training loss, as the device reports it; 0 under a privacy budget."""
    spending: Spending | None = None

    @classmethod
    def of(cls, body: bytes) -> UpdateHeader:
        """One that was signed before an upgrade from format 1 is an array of five, and counts."""
        return decode(b"\x96" + body[1:] + encode(None) if body[:1] == b"\x95" else body, cls)


class Attestation(Record, frozen=True):
    seal: Hash
    """The digest of the seal block whose updates were measured."""
    figures: Figures
    overdue: tuple[Natural, ...] = ()
    """The devices that were alive and sent nothing, though this validator waited for them."""
    delivered: tuple[Natural, ...] = ()
    """The devices that are no longer waited for, and have since delivered a whole update."""
    active: tuple[Natural, ...] = ()
    """The validators that are passed over as leaders, and are heard again."""
    not_finite: tuple[Natural, ...] = ()
    """The devices whose updates give NaN or infinity, if the round `checks_updates`."""
    loss: Figure | None = None
    """The validation loss of the model that the round started from, if the run has a patience."""


class RoundState(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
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
    moments: Annotated[tuple[Hash, ...], Meta(max_length=MOST_MOMENTS)] = ()
    """The server optimiser's, each in a blob of the model's layout."""
    checks_updates: bool = False
    """Whether validators try each update on its own, as they do once a model was not finite."""
    best_round: Natural = 0
    best_loss: Figure | None = None
    """The lowest attested validation loss of a model so far, if the run has a patience."""
    stopped: bool = False
    """Whether the patience ran out in the round before this one."""
    momentum: Natural = 0
    """The momentum with which the last change was made, if validators tune one."""
    change: Hash | None = None
    """The compressed change that makes the model of the previous one, if updates are compressed."""

    @property
    def blobs(self) -> tuple[Hash, ...]:
        """Those that settling the round needs, besides its updates."""
        return self.model, *filter(None, [self.previous_model]), *self.moments


class Standing(IntEnum):
    UNINVITED = 0
    MISSING = 1
    LEFT_OUT = 2
    SELECTED = 3


class Outcome(Record, frozen=True):
    """What a round decided about one member."""

    standing: Standing
    reason: Reason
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

    @property
    def vetoed(self) -> bool:
        return Reason.VETOED in self.reasons

    @property
    def reasons(self) -> list[Reason]:
        return [outcome.reason for outcome in self.outcomes]
