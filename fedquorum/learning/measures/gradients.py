"""The gradient of the validation loss, added up batch by batch."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from fedquorum.learning.evaluation import Mean, weight_of
from fedquorum.learning.measures.inspection import Anew, Inspection
from fedquorum.learning.nests import mapped, tensors
from fedquorum.learning.runner import ModelRunner, Piece
from fedquorum.protocol.compression import Vector
from fedquorum.protocol.weights import Weights

# A larger model meets only so many samples that three passes cost what a device's training does.
SMALL_MODEL = 1 << 20
LEAST_SAMPLES, PASSES = 128, 3
# What a backward pass may keep of the layers' activations.
MOST_KEPT_BYTES = 1 << 27


def loss_and_gradient(
    inspection: Inspection, pieces: Iterable[Piece], model: Weights
) -> tuple[float, Vector]:
    runner, task, mean = inspection.runner, inspection.task, Mean()
    runner.load(model)
    runner.model.eval()
    # cuDNN differentiates these only in training mode.
    for layer in runner.model.modules() if runner.processor.type == "cuda" else ():
        if isinstance(layer, nn.RNNBase):
            layer.train()
    total = np.zeros(model.parameters.shape, model.parameters.dtype)
    parts = torch.from_numpy(total).split([each.numel() for each in runner.parameters])
    for inputs, targets, samples in pieces:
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


def pieces_for_gradients(inspection: Inspection) -> Iterable[Piece]:
    runner, validation = inspection.runner, inspection.validation
    if validation.uniform and sum(map(Tensor.numel, runner.model.parameters())) <= SMALL_MODEL:
        return inspection.pieces
    batch = inspection.genesis.training.batch_size
    count = max(LEAST_SAMPLES, inspection.typical_steps * batch // PASSES)
    # Other ones in each round, so that no device's luck with them lasts.
    chosen = torch.randperm(len(validation))[:count].sort().values
    samples = validation.subset(chosen)
    if validation.uniform:
        batch = max(batch, MOST_KEPT_BYTES // _kept_bytes(runner, next(runner.pieces(samples, 2))))
    return Anew(runner, samples, inspection.seed("validation"), batch)


def _kept_bytes(runner: ModelRunner, piece: Piece) -> int:
    """For each sample."""
    weights = {each.untyped_storage().data_ptr() for each in runner.model.parameters()}
    sizes = [1]

    def note(tensor: Tensor) -> None:
        if not tensor.is_sparse and tensor.untyped_storage().data_ptr() not in weights:
            sizes.append(tensor.nbytes)

    runner.model.eval()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        sizes += [each.nbytes for each in tensors(runner.forward(piece.inputs))]
    return -(-sum(sizes) // piece.samples)
