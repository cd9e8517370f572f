import numpy as np
import ot
import pytest

from fedquorum.scoring.heterogeneity import ATOMS, Summary, atoms, federated_distances, grades
from tests.support.protocol import fractions

CLASS_MEANS = np.random.default_rng(0).normal(size=(10, 16))
MASSES = np.full(ATOMS, 1 / ATOMS)


def summaries(alpha, count=6):
    random = np.random.default_rng(1)
    return [
        Summary(random.dirichlet([alpha] * 10), CLASS_MEANS + 0.1 * random.normal(size=(10, 16)))
        for _ in range(count)
    ]


def direct(barycentre, measures):
    return np.sqrt([ot.emd2(MASSES, MASSES, ot.dist(barycentre, each)) for each in measures])


def test_single_points_are_graded_by_their_distance_from_their_mean():
    points = [Summary(np.ones(1), np.array([[x, 2.0]])) for x in (0.0, 1.0, 5.0)]
    assert fractions(grades(points)) == pytest.approx([1 / 3, 1 / 2, 1 / 4], rel=2e-3)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 100])
def test_the_federated_distances_are_pots_direct_ones(alpha):
    measures = [atoms(summary) for summary in summaries(alpha)]
    distances, barycentre = federated_distances(measures)
    assert distances == pytest.approx(direct(barycentre, measures), rel=0.02)

    start = np.random.default_rng(2).normal(size=barycentre.shape)
    pots = ot.lp.free_support_barycenter(measures, [MASSES] * len(measures), start)
    assert np.linalg.norm(distances) < 1.03 * np.linalg.norm(direct(pots, measures))


def test_skewed_devices_are_graded_below_even_ones():
    result = grades(summaries(100, 4) + summaries(0.1, 2))
    assert min(result[:4]) > max(result[4:])


def test_a_device_without_any_class_gets_zero_and_moves_nobody():
    empty, others = Summary(np.zeros(10), np.zeros((10, 16))), summaries(0.5, 2)
    assert grades([empty, *others]) == [0, *grades(others)]
    assert grades([empty]) == [0]
