"""How hard an update works against the labels, beside what the others do.

With short steps, wrong labels barely raise the loss within a round. They still move the logits
away from the validation labels, about as far as honest updates move them at all. Skewed data mostly
shifts a class's logit for all samples alike, and such shifts are taken out.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedquorum.protocol.work import Sealed
from fedquorum.scoring.fixed import ONE
from fedquorum.scoring.shapley import Floats

# A text or a mask has logits for each of its positions, and some of them are enough.
LOGITS_PER_PIECE = 1 << 16
# Once a model is this sure of the right answers, a few hard samples can make an honest device pull
# against the others. From then on, opposition only keeps a low merit low.
FITTED = 0.6
LOW_MERIT = ONE // 2


class Logits:
    """A model's, for the same rows whatever the model. All are added before any is read."""

    def __init__(self) -> None:
        self._rows: list[Tensor] = []
        self._labels: list[Tensor] = []

    def add(self, logits: Tensor, labels: Tensor) -> None:
        step = 1 + logits.numel() // LOGITS_PER_PIECE
        self._rows.append(logits[::step].clone())
        self._labels.append(labels[::step])

    def move_to(self, other: "Logits") -> tuple[float, float]:
        """The length of the change, and of its part that points towards the labels."""
        if not self._rows:
            return 0.0, 0.0
        change = other.centred - self.centred
        return float(change.norm()), float(change @ self._towards_labels)

    def right_chance(self) -> float:
        """The mean probability of the right answer."""
        chances = torch.cat(self._rows).softmax(dim=1)
        return float(chances.gather(1, torch.cat(self._labels)[:, None]).mean())

    @cached_property
    def centred(self) -> Tensor:
        return _without_shifts(torch.cat(self._rows))

    @cached_property
    def _towards_labels(self) -> Tensor:
        ones = functional.one_hot(torch.cat(self._labels), self._rows[0].shape[1])
        return functional.normalize(_without_shifts(ones.float()), dim=0)


def oppositions(sealed: Sealed, start: Logits, moves: Floats) -> Floats:
    """How much less than usual each update moves the logits towards the labels, in usual moves.

    It is zero where it would prove nothing.
    """
    lengths, towards = np.nan_to_num(moves).T
    if not (moving := lengths > 0).any():
        return np.zeros(len(moves))
    found: Floats = (np.median(towards[moving]) - towards) / np.median(lengths[moving])
    if start.right_chance() < FITTED:
        return found
    held = sealed.state.memory.get("merit")
    return np.where([held[d] < LOW_MERIT if held else False for d in sealed.updates], found, 0)


def _without_shifts(rows: Tensor) -> Tensor:
    rows = rows - rows.mean(dim=1, keepdim=True)
    return (rows - rows.mean(dim=0)).flatten()
