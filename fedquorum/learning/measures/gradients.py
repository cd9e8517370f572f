"""The gradient of the validation loss, added up batch by batch."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from fedquorum.learning.evaluation import Mean, weight_of
from fedquorum.learning.measures.inspection import Inspection, Vector
from fedquorum.learning.nests import mapped
from fedquorum.learning.runner import Piece
from fedquorum.protocol.weights import Weights

# A backward pass keeps every layer's activations. With more parameters than this, or inputs that
# are no plain numbers, only a training batch is known to fit.
SMALL_MODEL = 1 << 20


def loss_and_gradient(inspection: Inspection, model: Weights) -> tuple[float, Vector]:
    runner, task, mean = inspection.runner, inspection.task, Mean()
    runner.load(model)
    runner.model.eval()
    # cuDNN differentiates these only in training mode.
    for layer in runner.model.modules() if runner.processor.type == "cuda" else ():
        if isinstance(layer, nn.RNNBase):
            layer.train()
    total = np.zeros_like(model.parameters)
    parts = torch.from_numpy(total).split([each.numel() for each in runner.parameters])
    for inputs, targets, samples in _pieces(inspection):
        if not (weight := weight_of(task.kind, targets, samples)):
            continue
        loss = task.loss(mapped(Tensor.cpu, runner.forward(inputs)), targets)
        mean.add(float(loss.detach()), weight)
        # A task with a step of its own may have a loss that only measures.
        if loss.requires_grad:
            found = torch.autograd.grad(loss, runner.parameters, materialize_grads=True)
            for part, gradient in zip(parts, found, strict=True):
                part.view(gradient.shape).add_(gradient.cpu(), alpha=weight)
    total /= max(1, mean.weight)
    return mean.value, total


def _pieces(inspection: Inspection) -> Iterable[Piece]:
    runner, validation = inspection.runner, inspection.validation
    if validation.uniform and sum(map(Tensor.numel, runner.model.parameters())) <= SMALL_MODEL:
        return inspection.pieces
    runner.seed(inspection.seed("validation"))
    return runner.pieces(validation, inspection.genesis.training.batch_size)
