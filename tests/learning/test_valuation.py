"""The short cuts to Shapley values, against the plain computation."""

from copy import deepcopy
from itertools import permutations

import numpy as np
import pytest
import torch
from torch import nn

from fedquorum.errors import InputError
from fedquorum.learning.measures import coalitions
from fedquorum.learning.valuation import shapley_values, trajectory_shapley_values

PLAYERS = 4


class Tied(nn.Module):
    """It reads the first layer's weights a second time, so mixing that layer's outputs is wrong."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(48, 6)

    def forward(self, inputs):
        return (self.layer(inputs.flatten(1)).relu() @ self.layer.weight)[:, :3]


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 8), nn.ReLU(), nn.Linear(8, 3))


def normalised():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))


def cnn():
    layers = nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3)
    return nn.Sequential(*layers)


def setting(build):
    torch.manual_seed(0)
    inputs, targets = torch.randn(200, 3, 4, 4), torch.randint(3, (200,))
    return build(), [build().state_dict() for _ in range(PLAYERS)], inputs, targets


def mean_gain_over_all_orders(worth):
    orders = list(permutations(range(PLAYERS)))
    values = np.zeros(PLAYERS)
    for order in orders:
        for place, player in enumerate(order):
            values[player] += worth(order[: place + 1]) - worth(order[:place])
    return values / len(orders)


def averaged(model, updates, members):
    model = deepcopy(model).eval()
    if members:
        mean = {key: sum(updates[i][key] for i in members) / len(members) for key in updates[0]}
        model.load_state_dict(mean)
    return model


@pytest.mark.parametrize("utility", ["accuracy", "loss"])
@pytest.mark.parametrize(
    ("build", "has_short_cut"), [(mlp, True), (normalised, True), (cnn, False), (Tied, False)]
)
@torch.no_grad()
def test_exact_values_equal_the_plain_computation(monkeypatch, build, has_short_cut, utility):
    model, updates, inputs, targets = setting(build)
    before, found, find = deepcopy(model.state_dict()), [], coalitions._first_layer
    monkeypatch.setattr(coalitions, "_first_layer", lambda *a: found.append(find(*a)) or found[0])

    def worth(members):
        outputs = averaged(model, updates, members)(inputs)
        if utility == "loss":
            return -float(nn.functional.cross_entropy(outputs, targets))
        return float((outputs.argmax(1) == targets).double().mean())

    values = shapley_values(model, updates, inputs, targets, utility=utility).values
    np.testing.assert_allclose(values, mean_gain_over_all_orders(worth), atol=1e-6)
    assert bool(found[0]) == has_short_cut
    assert all(torch.equal(before[key], value) for key, value in model.state_dict().items())


@pytest.mark.parametrize("method", ["gtg", "sampled"])
def test_estimates_lie_within_their_errors(method):
    exact = shapley_values(*setting(mlp), utility="loss").values
    estimate = shapley_values(*setting(mlp), utility="loss", method=method)
    assert (estimate.errors > 0).all()
    assert (abs(estimate.values - exact) < 4 * estimate.errors + 0.001).all()


@torch.no_grad()
def test_trajectory_values_equal_the_plain_computation():
    model, updates, *_ = setting(mlp)
    reference = mlp()
    start, goal = (nn.utils.parameters_to_vector(each.parameters()) for each in (model, reference))

    def worth(members):
        reached = nn.utils.parameters_to_vector(averaged(model, updates, members).parameters())
        return float(1 / (1 + (reached - goal).square().sum() / (goal - start).square().sum()))

    values = trajectory_shapley_values(model, updates, reference.state_dict()).values
    np.testing.assert_allclose(values, mean_gain_over_all_orders(worth), atol=1e-6)


def test_misuse_is_named():
    model, updates, inputs, targets = setting(mlp)
    with pytest.raises(InputError, match="update 1 does not fit"):
        shapley_values(model, [updates[0], cnn().state_dict()], inputs, targets)
    with pytest.raises(InputError, match="200 inputs for 5 targets"):
        shapley_values(model, updates, inputs, targets[:5])
    with pytest.raises(InputError, match="choose from accuracy, loss"):
        shapley_values(model, updates, inputs, targets, utility="f1")
    updates[2]["1.bias"][0] = torch.nan
    with pytest.raises(InputError, match="update 2 holds NaN"):
        shapley_values(model, updates, inputs, targets)
