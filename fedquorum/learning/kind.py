"""A task's kind, which says how its outputs and targets are read as answers and labels."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from fedquorum.learning.nests import Nest, tensors

IGNORED = -100
"""The label that PyTorch's losses pass over."""


def score_tensors(outputs: Nest) -> list[Tensor]:
    """The outputs that could be answers. A loss that the model worked out itself is none."""
    return [each for each in tensors(outputs) if each.ndim and each.is_floating_point()]


def is_known(labels: Tensor) -> Tensor:
    """Which of several labels say yes or no."""
    return (labels == 0) | (labels == 1)


@dataclass(frozen=True)
class Kind:
    name: Literal["classification", "multi-label", "next-token", "regression", "loss-only"]
    width: int = 0
    """How many scores a sample has, or each of its positions. One alone is for two classes."""
    axis: int | None = None
    """Along which they lie, unless the outputs have the targets' own order."""
    probabilities: bool = False
    """Otherwise scores are logits. The logarithms of probabilities are logits too."""
    position_axes: int = 0
    """1 if each token has a label, 2 if each pixel has, and 0 if the whole sample has."""
    ignored: int | None = None
    """A label that does not count. If there is one, neither does any label that is no class."""
    shifted: bool = False
    """Whether a position's scores are for the label of the next."""
    soft: bool = False
    """Whether the targets give each class a share."""
    output: int = 0
    target: int = 0
    """Which tensors are read, where there are several."""
    doubt: str = ""

    @property
    def classes(self) -> int | None:
        """How many there are, if one is chosen at a time."""
        return max(2, self.width) if self.name in ("classification", "next-token") else None

    @property
    def has_auc(self) -> bool:
        return self.name == "multi-label" or (self.name == "classification" and self.classes == 2)

    @property
    def in_words(self) -> str:
        words = {
            "classification": f"{self.classes or 0:,} classes",
            "multi-label": f"{self.width:,} labels that may hold together",
            "next-token": f"next-token prediction over {self.width:,} tokens",
            "regression": "regression",
            "loss-only": "only a loss",
        }[self.name]
        if self.name in ("classification", "multi-label"):
            words += ("", " for each position", " for each pixel")[min(self.position_axes, 2)]
            words += ", from probabilities" if self.probabilities else ""
        if self.ignored not in (None, IGNORED):
            words += f", ignoring the label {self.ignored}"
        return f"{words} ({self.doubt})" if self.doubt else words

    def pairs(self, outputs: Nest, targets: Nest) -> tuple[Tensor, Tensor]:
        """A row of scores for each sample or position that counts, and its class or its row."""
        scores = score_tensors(outputs)[self.output]
        scores = self._rows(scores[:, :-1] if self.shifted else scores)
        labels, counts = self._labels(targets)
        return (scores, labels) if counts is None else (scores[counts], labels[counts])

    def labels(self, targets: Nest) -> Tensor:
        """The second half of `pairs`."""
        labels, counts = self._labels(targets)
        return labels if counts is None else labels[counts]

    def predicted(self, scores: Tensor) -> Tensor:
        """What rows of scores answer, in the form of their labels."""
        if self.classes and self.width > 1:
            # Several times faster than argmax on the CPU.
            return scores.max(dim=1).indices
        says_yes = (scores > (0.5 if self.probabilities else 0)).long()
        return says_yes[:, 0] if self.classes else says_yes

    def logits(self, scores: Tensor) -> Tensor:
        if not self.probabilities:
            return scores
        if self.classes and self.width > 1:
            return scores.clamp(min=torch.finfo(scores.dtype).tiny).log()
        return scores.logit(eps=1e-7)

    def _rows(self, values: Tensor) -> Tensor:
        return (values.movedim(self.axis, -1) if self.axis else values).reshape(-1, self.width)

    def _labels(self, targets: Nest) -> tuple[Tensor, Tensor | None]:
        labels = tensors(targets)[self.target]
        labels = labels[:, 1:] if self.shifted else labels
        if not self.classes:
            return self._rows(labels), None
        labels = self._rows(labels).argmax(dim=1) if self.soft else labels.flatten().long()
        if self.ignored is None:
            return labels, None
        counts = (labels >= 0) & (labels < self.classes) & (labels != self.ignored)
        return labels, None if counts.all() else counts


def plain_kind(width: int, has_classes: bool) -> Kind:
    """For a model that returns one row for each sample."""
    if not has_classes:
        return Kind("regression", width)
    return Kind("classification", width, 1 if width > 1 else None)
