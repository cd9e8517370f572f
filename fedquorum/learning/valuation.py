"""Shapley values of anyone's updates: a model, its state dicts and some validation data."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import get_args

import torch
from torch import Tensor, nn

from fedquorum.errors import InputError
from fedquorum.learning.kind import plain_kind
from fedquorum.learning.losses import Loss
from fedquorum.learning.measures.coalitions import AverageGame
from fedquorum.learning.measures.games import Game, Method, solver, worth_of
from fedquorum.learning.runner import ModelRunner
from fedquorum.learning.samples import Samples
from fedquorum.learning.state import layout_of
from fedquorum.protocol.weights import Weights
from fedquorum.scoring.shapley import Estimate
from fedquorum.scoring.trajectory import Form, gram, trajectory_values

StateDict = Mapping[str, Tensor]


def shapley_values(
    model: nn.Module,
    updates: Sequence[StateDict],
    inputs: Tensor,
    targets: Tensor,
    *,
    utility: Game = "accuracy",
    method: Method = "exact",
    loss: Loss = nn.functional.cross_entropy,
    permutations: int = 100,
    seed: int = 0,
) -> Estimate:
    """What each update adds to the accuracy, or takes off the loss, of the updates' average.

    `model` holds the weights that the updates were trained from, and is left as it is. The values
    come with their standard errors; `permutations` is for the method `sampled`.
    """
    for given, choices in ((utility, get_args(Game)), (method, get_args(Method))):
        if given not in choices:
            raise InputError(f"cannot value by {given!r}; choose from {', '.join(choices)}")
    if not 0 < len(inputs) == len(targets):
        raise InputError(f"there are {len(inputs)} inputs for {len(targets)} targets")
    runner, start, trained = _loaded(model, updates)
    pieces = list(runner.pieces(Samples.of(inputs.cpu(), targets.cpu())))
    outputs, has_classes = (
        next(runner.answers(start, pieces[:1])).outputs,
        not targets.is_floating_point(),
    )
    kind = plain_kind((*outputs.shape, 1)[1] if has_classes else targets[0].numel(), has_classes)
    game = AverageGame(runner, start, trained, pieces, worth_of(utility, kind, loss))
    return solver(method, permutations, seed)(game, len(trained))


def trajectory_shapley_values(
    model: nn.Module,
    updates: Sequence[StateDict],
    reference: StateDict,
    *,
    form: Form = "mean",
    seed: int = 0,
) -> Estimate:
    """What each update adds to the nearness of the joint update to `reference`.

    `reference` is `model` after as many steps on validation data as the updates took on theirs.
    """
    _, start, trained = _loaded(model, [*updates, reference])
    products = gram([weights.parameters for weights in trained], start.parameters)
    return trajectory_values(products, form, seed)


def _loaded(
    model: nn.Module, updates: Sequence[StateDict]
) -> tuple[ModelRunner, Weights, list[Weights]]:
    if not updates:
        raise InputError("there are no updates to value")
    # Any weight may differ between the state dicts, whatever the model freezes.
    model = deepcopy(model).requires_grad_()
    runner = ModelRunner(model, layout_of(model), next(model.parameters()).device.type)
    start, trained = runner.read(), []
    for index, update in enumerate(updates):
        try:
            model.load_state_dict(update)
        except RuntimeError as error:
            raise InputError(f"update {index} does not fit the model: {error}") from None
        if not all(torch.isfinite(tensor).all() for tensor in runner.parameters):
            raise InputError(f"update {index} holds NaN or infinity")
        trained.append(runner.read())
    return runner, start, trained
