import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import decode, encode
from fedquorum.protocol.reasons import Reason
from fedquorum.protocol.records import Attestation, Settlement, Standing, UpdateHeader
from fedquorum.protocol.round import Round
from fedquorum.protocol.settlement import check_figures, medians, settle
from fedquorum.protocol.strategy import PRESETS
from fedquorum.scoring.fixed import LIMIT, ONE, apportion
from fedquorum.scoring.topsis_vikor import closeness
from tests.support.protocol import HASH, column, fractions, table

FIGURES = st.sampled_from([-LIMIT, -1, 0, 1, ONE, LIMIT]) | st.integers(-2 * ONE, 2 * ONE)
NATURALS = st.sampled_from([0, 0, 1, 100, ONE, LIMIT])


@pytest.mark.parametrize("preset", PRESETS)
@settings(max_examples=20)
@given(data=st.data(), count=st.integers(1, 7))
def test_settling_never_fails(preset, data, count):
    def vector(values, length=count):
        return tuple(data.draw(st.lists(values, min_size=length, max_size=length)))

    invited = data.draw(st.integers(1, count))
    run = table(preset, vector(NATURALS), vector(st.floats(0, 1)), rules={"invited": invited})
    state = msgspec.structs.replace(
        run.state, compute_shares=vector(NATURALS), ages=vector(NATURALS)
    )
    for _ in range(3):
        sealed = [device for device in state.invited if data.draw(st.integers(0, 3)) != 3]
        headers = {d: UpdateHeader(state.round, HASH, HASH, 1, data.draw(FIGURES)) for d in sealed}
        figures = {name: vector(FIGURES, len(sealed)) for name in run.strategy.figures}
        settlement = settle(run.genesis, run.strategy, state, headers, figures)

        assert decode(encode(settlement), Settlement) == settlement
        outcomes, following = settlement.outcomes, settlement.following
        weights = sum(outcome.weight for outcome in outcomes)
        assert (weights, following.barren_rounds) in [(ONE, 0), (0, state.barren_rounds + 1)]
        assert sum(outcome.score for outcome in outcomes) == (ONE if sealed else 0)
        for outcome in outcomes:
            assert (outcome.standing == Standing.SELECTED) == (outcome.weight > 0)
            assert bool(outcome.reason) == (outcome.weight == 0)
        for shares in (following.compute_shares, following.bandwidth_shares):
            assert sum(shares) == ONE
            assert min(shares) >= ONE // 4 // count
        assert len(set(following.invited)) == invited
        state = following


def test_the_median_of_an_even_count_is_the_lower():
    attestations = [{"loss": (1, 40)}, {"loss": (LIMIT, 10)}, {"loss": (3, 30)}, {"loss": (2, 20)}]
    assert medians(attestations) == {"loss": (2, 20)}


def test_one_false_attestation_and_the_order_of_arrival_change_nothing():
    run = table("gated")
    headers = {device: UpdateHeader(1, HASH, HASH, 1, device) for device in range(4)}
    honest = dict.fromkeys(run.strategy.figures, (4, 3, 2, 1)) | {"copy": (0,) * 4}
    false = dict.fromkeys(run.strategy.figures, (LIMIT, -LIMIT, LIMIT, 0))
    expected = settle(run.genesis, run.strategy, run.state, headers, honest)
    backwards = dict(reversed(headers.items()))
    found = settle(
        run.genesis, run.strategy, run.state, backwards, medians([false, honest, honest])
    )
    assert encode(found) == encode(expected)


@pytest.mark.parametrize(
    ("figures", "cause"),
    [
        ({}, r"exactly the strategy's figures \(krum\)"),
        ({"krum": (1, 2), "loss": (1, 2)}, "exactly the strategy's figures"),
        ({"krum": (1,)}, "krum has 1 values for 2 updates"),
    ],
)
def test_figures_must_be_the_strategys_at_full_length(figures, cause):
    with pytest.raises(RuleError, match=cause):
        check_figures(table("multi-krum").strategy, figures, 2)


def test_a_round_without_updates_is_barren_and_keeps_the_shares():
    run = table("tv-fedavg")
    before = run.state
    outcomes = run.play(sealed=[])
    assert {outcome.standing for outcome in outcomes} == {Standing.MISSING}
    assert (run.state.round, run.state.barren_rounds, run.state.ages) == (2, 1, (2, 2, 2, 2))
    assert run.state.compute_shares == before.compute_shares
    run.play()
    assert run.state.barren_rounds == 0


def test_a_missing_device_falls_to_the_least_share():
    run = table("gated")
    run.play(sealed=[0, 1, 2])
    assert fractions(run.state.bandwidth_shares) == pytest.approx([0.3125] * 3 + [0.0625])


def test_uninvited_devices_keep_their_standing():
    run = table("gated", [100] * 6, rules={"invited": 3})
    for _ in range(5):
        before = run.state
        outcomes = run.play(loss=[0.2, 0.3, 0.4], trajectory=[0.1, 0.1, -0.5])
        for device in set(range(6)) - set(before.invited):
            assert outcomes[device].standing == Standing.UNINVITED
            assert run.state.ages[device] == before.ages[device]
            assert run.state.compute_shares[device] == before.compute_shares[device]
            assert run.state.memory["credit"][device] == before.memory["credit"][device]


def test_scores_follow_from_the_recorded_criteria():
    outcomes = table("gated", [10, 20, 30, 40]).play(sealed=[0, 1, 3], loss=[0.5, 0.3, 0.4])
    sealed = [outcomes[device] for device in (0, 1, 3)]
    merits = closeness([outcome.criteria for outcome in sealed], (5, 3, 1, 1))
    assert [outcome.score for outcome in sealed] == apportion(merits)


def test_huge_criteria_count_as_three_medians():
    def scores(samples, loss):
        return column(table("gated", [90, 100, 110, samples]).play(loss=[1, 2, 3, loss]), "score")

    assert scores(10**12, 1e6) == scores(300, 6) != scores(299, 6)


def test_negative_losses_keep_their_order():
    outcomes = table("gated").play(loss=[-1.5, -1.0, -0.5, 9.0])
    assert fractions(outcome.criteria[0] for outcome in outcomes) == [2.5, 2.0, 1.5, 0]


def test_a_barren_round_keeps_the_model_before_the_last_change():
    run = table("fedavg")
    headers = {0: UpdateHeader(1, HASH, HASH, 1, 0)}

    def claiming(digit):
        return msgspec.structs.replace(run.state, model=digit * 64)

    first = Round(run.genesis, run.state, run.strategy, None)
    state = first.settle(headers, [Attestation(HASH, {})], claimed=claiming("1")).following
    assert (state.model, state.previous_model) == ("1" * 64, HASH)
    second = Round(run.genesis, state, run.strategy, None)
    barren = second.settle({}, [Attestation(HASH, {})], claimed=claiming("2")).following
    assert (barren.model, barren.previous_model) == ("1" * 64, HASH)


def test_the_genesis_decides_a_constant_and_not_the_release():
    def standing(**constants):
        run = table("gated")
        changed = msgspec.structs.replace(run.genesis.constants, **constants)
        run.genesis = msgspec.structs.replace(run.genesis, constants=changed)
        return run.play(trajectory=[0.1, 0.1, 0.1, -0.1])[3].reason

    assert standing() == Reason.HARMFUL
    assert standing(tolerated_harm=ONE, tolerated_debt=ONE) == Reason.NONE
