"""How compute and bandwidth are shared. A rule returns claims; whom it omits keeps its share."""

from collections.abc import Callable, Sequence

from fedquorum.protocol.parts.tally import ByDevice, Part, Tally
from fedquorum.scoring.allocation import with_floor
from fedquorum.scoring.fixed import ONE, to_fixed

Allocation = Callable[[Tally], ByDevice]


def reallocate(shares: Sequence[int], claims: ByDevice, tally: Tally) -> tuple[int, ...]:
    """Divide anew what the claimants hold together. Nobody falls below the least share."""
    present = tally.present
    floor = to_fixed(tally.rules.share_floor) // len(present)
    result = dict(zip(present, with_floor([shares[d] for d in present], ONE, floor), strict=True))
    if any(claims.values()):
        held = sum(result[device] for device in claims)
        parts = with_floor(list(claims.values()), held, floor)
        for device, part in zip(claims, parts, strict=True):
            result[device] = part
    return tuple(result.get(member.id, 0) for member in tally.members)


def by_score(tally: Tally) -> ByDevice:
    """A device whose update is missing or distrusted claims nothing."""
    distrusted = {device for device, refusal in tally.refusals.items() if refusal.distrusted}
    return {
        device: 0 if device in distrusted else tally.scores.get(device, 0)
        for device in tally.invited
    }


def by_samples(tally: Tally) -> ByDevice:
    return {device: tally.members[device].samples for device in tally.present}


ALLOCATIONS: dict[str, Part[Allocation]] = {
    "equal": Part(lambda tally: dict.fromkeys(tally.present, 1)),
    "score": Part(by_score),
    "samples": Part(by_samples),
}
