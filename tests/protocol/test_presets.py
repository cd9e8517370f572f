"""Each preset against a case worked out by hand."""

from collections import Counter
from math import exp

import msgspec
import pytest
from pytest import approx

from fedquorum.protocol.reasons import Reason
from fedquorum.protocol.records import Standing
from fedquorum.scoring.fixed import ONE
from tests.support.protocol import column, fractions, table

SAMPLES, LOSSES = [1000, 900, 800, 700], [0.3, 0.5, 0.6, 2.0]


def selected(outcomes):
    return [index for index, each in enumerate(outcomes) if each.standing == Standing.SELECTED]


def shares_of(values):
    return approx([value / sum(values) for value in values], abs=1e-6)


def invitations(run, rounds, **figures):
    counts = Counter()
    for _ in range(rounds):
        run.play(**figures)
        counts.update(run.state.invited)
    return [counts[device] / rounds for device in range(len(run.genesis.members))]


@pytest.mark.parametrize("preset", ["fedavg", "fedprox", "pfedme", "per-fedavg"])
def test_fedavg_measures_nothing_weights_by_samples_and_shares_equally(preset):
    run = table(preset, [1, 1, 98])
    assert (run.strategy.figures, run.strategy.needs_grades) == ((), False)
    assert run.strategy.trainer == ("sgd" if preset == "fedavg" else preset)
    assert column(run.play(), "weight") == [0.01, 0.01, 0.98]
    assert fractions(run.state.compute_shares) == shares_of([1, 1, 1])


def test_a_set_number_of_devices_is_invited_evenly():
    run = table("fedavg", [1] * 10, rules={"invited": 3})
    assert len(run.state.invited) == 3
    assert invitations(run, 400) == approx([0.3] * 10, abs=0.08)


def test_tv_fedavg_averages_the_best_by_samples_and_shares_by_score():
    run = table("tv-fedavg", SAMPLES)
    assert run.strategy.figures == ()
    assert len(set(run.state.compute_shares)) == 4
    run.state = msgspec.structs.replace(
        run.state, ages=(2, 1, 1, 1), compute_shares=(4 * 10**8, 3 * 10**8, 3 * 10**8, 2 * 10**8)
    )
    outcomes = run.play(reported=LOSSES)
    assert column(outcomes, "score") == shares_of([0.637829, 0.510553, 0.468855, 0.160577])
    assert column(outcomes, "weight") == shares_of([1000, 900, 800, 0])
    assert outcomes[3].reason == Reason.NO_SEAT
    assert fractions(run.state.compute_shares) == column(outcomes, "score")
    assert run.state.bandwidth_shares == run.state.compute_shares
    assert run.state.ages == (1, 1, 1, 2)


def test_tv_fedavgs_weightings_trade_loss_against_samples():
    def score_of_the_accurate(preset):
        return table(preset, [100, 900]).play(reported=[0.1, 0.9])[0].score

    presets = ["tv-fedavg-4411", "tv-fedavg", "tv-fedavg-6211"]
    first, second, third = map(score_of_the_accurate, presets)
    assert first < second < third


def test_tv_fedavg_can_weight_by_score():
    outcomes = table("tv-fedavg", SAMPLES, parts={"weighting": "score"}).play(reported=LOSSES)
    assert column(outcomes, "weight") == shares_of([*column(outcomes, "score")[:3], 0])


@pytest.mark.parametrize(
    ("preset", "claims"), [("tv-fedavg-equal-shares", [1] * 4), ("tv-fedavg-data-shares", SAMPLES)]
)
def test_tv_fedavgs_other_allocators(preset, claims):
    run = table(preset, SAMPLES)
    run.play(reported=LOSSES)
    assert fractions(run.state.compute_shares) == shares_of(claims)


@pytest.mark.parametrize("preset", ["topsis", "vikor", "vikor-topsis"])
def test_the_other_rankings_are_linear_where_only_the_loss_differs(preset):
    run = table(preset, rules={"first_shares": "equal"})
    outcomes = run.play(reported=[0.4, 0.1, 0.5, 0.3])
    assert column(outcomes, "score") == shares_of([1, 4, 0, 2])
    assert selected(outcomes) == [0, 1, 3]


