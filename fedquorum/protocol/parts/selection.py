"""Whose updates are used. A rule returns the devices that it leaves out, each with its reason."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from statistics import median_high

from fedquorum.protocol.parts.reputation import clarity, gains
from fedquorum.protocol.parts.tally import ByDevice, Part, Refusal, Tally, portion, resolved
from fedquorum.protocol.reasons import Reason
from fedquorum.scoring.fixed import ONE, lower_median, to_fixed

Refusals = dict[int, Refusal]
Selection = Callable[[Tally], Refusals]

COPIED = Refusal(Reason.COPIED, distrusted=True)
HARMFUL = Refusal(Reason.HARMFUL, distrusted=True)
DISRUPTIVE = Refusal(Reason.DISRUPTIVE, distrusted=True)
ON_PROBATION = Refusal(Reason.ON_PROBATION, distrusted=True)
IN_DEBT = Refusal(Reason.IN_DEBT, distrusted=True)


def top(tally: Tally) -> Refusals:
    return _fill_seats(tally, sorted(tally.sealed, key=lambda device: -tally.scores[device]))


def gate(tally: Tally) -> Refusals:
    """Refuse copies, harmful updates and devices with a bad record; seat the rest by score."""
    original, offences, constants = gains(tally), tally.recall("offences"), tally.constants
    refusals = {device: COPIED for device in tally.sealed if device not in original}
    refusals |= _offences(tally, original)
    for device in original:
        offences[device] = offences[device] * constants.offences_retained // ONE
        if device in refusals:
            offences[device] += ONE
        elif offences[device] >= ONE:
            refusals[device] = ON_PROBATION
        elif tally.reputations[device] < -constants.tolerated_debt:
            refusals[device] = IN_DEBT
    return refusals | _fill_seats(tally, _by_turn(tally, refusals))


def _by_turn(tally: Tally, refusals: Refusals) -> list[int]:
    overdue = tally.constants.overdue_age
    return sorted(
        (device for device in tally.sealed if device not in refusals),
        key=lambda device: (tally.ages[device] < overdue, -tally.scores[device]),
    )


def _offences(tally: Tally, original: ByDevice) -> Refusals:
    if not original:
        return {}
    confusions, constants = tally.figures["confusion"], tally.constants
    confused = _in_medians(
        {each: max(confusions[each], constants.chance_confusion) for each in original}
    )
    stretched = _in_medians({each: max(tally.figures["stretch"][each], 1) for each in original})
    typical_gain = max(0, median_high(original.values()))

    def is_disruptive(device: int) -> bool:
        if confused[device] * stretched[device] * ONE <= constants.tolerated_disruption:
            return False
        lead = original[device] - typical_gain
        if stretched[device] * ONE > constants.stark_stretch:
            return lead <= constants.clear_lead
        return confusions[device] > constants.stark_confusion and lead <= 0

    offences = dict.fromkeys(filter(is_disruptive, original), DISRUPTIVE)
    if clarity(original, constants):
        offences |= {
            device: HARMFUL for device, gain in original.items() if gain < -constants.tolerated_harm
        }
    return offences


def _in_medians(values: ByDevice) -> dict[int, Fraction]:
    """Against the mean of the two middle values, so that neither of two devices stands out."""
    middles = lower_median(values.values() or [1]) + median_high(values.values() or [1])
    return {device: Fraction(2 * value, middles) for device, value in values.items()}


def screen(tally: Tally) -> Refusals:
    """Refuse only on evidence that honest data does not give, and hold no grudge."""
    figures, constants = tally.figures, tally.constants
    original = [device for device in tally.sealed if figures["copy"][device] <= 0]
    stretched = _in_medians({each: max(figures["stretch"][each], 1) for each in original})
    refusals = {device: COPIED for device in tally.sealed if device not in stretched}
    for device in original:
        is_long = stretched[device] * ONE > constants.tolerated_stretch
        if figures["inversion"][device] > constants.tolerated_inversion:
            refusals[device] = Refusal(Reason.WRONG_LABELS, distrusted=True)
        elif is_long and figures["harm"][device] > constants.tolerated_rise:
            refusals[device] = Refusal(Reason.LONG_AND_HARMFUL, distrusted=True)
        elif figures["trigger"][device] > to_fixed(tally.rules.trigger_limit):
            refusals[device] = Refusal(Reason.TRIGGER, distrusted=True)
    return refusals | _fill_seats(tally, _by_turn(tally, refusals))


def multi_krum(tally: Tally) -> Refusals:
    queue = sorted(tally.sealed, key=tally.figures["krum"].__getitem__)
    kept = len(queue) - to_fixed(tally.rules.assumed_attackers) * len(queue) // ONE
    return dict.fromkeys(queue[kept:], Refusal(Reason.FAR_FROM_OTHERS, distrusted=True))


def _fill_seats(tally: Tally, queue: Sequence[int]) -> Refusals:
    seats = max(1, portion(resolved(tally.rules.seats), len(tally.sealed)))
    return dict.fromkeys(queue[seats:], Refusal(Reason.NO_SEAT))


SELECTIONS: dict[str, Part[Selection]] = {
    "all": Part(lambda tally: {}),
    "top": Part(top),
    "screen": Part(screen, figures=("copy", "stretch", "harm", "inversion", "trigger")),
    "gate": Part(gate, figures=("copy", "stretch", "confusion"), needs=("valuation", "reputation")),
    "multi-krum": Part(multi_krum, figures=("krum",)),
}
