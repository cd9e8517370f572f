"""From a round's attestations to its scores, weights and next shares.

All of it is integer arithmetic, so that every validator gets the same bits. With built-in parts it
cannot fail: a round in which no update earns weight is barren, and leaves the model as it was.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import Hash
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.parts.allocation import reallocate
from fedquorum.protocol.parts.ranking import capped_criteria
from fedquorum.protocol.parts.tally import ByDevice, Refusal, Tally, divide, saturate
from fedquorum.protocol.reasons import Reason
from fedquorum.protocol.records import (
    Figures,
    Outcome,
    RoundState,
    Settlement,
    Standing,
    UpdateHeader,
)
from fedquorum.protocol.strategy import Strategy
from fedquorum.scoring.fixed import ONE, lower_median

ABSENT = {Standing.UNINVITED: Reason.UNINVITED, Standing.MISSING: Reason.MISSING}


def check_figures(strategy: Strategy, figures: Figures, sealed_count: int) -> None:
    """Raise `RuleError` unless these are the strategy's figures, for every sealed update."""
    if figures.keys() != set(strategy.figures):
        expected = ", ".join(strategy.figures) or "none"
        raise RuleError(f"it does not hold exactly the strategy's figures ({expected})")
    for name, values in figures.items():
        if len(values) != sealed_count:
            raise RuleError(f"its {name} has {len(values)} values for {sealed_count} updates")


def medians(attestations: Sequence[Figures]) -> Figures:
    """The lower median of each value, over attestations that have passed `check_figures`."""
    return {
        name: tuple(map(lower_median, zip(*(each[name] for each in attestations), strict=True)))
        for name in sorted(attestations[0] if attestations else ())
    }


def far_off(attested: Mapping[int, Figures]) -> list[int]:
    """The validators whose figures no difference in data explains. This decides nothing."""

    def is_far(own: Figures, others: Sequence[Figures]) -> bool:
        # The order of arrival decides which of two updates is the copy.
        for name in own.keys() - {"copy"}:
            usual = max((abs(value) for each in others for value in each[name]), default=0)
            limit = (
                usual // 4 + ONE // 100
                if all(each == others[0] for each in others)
                else 20 * usual + ONE
            )
            if any(
                all(abs(value - each[name][place]) > limit for each in others)
                for place, value in enumerate(own[name])
            ):
                return True
        return False

    rest = {v: [each for other, each in attested.items() if other != v] for v in attested}
    return [v for v, others in rest.items() if len(others) > 1 and is_far(attested[v], others)]


def settle(
    genesis: Genesis,
    strategy: Strategy,
    state: RoundState,
    headers: Mapping[int, UpdateHeader],
    figures: Figures,
    unusable: Mapping[int, Reason] = {},
    amended: Genesis | None = None,
) -> Settlement:
    """Decide a round from its sealed headers and the medians, leaving the model as it was.

    No part sees the `unusable` updates. `amended` has the next round's members, if they change.
    """
    tally = _tally(genesis, state, headers, figures, unusable)
    scales = _decide(tally, strategy)
    invited = set(state.invited)
    outcomes = tuple(
        _outcome(tally, device, device in invited, scales.get(device, ONE))
        if device not in unusable
        else Outcome(Standing.LEFT_OUT, unusable[device], (0, 0, 0, 0), 0, 0, 0, ONE)
        for device in range(len(genesis.members))
    )

    claims = strategy.allocation(tally)
    coming = Tally(
        round=state.round + 1,
        seed=genesis.seed,
        rules=genesis.rules,
        constants=genesis.constants,
        members=genesis.members,
        ages=list(map(_next_age, state.ages, outcomes, strict=True)),
        compute_shares=reallocate(state.compute_shares, claims, tally),
        memory=tally.memory,
        reputations=tally.reputations,
    )
    bandwidth_shares = reallocate(state.bandwidth_shares, claims, tally)
    if amended:
        coming, bandwidth_shares = _with_members(amended, coming, bandwidth_shares)
    following = open_round(
        strategy,
        coming,
        bandwidth_shares,
        state.model,
        state.previous_model,
        barren_rounds=0 if tally.weights else saturate(state.barren_rounds + 1),
    )
    if strategy.tunes_momentum and tally.weights:
        momentum = lower_median(tally.figures["momentum"].values())
        following = replace(following, momentum=max(0, min(ONE, momentum)))
    return Settlement(outcomes, following)


