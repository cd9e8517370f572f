"""How hard an update pulls the model towards wrong answers.

An honest device with skewed data shifts whole outputs, and one with noisy labels shrinks them, so
the validation loss of either can be as bad as an attacker's. Standardising each output over the
validation samples removes both effects. What remains is which samples an output responds to.
"""

import numpy as np
import torch
from torch import Tensor

from fedquorum.learning.measures.inspection import Inspection
from fedquorum.scoring.shapley import Floats

# What outputs that are not finite count as.
MOST_CONFUSION = 10.0
# Classes with fewer validation samples have their mean drawn towards zero.
STEADY_SAMPLES = 2


def confusion(inspection: Inspection) -> Floats:
    """The most that each update raises a wrong response, in standard deviations of the output."""
    targets, classes = inspection.validation.targets, inspection.task.classes
    start = inspection.runner.outputs(inspection.sealed.model, inspection.inputs)
    before = _wrong_responses(start, targets, classes)
    rises = [
        float((_wrong_responses(outputs, targets, classes) - before).max())
        for outputs in inspection.outputs
    ]
    return np.asarray(np.clip(np.nan_to_num(rises, nan=MOST_CONFUSION), 0, MOST_CONFUSION))


def _wrong_responses(outputs: Tensor, targets: Tensor, classes: int | None) -> Tensor:
    """For each class and each other class's output, that output's mean on the class's samples.

    For a regression: each output's correlation with its target, negated.
    """
    if classes is None:
        columns = outputs.reshape(len(targets), -1), targets.reshape(len(targets), -1)
        return -(_standardised(columns[0]) * _standardised(columns[1])).mean(dim=0)
    if outputs.ndim == 1 or outputs.shape[1] == 1:
        outputs = torch.stack([-outputs.flatten(), outputs.flatten()], dim=1)
    outputs, labels = outputs.movedim(1, -1).flatten(0, -2), targets.flatten().long()
    responses = _standardised(outputs - outputs.mean(dim=1, keepdim=True))
    sums = responses.new_zeros(responses.shape[1], responses.shape[1])
    counts = labels.bincount(minlength=len(sums))[:, None]
    return (sums.index_add_(0, labels, responses) / (counts + STEADY_SAMPLES)).fill_diagonal_(0)


def _standardised(columns: Tensor) -> Tensor:
    centred = columns.double() - columns.double().mean(dim=0)
    return centred / centred.square().mean(dim=0).sqrt().clamp(min=1e-30)
