"""Deal a source's rows to training shards, validation sets and the test set, without overlap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

import numpy as np
from numpy.typing import NDArray

from fedquorum.config.data import Data
from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.scoring.seeds import derive_seed

Rows = NDArray[np.int64]

HELD_OUT = 0.2
MOST_TUNING_SAMPLES = 5000
LEAST_SHARD = 10
REGRESSION_STRATA = 10
SIDES: Final = ("left", "right")


@dataclass(frozen=True)
class Origins:
    """Where a source's rows came from."""

    training: Rows | Mapping[int, Rows]
    """Rows to partition, or each device's own."""
    validation: Rows | None = None
    test: Rows | None = None
    own_tests: Mapping[int, Rows] = field(default_factory=dict)
    """The test rows that came with a device's source."""


@dataclass(frozen=True)
class Split:
    shards: Mapping[int, Rows]
    validations: Sequence[Rows]
    """One for each validator, or one for all."""
    test: Rows
    site_tests: Mapping[int, Rows]
    """Each device's part of the test rows."""
    has_own_tests: bool
    """Whether those come from the devices' own sources, or were dealt to them."""


def strata_of(targets: NDArray[np.generic]) -> Rows:
    """Each sample's class or, for regression, the decile of its target."""
    if targets.ndim == 1 and targets.dtype.kind == "i":
        return targets.astype(np.int64)
    values = targets.reshape(len(targets), -1).mean(axis=1)
    ranks = np.argsort(np.argsort(values, kind="stable"), kind="stable")
    return np.asarray(ranks * REGRESSION_STRATA // len(values))


def split_rows(origins: Origins, strata: Rows, config: Config) -> Split:
    data, given = config.data, origins.training
    sources = given if isinstance(given, Mapping) else {0: given}
    queues = {
        owner: _Queue(rows, strata, _generator(config, "hold-out", owner))
        for owner, rows in sources.items()
    }

    test, own = origins.test, origins.own_tests
    if test is None:
        own = _take_from_each(queues, HELD_OUT)
        test = np.concatenate(list(own.values()))
    validations = _validation_sets(origins, queues, strata, config)
    if data.tuning:
        own = _take_from_each(queues, HELD_OUT, MOST_TUNING_SAMPLES)
        test = np.concatenate(list(own.values()))[:MOST_TUNING_SAMPLES]

    kept = min(1.0, data.samples / sum(map(len, queues.values()))) if data.samples else 1.0
    shards = {
        owner: queue.rows[: max(1, round(kept * len(queue)))] for owner, queue in queues.items()
    }
    if not isinstance(given, Mapping):
        shards = dict(enumerate(_partition(shards[0], strata, config)))
    if not all(map(len, (test, *validations))):
        total = sum(map(len, sources.values()))
        raise InputError(f"{total} samples are too few to hold out validation and test data")
    if not isinstance(given, Mapping):
        own = {}
    elif len(given) == 1:
        own = dict.fromkeys(given, test)
    sites = {device: own.get(device, test[:0]) for device in shards}
    return Split(
        shards, validations, test, sites if own else _deal(test, shards, strata), bool(own)
    )


def add_label_noise(
    targets: NDArray[np.generic], classes: int | None, device: int, config: Config
) -> NDArray[np.generic]:
    """Give a share of a shard another class or, for regression, another sample's target."""
    share = config.data.label_noise * (device / (config.nodes - 1) if config.nodes > 1 else 1)
    generator = _generator(config, "label-noise", device)
    chosen = generator.choice(len(targets), round(share * len(targets)), replace=False)
    noisy = targets.copy()
    if classes:
        shifts = generator.integers(1, classes, noisy[chosen].shape)
        labels = targets[chosen].astype(np.int64)
        noisy[chosen] = np.where(
            (labels < 0) | (labels >= classes), labels, (shifts + labels) % classes
        )
    else:
        noisy[chosen] = targets[np.roll(chosen, 1)]
    return noisy


class _Queue:
    """Rows in a random order in which every stretch has the strata in proportion."""

    def __init__(self, rows: Rows, strata: Rows, generator: np.random.Generator) -> None:
        rows = generator.permutation(rows)
        rows = rows[np.argsort(strata[rows], kind="stable")]
        _, starts, counts = np.unique(strata[rows], return_index=True, return_counts=True)
        ranks = np.arange(len(rows)) - np.repeat(starts, counts)
        places = (ranks + 0.5) / np.repeat(counts, counts)
        self.rows: Rows = rows[np.lexsort((generator.random(len(rows)), places))]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, share: float) -> Rows:
        taken, self.rows = np.split(self.rows, [round(share * len(self))])
        return taken


