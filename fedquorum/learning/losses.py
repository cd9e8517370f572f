"""The loss that is used when a task brings none."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from fedquorum.learning.description import Scaling
from fedquorum.learning.kind import Kind, is_known
from fedquorum.learning.nests import Nest

Loss = Callable[[Nest, Nest], Tensor]
"""(outputs, targets) -> the batch's mean loss."""

SQUARED_WITHIN = 2.0


def usual_loss(kind: Kind, is_standardised: bool) -> Loss:
    """Cross-entropy or squared error, on what the kind reads."""
    on_values = standardised_error(None) if is_standardised else functional.mse_loss

    def loss(outputs: Nest, targets: Nest) -> Tensor:
        scores, labels = kind.pairs(outputs, targets)
        if kind.name == "regression":
            return on_values(scores, labels.to(scores.dtype))
        if kind.classes and kind.width > 1:
            return functional.cross_entropy(kind.logits(scores), labels)
        labels = labels.reshape(scores.shape).to(scores.dtype)
        known = is_known(labels)
        return functional.binary_cross_entropy_with_logits(
            kind.logits(scores)[known], labels[known]
        )

    return loss


def models_own_loss(outputs: Nest, targets: Nest = None) -> Nest:
    """What a model returns as its loss, if it works one out."""
    if isinstance(outputs, Tensor):
        return None if outputs.ndim else outputs
    return outputs.get("loss") if isinstance(outputs, Mapping) else getattr(outputs, "loss", None)


def standardised_error(scaling: Scaling | None) -> Loss:
    """Huber's loss, in deviations of the targets, so that one learning rate suits any units."""
    deviation = torch.tensor(scaling.deviation if scaling else 1.0)

    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        errors = (outputs.reshape(targets.shape) - targets) / deviation.to(outputs.device)
        return functional.huber_loss(errors, torch.zeros_like(errors), delta=SQUARED_WITHIN)

    return loss
