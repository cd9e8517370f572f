"""Who is asked to train. A rule is handed the coming round, and returns `rules.invited` devices."""

from collections.abc import Callable, Iterable
from decimal import ROUND_HALF_EVEN, Context, Decimal, localcontext
from fractions import Fraction

from fedquorum.protocol.parts.tally import Part, Tally, resolved
from fedquorum.scoring.allocation import with_ceiling
from fedquorum.scoring.fixed import ONE, apportion, to_fixed

Invitation = Callable[[Tally], list[int]]


def at_random(tally: Tally) -> list[int]:
    return _shuffled(tally, tally.present)[: resolved(tally.rules.invited)]


def by_tiers(tally: Tally) -> list[int]:
    """Sort devices by grade into three tiers, and sample the better tiers more."""
    graded = sorted(tally.present, key=lambda device: -tally.members[device].grade)
    low, middle, _ = apportion([to_fixed(size) for size in tally.rules.tiers], len(graded))
    tiers = (graded[:low], graded[low : low + middle], graded[low + middle :])
    # Sainte-Laguë's method, except that every tier gets a seat before any gets a second.
    seats = [
        (taken == 0, Fraction(rate * len(tier), 2 * taken + 1), device)
        for rate, tier in zip(tally.constants.tier_rates, tiers, strict=True)
        for taken, device in enumerate(_shuffled(tally, tier))
    ]
    seats.sort(key=lambda seat: seat[:2], reverse=True)
    return [device for _, _, device in seats[: resolved(tally.rules.invited)]]


def by_softmax(tally: Tally) -> list[int]:
    """Draw without replacement by softmax(reputation): add Gumbel noise, and take the largest."""
    # Unlike a float's logarithm, a decimal's is rounded alike on every platform.
    with localcontext(Context(prec=12, rounding=ROUND_HALF_EVEN)):
        uniforms = (
            Decimal(1 + tally.lot("invitation", device) % (ONE - 1)) / ONE
            for device in range(len(tally.members))
        )
        keys = [
            (-uniform.ln()).ln() - Decimal(reputation) / ONE
            for uniform, reputation in zip(uniforms, tally.reputations, strict=True)
        ]
    return sorted(tally.present, key=keys.__getitem__)[: resolved(tally.rules.invited)]


def by_importance(tally: Tally) -> list[int]:
    """Invite each device with a probability in proportion to its reputation, but at most 1."""
    claims = [max(tally.reputations[device], 1) for device in tally.present]
    seats = min(resolved(tally.rules.invited), len(claims))
    probabilities = dict(zip(tally.present, with_ceiling(claims, seats * ONE, ONE), strict=True))
    tally.memory["probability"] = [probabilities.get(member.id, 0) for member in tally.members]
    # Systematic sampling: lay the probabilities end to end, and pick at steps of ONE.
    invited, position = [], tally.lot("invitation offset") % ONE
    for device in _shuffled(tally, tally.present):
        position += probabilities[device]
        if position >= ONE:
            position -= ONE
            invited.append(device)
    return invited


def _shuffled(tally: Tally, devices: Iterable[int]) -> list[int]:
    return sorted(devices, key=lambda device: tally.lot("invitation", device))


INVITATIONS: dict[str, Part[Invitation]] = {
    "random": Part(at_random),
    "tiers": Part(by_tiers, needs=("grades",)),
    "softmax": Part(by_softmax, needs=("reputation",)),
    "importance": Part(by_importance, needs=("reputation",)),
}
