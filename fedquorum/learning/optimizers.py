"""The built-in optimisers, with the arithmetic of torch.optim's SGD and Adam.

Constructing one of torch.optim's imports the compiler, which would cost every node about a second
and 100 MB.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fedquorum.config.training import Training
from fedquorum.learning.runner import widened

Descend = Callable[[Sequence[Tensor]], None]
"""Takes one step, given a gradient for each parameter."""

ADAM_DECAYS = (0.9, 0.999)
ADAM_EPSILON = 1e-8


def descent(parameters: Sequence[Tensor], training: Training) -> Descend:
    values = [parameter.data for parameter in parameters]
    # Half precision would round small steps away, so they add up in a float32 copy.
    wide = [widened(value) for value in values]
    descend = _adam(wide, training) if training.optimizer == "adam" else _sgd(wide, training)
    if all(copy is value for copy, value in zip(wide, values, strict=True)):
        return descend

    def descend_widened(gradients: Sequence[Tensor]) -> None:
        descend([widened(gradient) for gradient in gradients])
        torch._foreach_copy_(values, wide)

    return descend_widened


def torch_optimizer(parameters: Sequence[Tensor], training: Training) -> torch.optim.Optimizer:
    """The same optimiser as an object, for a user's own training step."""
    if training.optimizer == "adam":
        return torch.optim.Adam(parameters, training.learning_rate)
    return torch.optim.SGD(parameters, training.learning_rate, training.momentum)


def _sgd(values: list[Tensor], training: Training) -> Descend:
    velocities = [torch.zeros_like(value) for value in values if training.momentum]

    def descend(gradients: Sequence[Tensor]) -> None:
        if velocities:
            torch._foreach_mul_(velocities, training.momentum)
            torch._foreach_add_(velocities, list(gradients))
        torch._foreach_add_(values, velocities or list(gradients), alpha=-training.learning_rate)

    return descend


def _adam(values: list[Tensor], training: Training) -> Descend:
    means = [torch.zeros_like(value) for value in values]
    squares = [torch.zeros_like(value) for value in values]
    mean_decay, square_decay = ADAM_DECAYS
    steps = 0

    def descend(gradients: Sequence[Tensor]) -> None:
        nonlocal steps
        steps += 1
        dense = [gradient.to_dense() for gradient in gradients]
        torch._foreach_lerp_(means, dense, 1 - mean_decay)
        torch._foreach_mul_(squares, square_decay)
        torch._foreach_addcmul_(squares, dense, dense, 1 - square_decay)
        spreads = torch._foreach_sqrt(squares)
        torch._foreach_div_(spreads, (1 - square_decay**steps) ** 0.5)
        torch._foreach_add_(spreads, ADAM_EPSILON)
        rate = training.learning_rate / (1 - mean_decay**steps)
        torch._foreach_addcdiv_(values, means, spreads, -rate)

    return descend
