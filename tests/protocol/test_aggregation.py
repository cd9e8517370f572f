import weakref

import msgspec
import numpy as np
import pytest

from fedquorum.protocol.aggregation import aggregate
from fedquorum.protocol.weights import Layout, Tensor, check_update
from fedquorum.scoring.fixed import LIMIT, ONE
from tests.support.protocol import LAYOUT, table, weights_of


def combined(run, base, updates, **figures):
    made = aggregate(run.genesis, run.strategy, base, run.play(**figures), updates.__getitem__)
    return made[0] if made else None


def test_parameters_are_clipped_but_statistics_and_counters_are_not():
    run = table("fedavg", [3, 1], parts={"clipping": "median-norm"})
    base = weights_of([1, 1], [9], [10, 1, 2**53])
    updates = [weights_of([2, 1], [1], [20, 1, 2**53]), weights_of([1, 9], [5], [31, 0, 2**53])]
    result = combined(run, base, updates, norm=[1, 8])
    assert result.parameters.tolist() == [1 + 0.75 * 1, 1 + 0.25 * 0.25 * 8]
    assert result.statistics.tolist() == [2]
    assert result.counters.tolist() == [23, 1, 2**53]
    assert (result.parameters.dtype, result.counters.dtype) == (np.float32, np.int64)


def test_a_barren_round_gives_no_model():
    assert combined(table("fedavg"), weights_of([1, 1]), [], sealed=[]) is None


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_long_model_has_the_bits_of_plain_arithmetic_in_member_order(precision):
    vectors = np.random.default_rng(0).normal(size=(4, 70_001)).astype(precision)
    base, *updates = (weights_of(vector, dtype=precision) for vector in vectors)
    run = table("fedavg", [1, 3, 6], layout=Layout(LAYOUT.tensors, precision))
    expected = [0.1 * a + 0.3 * b + 0.6 * c for a, b, c in vectors[1:].T.tolist()]
    result = combined(run, base, updates).parameters
    assert result.tobytes() == np.array(expected, precision).tobytes()


def test_the_mean_holds_one_update_at_a_time_and_loads_none_without_weight():
    loaded = {}

    def update_of(device):
        assert all(reference() is None for reference in loaded.values())
        update = weights_of([device, 0])
        loaded[device] = weakref.ref(update.parameters)
        return update

    run = table("fedavg", [1, 0, 1, 1])
    aggregate(run.genesis, run.strategy, weights_of([0, 0]), run.play(), update_of)
    assert list(loaded) == [0, 2, 3]


@pytest.mark.parametrize("preset", ["fedavg", "median", "trimmed-mean"])
def test_the_largest_scale_still_gives_a_valid_model(preset):
    run = table(preset, [1])
    outcomes = [msgspec.structs.replace(run.play()[0], weight=ONE, scale=LIMIT)]
    [result] = aggregate(
        run.genesis, run.strategy, weights_of([-1e5, 1e5]), outcomes, lambda _: weights_of([1e5, 0])
    )
    check_update(result, LAYOUT)
    assert result.parameters.tolist() == [1e5, -1e5]


def test_the_trimmed_mean_drops_each_end():
    updates = [weights_of([value, -value]) for value in (1000, 1, 2, 9, -50)]
    result = combined(table("trimmed-mean", [1] * 5), weights_of([7, 7]), updates)
    assert result.parameters.tolist() == [4, -4]


@pytest.mark.parametrize("count", [1, 4, 5])
def test_the_median_is_numpys(count):
    vectors = np.random.default_rng(count).normal(size=(count + 1, 20_001)).astype(np.float32)
    base, *updates = map(weights_of, vectors)
    layout = Layout((Tensor(("weight",), (20_001,), "float32", "parameters"),))
    result = combined(table("median", [1] * count, layout=layout), base, updates)
    np.testing.assert_allclose(result.parameters, np.median(vectors[1:], axis=0), atol=1e-6)
