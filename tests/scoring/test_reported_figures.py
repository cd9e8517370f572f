import pytest

from fedquorum.scoring.fairness import fairness
from fedquorum.scoring.fixed import apportion
from fedquorum.scoring.time_model import block_time, round_time


def test_a_round_waits_for_the_slowest_device_and_then_for_its_block():
    assert block_time(2) == pytest.approx(2 / (24.494897 + 28.284271))
    # 100 / 50 and 300 / 50 for an iteration.
    assert round_time([100, 300], apportion([1, 1]), 2, 10) == pytest.approx(60 + block_time(2))


def test_shares_by_data_size_are_the_quickest():
    times = [round_time([100, 300], apportion([n, 20 - n]), 2, 10) for n in range(1, 20)]
    assert times.index(min(times)) + 1 == 5


def test_fairness_figures():
    losses, samples = [1.0] * 9 + [2.0, 11.0], [5, 9, 5, 5, 5, 5, 5, 5, 5, 8, 1]
    result = fairness(losses, samples, [[True] * 11, [True] * 10 + [False]])
    assert (result.mean_loss, result.loss_variance) == pytest.approx((2, 90 / 11))
    assert (result.largest_tenth_loss, result.worst_tenth_loss) == (1.5, 6.5)
    assert result.selection_rates == (1,) * 10 + (0.5,)
