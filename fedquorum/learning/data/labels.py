"""Turn labels, as files hold them, into class numbers or regression targets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedquorum.config.data import Data
from fedquorum.errors import InputError
from fedquorum.learning.data.sheet import TEXT, whole
from fedquorum.learning.data.source import NOTES, fold_value
from fedquorum.learning.description import Targets

FEW_CLASSES = 20
MOST_CLASSES = 10_000
SAMPLES_OF_A_NUMBERED_CLASS = 10
TWO_CLASSES = ("negative", "positive")


def grouped(labels: NDArray[Any], data: Data, only_device: int | None) -> NDArray[Any]:
    """The labels as `data.positive` has them. One party's data may lack a side."""
    if not data.positive:
        return labels
    if labels.ndim > 1:
        raise InputError(f"data.positive needs one label for each sample, not {labels.shape[1:]}")
    distinct, positions = np.unique(labels, return_inverse=True)
    names = [whole(_name(label)) for label in distinct]
    wanted = {
        whole(fold_value(str(int(it) if isinstance(it, bool) and not _is_text(labels) else it)))
        for it in data.positive
    }
    shown = ", ".join(names)[:200]
    if only_device is None and len({name in wanted for name in names}) < 2:
        raise InputError(f"data.positive must list some of the labels, but not all: {shown}")
    if only_device is None and (absent := wanted - set(names)):
        NOTES.warning(f"data.positive lists {min(absent)!r}, which is none of the labels: {shown}")
    return np.asarray(np.array([TWO_CLASSES[name in wanted] for name in names], TEXT)[positions])


def tell_targets(labels: NDArray[Any], data: Data) -> Targets:
    """The classes, or the shape of a regression target."""
    if data.kind not in (None, "classification", "regression"):
        raise InputError(
            f"data.kind is {data.kind}, but with data.name {data.name} it can only be "
            "classification or regression; other kinds need a task file with data()"
        )
    if data.positive:
        return Targets(TWO_CLASSES)
    if data.classes:
        if len(listed := dict.fromkeys(fold_value(str(each)) for each in data.classes)) < 2:
            raise InputError("data.classes needs two different labels at least")
        return Targets(tuple(listed))
    distinct, text = np.unique(labels), _is_text(labels)
    if len(distinct) < 2:
        raise InputError(
            f"every sample's label is {_name(distinct[0])}, so there is nothing to learn"
        )
    if data.kind == "regression" or not (data.kind or text or _are_classes(labels, distinct)):
        if text:
            raise InputError(f"data.kind is regression, but the label {distinct[0]!r} is no number")
        return Targets(shape=(labels[0].size,))
    if labels.ndim > 1:
        raise InputError(f"a class is one label, but the labels have shape {labels.shape[1:]}")
    if len(distinct) > min(MOST_CLASSES, len(labels) // 2):
        raise InputError(
            f"{len(distinct)} classes are too many for {len(labels)} samples, or beyond the limit "
            f"of {MOST_CLASSES}; check data.target and data.kind"
        )
    names = [_name(label) for label in distinct]
    if text and all(name.isdecimal() for name in names):
        names.sort(key=float)
    return Targets(tuple(names))


def encode_labels(labels: NDArray[Any], targets: Targets) -> NDArray[Any]:
    if not targets.classes:
        if _is_text(labels) or labels[0].size != targets.outputs:
            raise InputError(
                f"the task's target is {targets.outputs} number(s), unlike these labels"
            )
        return labels.reshape(len(labels), -1).astype(np.float32)
    numbers = {name: number for number, name in enumerate(targets.classes)}
    distinct, positions = np.unique(labels, return_inverse=True)
    names = [_name(label) for label in distinct]
    if unknown := [name for name in names if name not in numbers]:
        raise InputError(
            f"the label {unknown[0]!r} is none of the task's classes: {', '.join(numbers)}"
        )
    return np.array([numbers[name] for name in names], np.int64)[positions]


def _is_text(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind not in "biuf"


def _are_classes(labels: NDArray[Any], distinct: NDArray[Any]) -> bool:
    """Whether numbers are a few whole ones, or count up from 0 or 1 with many samples each."""
    if labels.ndim > 1 or (distinct % 1).any():
        return False
    counted = distinct[0] in (0, 1) and int(distinct[-1]) - int(distinct[0]) == len(distinct) - 1
    return len(distinct) <= min(FEW_CLASSES, len(labels) // 2) or (
        counted and len(labels) >= SAMPLES_OF_A_NUMBERED_CLASS * len(distinct)
    )


def _name(label: Any) -> str:
    return str(label) if isinstance(label, str) or label % 1 else str(int(label))
