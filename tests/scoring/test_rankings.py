import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymcdm.methods import TOPSIS, VIKOR
from pymcdm.normalizations import vector_normalization

from fedquorum.scoring.fixed import LIMIT, ONE
from fedquorum.scoring.rankings import topsis, vikor, vikor_topsis
from fedquorum.scoring.topsis_vikor import closeness
from tests.support.protocol import fractions

pytestmark = pytest.mark.filterwarnings("ignore:Alternatives with indices")

WEIGHTS = (5, 3, 1, 1)
PAPERS_WEIGHTS = st.sampled_from([WEIGHTS, (4, 4, 1, 1), (6, 2, 1, 1)])
ROW = st.tuples(*[st.integers(0, 3) | st.integers(0, 1000) | st.integers(0, LIMIT)] * 4)
METHODS = pytest.mark.parametrize("method", [closeness, topsis, vikor, vikor_topsis])


def test_topsis_vikor_check_values():
    # Losses 0.3, 0.5, 0.6 and 2.0, as tenths below the largest.
    rows = [(17, 1000, 4, 2), (15, 900, 3, 1), (14, 800, 3, 1), (0, 700, 2, 1)]
    expected = [0.637829, 0.510553, 0.468855, 0.160577]
    assert fractions(closeness(rows, WEIGHTS)) == pytest.approx(expected, abs=1e-6)
    assert closeness(rows, (50, 30, 10, 10)) == closeness(rows, WEIGHTS)


@METHODS
@given(rows=st.lists(ROW, min_size=1, max_size=6), lead=ROW, weights=PAPERS_WEIGHTS)
def test_a_dominating_device_never_scores_lower(method, rows, lead, weights):
    better = tuple(value + more for value, more in zip(rows[0], lead, strict=True))
    merits = method([better, *rows], weights)
    assert merits[0] >= merits[1]
    assert 0 <= min(merits) <= max(merits) <= ONE


@METHODS
@pytest.mark.parametrize("row", [(0, 0, 0, 0), (0, 5, 5, 1)])
def test_alike_devices_get_equal_merits(method, row):
    assert len(set(method([row] * 3, WEIGHTS))) == 1


@pytest.mark.parametrize("seed", range(5))
def test_topsis_and_vikor_agree_with_pymcdm(seed):
    matrix = np.random.default_rng(seed).integers(1, 1000, (9, 4))
    problem = (matrix.astype(float), np.array(WEIGHTS) / 10, np.ones(4))
    expected = TOPSIS(vector_normalization)(*problem)
    assert fractions(topsis(matrix.tolist(), WEIGHTS)) == pytest.approx(expected, abs=1e-8)
    expected = 1 - VIKOR()(*problem)
    assert fractions(vikor(matrix.tolist(), WEIGHTS)) == pytest.approx(expected, abs=1e-8)


def test_vikor_topsis_is_topsis_on_utility_and_regret():
    rows = [(4, 0, 1, 1), (2, 2, 1, 1), (0, 4, 1, 1), (1, 1, 1, 1)]
    costs = np.array([(3, 3), (4, 2.5), (5, 5), (6, 3.75)])
    points = costs / np.linalg.norm(costs, axis=0)
    near, far = (np.linalg.norm(points - end, axis=1) for end in (points.min(0), points.max(0)))
    assert fractions(vikor_topsis(rows, WEIGHTS)) == pytest.approx(far / (near + far))
