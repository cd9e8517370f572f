"""From a round's attestations to its scores, weights and next shares.

All of it is integer arithmetic, so that every validator gets the same bits. With built-in parts it
cannot fail: a round in which no update earns weight is barren, and leaves the model as it was.
"""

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


def settle(
    genesis: Genesis,
    strategy: Strategy,
    state: RoundState,
    headers: Mapping[int, UpdateHeader],
    figures: Figures,
    unusable: Mapping[int, Reason] = {},
) -> Settlement:
    """Decide a round from its sealed headers and the medians, leaving the model as it was.

    No part sees the `unusable` updates.
    """
    sealed = sorted(headers)
    usable = [device for device in sealed if device not in unusable]
    tally = Tally(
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
        ages=list(map(_next_age, state.ages, outcomes)),
        compute_shares=reallocate(state.compute_shares, claims, genesis.rules),
        memory=tally.memory,
        reputations=tally.reputations,
    )
    following = open_round(
        strategy,
        coming,
        reallocate(state.bandwidth_shares, claims, genesis.rules),
        state.model,
        state.previous_model,
        barren_rounds=0 if tally.weights else saturate(state.barren_rounds + 1),
    )
    if strategy.tunes_momentum and tally.weights:
        momentum = lower_median(tally.figures["momentum"].values())
        following = replace(following, momentum=max(0, min(ONE, momentum)))
    return Settlement(outcomes, following)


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
        return Outcome(standing, ABSENT[standing], (0, 0, 0, 0), 0, 0, 0, scale)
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
