"""The accuracy and loss games over a round's updates, and the methods that value their players."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from torch import Tensor

from fedquorum.learning.evaluation import accuracy, r2
from fedquorum.learning.losses import Loss
from fedquorum.learning.measures.coalitions import Worth
from fedquorum.scoring import shapley
from fedquorum.scoring.shapley import Estimate, Utility

Game = Literal["accuracy", "loss"]
Method = Literal["exact", "gtg", "sampled"]

WORST_LOSS = 1e6


def worth_of(game: Game, targets: Tensor, loss: Loss) -> Worth:
    """A finite worth for any outputs. For a regression, R² cut at zero stands for accuracy."""
    if game == "loss":
        return lambda outputs: -float(np.fmin(float(loss(outputs, targets)), WORST_LOSS))
    if targets.is_floating_point():
        return lambda outputs: float(np.fmax(r2(outputs, targets), 0))
    return lambda outputs: accuracy(outputs, targets)


def solver(method: Method, permutations: int, seed: int) -> Callable[[Utility, int], Estimate]:
    if method == "exact":
        return shapley.exact
    if method == "gtg":
        return lambda utility, players: shapley.gtg(utility, players, seed)
    return lambda utility, players: shapley.sampled(utility, players, permutations, seed)
