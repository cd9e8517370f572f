"""The data that a task file's functions return, gone through once before any training."""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import ConcatDataset

from fedquorum.config.settings import Config
from fedquorum.learning.data.labels import MOST_CLASSES
from fedquorum.learning.data.source import NOTES, Role, Source, origins_of
from fedquorum.learning.description import Inputs, Targets
from fedquorum.learning.kind import IGNORED
from fedquorum.learning.nests import Nest, combined, tensors
from fedquorum.learning.samples import Batch, Read
from fedquorum.learning.task_file import TaskFile, seeded
from fedquorum.learning.telling import FRACTION, telling_values
from fedquorum.learning.user_datasets import Dataset, dataset_of
from fedquorum.scoring.seeds import derive_seed

SAMPLES_AT_ONCE = 1024
VALUES_AT_ONCE = 1 << 20
SHARED_BY_CHANCE = 10

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, kw_only=True)
class UserSource(Source):
    read: Read | None
    """None if `labels` holds the whole targets."""
    uniform: bool
    has_ragged_targets: bool
    values: frozenset[float]
    """What `telling_values` gives for all targets, if they are lone tensors."""
    as_given: Callable[[Tensor], Tensor] | None
    """Undoes what data.kind did to real-valued targets, for a loss that wants them so."""


@dataclass
class _Survey:
    dataset: Dataset
    inputs: set[Shapes] = field(default_factory=set)
    targets: set[Shapes] = field(default_factory=set)
    values: set[float] = field(default_factory=set)
    whole: list[Tensor] = field(default_factory=list)
    """Each chunk's targets, where they are kept."""
    means: list[NDArray[Any]] = field(default_factory=list)
    fingerprints: set[int] = field(default_factory=set)


def read_user_data(file: TaskFile, config: Config, only_device: int | None) -> UserSource:
    pieces: dict[Role, _Survey] = {}

    def add(role: Role, name: str, device: int = 0) -> None:
        call = f"{name}(device={device})" if file.takes(name, "device") else f"{name}()"
        with seeded(derive_seed(config.seed, name, device=device)):
            value = file.call(name, device=device, devices=config.nodes)
            pieces[role] = _survey(dataset_of(file, call, value), config)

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
    _compare(file, list(pieces.values()))
    size = next(iter(pieces.values())).dataset.batch_size
    if size not in (None, ours := config.training.batch_size):
        NOTES.warning(f"A batch holds training.batch_size = {ours}, not the DataLoader's {size}.")
    return _source(file, pieces, config)


def _source(file: TaskFile, pieces: dict[Role, _Survey], config: Config) -> UserSource:
    parts, kind = list(pieces.values()), config.data.kind
    datasets, values = (
        [part.dataset for part in parts],
        frozenset().union(*(p.values for p in parts)),
    )
    inputs, given = datasets[0].read(torch.arange(1))
    uniform = isinstance(inputs, Tensor) and len({s for part in parts for s in part.inputs}) == 1
    is_ragged = len({shapes for part in parts for shapes in part.targets}) > 1
    is_regular = isinstance(given, Tensor) and not is_ragged
    typed = _typed(given, kind, values)
    is_kept = is_regular and all(part.whole for part in parts)
    if is_kept:
        labels = _typed(torch.cat([each for part in parts for each in part.whole]), kind, values)
    else:
        labels = torch.from_numpy(np.concatenate([each for part in parts for each in part.means]))
    if config.data.label_noise and not is_kept:
        raise file.error("data.label_noise needs each target to be one tensor, of one shape")

    read = _reader(datasets)

    def read_typed(rows: Tensor) -> Batch:
        inputs, targets = read(rows)
        return inputs, _typed(targets, kind, values)

    is_collated = any(dataset.collate for dataset in datasets)
    in_memory = uniform and all(dataset.columns is not None for dataset in datasets)
    is_stored = is_kept and (in_memory or bool(config.data.label_noise))
    was_real = isinstance(given, Tensor) and given.is_floating_point() > typed.is_floating_point()
    return UserSource(
        labels.numpy(),
        origins_of((role, len(part.dataset)) for role, part in pieces.items()),
        lambda _: Inputs(tuple(inputs.shape[1:]) if uniform else ()),
        lambda _: lambda rows: read(rows)[0],
        _described(typed, is_regular, values),
        read=None if is_stored else read if is_collated else read_typed,
        uniform=uniform,
        has_ragged_targets=is_ragged,
        values=values,
        as_given=(lambda targets: targets.float().reshape(-1, *given.shape[1:]))
        if was_real and not is_collated
        else None,
    )


