"""Why an update got its weight or was left out, and what would change that, in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.parts.tally import ceiling
from fedquorum.protocol.parts.weighting import size_factor
from fedquorum.protocol.reasons import Reason
from fedquorum.protocol.records import Figures, Outcome
from fedquorum.scoring.fixed import ONE

# A factor nearer to 1 than this is called usual.
NOTICEABLE = 0.02

REMEDIES = {
    Reason.UNINVITED: "Invitations are drawn anew in each round.",
    Reason.MISSING: "It counts again once its update arrives before the deadline.",
    Reason.NO_SEAT: "A higher score would win it a seat.",
    Reason.COPIED: "An update that is trained on its own data will count.",
    Reason.WRONG_LABELS: "Check that its labels are coded as the other members' are.",
    Reason.LONG_AND_HARMFUL: "Check its labels, its units and its training settings.",
    Reason.TRIGGER: "Check its inputs for a mark or an artefact. If that belongs to its data, the "
    "validation data needs samples with it.",
    Reason.NOT_FINITE: "Check its data for extreme values, or lower the learning rate.",
}


class Sentences:
    """For one round. `figures` are the medians, for the `sealed` devices."""

    def __init__(
        self, genesis: Genesis, outcomes: Sequence[Outcome], sealed: Sequence[int], figures: Figures
    ) -> None:
        self._genesis, self._outcomes = genesis, outcomes
        self._places = {device: place for place, device in enumerate(sealed)}
        self._figures = figures
        self._usual = {
            name: median([value for value in figures[name] if value > 0] or [1]) / ONE
            for name in ("norm", "stretch")
            if name in figures
        }
        self._usual_samples = ceiling((each.criteria[1] for each in outcomes), 1) or 1
        self._counted = sum(each.weight > 0 for each in outcomes)

    def of(self, device: int) -> tuple[str, ...]:
        outcome, place = self._outcomes[device], self._places.get(device)
        own = {} if place is None else {k: each[place] / ONE for k, each in self._figures.items()}
        if outcome.weight:
            return tuple(self._weighted(device, own))
        return tuple(
            filter(None, [self._evidence(outcome.reason, own), REMEDIES.get(outcome.reason)])
        )

    def _evidence(self, reason: Reason, own: Mapping[str, float]) -> str:
        rules, constants, get = self._genesis.rules, self._genesis.constants, own.get
        if reason == Reason.WRONG_LABELS:
            limit = constants.tolerated_inversion / ONE
            return f"Its inversion is {get('inversion', 0):.2f}, and the limit is {limit:g}."
        if reason == Reason.LONG_AND_HARMFUL:
            stretch = get("stretch", 0) / self._usual.get("stretch", 1)
            longest, rise = constants.tolerated_stretch / ONE, constants.tolerated_rise / ONE
            return (
                f"It is {stretch:.1f} times as long as usual, and alone it raises the loss by "
                f"{get('harm', 0):.0%}. It would count below {longest:g} times, or {rise:.0%}."
            )
        if reason == Reason.TRIGGER:
            response, limit = get("trigger", 0), rules.trigger_limit
            return f"That response is {response:.1f} times the usual, and the limit is {limit:g}."
        return ""

    def _weighted(self, device: int, own: Mapping[str, float]) -> Iterator[str]:
        genesis, outcome = self._genesis, self._outcomes[device]
        yield (
            f"Its update made {outcome.weight / ONE:.1%} of this round's change; "
            f"an equal part would be {1 / self._counted:.1%}."
        )
        if genesis.parts.weighting != "merit" or not {"merit", "norm"} <= own.keys():
            return
        samples, capped = genesis.members[device].samples, outcome.criteria[1]
        size = size_factor(capped, self._usual_samples, genesis.constants) / ONE
        yield (
            f"Its {samples:,} samples, against the usual {self._usual_samples:,}, count {size:.2f} "
            + ("times, and more would add nothing." if capped < samples else "times.")
        )
        yield f"Its merit counts {own['merit']:.2f} times: " + _merit_in_words(own["merit"])
        if (length := own["norm"] / self._usual["norm"]) < 1 / 2:
            yield f"It has {length:.0%} of the usual length; from 50% on it would count in full."


def _merit_in_words(merit: float) -> str:
    if abs(merit - 1) < NOTICEABLE:
        return "its recent updates lowered the validation loss about as much as the others' did."
    if merit > 1:
        return "its recent updates lowered the validation loss more than the others' did."
    return (
        "its recent updates lowered the validation loss less than the others' did, worked against "
        "the validation labels, or were left out. Fewer wrong labels, or samples of a kind that "
        "the others lack, would raise it."
    )
