import tracemalloc

import msgspec
import numpy as np
import pytest

from fedquorum.protocol.compression import Compressed
from fedquorum.protocol.weights import Layout, Tensor, check_update
from fedquorum.scoring.fixed import LIMIT, ONE
from tests.support.protocol import LAYOUT, aggregated, table, weights_of


def combined(run, base, updates, **figures):
    return aggregated(run, base, run.play(**figures), updates)[0]


def test_parameters_are_clipped_but_statistics_and_counters_are_not():
    run = table("fedavg", [3, 1], parts={"clipping": "median-norm"})
    base = weights_of([1, 1], [9], [10, 1, 2**53])
    updates = [weights_of([2, 1], [1], [20, 1, 2**53]), weights_of([1, 9], [5], [31, 0, 2**53])]
    result = combined(run, base, updates, norm=[1, 8])
    assert result.parameters.tolist() == [1 + 0.75 * 1, 1 + 0.25 * 0.25 * 8]
    assert result.statistics.tolist() == [2]
    assert result.counters.tolist() == [23, 1, 2**53]
    assert (result.parameters.dtype, result.counters.dtype) == (np.float32, np.int64)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_long_model_has_the_bits_of_plain_arithmetic_in_member_order(precision):
    vectors = np.random.default_rng(0).normal(size=(4, 70_001)).astype(precision)
    base, *updates = (weights_of(vector, dtype=precision) for vector in vectors)
    run = table("fedavg", [1, 3, 6], layout=Layout(LAYOUT.tensors, precision))
    expected = [0.1 * a + 0.3 * b + 0.6 * c for a, b, c in vectors[1:].T.tolist()]
    result = combined(run, base, updates).parameters
    assert result.tobytes() == np.array(expected, precision).tobytes()


@pytest.mark.parametrize("preset", ["fedavg", "median"])
def test_the_memory_taken_does_not_grow_with_the_updates(preset):
    base, run = weights_of(np.zeros(4_000_000)), table(preset, [1] * 30)
    updates = [Compressed.between(base, weights_of(base.parameters + 1))] * 30
    tracemalloc.start()
    result = combined(run, base, updates)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.parameters[-1] == pytest.approx(1)
    assert peak < 2 * base.parameters.nbytes


@pytest.mark.parametrize("preset", ["fedavg", "median", "trimmed-mean"])
def test_the_largest_scale_still_gives_a_valid_model(preset):
    run = table(preset, [1])
    outcomes = [msgspec.structs.replace(run.play()[0], weight=ONE, scale=LIMIT)]
    [result] = aggregated(run, weights_of([-1e5, 1e5]), outcomes, [weights_of([1e5, 0])])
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
