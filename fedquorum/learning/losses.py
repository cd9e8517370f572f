"""The loss that is used when a task brings none."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from fedquorum.learning.description import Scaling

Loss = Callable[[Tensor, Tensor], Tensor]
"""(outputs, targets) -> the batch's mean loss."""

SQUARED_WITHIN = 2.0


def single_logit_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(outputs.flatten(), targets.to(outputs.dtype))


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return functional.mse_loss(outputs.reshape(targets.shape), targets.to(outputs.dtype))


def standardised_error(scaling: Scaling | None) -> Loss:
    """Huber's loss, in deviations of the targets, so that one learning rate suits any units."""
    deviation = torch.tensor(scaling.deviation if scaling else 1.0)

    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        errors = (outputs.reshape(targets.shape) - targets) / deviation.to(outputs.device)
        return functional.huber_loss(errors, torch.zeros_like(errors), delta=SQUARED_WITHIN)

    return loss
