"""Whose updates are used. A rule returns the devices that it leaves out, each with its reason."""

from collections.abc import Callable, Sequence

from fedquorum.protocol.parts.reputation import gains
from fedquorum.protocol.parts.tally import Part, Refusal, Tally, portion, resolved
from fedquorum.scoring.fixed import ONE, lower_median, to_fixed

Refusals = dict[int, Refusal]
Selection = Callable[[Tally], Refusals]

# How far a gain may fall below zero, or below the median gain where that is negative.
TOLERATED_HARM = 15 * ONE // 100
# The age of a device that was left out twice running.
OVERDUE_AGE = 3

COPIED = Refusal("Its update is a near copy of an earlier one.", distrusted=True)
HARMFUL = Refusal("Its update's value is too far below zero and the median.", distrusted=True)
UNPROVEN = Refusal("Its credit is under a tenth of the median.", distrusted=True)


def top(tally: Tally) -> Refusals:
    return _fill_seats(tally, sorted(tally.sealed, key=lambda device: -tally.scores[device]))


def gate(tally: Tally) -> Refusals:
    """Refuse copies, harmful updates and devices without credit; seat the rest by score."""
    original = gains(tally)
    refusals = {device: COPIED for device in tally.sealed if device not in original}
    if not original:
        return refusals
    least_gain = min(lower_median(original.values()), 0) - TOLERATED_HARM
    least_credit = max(lower_median(tally.reputations[device] for device in original), 0) // 10
    for device, gain in original.items():
        if gain <= least_gain:
            refusals[device] = HARMFUL
        elif max(tally.reputations[device], 0) < least_credit:
            refusals[device] = UNPROVEN
    queue = sorted(
        (device for device in original if device not in refusals),
        key=lambda device: (tally.ages[device] < OVERDUE_AGE, -tally.scores[device]),
    )
    return refusals | _fill_seats(tally, queue)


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
    "gate": Part(gate, figures=("copy",), needs=("valuation", "reputation")),
    "multi-krum": Part(multi_krum, figures=("krum",)),
}
