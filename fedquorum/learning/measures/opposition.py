"""How hard an update works against the targets, beside what the others do.

With short steps, wrong labels barely raise the loss within a round. They still move the outputs
away from the validation targets, about as far as honest updates move them at all. Skewed data
mostly shifts an output for all samples alike, and such shifts are taken out.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedquorum.learning.kind import Kind, is_known
from fedquorum.protocol.work import Sealed
from fedquorum.scoring.fixed import ONE
from fedquorum.scoring.shapley import Floats

# A text or a mask has outputs for each of its positions, and some of them are enough.
OUTPUTS_PER_PIECE = 1 << 16
# Once a model fits, a few hard samples can make an honest device pull against the others. From
# then on, opposition only keeps a low merit low.
FITTED_CHANCE, FITTED_VARIANCE = 0.6, 0.15
LOW_MERIT = ONE // 2


class Outputs:
    """A model's logits or values, for the same rows whatever the model. Add all, then read."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._rows: list[Tensor] = []
        self._labels: list[Tensor] = []

    def add(self, rows: Tensor, labels: Tensor) -> None:
        step = 1 + rows.numel() // OUTPUTS_PER_PIECE
        # A view would keep all the others in memory.
        self._rows.append(rows[::step].clone())
        self._labels.append(labels[::step].clone())

    def move_to(self, other: Outputs) -> tuple[float, float]:
        """The length of the change, and of its part that points towards the targets."""
        if not self._rows:
            return 0.0, 0.0
        change = other.centred - self.centred
        return float(change.norm()), float(change @ self._targets / self._targets.norm())

    def fit(self) -> bool:
        """By the right class's mean probability, or by the part of the variance that is met."""
        rows = torch.cat(self._rows)
        if self._kind.classes:
            chances = rows.softmax(dim=1).gather(1, torch.cat(self._labels)[:, None])
            return bool(chances.mean() > FITTED_CHANCE)
        answers = self._unshifted(rows.sigmoid() if self._kind.name == "multi-label" else rows)
        return bool(answers @ self._targets > FITTED_VARIANCE * self._targets.square().sum())

    @cached_property
    def centred(self) -> Tensor:
        return self._unshifted(torch.cat(self._rows))

    @cached_property
    def _targets(self) -> Tensor:
        labels = torch.cat(self._labels)
        if self._kind.classes:
            labels = functional.one_hot(labels, self._rows[0].shape[1])
        elif self._kind.name == "multi-label":
            labels = torch.where(is_known(labels), labels, 0.5)
        return self._unshifted(labels.float())

    def _unshifted(self, rows: Tensor) -> Tensor:
        if self._kind.classes:
            rows = rows - rows.mean(dim=1, keepdim=True)
        return (rows - rows.mean(dim=0)).flatten()


def oppositions(sealed: Sealed, start: Outputs, moves: Floats) -> Floats:
    """How much less than usual each update moves the outputs towards the targets, in usual moves.

    It is zero where it would prove nothing.
    """
    lengths, towards = np.nan_to_num(moves).T
    if not (moving := lengths > 0).any():
        return np.zeros(len(moves))
    found: Floats = (np.median(towards[moving]) - towards) / np.median(lengths[moving])
    if not start.fit():
        return found
    held = sealed.state.memory.get("merit")
    return np.where([held[d] < LOW_MERIT if held else False for d in sealed.updates], found, 0)