def _with_members(
    amended: Genesis, before: Tally, bandwidth_shares: Sequence[int]
) -> tuple[Tally, tuple[int, ...]]:
    """A newcomer gets the least shares, and the worst record of any member, present or past.

    So nobody gains by leaving and coming back.
    """
    members = amended.members
    known = (member.id for member in before.members if member.first_round)
    worst = min(known, key=before.reputations.__getitem__)

    def extended(vector: Sequence[int], first: int) -> list[int]:
        return [first if each.first_round == before.round else vector[each.id] for each in members]

    coming = dataclasses.replace(
        before,
        rules=amended.rules,
        members=members,
        ages=extended(before.ages, 1),
        memory={name: extended(vector, vector[worst]) for name, vector in before.memory.items()},
        reputations=extended(before.reputations, before.reputations[worst]),
    )
    coming.compute_shares = reallocate(extended(before.compute_shares, 0), {}, coming)
    return coming, reallocate(extended(bandwidth_shares, 0), {}, coming)


def weigh(
    genesis: Genesis,
    strategy: Strategy,
    state: RoundState,
    headers: Mapping[int, UpdateHeader],
    figures: Figures,
) -> list[tuple[int, int]]:
    """The weight and the scale that `settle` would give to each sealed update."""
    tally = _tally(genesis, state, headers, figures, {})
    scales = _decide(tally, strategy)
    return [(tally.weights.get(device, 0), scales.get(device, ONE)) for device in tally.sealed]


def open_round(
    strategy: Strategy,
    coming: Tally,
    bandwidth_shares: tuple[int, ...],
    model: Hash,
    previous_model: Hash | None,
    barren_rounds: int,
) -> RoundState:
    """Invite devices to the coming round, and record all that it starts from."""
    invited = tuple(sorted(strategy.invitation(coming)))
    return RoundState(
        round=coming.round,
        model=model,
        previous_model=previous_model,
        invited=invited,
        ages=tuple(coming.ages),
        compute_shares=tuple(coming.compute_shares),
        bandwidth_shares=bandwidth_shares,
        memory={name: tuple(vector) for name, vector in sorted(coming.memory.items())},
        barren_rounds=barren_rounds,
    )


def _tally(
    genesis: Genesis,
    state: RoundState,
    headers: Mapping[int, UpdateHeader],
    figures: Figures,
    unusable: Mapping[int, Reason],
) -> Tally:
    sealed = sorted(headers)
    usable = [device for device in sealed if device not in unusable]
    return Tally(
        round=state.round,
        seed=genesis.seed,
        rules=genesis.rules,
        constants=genesis.constants,
        members=genesis.members,
        ages=state.ages,
        compute_shares=state.compute_shares,
        memory={name: list(vector) for name, vector in state.memory.items()},
        invited=state.invited,
        sealed=usable,
        reported_losses={device: headers[device].loss for device in usable},
        figures={
            name: {d: value for d, value in zip(sealed, values, strict=True) if d not in unusable}
            for name, values in figures.items()
        },
    )


def _decide(tally: Tally, strategy: Strategy) -> ByDevice:
    """Run the parts that judge updates, in their order, and return the updates' scales."""
    if not tally.sealed:
        tally.reputations = strategy.reputation(tally)
        return {}
    tally.criteria = capped_criteria(tally)
    tally.values = strategy.valuation(tally)
    tally.reputations = strategy.reputation(tally)
    tally.scores = divide(strategy.ranking(tally))
    tally.refusals = strategy.selection(tally)
    claims = strategy.weighting(tally)
    if any(claims.values()):
        tally.weights = {device: weight for device, weight in divide(claims).items() if weight}
    weightless = Refusal(Reason.NO_WEIGHT)
    tally.refusals |= {device: weightless for device in claims if device not in tally.weights}
    return strategy.clipping(tally)


def _outcome(tally: Tally, device: int, invited: bool, scale: int) -> Outcome:
    if device not in tally.criteria:
        standing = Standing.MISSING if invited else Standing.UNINVITED
        belongs = tally.members[device].belongs_in(tally.round)
        return Outcome(
            standing,
            ABSENT[standing] if belongs else Reason.NO_MEMBER,
            (0, 0, 0, 0),
            0,
            0,
            0,
            scale,
        )
    refusal = tally.refusals.get(device)
    return Outcome(
        standing=Standing.LEFT_OUT if refusal else Standing.SELECTED,
        reason=refusal.reason if refusal else Reason.NONE,
        criteria=tally.criteria[device][:],
        score=tally.scores[device],
        shapley=tally.values[device],
        weight=tally.weights.get(device, 0),
        scale=scale,
    )


def _next_age(age: int, outcome: Outcome) -> int:
    if outcome.standing == Standing.UNINVITED:
        return age
    return 1 if outcome.standing == Standing.SELECTED else saturate(age + 1)
