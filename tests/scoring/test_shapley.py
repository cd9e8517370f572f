from itertools import permutations

import numpy as np
import pytest

from fedquorum.scoring import shapley


def gloves(coalitions):
    """Players 0 and 1 hold a left glove each and player 2 a right one; a pair is worth 1."""
    return np.minimum(coalitions[:, :2].sum(axis=1), coalitions[:, 2]).astype(float)


def airport(costs):
    return lambda coalitions: (coalitions * np.array(costs, float)).max(axis=1)


def random_game(players, seed):
    table = np.random.default_rng(seed).normal(size=1 << players)
    return lambda coalitions: table[coalitions @ (1 << np.arange(players))]


def recording(utility, asked):
    def record(coalitions):
        asked.extend(map(tuple, coalitions.tolist()))
        return utility(coalitions)

    return record


def test_the_glove_game():
    assert shapley.exact(gloves, 3).values == pytest.approx([1 / 6, 1 / 6, 2 / 3])


def test_the_airport_game():
    assert shapley.exact(airport([8, 11, 13, 18]), 4).values == pytest.approx([2, 3, 4, 9])


def test_the_security_council():
    def passes(votes):
        return (votes[:, :5].all(axis=1) & (votes.sum(axis=1) >= 9)).astype(float)

    assert shapley.exact(passes, 15).values == pytest.approx([421 / 2145] * 5 + [4 / 2145] * 10)


def test_exact_values_are_the_mean_gain_over_all_orders():
    game, gains = random_game(5, 1), []
    for places in map(np.array, permutations(range(5))):
        gains.append(np.diff(game(places < np.arange(6)[:, None]))[places])
    assert shapley.exact(game, 5).values == pytest.approx(np.mean(gains, axis=0))


@pytest.mark.parametrize("seed", range(3))
def test_the_axioms(seed):
    first, second = random_game(6, seed), random_game(6, seed + 100)
    values = shapley.exact(first, 6).values
    nobody, everybody = first(np.array([[False] * 6, [True] * 6]))
    assert values.sum() == pytest.approx(everybody - nobody)

    mixed = shapley.exact(lambda rows: 2 * first(rows) + second(rows), 6).values
    assert mixed == pytest.approx(2 * values + shapley.exact(second, 6).values)

    swap = [1, 0, 2, 3, 4, 5]
    symmetric = shapley.exact(lambda rows: first(rows) + first(rows[:, swap]), 6).values
    assert symmetric[0] == pytest.approx(symmetric[1])

    assert shapley.exact(lambda rows: first(rows[:, :6]), 7).values[6] == 0


METHODS = {
    "exact": shapley.exact,
    "sampled": lambda utility, players: shapley.sampled(utility, players, 900, seed=0),
    "gtg": lambda utility, players: shapley.gtg(utility, players, seed=0),
    "leave_one_out": shapley.leave_one_out,
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("players", [0, 1, 2, 6])
def test_no_coalition_is_evaluated_twice(method, players):
    asked = []
    result = METHODS[method](recording(random_game(players, 0), asked), players)
    assert len(asked) == len(set(asked)) == result.evaluations
    assert result.values.shape == result.errors.shape == (players,)


@pytest.mark.parametrize("method", METHODS)
def test_in_an_additive_game_each_gets_what_it_brings(method):
    brought = np.array([0.5, -0.25, 2.0, 0.125])
    assert METHODS[method](lambda rows: rows @ brought + 7, 4).values == pytest.approx(brought)


def test_the_standard_error_matches_the_true_error():
    game = random_game(6, 2)
    truth = shapley.exact(game, 6).values
    estimates = [shapley.sampled(game, 6, 50, seed) for seed in range(60)]
    deviations = np.array([(each.values - truth) / each.errors for each in estimates])
    assert abs(deviations.mean()) < 0.15
    assert 0.85 < deviations.std() < 1.2


def test_sampling_repeats_with_its_seed():
    first, again, other = (shapley.sampled(random_game(6, 0), 6, 5, seed) for seed in (1, 1, 2))
    assert first.values.tolist() == again.values.tolist() != other.values.tolist()


def test_gtg_comes_close_to_the_exact_values():
    result = shapley.gtg(airport([8, 11, 13, 18]), 4, seed=0)
    assert result.values == pytest.approx([2, 3, 4, 9], abs=0.4)


def test_gtg_stops_an_order_that_has_reached_everybodys_worth():
    asked = []
    result = shapley.gtg(recording(lambda rows: rows.any(axis=1) * 1.0, asked), 8, seed=0)
    assert {sum(coalition) for coalition in asked} == {0, 1, 8}
    assert result.values == pytest.approx([1 / 8] * 8)


def test_gtg_keeps_no_truncated_worth():
    # The order 0, 1 stops at {0}; the order 1, 0 must still find that {0, 1} is worth 5.
    table = np.array([0, 1, 0, 5, 0, 0, 0, 1.0])
    result = shapley.gtg(lambda rows: table[rows @ [1, 2, 4]], 3, seed=0)
    assert result.values.sum() == pytest.approx(1)
    assert result.values[0] > 1


def test_gtg_skips_a_round_that_gains_nothing():
    result = shapley.gtg(lambda rows: rows @ np.array([0.3, -0.2995]), 2, seed=0)
    assert (result.values.tolist(), result.evaluations) == ([0, 0], 2)


def test_leave_one_out_misses_players_that_can_replace_each_other():
    assert shapley.leave_one_out(gloves, 3).values.tolist() == [0, 0, 1]


def test_misuse_is_named():
    with pytest.raises(ValueError, match="at most 24 players"):
        shapley.exact(gloves, 40)
    with pytest.raises(ValueError, match="one number for each of its 8 coalitions"):
        shapley.exact(lambda rows: 1.0, 3)
    with pytest.raises(ValueError, match="at least one permutation"):
        shapley.sampled(gloves, 3, 0, seed=0)
