"""How compute and bandwidth are shared. A rule returns claims; whom it omits keeps its share."""

from collections.abc import Callable, Sequence

from fedquorum.config.rules import Rules
from fedquorum.protocol.parts.tally import ByDevice, Part, Tally
from fedquorum.scoring.allocation import with_floor
from fedquorum.scoring.fixed import ONE, to_fixed

Allocation = Callable[[Tally], ByDevice]


def reallocate(shares: Sequence[int], claims: ByDevice, rules: Rules) -> tuple[int, ...]:
    """Divide anew what the claimants hold together. Nobody falls below the least share."""
    floor = to_fixed(rules.share_floor) // len(shares)
    result = with_floor(shares, ONE, floor)
    if any(claims.values()):
        held = sum(result[device] for device in claims)
        parts = with_floor(list(claims.values()), held, floor)
        for device, part in zip(claims, parts, strict=True):
            result[device] = part
    return tuple(result)


def by_score(tally: Tally) -> ByDevice:
    """A device whose update is missing or distrusted claims nothing."""
    distrusted = {device for device, refusal in tally.refusals.items() if refusal.distrusted}
    return {
        device: 0 if device in distrusted else tally.scores.get(device, 0)
        for device in tally.invited
    }


def by_samples(tally: Tally) -> ByDevice:
    return {device: member.samples for device, member in enumerate(tally.members)}


ALLOCATIONS: dict[str, Part[Allocation]] = {
    "equal": Part(lambda tally: dict.fromkeys(range(len(tally.members)), 1)),
    "score": Part(by_score),
    "samples": Part(by_samples),
}
