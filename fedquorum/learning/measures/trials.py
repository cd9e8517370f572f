"""What each update's own model does on a few of the validation samples.

Skewed data makes a model favour some classes, and noisy labels make it unsure. Neither makes it
name a class more often for another class's samples than for that class's own. Wrong labels do.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedquorum.learning.evaluation import Mean, add_loss
from fedquorum.learning.kind import Kind
from fedquorum.learning.measures.inspection import Inspection
from fedquorum.learning.measures.opposition import Outputs, oppositions
from fedquorum.learning.measures.responses import commonest_classes, of_classes
from fedquorum.learning.runner import Answer
from fedquorum.protocol.weights import Weights
from fedquorum.scoring.shapley import Floats

LEAST_SAMPLES = 96
SAMPLES_PER_CLASS = 8
STANDARD_ERRORS = 2
TWO_CLASSES = 8


class Trials(NamedTuple):
    harm: Floats
    """How much the loss has risen since the round's first model, as a part of that model's."""
    inversion: Floats
    """Its rise, likewise."""
    opposition: Floats
    """It is attested only as a part of the merit."""


def trials(inspection: Inspection) -> Trials:
    task, runner, kind = inspection.task, inspection.runner, inspection.task.kind
    classes = 0 if kind.position_axes else kind.classes or 0
    pieces = inspection.some_pieces(max(LEAST_SAMPLES, SAMPLES_PER_CLASS * classes))
    commonest = commonest_classes(kind, (piece.targets for piece in pieces))
    width = kind.classes or 0 if commonest is None else len(commonest)

    def tried(weights: Weights) -> tuple[float, float, Outputs]:
        loss, chances, outputs = Mean(), _Chances(width), Outputs(kind)
        for answer in runner.answers(weights, pieces):
            if add_loss(loss, answer, kind, task.loss) and kind.name != "loss-only":
                rows, labels = _rows_and_labels(kind, commonest, answer)
                outputs.add(rows, labels)
                if kind.classes:
                    chances.add(rows, labels)
        return loss.value, chances.inversion(), outputs

    first_loss, first_inversion, start = tried(inspection.sealed.model)
    found = np.array(
        [
            (loss - first_loss, inversion - first_inversion, *start.move_to(outputs))
            for loss, inversion, outputs in map(tried, inspection.models())
        ]
    )
    # Of many classes, some look alike and swap a little under skewed data. Two cannot.
    weight = TWO_CLASSES if kind.classes == 2 else 1
    harms = found[:, 0] / max(abs(first_loss), 1e-9)
    return Trials(harms, weight * found[:, 1], oppositions(inspection.sealed, start, found[:, 2:]))


def _rows_and_labels(kind: Kind, classes: Tensor | None, answer: Answer) -> tuple[Tensor, Tensor]:
    scores, labels = of_classes(classes, *kind.pairs(answer.outputs, answer.targets))
    rows = kind.logits(scores).float()
    return torch.cat([0 * rows, rows], 1) if kind.classes and kind.width == 1 else rows, labels


class _Chances:
    """For the samples of each class: the probability of each answer, added up with its square."""

    def __init__(self, width: int) -> None:
        self._sums, self._counts = torch.zeros(2, width, width), torch.zeros(width)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        chances = logits.softmax(1)
        self._sums[0].index_add_(0, labels, chances)
        self._sums[1].index_add_(0, labels, chances.square_())
        self._counts += labels.bincount(minlength=len(self._counts))

    def inversion(self) -> float:
        """The most by which an answer is likelier for another class than for its own, beyond doubt.

        A class with a single sample has no error to measure, and is passed over.
        """
        known = self._counts > 1
        counts = self._counts[known, None]
        means, squares = self._sums[:, known][:, :, known] / counts
        variances = (squares - means.square()).clamp(min=0) / (counts - 1)
        errors = (variances + variances.diagonal()).sqrt()
        excess = means - means.diagonal() - STANDARD_ERRORS * errors
        return max(0.0, float(excess.max())) if known.any() else 0.0
