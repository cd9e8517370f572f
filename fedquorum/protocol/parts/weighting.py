"""How much each selected update counts. Weights are in proportion to a rule's claims."""

from collections.abc import Callable

from fedquorum.protocol.constants import Constants
from fedquorum.protocol.parts.reputation import merits
from fedquorum.protocol.parts.tally import ByDevice, Part, Tally, ceiling, divide, min_max
from fedquorum.scoring.fixed import ONE, to_fixed

Weighting = Callable[[Tally], ByDevice]


def by_samples(tally: Tally) -> ByDevice:
    return {device: tally.members[device].samples for device in tally.selected}


def by_capped_samples(tally: Tally) -> ByDevice:
    return {device: tally.criteria[device].samples for device in tally.selected}


def size_factor(samples: int, usual: int, constants: Constants) -> int:
    """ONE for the usual number of samples. Were it flatter, splitting one's data would pay."""
    return constants.equal_part + (ONE - constants.equal_part) * samples // max(1, usual)


def by_merit(tally: Tally) -> ByDevice:
    """Merit times size. An update of under half the usual length counts in proportion."""
    merit, norms = merits(tally), tally.figures["norm"]
    usual = ceiling((each.samples for each in tally.criteria.values()), 1)
    enough = max(1, ceiling(norms.values(), 1 / 2))
    return {
        device: merit[device]
        * size_factor(tally.criteria[device].samples, usual, tally.constants)
        * max(0, min(enough, norms[device]))
        for device in tally.selected
    }


def by_score(tally: Tally) -> ByDevice:
    return divide({device: tally.scores[device] for device in tally.selected})


def by_reputation(tally: Tally) -> ByDevice:
    """A reputation below zero counts as zero, and if all do, the weights are equal."""
    return divide({device: max(tally.reputations[device], 0) for device in tally.selected})


def by_importance(tally: Tally) -> ByDevice:
    """Reputation over the probability of being invited, where the invitation keeps one."""
    probabilities = tally.memory.get("probability") or [ONE] * len(tally.members)
    return {
        device: claim * ONE // max(probabilities[device], 1)
        for device, claim in by_reputation(tally).items()
    }


def by_value(tally: Tally) -> ByDevice:
    return min_max({device: tally.values[device] for device in tally.selected})


def by_grade(tally: Tally) -> ByDevice:
    return divide({device: tally.members[device].grade for device in tally.selected})


def fused(tally: Tally) -> ByDevice:
    values, grades = divide(by_value(tally)), by_grade(tally)
    part = to_fixed(tally.rules.value_weight)
    return {device: part * values[device] + (ONE - part) * grades[device] for device in values}


WEIGHTINGS: dict[str, Part[Weighting]] = {
    "equal": Part(lambda tally: dict.fromkeys(tally.selected, 1)),
    "samples": Part(by_samples),
    "capped-samples": Part(by_capped_samples),
    "merit": Part(by_merit, figures=("merit", "norm")),
    "score": Part(by_score),
    "reputation": Part(by_reputation, needs=("reputation",)),
    "importance": Part(by_importance, needs=("reputation",)),
    "value": Part(by_value, needs=("valuation",)),
    "grade": Part(by_grade, needs=("grades",)),
    "fused": Part(fused, needs=("valuation", "grades")),
}
