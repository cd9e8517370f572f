"""The accuracy and loss games over a round's updates, and the methods that value their players."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from fedquorum.learning.evaluation import Accuracy, Mean, Values, add_loss
from fedquorum.learning.kind import Kind
from fedquorum.learning.losses import Loss
from fedquorum.learning.measures.coalitions import Worth
from fedquorum.learning.runner import Answer
from fedquorum.scoring import shapley
from fedquorum.scoring.shapley import Estimate, Utility

Game = Literal["accuracy", "loss"]
Method = Literal["exact", "gtg", "sampled"]

WORST_LOSS = 1e6


def worth_of(game: Game, kind: Kind, loss: Loss) -> Worth:
    """A finite worth for any outputs. For a regression, R² cut at zero stands for accuracy."""

    def by_loss(answers: Iterable[Answer]) -> float:
        mean = Mean()
        for answer in answers:
            add_loss(mean, answer, kind, loss)
        return -float(np.fmin(mean.value, WORST_LOSS))

    def by_accuracy(answers: Iterable[Answer]) -> float:
        tally = Values() if kind.name == "regression" else Accuracy(kind)
        for answer in answers:
            tally.add(*kind.pairs(answer.outputs, answer.targets))
        (figure,) = tally.metrics().values()
        return float(np.fmax(figure, 0))

    return by_loss if game == "loss" else by_accuracy


def solver(method: Method, permutations: int, seed: int) -> Callable[[Utility, int], Estimate]:
    if method == "exact":
        return shapley.exact
    if method == "gtg":
        return lambda utility, players: shapley.gtg(utility, players, seed)
    return lambda utility, players: shapley.sampled(utility, players, permutations, seed)
