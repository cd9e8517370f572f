"""Tell a task's kind from its targets, its outputs and its loss together. Nothing else does.

The shapes allow some readings. One is taken if a criterion of PyTorch's was called on just what it
reads, or else if the loss prefers outputs that are right by it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from fedquorum.config.task_kind import TaskKind
from fedquorum.learning.kind import IGNORED, Kind, score_tensors
from fedquorum.learning.nests import tensors
from fedquorum.learning.trial import ON_CLASSES, ON_LABELS, ON_VALUES, Trial, alike

MARKS = frozenset({IGNORED, -1, 255})
"""What people write where a label is missing."""
FRACTION = 0.5
SURE_LOGIT = 3.0

UNCLEAR = Kind("loss-only", doubt="if the outputs answer the targets, say how with data.kind")
MAYBE_CLASSES = "the targets are all 0 or 1: for two classes, set data.kind to classification"


def telling_values(targets: Tensor) -> frozenset[float]:
    """The least and the largest target, and the marks; or `FRACTION` if any is not whole."""
    if targets.is_floating_point() and targets.frac().any():
        return frozenset({FRACTION})
    targets = targets.long()
    marked = torch.isin(targets, torch.tensor(list(MARKS)))
    rest = targets[~marked]
    ends = map(int, rest.aminmax()) if len(rest) else ()
    return frozenset((*ends, *targets[marked].unique().tolist()))


def tell_kind(
    trial: Trial, values: frozenset[float], is_ragged: bool, told: TaskKind | None
) -> Kind:
    """`values` are the telling ones of all the data. `told` wins wherever the shapes allow it."""
    if told == "loss-only":
        return Kind("loss-only")
    pairs = [
        _Pair(trial, output, target, values | telling_values(labels), is_ragged, told)
        for output, (target, labels) in product(
            range(len(score_tensors(trial.outputs))), enumerate(tensors(trial.targets))
        )
    ]
    readings = [(pair, kind) for pair in pairs for kind in pair.readings()]
    called = [found for pair, kind in readings if (found := pair.as_called(kind))]
    if called:
        _, pair, kind = max(called, key=lambda found: found[0])
        return pair.finished(kind)
    is_alone = len({(kind.output, kind.target) for _, kind in readings}) == 1
    for pair, kind in readings:
        if not kind.shifted and (not trial.loss or (is_alone and pair.is_preferred(kind))):
            return pair.finished(kind)
    return readings[0][0].finished(readings[0][1]) if told and readings else UNCLEAR


@dataclass(frozen=True)
class _Pair:
    """One tensor of the outputs, and one of the targets."""

    trial: Trial
    output: int
    target: int
    values: frozenset[float]
    is_ragged: bool
    told: TaskKind | None

    @property
    def scores(self) -> Tensor:
        return score_tensors(self.trial.outputs)[self.output]

    @property
    def labels(self) -> Tensor:
        return tensors(self.trial.targets)[self.target]

    def readings(self) -> Iterator[Kind]:
        """All that the shapes and the values allow, the likeliest first."""
        for kind in (*self._among_classes(), *self._yes_or_no(), *self._as_values()):
            if self.told in (None, kind.name) or (self.told == "next-token" and kind.position_axes):
                yield replace(kind, output=self.output, target=self.target)

    def as_called(self, kind: Kind) -> tuple[bool, _Pair, Kind] | None:
        """The reading, if a criterion took the same labels; and whether it took the same scores."""
        if kind.classes and kind.axis:
            return self._as_called_on_classes(kind)
        for call in self.trial.calls(ON_VALUES if kind.name == "regression" else ON_LABELS):
            if alike(call.targets, self.labels) and alike(call.scores, self.scores):
                return True, self, kind
        return None

    def is_preferred(self, kind: Kind) -> bool:
        trial, scores, labels = self.trial, self.scores, self.labels
        if kind.name == "regression":
            # Padding could not be told from values.
            return not self.is_ragged and self._predicts_targets()
        if kind.classes and kind.axis:
            if kind.soft or labels.is_floating_point() or not self._fits(kind):
                return False
            # Such a loss shifts or masks the positions in a way of its own.
            if kind.position_axes and (trial.calls(ON_CLASSES) or self._repeats_inputs(0)):
                return False
            shape = scores.movedim(kind.axis, -1).shape[:-1]
            right, wrong = (
                SURE_LOGIT * _one_hot((labels.long() + error).reshape(shape), kind.width)
                for error in (0, 1)
            )
            if kind.probabilities:
                right, wrong = right.softmax(-1), wrong.softmax(-1)
            return trial.prefers(scores, *(each.movedim(-1, kind.axis) for each in (right, wrong)))
        if labels.is_floating_point() and not kind.probabilities and self._predicts_targets():
            return False
        right = torch.where(labels == 1, SURE_LOGIT, -SURE_LOGIT)
        sure = (right.sigmoid(), (-right).sigmoid()) if kind.probabilities else (right, -right)
        return trial.prefers(scores, *sure)

    def finished(self, kind: Kind) -> Kind:
        if kind.name == "regression":
            is_doubtful = not self.told and self.values == {0, 1}
            return replace(kind, doubt=MAYBE_CLASSES if is_doubtful else "")
        if not (kind.classes and kind.axis and kind.position_axes == 1):
            return kind
        if self.told == "next-token":
            kind = replace(kind, shifted=kind.shifted or self._repeats_inputs(0))
        elif self.told or not (kind.shifted or self._repeats_inputs(1)):
            return kind
        return replace(kind, name="next-token")

    def _among_classes(self) -> Iterator[Kind]:
        scores, labels = self.scores, self.labels
        for axis in sorted({1, scores.ndim - 1}) if scores.ndim > 1 else ():
            width, positions = scores.shape[axis], scores.movedim(axis, -1).shape[:-1]
            soft = labels.shape == scores.shape and labels.is_floating_point()
            fits = soft or (_long_axes(labels.shape) == _long_axes(positions) and self._is_whole)
            if width < 2 or not fits:
                continue
            sums = scores.sum(axis)
            shares = bool(scores.min() >= 0) and alike(sums, torch.ones_like(sums))
            kind = Kind("classification", width, axis, shares, scores.ndim - 2, IGNORED, soft=soft)
            if self.trial.loss or self.told or not labels.is_floating_point():
                yield kind
            if axis == 2 and labels.shape == positions and scores.ndim == 3:
                yield replace(kind, shifted=True)

    def _as_called_on_classes(self, kind: Kind) -> tuple[bool, _Pair, Kind] | None:
        for call in self.trial.calls(ON_CLASSES):
            if call.scores.shape[1:2] != (kind.width,):
                continue
            soft = call.targets.is_floating_point()
            seen = Kind("classification", kind.width, 1, ignored=call.ignored, soft=soft)
            scores, labels = seen.pairs(call.scores, call.targets)
            # A loss may also leave padding out by an index of its own.
            absent = set(kind.labels(self.trial.targets).tolist()) - set(labels.tolist())
            for ignored in (call.ignored, *(absent if len(absent) == 1 else ())):
                found = replace(kind, ignored=ignored)
                ours = found.pairs(self.trial.outputs, self.trial.targets)
                if torch.equal(ours[1], labels) and (kind.soft or self._fits(found)):
                    return (
                        torch.equal(found.predicted(ours[0]), seen.predicted(scores)),
                        self,
                        found,
                    )
        return None

    def _yes_or_no(self) -> Iterator[Kind]:
        scores, labels, values = self.scores, self.labels, self.values
        # With no 0, a -1 is a class; and with no 1, so is 255.
        is_yes_or_no = values - MARKS <= {0, 1} and ({0, 1} <= values or not values & {-1, 255})
        may_be = self.trial.loss or self.told or not labels.is_floating_point()
        if not (may_be and is_yes_or_no and _long_axes(labels.shape) == _long_axes(scores.shape)):
            return
        probabilities = self.trial.are_probabilities(scores) or (
            (bool(self.told) or not labels.is_floating_point()) and self._predicts_targets()
        )
        axes = len(_long_axes(labels.shape[1:]))
        by_token = any(each.shape == labels.shape[:2] for each in self._indices)
        if axes == 1:
            has_several = not (by_token or self.is_ragged)
        else:
            has_several = axes > 1 and (by_token or (axes > 2 and labels.shape[1] > 1))
        if self.told == "multi-label" or (has_several and not self.told):
            axis = labels.ndim - 1 if by_token or axes <= 1 else 1
            width = labels.shape[axis] if axes else 1
            axis_or_none = axis if scores.shape == labels.shape and axes > 1 else None
            yield Kind("multi-label", width, axis_or_none, probabilities, max(0, axes - 1))
        else:
            yield Kind("classification", 1, None, probabilities, axes, IGNORED)

    def _as_values(self) -> Iterator[Kind]:
        if self.scores.numel() == self.labels.numel() and self.labels.ndim:
            yield Kind("regression", 1 if self.is_ragged else self.labels[0].numel())

    def _predicts_targets(self) -> bool:
        exact = self.labels.double()
        spread = float(exact.std(correction=0) + exact.abs().mean() / 10) or 1.0
        if self.trial.are_probabilities(self.scores):
            return self.trial.prefers(self.scores, exact, exact / 2, (1 + exact) / 2)
        others = (exact - spread, exact + spread, 2 * exact - exact.mean(), exact / 2)
        return self.trial.prefers(self.scores, exact, *others)

    def _fits(self, kind: Kind) -> bool:
        return all(0 <= each < kind.width for each in self.values - MARKS - {kind.ignored})

    def _repeats_inputs(self, ahead: int) -> bool:
        """Whether each label is the input token so many places ahead, padding aside."""
        for tokens in (each for each in self._indices if each.shape == self.labels.shape):
            labels, tokens = self.labels[:, : tokens.shape[1] - ahead], tokens[:, ahead:]
            repeated = (labels == tokens)[labels >= 0]
            if len(repeated) and repeated.double().mean() > 0.75:
                return len(labels.unique()) > 2
        return False

    @property
    def _indices(self) -> list[Tensor]:
        whole = (torch.int32, torch.int64)
        return [
            each for each in tensors(self.trial.inputs) if each.dtype in whole and each.ndim > 1
        ]

    @property
    def _is_whole(self) -> bool:
        return FRACTION not in self.values


def _long_axes(shape: torch.Size) -> list[int]:
    return [size for size in shape if size != 1]


def _one_hot(labels: Tensor, classes: int) -> Tensor:
    return functional.one_hot(labels % classes, classes).float()
