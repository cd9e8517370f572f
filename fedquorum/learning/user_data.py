"""The data that a task file's functions return."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, TensorDataset

from fedquorum.config.settings import Config
from fedquorum.learning.data.labels import MOST_CLASSES
from fedquorum.learning.data.source import Role, Source, origins_of
from fedquorum.learning.description import Inputs, Targets
from fedquorum.learning.samples import Fetch, fetch_from
from fedquorum.learning.task_file import TaskFile, seeded
from fedquorum.scoring.seeds import derive_seed

EXPECTED = "(inputs, targets) as tensors or arrays, or a Dataset of (input, target) pairs"
SAMPLES_AT_ONCE = 1024
SHARED_BY_CHANCE = 10


@dataclass(frozen=True)
class Returned:
    call: str
    """The call that returned it, for messages."""
    dataset: Any
    targets: Tensor
    shape: tuple[int, ...]
    fingerprints: frozenset[int]


def read_user_data(file: TaskFile, config: Config, only_device: int | None) -> Source:
    pieces: dict[Role, Returned] = {}

    def add(role: Role, name: str, device: int = 0) -> None:
        call = f"{name}(device={device})" if file.takes(name, "device") else f"{name}()"
        with seeded(derive_seed(config.seed, name, device=device)):
            value = file.call(name, device=device, devices=config.nodes)
            pieces[role] = _survey(file, call, _as_dataset(file, call, value))

    if not file.takes("data", "device"):
        add("pooled", "data")
    elif config.data.partition != "iid":
        raise file.error("data(device) splits the data itself, so data.partition cannot be set")
    else:
        for device in range(config.nodes) if only_device is None else [only_device]:
            add(device, "data", device)
    if "validation_data" in file.functions:
        add("validation", "validation_data")
    if "test_data" in file.functions:
        add("test", "test_data")

    parts = list(pieces.values())
    _compare(file, parts)
    targets = _typed(torch.cat([part.targets for part in parts]), config.data.kind)
    return Source(
        targets.numpy(),
        origins_of((role, len(part.targets)) for role, part in pieces.items()),
        lambda _: Inputs(parts[0].shape),
        lambda _: _fetch([part.dataset for part in parts]),
        _described(targets),
    )


def _as_dataset(file: TaskFile, call: str, value: Any) -> Any:
    if isinstance(value, tuple | list) and len(value) == 2:
        inputs, targets = (_tensor(file, call, item) for item in value)
        if not inputs.ndim or inputs.shape[:1] != targets.shape[:1]:
            raise file.error(
                f"{call} returned inputs of shape {tuple(inputs.shape)} and targets of shape "
                f"{tuple(targets.shape)}; the first axis of both must count the samples"
            )
        value = TensorDataset(inputs, targets)
    indexed = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    if not indexed or isinstance(value, tuple | Mapping | IterableDataset | Tensor | np.ndarray):
        raise file.error(f"{call} must return {EXPECTED}, not this {type(value).__name__}")
    if not len(value):
        raise file.error(f"{call} returned no samples")
    return value


def _tensor(file: TaskFile, call: str, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    try:
        return torch.from_numpy(np.require(value, requirements=("C", "W")))
    except (TypeError, ValueError):
        raise file.error(
            f"{call} must return {EXPECTED}, but its {type(value).__name__} is no array of "
            "numbers; give classes as 0, 1, 2..."
        ) from None


def _survey(file: TaskFile, call: str, dataset: Any) -> Returned:
    """Go through the data once, so that a bad sample is found before any training."""
    shapes, targets, count = set(), [], 0
    fingerprints: set[int] = set()
    for inputs, labels in _chunks(file, call, dataset):
        shapes.add((inputs.shape[1:], labels.shape[1:]))
        if len(shapes) > 1:
            raise file.error(f"{call}: sample {count} differs in shape from those before it")
        flat = inputs.reshape(len(inputs), -1).double()
        sound = flat.isfinite().all(1) & labels.reshape(len(labels), -1).isfinite().all(1)
        if not sound.all():
            raise file.error(
                f"{call}: sample {count + int(sound.int().argmin())} holds NaN or infinity"
            )
        fingerprints.update(hash(row.tobytes()) for row in flat.numpy())
        targets.append(labels)
        count += len(labels)
    return Returned(
        call, dataset, torch.cat(targets), tuple(inputs.shape[1:]), frozenset(fingerprints)
    )


def _chunks(file: TaskFile, call: str, dataset: Any) -> Iterator[tuple[Tensor, Tensor]]:
    if _in_memory(dataset):
        yield from zip(*(tensor.split(SAMPLES_AT_ONCE) for tensor in dataset.tensors), strict=True)
        return
    for index in range(len(dataset)):
        item = dataset[index]
        if not (isinstance(item, tuple | list) and len(item) == 2):
            raise file.error(f"{call} must return {EXPECTED}, but item {index} is no pair")
        if not isinstance(item[0], Tensor | np.ndarray | list):
            raise file.error(
                f"{call}: input {index} is a {type(item[0]).__name__}, and no tensor or array"
            )
        yield _tensor(file, call, item[0])[None], _tensor(file, call, item[1])[None]


def _compare(file: TaskFile, parts: Sequence[Returned]) -> None:
    first = parts[0]
    for part in parts:
        if (part.shape, part.targets.shape[1:]) != (first.shape, first.targets.shape[1:]):
            raise file.error(f"the samples of {part.call} and {first.call} differ in shape")
    # A split that goes wrong does so for every device, so the first and last parts show it.
    for one, other in combinations([*parts[:2], *parts[2:][-2:]], 2):
        shared = len(one.fingerprints & other.fingerprints)
        # Where inputs have few values, samples also repeat within each part, and that is no fault.
        repeats = sum(len(part.targets) - len(part.fingerprints) for part in (one, other))
        if shared > SHARED_BY_CHANCE * (1 + repeats):
            raise file.error(
                f"{one.call} and {other.call} share {shared} samples, which would be both trained "
                "and scored on; split with a fixed seed, or return all data from one data()"
            )


def _typed(targets: Tensor, kind: str | None) -> Tensor:
    if kind == "classification" or not (kind or targets.is_floating_point()):
        return (targets[:, 0] if targets.shape[1:] == (1,) else targets).long()
    return targets if targets.dtype == torch.float64 else targets.float()


def _described(targets: Tensor) -> Targets:
    shape = tuple(targets.shape[1:])
    if targets.is_floating_point() or not 0 <= targets.min() <= targets.max() < MOST_CLASSES:
        return Targets(shape=shape)
    return Targets(tuple(map(str, range(max(2, int(targets.max()) + 1)))), shape)


def _in_memory(dataset: Any) -> bool:
    return type(dataset) is TensorDataset and len(dataset.tensors) == 2


def _fetch(datasets: Sequence[Any]) -> Fetch:
    if all(map(_in_memory, datasets)):
        inputs = [dataset.tensors[0] for dataset in datasets]
        return fetch_from(torch.cat(inputs) if inputs[1:] else inputs[0])
    # Read anew for each batch: a Dataset may augment, or be larger than memory.
    joined: ConcatDataset[Any] = ConcatDataset(datasets)
    return lambda rows: torch.stack([torch.as_tensor(joined[row][0]) for row in rows.tolist()])
