import tracemalloc

import numpy as np
import pytest

from fedquorum.scoring import shapley
from fedquorum.scoring.trajectory import (
    gram,
    sampled_on_circles,
    trajectory_utility,
    trajectory_values,
)

FORMS = pytest.mark.parametrize("form", ["mean", "sum"])


def noisy_updates(players, length=40):
    """Noisy copies of the reference, which comes last. The first points the other way."""
    random = np.random.default_rng(players)
    vectors = random.normal(size=length) + random.normal(size=(players + 1, length))
    vectors[0] *= -2
    return vectors


def test_the_gram_matrix_of_long_vectors_needs_little_memory():
    vectors = np.random.default_rng(0).standard_normal((5, 400_003), dtype=np.float32)
    tracemalloc.start()
    products = gram(list(vectors[1:]), origin=vectors[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    changes = vectors[1:].astype(float) - vectors[0]
    assert products == pytest.approx(changes @ changes.T, rel=1e-5)
    assert peak < vectors[0].nbytes


@FORMS
def test_the_short_cut_equals_the_plain_computation(form):
    vectors = noisy_updates(6)
    reference = vectors[-1]

    def plain(coalitions):
        worths = []
        for members in coalitions:
            joint = vectors[:-1][members].sum(axis=0) / (
                max(members.sum(), 1) if form == "mean" else 6
            )
            worths.append(1 / (1 + ((joint - reference) ** 2).sum() / (reference**2).sum()))
        return np.array(worths)

    values = trajectory_values(gram(vectors), form, seed=0).values
    assert values == pytest.approx(shapley.exact(plain, 6).values)


def test_an_empty_update_earns_nothing_only_in_the_sum_form():
    # Worths in the mean form: nobody 1/2, {0} 1/2, {1} 1/2, both 1.
    products = gram(np.array([[2.0, 0], [0, 0], [1, 0]]))
    assert trajectory_values(products, "mean", 0).values == pytest.approx([0.25, 0.25])
    assert trajectory_values(products, "sum", 0).values == pytest.approx([0.5, 0])


@FORMS
def test_a_reference_of_zero_gives_finite_values(form):
    products = gram(np.array([[1.0, 0], [0, 0], [0, 0]]))
    assert np.isfinite(trajectory_values(products, form, 0).values).all()


@FORMS
def test_one_circle_of_three_players_holds_every_order(form):
    products = gram(noisy_updates(3))
    truth = trajectory_values(products, form, 0).values
    assert sampled_on_circles(products, form, 1, seed=0).values == pytest.approx(truth)


@FORMS
def test_sampled_values_lie_within_their_errors_of_the_exact_ones(form):
    products = gram(noisy_updates(17))
    truth = shapley.exact(trajectory_utility(products, form), 17).values
    result = trajectory_values(products, form, seed=0)
    assert (np.abs(result.values - truth) < 4 * result.errors).all()
    assert result.errors.max() < 0.03 * np.abs(truth).max()
    assert result.values.sum() == pytest.approx(truth.sum())


@FORMS
def test_among_hundreds_the_harmful_update_is_worth_least(form):
    assert (
        trajectory_values(gram(noisy_updates(300, length=400)), form, seed=0).values.argmin() == 0
    )