def _take_from_each(
    queues: Mapping[int, _Queue], share: float, most: int | None = None
) -> dict[int, Rows]:
    if most:
        share = min(share, most / sum(map(len, queues.values())))
    return {owner: queue.take(share) for owner, queue in queues.items()}


def _take_from_all(queues: Mapping[int, _Queue], share: float, most: int) -> Rows:
    return np.concatenate(list(_take_from_each(queues, share, most).values()))[:most]


def _deal(test: Rows, shards: Mapping[int, Rows], strata: Rows) -> dict[int, Rows]:
    """Divide each stratum's test rows among the devices as its training rows are divided."""
    theirs = strata[np.concatenate(list(shards.values()))]
    order = np.argsort(theirs, kind="stable")
    owners = np.repeat(np.arange(len(shards)), list(map(len, shards.values())))[order]
    test = test[np.isin(strata[test], theirs)]
    test = test[np.argsort(strata[test], kind="stable")]
    ours = strata[test]
    first, last, start, end = (
        np.searchsorted(among, ours, side) for among in (ours, theirs[order]) for side in SIDES
    )
    places = (np.arange(len(test)) - first + 0.5) / (last - first)
    dealt = owners[start + (places * (end - start)).astype(np.int64)]
    ends = np.bincount(dealt, minlength=len(shards)).cumsum()[:-1]
    return dict(zip(shards, np.split(test[np.argsort(dealt, kind="stable")], ends), strict=True))


def _validation_sets(
    origins: Origins, queues: Mapping[int, _Queue], strata: Rows, config: Config
) -> list[Rows]:
    most, count = config.data.validation, config.validators if config.data.own_validation else 1
    if origins.validation is not None:
        pool = _Queue(origins.validation, strata, _generator(config, "validation")).rows
        return np.array_split(pool[: most * count], count)
    if count > 1 and isinstance(origins.training, Mapping):
        owners = [owner for owner in queues if owner < count] or list(queues)
        return [_take_from_all({owner: queues[owner]}, HELD_OUT, most) for owner in owners]
    return np.array_split(_take_from_all(queues, HELD_OUT, most * count), count)


def _partition(rows: Rows, strata: Rows, config: Config) -> list[Rows]:
    data, devices = config.data, config.nodes
    if len(rows) < devices:
        raise InputError(f"{len(rows)} training samples are too few for {devices} devices")
    if max(data.skewed_devices, default=0) >= devices:
        raise InputError(f"data.skewed_devices goes beyond the last device, {devices - 1}")
    generator = _generator(config, "partition")
    sizes = np.ones(devices)
    if data.partition.startswith("uneven"):
        sizes = generator.permutation(np.geomspace(1, data.spread, devices))
    shards = _cut(generator.permutation(rows), sizes)
    if data.partition.endswith("dirichlet"):
        _skew(shards, sizes, strata, data, generator)
    _top_up(shards, min(LEAST_SHARD, len(rows) // devices), generator)
    return shards


def _skew(
    shards: list[Rows],
    sizes: NDArray[np.float64],
    strata: Rows,
    data: Data,
    generator: np.random.Generator,
) -> None:
    """Deal each class anew among the skewed devices, in Dirichlet proportions."""
    devices = sorted(set(data.skewed_devices)) or list(range(len(shards)))
    pool = np.concatenate([shards[device] for device in devices])
    concentration = data.alpha * sizes[devices] / sizes[devices].mean()
    dealt = [
        _cut(pool[strata[pool] == stratum], generator.dirichlet(concentration))
        for stratum in np.unique(strata[pool])
    ]
    for device, pieces in zip(devices, zip(*dealt, strict=True), strict=False):
        shards[device] = generator.permutation(np.concatenate(pieces))


def _top_up(shards: list[Rows], least: int, generator: np.random.Generator) -> None:
    """Fill shards that chance left nearly empty from the largest ones."""
    for device in range(len(shards)):
        while (lacking := least - len(shards[device])) > 0:
            donor = int(np.argmax([len(shard) for shard in shards]))
            spare = min(lacking, len(shards[donor]) - least)
            gift, shards[donor] = np.split(generator.permutation(shards[donor]), [spare])
            shards[device] = np.concatenate([shards[device], gift])


def _cut(rows: Rows, sizes: NDArray[np.float64]) -> list[Rows]:
    return np.split(rows, np.rint(np.cumsum(sizes / sizes.sum())[:-1] * len(rows)).astype(int))


def _generator(config: Config, purpose: str, device: int = 0) -> np.random.Generator:
    return np.random.default_rng(derive_seed(config.seed, purpose, device=device))
