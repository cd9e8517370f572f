"""Whatever a task file's data function returns, as something that batches are read from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as tools

from fedquorum.learning.nests import Nest, combined, mapped, tensors
from fedquorum.learning.samples import LABELS, Batch
from fedquorum.learning.task_file import TaskFile

EXPECTED = "(inputs, targets) as tensors or arrays, a dict of them, a Dataset or a DataLoader"
TARGET_NAMES = (LABELS, "label", "targets", "target", "y")


@dataclass(frozen=True)
class Dataset:
    file: TaskFile
    call: str
    """The call that returned it, for messages."""
    items: Any
    columns: Nest = None
    """All samples at once, if they are tensors in memory."""
    collate: Callable[[list[Any]], Any] | None = None
    """The task's own way to make a batch."""
    batch_size: int | None = None
    """That of the task's DataLoader."""

    def __len__(self) -> int:
        return len(self.items)

    def read(self, rows: Tensor) -> Batch:
        if self.columns is not None:
            return self._split(mapped(lambda column: column.index_select(0, rows), self.columns))
        return self.collated([self.items[row] for row in rows.tolist()])

    def collated(self, items: list[Any]) -> Batch:
        if self.collate:
            return self._split(self.collate(items))
        # A list is a tuple here, and not one array, if it is the whole sample.
        items = [tuple(item) if isinstance(item, list) else item for item in items]
        return self._split(combined(torch.stack, [_nest(self.file, self.call, i) for i in items]))

    def _split(self, batch: Any) -> Batch:
        """The targets are a tuple's last part, or have a usual name. Else they are the batch."""
        if not tensors(batch):
            raise self.file.error(f"{self.call}: a batch holds no tensor")
        if isinstance(batch, tuple | list):
            if len(batch) > 1:
                return batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1]
            batch = batch[0]
        if isinstance(batch, Mapping):
            batch = dict(batch)
            for name in filter(batch.__contains__, TARGET_NAMES):
                return batch, batch[name] if name == LABELS else batch.pop(name)
        return batch, batch


def dataset_of(file: TaskFile, call: str, value: Any) -> Dataset:
    collate, batch_size = file.functions.get("collate"), None
    if isinstance(value, tools.DataLoader):
        collate = collate if value.collate_fn is tools.default_collate else value.collate_fn
        value, batch_size = _sampled(file, call, value), value.batch_size
    if type(value) is tools.TensorDataset:
        value = value.tensors
    elif isinstance(value, list) and len(value) == 2:
        value = tuple(value)
    columns = None
    if isinstance(value, tuple | Mapping):
        if collate:
            value = _rows(value)
        else:
            columns = _columns(file, call, value)
            value = _Rows(columns)
    indexed = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    if not indexed or isinstance(value, tools.IterableDataset | Tensor | np.ndarray | str):
        raise file.error(f"{call} must return {EXPECTED}, not this {type(value).__name__}")
    if not len(value):
        raise file.error(f"{call} returned no samples")
    return Dataset(file, call, value, columns, collate, batch_size)


@dataclass(frozen=True)
class _Rows:
    columns: Nest

    def __len__(self) -> int:
        return len(tensors(self.columns)[0])

    def __getitem__(self, row: int) -> Nest:
        return mapped(lambda column: column[row], self.columns)


def _sampled(file: TaskFile, call: str, loader: tools.DataLoader[Any]) -> Any:
    """The samples that a loader goes through. Their order and their batches are the run's."""
    sampler = loader.sampler
    if isinstance(loader.dataset, tools.IterableDataset):
        return loader.dataset
    if loader.batch_size:
        if isinstance(sampler, tools.SubsetRandomSampler):
            sampler = list(sampler.indices)
        if isinstance(sampler, Sequence):
            return tools.Subset(loader.dataset, [int(index) for index in sampler])
        if isinstance(sampler, tools.RandomSampler | tools.SequentialSampler):
            return tools.Subset(loader.dataset, range(len(sampler.data_source)))
    raise file.error(
        f"{call}: the run draws the batches itself, so the DataLoader needs a batch_size, and can "
        "have no sampler of its own; for a part of the data, use a Subset"
    )


def _rows(columns: Any) -> list[Any]:
    if isinstance(columns, Mapping):
        return [dict(zip(columns, row, strict=True)) for row in _rows(tuple(columns.values()))]
    return list(zip(*map(_rows, columns), strict=True) if isinstance(columns, tuple) else columns)


def _columns(file: TaskFile, call: str, value: Any) -> Nest:
    columns = _nest(file, call, value)
    shapes = [tuple(column.shape) for column in tensors(columns)]
    if not shapes or not all(shapes) or len({shape[0] for shape in shapes}) > 1:
        raise file.error(
            f"{call} returned inputs of shape {' and '.join(map(str, shapes[:-1])) or '()'} and "
            f"targets of shape {(shapes or [()])[-1]}; the first axis of all must count the samples"
        )
    return columns


def _nest(file: TaskFile, call: str, value: Any) -> Nest:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, Mapping):
        # Text beside the numbers, such as a file's name, is no input.
        kept = (key for key in value if key in TARGET_NAMES or not isinstance(value[key], str))
        return {key: _nest(file, call, value[key]) for key in kept}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_nest(file, call, part) for part in value)
    try:
        return torch.from_numpy(np.require(value, requirements=("C", "W")))
    except TypeError, ValueError:
        raise file.error(
            f"{call} must return {EXPECTED}, but its {type(value).__name__} is no array of "
            "numbers; give classes as 0, 1, 2..., and a function collate(samples) for text or for "
            "samples that differ in shape"
        ) from None
