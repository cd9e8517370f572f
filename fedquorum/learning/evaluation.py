"""A model's figures on a set of samples, from its outputs."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fedquorum.learning.samples import Samples
from fedquorum.learning.task import Task
from fedquorum.protocol.work import Metrics

PERSONAL_SAMPLES = 500


def metrics_of(task: Task, outputs: Tensor, targets: Tensor) -> Metrics:
    metrics = {"loss": float(task.loss(outputs, targets))}
    if task.classes is None:
        metrics["r2"] = r2(outputs, targets)
    else:
        metrics |= _classification(confusion(outputs, targets, task.classes))
    if task.metric:
        own = task.metric(outputs, targets)
        named = own if isinstance(own, Mapping) else {"metric": own}
        metrics |= {name: float(value) for name, value in named.items()}
    return metrics


def predicted_classes(outputs: Tensor) -> Tensor:
    """The class with the largest output. A single output is the logit of class 1."""
    if outputs.ndim == 1 or outputs.shape[1] == 1:
        return (outputs.flatten() > 0).long()
    # Several times faster than argmax on the CPU.
    return outputs.max(dim=1).indices


def accuracy(outputs: Tensor, targets: Tensor) -> float:
    return int((predicted_classes(outputs) == targets).sum()) / targets.numel()


def confusion(outputs: Tensor, targets: Tensor, classes: int) -> Tensor:
    """For each class, in three rows: how often it was right, predicted and true."""
    predicted, targets = predicted_classes(outputs).flatten(), targets.flatten()
    size = max(classes, int(predicted.max()) + 1)
    rows = (predicted[predicted == targets], predicted, targets)
    return torch.stack([row.bincount(minlength=size) for row in rows]).double()


def r2(outputs: Tensor, targets: Tensor) -> float:
    """The share of the targets' variance that is explained; 0 if they have none."""
    targets = targets.double()
    variance = float((targets - targets.mean(dim=0)).square().sum())
    error = float((outputs.reshape(targets.shape) - targets).square().sum())
    return 1 - error / variance if variance else 0.0


def with_label_mix(samples: Samples, labels: Tensor, classes: int, seed: int) -> Samples:
    """A draw from `samples` in which each class is as common as among `labels`."""
    wanted = labels.bincount(minlength=classes) / samples.targets.bincount(minlength=classes)
    chances = wanted[samples.targets]
    if not chances.any():
        return samples.subset(torch.arange(0))
    random = torch.Generator().manual_seed(seed)
    return samples.subset(chances.multinomial(PERSONAL_SAMPLES, True, generator=random))


def _classification(counts: Tensor) -> Metrics:
    # Macro averages over the classes that occur, as scikit-learn takes them.
    right, predicted, true = counts[:, counts.any(dim=0)]
    return {
        "accuracy": float(right.sum() / true.sum()),
        "precision": float((right / predicted.clamp(min=1)).mean()),
        "recall": float((right / true.clamp(min=1)).mean()),
    }
