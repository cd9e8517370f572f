"""How the round's combined change is applied to the model (Hsu et al. 2019; Reddi et al. 2021).

Each step is one element-wise float64 operation or a square root, which every machine rounds alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedquorum.config.rules import Rules
from fedquorum.protocol.parts.tally import Part, resolved
from fedquorum.scoring.shapley import Floats


@dataclass(frozen=True)
class Optimizer:
    step: Callable[[Floats, Sequence[Floats], Rules], tuple[Floats, Sequence[Floats]]]
    """(change, moments) -> (step, moments). There are no moments before the first step."""
    usual_rate: float
    moments: int


def _momentum(
    change: Floats, moments: Sequence[Floats], rules: Rules
) -> tuple[Floats, list[Floats]]:
    velocity = rules.server_momentum * moments[0] + change if moments else change
    return resolved(rules.server_rate) * velocity, [velocity]


def _adaptive(next_square: Callable[[Floats, Floats, float], Floats]) -> Optimizer:
    def step(
        change: Floats, moments: Sequence[Floats], rules: Rules
    ) -> tuple[Floats, list[Floats]]:
        epsilon, kept = rules.server_epsilon, rules.server_momentum
        mean, square = moments or (np.zeros_like(change), np.full_like(change, epsilon * epsilon))
        mean = kept * mean + (1 - kept) * change
        square = next_square(square, change * change, rules.server_decay)
        return resolved(rules.server_rate) * mean / (np.sqrt(square) + epsilon), [mean, square]

    return Optimizer(step, usual_rate=0.01, moments=2)


def _adam(square: Floats, latest: Floats, decay: float) -> Floats:
    return decay * square + (1 - decay) * latest


def _yogi(square: Floats, latest: Floats, decay: float) -> Floats:
    return np.asarray(square - (1 - decay) * latest * np.sign(square - latest))


OPTIMIZERS: dict[str, Part[Optimizer | None]] = {
    "none": Part(None),
    # The settlement names the momentum, and the last change follows from the previous model.
    "tuned-momentum": Part(None, figures=("momentum",)),
    "momentum": Part(Optimizer(_momentum, usual_rate=1.0, moments=1)),
    "adam": Part(_adaptive(_adam)),
    "yogi": Part(_adaptive(_yogi)),
}
