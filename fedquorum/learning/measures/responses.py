"""How each output responds to the samples that it is wrong for, added up batch by batch."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fedquorum.learning.kind import Kind, is_known
from fedquorum.learning.nests import Nest

# Classes with fewer validation samples have their mean drawn towards zero.
STEADY_SAMPLES = 2
MOST_CLASSES = 1000


def commonest_classes(kind: Kind, targets: Iterable[Nest]) -> Tensor | None:
    """Of a vocabulary, the classes to look at; None for all. Their number is squared in memory."""
    if not kind.classes or kind.classes <= MOST_CLASSES:
        return None
    counts = torch.zeros(kind.classes, dtype=torch.int64)
    for each in targets:
        counts += kind.labels(each).bincount(minlength=kind.classes)
    ranked = counts.argsort(descending=True, stable=True)[:MOST_CLASSES]
    return ranked[: max(2, int(counts.count_nonzero()))].sort().values


def of_classes(classes: Tensor | None, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """As if there were no others."""
    if classes is None:
        return scores, labels
    kept = torch.isin(labels, classes)
    return scores.index_select(1, classes)[kept], torch.searchsorted(classes, labels[kept])


class _Columns:
    """The mean and the deviation of each column, of rows that come in parts."""

    def __init__(self) -> None:
        self._first: Tensor | None = None
        self._sums = self._squares = torch.zeros(())
        self.count = 0

    def add(self, rows: Tensor) -> Tensor:
        """It returns the rows less the very first, so that a constant is exactly zero."""
        if self._first is None:
            self._first = rows[0].to(torch.float64, copy=True)
        rows = rows - self._first
        self._sums, self._squares = self._sums + rows.sum(0), self._squares + rows.square().sum(0)
        self.count += len(rows)
        return rows

    @property
    def mean(self) -> Tensor:
        return self._sums / self.count

    @property
    def deviation(self) -> Tensor:
        return (self._squares / self.count - self.mean.square()).clamp(min=1e-60).sqrt()


class Responses:
    def __init__(self, kind: Kind, classes: Tensor | None) -> None:
        self._kind, self._classes = kind, classes
        self._scores, self._targets = _Columns(), _Columns()
        self._sums = self._counts = torch.zeros(())

    def add(self, outputs: Nest, targets: Nest) -> None:
        if self._kind.name == "loss-only":
            return
        scores, labels = of_classes(self._classes, *self._kind.pairs(outputs, targets))
        if not len(labels):
            return
        scores = self._kind.logits(scores)
        if not self._kind.classes:
            if self._kind.name == "multi-label":
                labels = torch.where(is_known(labels), labels, 0.5)
            self._sums = self._sums + (self._scores.add(scores) * self._targets.add(labels)).sum(0)
            return
        if scores.shape[1] == 1:
            scores = torch.cat([-scores, scores], dim=1)
        rows, width = self._scores.add(scores - scores.mean(dim=1, keepdim=True)), scores.shape[1]
        if not self._sums.ndim:
            self._sums = rows.new_zeros(width, width)
        self._sums.index_add_(0, labels, rows)
        self._counts = self._counts + labels.bincount(minlength=width)[:, None].double()

    def wrong(self) -> Tensor:
        """For each class and each other class's standardised output, its mean on that class.

        Without classes: each output's correlation with its target, negated. With only a loss, zero.
        """
        scores, targets = self._scores, self._targets
        if not scores.count:
            return torch.zeros(1)
        if not self._kind.classes:
            covariance = self._sums / scores.count - scores.mean * targets.mean
            return -covariance / (scores.deviation * targets.deviation)
        sums = (self._sums - self._counts * scores.mean) / scores.deviation
        return (sums / (self._counts + STEADY_SAMPLES)).fill_diagonal_(0)
