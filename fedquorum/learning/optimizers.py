"""PyTorch's SGD and Adam, set up from the `training` settings.

The built-in step calls their functional forms. An `Optimizer` object imports PyTorch's compiler and
takes longer over each step.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedquorum.config.training import Training
from fedquorum.learning.runner import widened

Descend = Callable[[Sequence[Tensor], float], None]
"""Takes one step, given a gradient for each parameter and the learning rate."""


def descent(parameters: Sequence[Tensor], training: Training) -> Descend:
    values = [parameter.data for parameter in parameters]
    # Half precision would round small steps away, so they add up in a float32 copy.
    wide = [widened(value) for value in values]
    descend = _adam(wide, training) if training.optimizer == "adam" else _sgd(wide, training)
    if all(copy is value for copy, value in zip(wide, values, strict=True)):
        return descend

    def descend_widened(gradients: Sequence[Tensor], rate: float) -> None:
        descend([widened(gradient) for gradient in gradients], rate)
        assign(values, wide)

    return descend_widened


def torch_optimizer(parameters: Sequence[Tensor], training: Training) -> torch.optim.Optimizer:
    """The same optimiser as an object, for a task's own step or scheduler."""
    rate, decay = training.learning_rate, training.weight_decay
    if training.optimizer == "adam":
        return torch.optim.AdamW(parameters, rate, weight_decay=decay)
    return torch.optim.SGD(parameters, rate, training.momentum, weight_decay=decay)


def assign(values: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for value, source in zip(values, sources, strict=True):
        value.copy_(source)


def clipped(gradients: Sequence[Tensor], longest: float | None) -> Sequence[Tensor]:
    """As `clip_grad_norm_`, which takes no sparse gradients."""
    if longest is None:
        return gradients
    norm = torch.nn.utils.get_total_norm(
        widened(each.coalesce().values() if each.is_sparse else each) for each in gradients
    )
    scale = (longest / norm).clamp(max=1)
    return [gradient * scale for gradient in gradients]


def _sgd(values: list[Tensor], training: Training) -> Descend:
    velocities = [torch.zeros_like(value) if training.momentum else None for value in values]
    step = partial(
        sgd,
        foreach=False,
        weight_decay=training.weight_decay,
        momentum=training.momentum,
        dampening=0.0,
        nesterov=False,
        maximize=False,
    )
    if training.weight_decay:
        return lambda gradients, rate: step(values, _dense(gradients), velocities, lr=rate)
    return lambda gradients, rate: step(values, list(gradients), velocities, lr=rate)


def _adam(values: list[Tensor], training: Training) -> Descend:
    means, squares = ([torch.zeros_like(value) for value in values] for _ in range(2))
    steps = [torch.tensor(0.0, device=value.device) for value in values]
    step = partial(
        adam,
        # One pass over memory, which must be laid out alike for a value and its gradient.
        fused=all(value.is_contiguous() for value in values),
        decoupled_weight_decay=True,
        weight_decay=training.weight_decay,
        beta1=0.9,
        beta2=0.999,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )
    return lambda gradients, rate: step(
        values, _dense(gradients), means, squares, [], steps, lr=rate
    )


def _dense(gradients: Sequence[Tensor]) -> list[Tensor]:
    return [gradient.to_dense().contiguous() for gradient in gradients]
