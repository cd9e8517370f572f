"""How the devices with sealed updates are scored. Scores are in proportion to a rule's merits."""

from collections.abc import Callable, Sequence

from fedquorum.protocol.parts.reputation import merits
from fedquorum.protocol.parts.tally import (
    ByDevice,
    Criteria,
    Part,
    Tally,
    ceiling,
    portion,
    resolved,
    saturate,
)
from fedquorum.scoring.fixed import lower_median
from fedquorum.scoring.rankings import Rows, topsis, vikor, vikor_topsis
from fedquorum.scoring.topsis_vikor import closeness

Ranking = Callable[[Tally], ByDevice]


def capped_criteria(tally: Tally) -> dict[int, Criteria]:
    """The four criteria, capped because one huge value would reorder everybody else."""
    cap = resolved(tally.rules.cap)
    by_merit = tally.rules.loss == "merit" and "merit" in tally.figures
    columns = [list(merits(tally).values()) if by_merit else _loss_advantages(tally, cap)]
    for values in ([member.samples for member in tally.members], tally.compute_shares, tally.ages):
        largest = ceiling((values[device] for device in tally.sealed), cap)
        columns.append([min(values[device], largest) for device in tally.sealed])
    return dict(zip(tally.sealed, map(Criteria, *columns, strict=True), strict=True))


def _loss_advantages(tally: Tally, cap: float) -> list[int]:
    measured = tally.rules.loss == "measured" and "loss" in tally.figures
    losses = list((tally.figures["loss"] if measured else tally.reported_losses).values())
    # A loss of the user's own may be negative, so its bounds are distances from the median.
    median = lower_median(losses)
    lowest, highest = median - abs(median), median + portion(cap - 1, abs(median))
    losses = [max(lowest, min(highest, loss)) for loss in losses]
    worst = max(losses)
    return [saturate(worst - loss) for loss in losses]


def by_reputation(tally: Tally) -> ByDevice:
    return {device: max(tally.reputations[device], 0) for device in tally.sealed}


def _by_criteria(method: Callable[[Rows, Sequence[int]], list[int]]) -> Part[Ranking]:
    def rank(tally: Tally) -> ByDevice:
        merits = method(list(tally.criteria.values()), resolved(tally.rules.criteria_weights))
        return dict(zip(tally.criteria, merits, strict=True))

    return Part(rank, needs=("loss",))


RANKINGS: dict[str, Part[Ranking]] = {
    "equal": Part(lambda tally: dict.fromkeys(tally.sealed, 1)),
    "topsis-vikor": _by_criteria(closeness),
    "topsis": _by_criteria(topsis),
    "vikor": _by_criteria(vikor),
    "vikor-topsis": _by_criteria(vikor_topsis),
    "reputation": Part(by_reputation, needs=("reputation",)),
}
