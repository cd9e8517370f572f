"""A model's figures on a set of samples, added up batch by batch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from math import nan
from statistics import fmean
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from fedquorum.learning.kind import Kind, is_known
from fedquorum.learning.losses import Loss
from fedquorum.learning.nests import Nest
from fedquorum.learning.runner import Answer
from fedquorum.protocol.work import Metrics

Metric = Callable[[Nest, Nest], Tensor | float | Mapping[str, Tensor | float]]
"""(outputs, targets) -> a number, or numbers by name."""

# For the AUC, logits are counted in bins, which are narrowest round zero and end at about ±74.
MOST_BINS, LEAST_BINS, BINS_OF_ALL_LABELS = 1 << 16, 1 << 8, 1 << 20
WIDEST_ASINH = 5.0


class Tally(Protocol):
    def add(self, scores: Tensor, labels: Tensor) -> None: ...

    def metrics(self) -> Metrics: ...


@dataclass
class Mean:
    total: float = 0.0
    weight: int = 0

    def add(self, value: float, weight: int) -> None:
        self.total, self.weight = self.total + value * weight, self.weight + weight

    @property
    def value(self) -> float:
        return self.total / self.weight if self.weight else nan


def figures_of(
    answers: Iterable[Answer], kind: Kind, loss: Loss, metric: Metric | None = None
) -> Metrics:
    """`metric` is the task's own. Over several answers, its figures are averaged as the loss is."""
    tally, losses = tally_of(kind), Mean()
    own: dict[str, Mean] = defaultdict(Mean)
    for answer in answers:
        if weight := add_loss(losses, answer, kind, loss):
            if tally:
                tally.add(*kind.pairs(answer.outputs, answer.targets))
            found = metric(answer.outputs, answer.targets) if metric else {}
            for name, value in (found if isinstance(found, Mapping) else {"metric": found}).items():
                own[name].add(float(value), weight)
    built_in = tally.metrics() if tally and losses.weight else {}
    return {"loss": losses.value, **built_in, **{name: mean.value for name, mean in own.items()}}


def weight_of(kind: Kind, targets: Nest, samples: int) -> int:
    """A batch weighs as many samples, or positions, as count in it."""
    return samples if kind.name == "loss-only" else len(kind.labels(targets))


def add_loss(mean: Mean, answer: Answer, kind: Kind, loss: Loss) -> int:
    """It returns the batch's weight."""
    if weight := weight_of(kind, answer.targets, answer.samples):
        mean.add(float(loss(answer.outputs, answer.targets)), weight)
    return weight


def tally_of(kind: Kind) -> Tally | None:
    if kind.name == "loss-only":
        return None
    if kind.name == "regression":
        return Values()
    return _Tokens(kind) if kind.name == "next-token" else _Choices(kind)


def import_metrics() -> Any:
    """It takes over a second, so only tasks with an AUC pay for it, once, before any fork."""
    return import_module("sklearn.metrics")


class Values:
    def __init__(self) -> None:
        self._first: Tensor | None = None
        self._sums, self._squares, self._error, self._count = torch.zeros(()), 0.0, 0.0, 0

    def add(self, scores: Tensor, labels: Tensor) -> None:
        labels = labels.double()
        if self._first is None:
            # Distances from one target keep a large mean from swamping the variance.
            self._first = labels[0].clone()
        distances = labels - self._first
        self._sums = self._sums + distances.sum(dim=0)
        self._squares += float(distances.square().sum())
        self._error += float((scores - labels).square().sum())
        self._count += len(labels)

    def metrics(self) -> Metrics:
        """The share of the targets' variance that is explained; 0 if they have none."""
        variance = self._squares - float(self._sums.square().sum()) / self._count
        return {"r2": 1 - self._error / variance if variance > 0 else 0.0}


