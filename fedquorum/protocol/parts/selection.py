"""Whose updates are used. A rule returns the devices that it leaves out, each with its reason."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from statistics import median_high

from fedquorum.protocol.parts.reputation import clarity, gains
from fedquorum.protocol.parts.tally import ByDevice, Part, Refusal, Tally, portion, resolved
from fedquorum.scoring.fixed import ONE, lower_median, to_fixed

Refusals = dict[int, Refusal]
Selection = Callable[[Tally], Refusals]

TOLERATED_HARM = 7 * ONE // 10
TOLERATED_DEBT = ONE // 200
# An update is disruptive if its confusion and its stretch, each in medians of the round, have a
# large product. A small, skewed shard can give that too, but neither factor is then stark.
TOLERATED_DISRUPTION = 4
STARK_STRETCH = Fraction(9, 4)
STARK_CONFUSION = 5 * ONE // 4
CHANCE_CONFUSION = ONE // 5
# So can the only holder of a class, and the more so the longer it is left out. But it gains more
# than the median update. A stark stretch can lead by chance, so it takes this much to excuse one.
CLEAR_LEAD = 3 * ONE // 10
# One offence costs its round alone. A second one soon after starts a probation, which ends at
# most eight rounds after the last.
OFFENCES_RETAINED = 8 * ONE // 10
# The age of a device that was left out twice running.
OVERDUE_AGE = 3

COPIED = Refusal("Its update is empty, noise, or a copy of an earlier one.", distrusted=True)
HARMFUL = Refusal("Its update's value is far below zero.", distrusted=True)
DISRUPTIVE = Refusal("Its update pulls hard towards wrong answers.", distrusted=True)
ON_PROBATION = Refusal("It is on probation after several harmful updates.", distrusted=True)
IN_DEBT = Refusal("Its credit is below zero.", distrusted=True)


def top(tally: Tally) -> Refusals:
    return _fill_seats(tally, sorted(tally.sealed, key=lambda device: -tally.scores[device]))


def gate(tally: Tally) -> Refusals:
    """Refuse copies, harmful updates and devices with a bad record; seat the rest by score."""
    original, offences = gains(tally), tally.recall("offences")
    refusals = {device: COPIED for device in tally.sealed if device not in original}
    refusals |= _offences(tally, original)
    for device in original:
        offences[device] = offences[device] * OFFENCES_RETAINED // ONE
        if device in refusals:
            offences[device] += ONE
        elif offences[device] >= ONE:
            refusals[device] = ON_PROBATION
        elif tally.reputations[device] < -TOLERATED_DEBT:
            refusals[device] = IN_DEBT
    queue = sorted(
        (device for device in original if device not in refusals),
        key=lambda device: (tally.ages[device] < OVERDUE_AGE, -tally.scores[device]),
    )
    return refusals | _fill_seats(tally, queue)


def _offences(tally: Tally, original: ByDevice) -> Refusals:
    if not original:
        return {}
    confusions = tally.figures["confusion"]
    confused = _in_medians({each: max(confusions[each], CHANCE_CONFUSION) for each in original})
    stretched = _in_medians({each: max(tally.figures["stretch"][each], 1) for each in original})
    typical_gain = max(0, median_high(original.values()))

    def is_disruptive(device: int) -> bool:
        if confused[device] * stretched[device] <= TOLERATED_DISRUPTION:
            return False
        lead = original[device] - typical_gain
        if stretched[device] > STARK_STRETCH:
            return lead <= CLEAR_LEAD
        return confusions[device] > STARK_CONFUSION and lead <= 0

    offences = dict.fromkeys(filter(is_disruptive, original), DISRUPTIVE)
    if clarity(original):
        offences |= {device: HARMFUL for device, gain in original.items() if gain < -TOLERATED_HARM}
    return offences


def _in_medians(values: ByDevice) -> dict[int, Fraction]:
    """Against the mean of the two middle values, so that neither of two devices stands out."""
    middles = lower_median(values.values()) + median_high(values.values())
    return {device: Fraction(2 * value, middles) for device, value in values.items()}


def multi_krum(tally: Tally) -> Refusals:
    queue = sorted(tally.sealed, key=tally.figures["krum"].__getitem__)
    kept = len(queue) - to_fixed(tally.rules.assumed_attackers) * len(queue) // ONE
    refusal = Refusal(f"Multi-Krum keeps the {kept} updates that lie closest to others.", True)
    return dict.fromkeys(queue[kept:], refusal)


def _fill_seats(tally: Tally, queue: Sequence[int]) -> Refusals:
    seats = max(1, portion(resolved(tally.rules.seats), len(tally.sealed)))
    refusal = Refusal(f"Devices ranked ahead of it took every seat ({seats}).")
    return dict.fromkeys(queue[seats:], refusal)


SELECTIONS: dict[str, Part[Selection]] = {
    "all": Part(lambda tally: {}),
    "top": Part(top),
    "gate": Part(gate, figures=("copy", "stretch", "confusion"), needs=("valuation", "reputation")),
    "multi-krum": Part(multi_krum, figures=("krum",)),
}
