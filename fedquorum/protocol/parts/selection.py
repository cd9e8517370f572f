"""Whose updates are used. A rule returns the devices that it leaves out, each with its reason."""

from collections.abc import Callable, Sequence
from statistics import median_high

from fedquorum.protocol.parts.reputation import clarity, gains
from fedquorum.protocol.parts.tally import ByDevice, Part, Refusal, Tally, portion, resolved
from fedquorum.scoring.fixed import ONE, lower_median, to_fixed

Refusals = dict[int, Refusal]
Selection = Callable[[Tally], Refusals]

TOLERATED_HARM = 7 * ONE // 10
TOLERATED_DEBT = ONE // 200
# In medians of the round.
TOLERATED_DISRUPTION = 4.0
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
    disruptions = {device: tally.figures["disruption"][device] for device in original}
    middles = lower_median(disruptions.values()) + median_high(disruptions.values())
    most = portion(TOLERATED_DISRUPTION / 2, max(middles, 0))
    offences = {device: DISRUPTIVE for device in original if disruptions[device] > most}
    if clarity(original):
        offences |= {device: HARMFUL for device, gain in original.items() if gain < -TOLERATED_HARM}
    return offences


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
    "gate": Part(gate, figures=("copy", "disruption"), needs=("valuation", "reputation")),
    "multi-krum": Part(multi_krum, figures=("krum",)),
}