def _survey(dataset: Dataset, config: Config) -> _Survey:
    survey, done, count = _Survey(dataset), 0, 1
    file, call = dataset.file, dataset.call
    while done < len(dataset):
        count = min(count, len(dataset) - done)
        inputs, targets = dataset.read(torch.arange(done, done + count))
        if not tensors(inputs) or not tensors(targets):
            raise file.error(f"{call}: sample {done} has no tensor among its inputs or its targets")
        survey.inputs.add(_shapes(inputs))
        survey.targets.add(_shapes(targets))
        if not dataset.collate and len(survey.inputs) + len(survey.targets) > 2:
            raise file.error(
                f"{call}: sample {done} differs in shape from those before it; "
                "add a function collate(samples) that pads them into a batch"
            )
        flat, labels = _flat(inputs, count), _flat(targets, count)
        if not (sound := flat.isfinite().all(1) & labels.isfinite().all(1)).all():
            raise file.error(
                f"{call}: sample {done + int(sound.int().argmin())} holds NaN or infinity"
            )
        survey.fingerprints.update(hash(row.tobytes()) for row in flat.numpy())
        if isinstance(targets, Tensor):
            survey.values |= telling_values(targets)
            # Larger targets, such as masks, are read anew with their inputs.
            if dataset.columns is not None or config.data.label_noise or targets.numel() == 1:
                survey.whole.append(targets if targets.ndim else targets[None])
            labels = _typed(targets, config.data.kind, frozenset(survey.values)).reshape(count, -1)
        survey.means.append(labels.numpy().mean(axis=1) if labels.numel() else np.zeros(count))
        done += count
        if dataset.columns is not None:
            count = max(1, min(SAMPLES_AT_ONCE, VALUES_AT_ONCE // flat.shape[1]))
    return survey


def _shapes(nest: Nest) -> Shapes:
    return tuple(tuple(tensor.shape[1:]) for tensor in tensors(nest))


def _flat(nest: Nest, count: int) -> Tensor:
    rows = [
        each.to_dense().reshape(count, each.numel() // count).double() for each in tensors(nest)
    ]
    return torch.cat(rows, dim=1) if rows[1:] else rows[0]


def _compare(file: TaskFile, parts: Sequence[_Survey]) -> None:
    first = parts[0]
    for part in parts:
        if not part.dataset.collate and (part.inputs, part.targets) != (
            first.inputs,
            first.targets,
        ):
            raise file.error(
                f"the samples of {part.dataset.call} and {first.dataset.call} differ in shape"
            )
    # A split that goes wrong does so for every device, so the first and last parts show it.
    for one, other in combinations([*parts[:2], *parts[2:][-2:]], 2):
        shared = len(one.fingerprints & other.fingerprints)
        # Where inputs have few values, samples also repeat within each part, and that is no fault.
        repeats = sum(len(part.dataset) - len(part.fingerprints) for part in (one, other))
        if shared > SHARED_BY_CHANCE * (1 + repeats):
            raise file.error(
                f"{one.dataset.call} and {other.dataset.call} "
                + (
                    f"return the same {shared} samples; each call must return others, "
                    "or return all data from one data()"
                    if one.fingerprints == other.fingerprints
                    else f"share {shared} samples, which would be both trained and scored on; "
                    "split with a fixed seed, or return all data from one data()"
                )
            )


def _typed(targets: Nest, kind: str | None, values: frozenset[float]) -> Nest:
    if not isinstance(targets, Tensor):
        return targets
    is_real = kind in ("regression", "multi-label") or targets.is_floating_point()
    if not is_real or (kind in ("classification", "next-token") and FRACTION not in values):
        return (targets[:, 0] if targets.shape[1:] == (1,) else targets).long()
    return targets if targets.dtype == torch.float64 else targets.float()


def _described(example: Nest, is_regular: bool, values: frozenset[float]) -> Targets:
    shape, labels = tuple(example.shape[1:]) if is_regular else (), values - {IGNORED}
    if not labels or example.is_floating_point() or min(labels) < 0 or max(labels) >= MOST_CLASSES:
        return Targets(shape=shape)
    return Targets(tuple(map(str, range(max(2, int(max(labels)) + 1)))), shape)


def _reader(datasets: Sequence[Dataset]) -> Read:
    first, columns = datasets[0], [dataset.columns for dataset in datasets]
    if all(each is not None for each in columns):
        joined = combined(torch.cat, columns) if columns[1:] else columns[0]
        return Dataset(first.file, first.call, (), joined).read
    # Read anew for each batch: a Dataset may augment, or be larger than memory.
    items: ConcatDataset[Any] = ConcatDataset([dataset.items for dataset in datasets])

    def read(rows: Tensor) -> Batch:
        owner = datasets[bisect(items.cumulative_sizes, int(rows[0]))]
        return owner.collated([items[row] for row in rows.tolist()])

    return read
