"""Server optimisers, against PyTorch's and against the formulas in plain floats."""

import math

import numpy as np
import pytest
import torch

from fedquorum.errors import InputError
from tests.support.protocol import aggregated, table, weights_of

CHANGES = [(0.5, -0.02), (0.25, 0.04), (-1.0, 0.0), (0.001, 0.03)]


def trajectory(preset, **rules):
    """One device, whose changes are given."""
    run = table(preset, [100], rules=rules)
    model, moments, found = weights_of([1, 2]), [], []
    for change in CHANGES:
        update = weights_of(model.parameters + np.float32(change))
        model, *moments = aggregated(run, model, run.play(), [update], moments)
        found.append(model.parameters)
    return np.array(found)


def test_fedavgm_is_pytorchs_momentum_on_the_negative_change():
    parameters, expected = torch.tensor([1.0, 2.0]), []
    optimizer = torch.optim.SGD([parameters], lr=0.5, momentum=0.8)
    for change in CHANGES:
        parameters.grad = -torch.tensor(change)
        optimizer.step()
        expected.append(parameters.tolist())
    found = trajectory("fedavgm", server_rate=0.5, server_momentum=0.8)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("preset", "next_square"),
    [
        ("fedadam", lambda v, d: 0.99 * v + 0.01 * d * d),
        ("fedyogi", lambda v, d: v - math.copysign(0.01 * d * d, v - d * d)),
    ],
)
def test_the_adaptive_ones_follow_their_formulas(preset, next_square):
    found = trajectory(preset)
    for column, value in enumerate((1.0, 2.0)):
        mean, square = 0.0, 0.001**2
        for row, change in enumerate(each[column] for each in CHANGES):
            mean, square = 0.9 * mean + 0.1 * change, next_square(square, change)
            value += 0.01 * mean / (math.sqrt(square) + 0.001)
            assert found[row, column] == pytest.approx(value, abs=5e-7)


def test_scaffold_cannot_have_one():
    with pytest.raises(InputError, match=r"needs parts\.optimizer = none"):
        table("scaffold", parts={"optimizer": "adam"})