def test_gated_weights_by_capped_samples_and_clips():
    run = table("gated", [100, 100, 100, 10**6])
    outcomes = run.play(trajectory=[0.01, 0.02, 0.05, 0.04], norm=[1, 2, 3, 16])
    # Gains are 8 times the values, and the round's clarity is their upper median less 0.1.
    assert fractions(run.state.memory["credit"]) == [0.0176, 0.0352, 0.088, 0.0704]
    assert column(outcomes, "weight") == pytest.approx([1 / 6, 1 / 6, 1 / 6, 1 / 2])
    assert column(outcomes, "scale") == [1, 1, 1, 0.25]
    assert column(outcomes, "shapley") == [0.01, 0.02, 0.05, 0.04]


def test_gated_names_why_it_refuses_and_gives_those_the_least_share():
    run = table("gated", [100] * 10)
    outcomes = run.play(
        trajectory=[0.02] * 8 + [-0.04, -0.005],
        copy=[0] * 6 + [1, 0, 0, 0],
        confusion=[0.3] * 4 + [1.2, 1.3, 0, 1.3, 0.3, 0.3],
        stretch=[1] * 4 + [2, 0.9, 1, 1, 1, 1],
    )
    assert selected(outcomes) == [0, 1, 2, 3, 4, 5]
    reasons = [Reason.COPIED, Reason.DISRUPTIVE, Reason.HARMFUL, Reason.IN_DEBT]
    assert [outcome.reason for outcome in outcomes[6:]] == reasons
    assert run.state.compute_shares[6:] == (ONE // 40,) * 4


@pytest.mark.parametrize(
    ("typical_gain", "gain", "stretch", "is_seated"),
    [
        (0.2, 0.24, 1.5, True),
        (0.2, 0.2, 1.5, False),
        (-0.2, -0.08, 1.5, False),
        (0.0, 1.2, 3.5, True),
        (0.0, 0.24, 3.5, False),
    ],
)
def test_gated_seats_the_only_holder_of_a_class_by_its_lead(typical_gain, gain, stretch, is_seated):
    outcomes = table("gated").play(
        trajectory=[typical_gain / 8] * 3 + [gain / 8],
        confusion=[0.4, 0.4, 0.4, 1.4],
        stretch=[1, 1, 1, stretch],
    )
    assert (3 in selected(outcomes)) == is_seated


def seatings(offences):
    run = table("gated")
    return [3 in selected(run.play(stretch=[1, 1, 1, 9 if bad else 1])) for bad in offences]


def test_gated_forgives_one_offence_but_not_every_second_round():
    assert seatings([1, 0, 0]) == [False, True, True]
    assert seatings([1, 0, 1, 0, 1, 0]) == [False, True, False, False, False, False]
    assert seatings([1] * 30 + [0] * 8)[30:] == [False] * 7 + [True]


def test_gated_shuts_nobody_out_once_values_are_chance():
    run = table("gated")
    run.play(trajectory=[0.1] * 4)
    for _ in range(100):
        assert selected(run.play(trajectory=[0.01, 0.005, 0, -0.05])) == [0, 1, 2, 3]


def test_gated_keeps_a_debt_that_chance_would_pay_off():
    run = table("gated")
    run.play(trajectory=[0.1, 0.1, 0.1, -0.08])
    for _ in range(100):
        assert selected(run.play(trajectory=[0, 0, 0, 0.02])) == [0, 1, 2]


def test_gated_seats_a_late_starter_at_once():
    run = table("gated")
    for _ in range(10):
        assert 3 not in selected(run.play(trajectory=[0.1, 0.1, 0.1, 0], copy=[0, 0, 0, 1]))
    assert 3 in selected(run.play(trajectory=[0.01, 0.01, 0.01, -0.01]))


def test_gated_seats_a_device_that_was_skipped_twice():
    run = table("gated", rules={"seats": 0.8})
    seated = [3 in selected(run.play(loss=LOSSES, trajectory=[0.1] * 4)) for _ in range(4)]
    assert seated == [False, False, True, False]


def test_gated_believes_no_reported_loss():
    honest = table("gated").play(loss=LOSSES, reported=LOSSES)
    assert table("gated").play(loss=LOSSES, reported=[9, 9, 9, 0]) == honest


def test_empty_updates_do_not_clip_the_others_to_nothing():
    outcomes = table("fedavg", parts={"clipping": "median-norm"}).play(norm=[0, 0, 1, 4])
    assert column(outcomes, "scale") == [1, 1, 1, 0.5]


@pytest.mark.parametrize(
    ("preset", "weights"),
    [
        ("graded-shapley", [0.6 * 0 + 0.4 * 0.5, 0.6 * 0.2 + 0.4 * 0.3, 0.6 * 0.8 + 0.4 * 0.2]),
        ("graded-shapley-grade-only", [0.5, 0.3, 0.2]),
        ("graded-shapley-value-only", [0, 0.2, 0.8]),
        ("graded-shapley-ungraded", [0, 0.2, 0.8]),
    ],
)
def test_graded_shapley_and_its_ablations(preset, weights):
    run = table(preset, [1, 2, 3], grades=[1, 0.6, 0.4])
    assert run.strategy.needs_grades == (preset != "graded-shapley-ungraded")
    figures = dict.fromkeys(run.strategy.figures, (-0.01, 0, 0.03))
    assert column(run.play(**figures), "weight") == approx(weights)


def test_graded_shapley_aggregates_when_the_valuation_was_skipped():
    outcomes = table("graded-shapley", [1, 1], grades=[0.75, 0.25]).play(accuracy_gtg=[0, 0])
    assert column(outcomes, "weight") == approx([0.6, 0.4])


@pytest.mark.parametrize(
    ("count", "rules", "sizes", "drawn"),
    [
        (10, {"tiers": [2, 4, 4]}, [2, 4, 4], [2, 2, 1]),
        (20, {"tiers": [4, 8, 8], "invited": 7}, [4, 8, 8], [3, 3, 1]),
        (10, {}, [4, 4, 2], [3, 1, 1]),
        (10, {"invited": 10}, [4, 4, 2], [4, 4, 2]),
    ],
)
def test_tiers_are_sampled_as_in_the_paper(count, rules, sizes, drawn):
    # The last device has the best grade.
    run = table("graded-shapley", [1] * count, [n / count for n in range(count)], rules=rules)
    tier_of = [2] * sizes[2] + [1] * sizes[1] + [0] * sizes[0]
    assert Counter(tier_of[device] for device in run.state.invited) == dict(enumerate(drawn))
    expected = [drawn[tier] / sizes[tier] for tier in tier_of]
    assert invitations(run, 200) == approx(expected, abs=0.12)


@pytest.mark.parametrize(
    ("preset", "figure"), [("fedtsv", "trajectory_mean"), ("leave-one-out", "leave_one_out")]
)
def test_values_add_up_and_are_cut_at_zero(preset, figure):
    run = table(preset, [1, 2, 3])
    assert column(run.play(**{figure: [-0.1, -0.1, -0.2]}), "weight") == shares_of([1, 1, 1])
    assert column(run.play([0, 1], **{figure: [0.4, 0.2]}), "weight") == [0.75, 0.25, 0]
    outcomes = run.play(**{figure: [0, 0.1, 0.1]})
    assert column(outcomes, "weight") == [0.6, 0.4, 0]
    assert outcomes[2].reason == Reason.NO_WEIGHT


def test_cgsv():
    run = table("cgsv", [1, 1])
    outcomes = run.play(aggregate_cosine=[1, -0.5], norm=[2, 0.25])
    assert column(outcomes, "weight") == shares_of([0.475 + 0.05, 0.475 - 0.025])
    assert fractions(run.state.memory["reputation"]) == column(outcomes, "weight")
    assert column(outcomes, "scale") == [0.25, 2]
    for _ in range(20):
        outcomes = run.play(aggregate_cosine=[1, -1])
    assert column(outcomes, "weight") == approx([0.999, 0.001], abs=1e-5)


def test_shapfed():
    run = table("shapfed", [1, 1])
    assert (run.strategy.trainer, run.state.memory["contribution"]) == ("shapfed", (ONE, ONE))
    assert column(run.play(class_cosine=[0.9, 0.6]), "weight") == [0.6, 0.4]
    outcomes = run.play(class_cosine=[0.5, 1])
    assert fractions(run.state.memory["contribution"]) == [0.86, 0.64]
    assert column(outcomes, "weight") == shares_of([0.86, 0.64])


def test_s_fedavg_takes_a_plain_mean_and_averages_relevance():
    run = table("s-fedavg", [1, 9])
    assert column(run.play(accuracy_sampled=[0.2, -0.1]), "weight") == [0.5, 0.5]
    assert fractions(run.state.memory["average"]) == [0.425, 0.35]


def test_s_fedavg_invites_by_softmax():
    run = table("s-fedavg", [1] * 3, rules={"invited": 1, "retention": 1})
    run.state = msgspec.structs.replace(run.state, memory={"average": (0, ONE, -ONE)})
    total = 1 + exp(1) + exp(-1)
    assert invitations(run, 800) == approx([1 / total, exp(1) / total, exp(-1) / total], abs=0.05)


def test_afedsv_divides_by_the_probability_of_being_invited():
    run = table("afedsv", [1] * 3, rules={"invited": 2})
    memory = run.state.memory | {"probability": (ONE, ONE // 2, ONE // 2)}
    run.state = msgspec.structs.replace(run.state, invited=(0, 1), memory=memory)
    outcomes = run.play(accuracy_sampled=[0.3, 0.1])
    assert fractions(run.state.memory["scaled average"]) == [0.85, 0.15, 0.5]
    assert column(outcomes, "weight") == shares_of([0.85 / 1, 0.15 / 0.5, 0])
    assert fractions(run.state.memory["probability"]) == approx([1, 0.15 / 0.65, 0.5 / 0.65])


def test_afedsv_invites_with_the_probabilities_that_it_records():
    run = table("afedsv", [1] * 4, rules={"invited": 2, "retention": 1})
    run.state = msgspec.structs.replace(run.state, memory={"scaled average": (90, 6, 3, 1)})
    assert invitations(run, 500) == approx([1, 0.6, 0.3, 0.1], abs=0.06)


def test_multi_krum_averages_the_closest_updates():
    outcomes = table("multi-krum", [1, 2, 3, 4, 5]).play(krum=[2, 9, 1, 3, 4])
    assert column(outcomes, "weight") == [0.25, 0, 0.25, 0.25, 0.25]


def test_quorum_weighs_by_size_times_merit_whatever_validators_attest():
    run = table("quorum", [0, 50, 100, 100, 10**6, 100])
    outcomes = run.play(merit=[1, 1, 9, -3, 1, 1], norm=[1, 1, 1, 1, 4, 0.25], momentum=[7] * 6)
    claims = [0.25, 0.625, 2, 0.25, 1.1875, 0.5]
    assert column(outcomes, "weight") == pytest.approx([each / sum(claims) for each in claims])
    assert column(outcomes, "scale") == [1, 1, 1, 1, 0.5, 1]
    assert fractions([run.state.momentum, *run.state.memory["merit"]]) == [1, 1, 1, 2, 0.25, 1, 1]


def test_quorum_refuses_only_beyond_its_limits_and_holds_no_grudge():
    run, usual = table("quorum", [100] * 10), [1] * 10
    outcomes = run.play(
        norm=usual,
        copy=[1, *[0] * 9],
        inversion=[0, 0.41, 0.4, *[0] * 7],
        stretch=[1, 1, 1, 3.1, 3.1, 3, 1, 1, 1, 1],
        harm=[0, 0, 0, 0.31, 0.3, 9, 0, 0, 0, 0],
        trigger=[*[0] * 6, 2.21, 2.2, 0, 0],
    )
    refused = {device: each.reason.name for device, each in enumerate(outcomes) if not each.weight}
    assert refused == {0: "COPIED", 1: "WRONG_LABELS", 3: "LONG_AND_HARMFUL", 6: "TRIGGER"}
    assert fractions(run.state.compute_shares[device] for device in refused) == [0.025] * 4
    assert all(each.weight for each in run.play(norm=usual))