class Accuracy:
    """The share of the labels that are right."""

    def __init__(self, kind: Kind) -> None:
        self._kind, self._right, self._known = kind, 0, 0

    def add(self, scores: Tensor, labels: Tensor) -> None:
        self._count(scores, labels)

    def metrics(self) -> Metrics:
        return {"accuracy": self._right / self._known if self._known else nan}

    def _count(self, scores: Tensor, labels: Tensor) -> Tensor:
        predicted = self._kind.predicted(scores)
        self._right += int((predicted == labels).sum())
        self._known += len(labels) if self._kind.classes else int(is_known(labels).sum())
        return predicted


class _Tokens(Accuracy):
    def __init__(self, kind: Kind) -> None:
        super().__init__(kind)
        self._surprise = torch.zeros((), dtype=torch.float64)

    def add(self, scores: Tensor, labels: Tensor) -> None:
        self._count(scores, labels)
        self._surprise += functional.cross_entropy(
            self._kind.logits(scores), labels, reduction="sum"
        )

    def metrics(self) -> Metrics:
        return super().metrics() | {"perplexity": float((self._surprise / self._known).exp())}


class _Choices(Accuracy):
    """For each class or label: how often it was rightly chosen, was chosen, and was true."""

    def __init__(self, kind: Kind) -> None:
        super().__init__(kind)
        self._counts = torch.zeros(3, kind.classes or kind.width, dtype=torch.int64)
        self._ranks = _Ranks(1 if kind.classes else kind.width) if kind.has_auc else None

    def add(self, scores: Tensor, labels: Tensor) -> None:
        kind, predicted = self._kind, self._count(scores, labels)
        if kind.classes:
            rows = (labels[predicted == labels], predicted, labels)
            self._counts += torch.stack([row.bincount(minlength=kind.classes) for row in rows])
        else:
            true, chosen = labels == 1, (predicted == 1) & is_known(labels)
            self._counts += torch.stack([each.sum(0) for each in (chosen & true, chosen, true)])
        if self._ranks:
            logits = kind.logits(scores)
            logits = logits.diff() if kind.classes and kind.width == 2 else logits
            self._ranks.add(logits, labels.reshape(logits.shape))

    def metrics(self) -> Metrics:
        """Means over the classes or labels that occur, as scikit-learn's `macro` takes them."""
        kind, occurs = self._kind, self._counts.any(dim=0)
        right, predicted, true = self._counts.double()
        shares = {
            "precision": right / predicted,
            "recall": right / true,
            "f1": 2 * right / (predicted + true),
        }
        means = {name: share.nan_to_num()[occurs].mean() for name, share in shares.items()}
        if kind.position_axes > 1:
            # Of two classes, the first is the background.
            means["iou"] = (right / (predicted + true - right))[kind.classes == 2 :].nanmean()
        metrics = {name: float(mean) for name, mean in means.items() if not mean.isnan()}
        ranks = self._ranks.metrics() if self._ranks else {}
        return super().metrics() | metrics | ranks


class _Ranks:
    def __init__(self, labels: int) -> None:
        self._bins = max(LEAST_BINS, min(MOST_BINS, BINS_OF_ALL_LABELS // labels))
        self._counts = torch.zeros(labels, 2, self._bins, dtype=torch.int64)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        places = (logits.nan_to_num().asinh() / WIDEST_ASINH + 1) * (self._bins / 2)
        rows = 2 * torch.arange(len(self._counts)) + (labels == 1)
        cells = rows * self._bins + places.clamp(0, self._bins - 1).long()
        self._counts += (
            cells[is_known(labels)].bincount(minlength=self._counts.numel()).view_as(self._counts)
        )

    def metrics(self) -> Metrics:
        """A label that always holds, or never, has no AUC."""
        areas = [
            import_metrics().roc_auc_score(*counts.nonzero().T, sample_weight=counts[counts > 0])
            for counts in self._counts
            if counts.any(dim=1).all()
        ]
        return {"auc": fmean(areas)} if areas else {}
