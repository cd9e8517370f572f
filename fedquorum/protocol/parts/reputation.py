"""How values add up over rounds. A rule returns a number for every member.

A device without a sealed update keeps its number. Before the first round, a rule is called with
no update at all, and so gives the numbers that everybody starts with.
"""

from collections.abc import Callable
from statistics import median_high

from fedquorum.protocol.constants import Constants
from fedquorum.protocol.parts.tally import ByDevice, Part, Tally, min_max, resolved, saturate
from fedquorum.scoring.fixed import ONE, apportion, to_fixed

Reputation = Callable[[Tally], list[int]]


def gains(tally: Tally) -> ByDevice:
    """The values of the updates that are no copies, scaled to be about 1 at best at any size."""
    return {
        device: 2 * len(tally.sealed) * value
        for device, value in tally.values.items()
        if tally.figures["copy"][device] <= 0
    }


def clarity(gained: ByDevice, constants: Constants) -> int:
    """How much a round's gains say: nothing once most updates have little left to gain."""
    return max(0, median_high(gained.values() or [0]) - constants.chance_gain)


def credit(tally: Tally) -> list[int]:
    """The sum of the gains, each times its round's clarity.

    Near convergence, honest gains scatter around zero or below it. Without the clarity they would
    use up an honest device's credit, and pay off an attacker's debt.
    """
    credits, gained = tally.recall("credit"), gains(tally)
    evidence = clarity(gained, tally.constants)
    for device, gain in gained.items():
        held, earned = credits[device], gain * evidence // ONE
        if held < 0:
            held = min(0, held + tally.constants.forgiven_debt)
        elif held > 0 > earned:
            earned //= tally.constants.loss_divisor
        credits[device] = saturate(held + earned)
    return credits


def merits(tally: Tally) -> ByDevice:
    least, most = tally.constants.least_merit, tally.constants.most_merit
    return {d: max(least, min(most, tally.figures["merit"][d])) for d in tally.sealed}


def merit(tally: Tally) -> list[int]:
    """The attested merits, from which validators start in the next round."""
    held = tally.recall("merit", ONE)
    for device, value in merits(tally).items():
        held[device] = value
    return held


def total(tally: Tally) -> list[int]:
    totals = tally.recall("total")
    for device, value in tally.values.items():
        totals[device] = saturate(totals[device] + value)
    return totals


def average(tally: Tally) -> list[int]:
    """S-FedAvg's relevance: a moving average of the values."""
    return _blend(tally, tally.recall("average", ONE // len(tally.members)), tally.values)


def scaled_average(tally: Tally) -> list[int]:
    """AFedSV's surrogate value: a moving average of the min-max scaled values."""
    return _blend(tally, tally.recall("scaled average", ONE // 2), min_max(tally.values))


def contribution(tally: Tally) -> list[int]:
    """ShapFed's g: a moving average that starts at a device's first value. Its trainer reads it."""
    contributions, valued = tally.recall("contribution", ONE), tally.recall("valued")
    values = {device: max(0, min(ONE, value)) for device, value in tally.values.items()}
    for device, value in values.items():
        if not valued[device]:
            contributions[device], valued[device] = value, 1
    return _blend(tally, contributions, values)


def normalised_average(tally: Tally) -> list[int]:
    """CGSV's r: a moving average with a floor, whose sum stays. `aggregate_cosine` reads it."""
    reputations = tally.recall("reputation", ONE // len(tally.members))
    held = saturate(sum(reputations[device] for device in tally.sealed))
    _blend(tally, reputations, tally.values)
    least = tally.constants.least_cosine_reputation
    claims = [max(reputations[device], least) for device in tally.sealed]
    for device, part in zip(tally.sealed, apportion(claims, held), strict=True):
        reputations[device] = part
    return reputations


def _blend(tally: Tally, averages: list[int], values: ByDevice) -> list[int]:
    kept = to_fixed(resolved(tally.rules.retention))
    for device, value in values.items():
        averages[device] = (kept * averages[device] + (ONE - kept) * value) // ONE
    return averages


REPUTATIONS: dict[str, Part[Reputation]] = {
    "none": Part(lambda tally: [0] * len(tally.members)),
    "merit": Part(merit, figures=("merit",)),
    "credit": Part(credit, figures=("copy",), needs=("valuation",)),
    "total": Part(total, needs=("valuation",)),
    "average": Part(average, needs=("valuation",)),
    "scaled-average": Part(scaled_average, needs=("valuation",)),
    "contribution": Part(contribution, needs=("valuation",)),
    "normalised-average": Part(normalised_average, needs=("valuation",)),
}
