"""A task: the model, each device's data, and how training is judged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from fedquorum.config.data import BUILT_IN, Data
from fedquorum.config.settings import Config
from fedquorum.config.task_kind import ONLY_WITH_OWN_DATA
from fedquorum.config.training import Training
from fedquorum.errors import InputError
from fedquorum.learning import models, user_task
from fedquorum.learning.data.arrays import read_archives
from fedquorum.learning.data.built_in import read_built_in
from fedquorum.learning.data.labels import encode_labels, tell_targets
from fedquorum.learning.data.scaling import fit_scaling
from fedquorum.learning.data.source import Source
from fedquorum.learning.data.table import read_tables
from fedquorum.learning.description import Description, Targets, read_description
from fedquorum.learning.evaluation import Metric, import_metrics
from fedquorum.learning.fingerprints import digests
from fedquorum.learning.kind import Kind, plain_kind
from fedquorum.learning.losses import Loss, standardised_error
from fedquorum.learning.nests import Nest, tensors
from fedquorum.learning.optimizers import torch_optimizer
from fedquorum.learning.partition import Rows, Split, add_label_noise, split_rows, strata_of
from fedquorum.learning.samples import Fetch, Samples
from fedquorum.learning.task_file import TaskFile, read_task_file, seeded
from fedquorum.learning.user_data import UserSource, read_user_data
from fedquorum.learning.user_task import Fitted
from fedquorum.scoring.seeds import derive_seed

ROWS_AT_ONCE = 64

MakeOptimizer = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]
"""(trainable parameters) -> the optimiser."""
MakeScheduler = Callable[[torch.optim.Optimizer, int], torch.optim.lr_scheduler.LRScheduler]
"""(optimizer, steps in a round) -> the scheduler, which is stepped after each batch of the run."""
Step = Callable[[nn.Module, torch.optim.Optimizer, Nest, Nest], Tensor | float]
"""(model, optimizer, inputs, targets) -> the loss, after a whole step that clears the gradients."""


@dataclass(frozen=True, eq=False)
class Task:
    build_model: Callable[[], nn.Module]
    """A model on the CPU, with the same initial weights on each call."""
    shards: Mapping[int, Samples]
    validations: Sequence[Samples]
    """One for each validator, or one for all."""
    test_samples: Samples
    classes: int | None
    """How many the description lists, if the outputs choose among them."""
    kind: Kind
    loss: Loss
    description: dict[str, Any]
    """The preprocessing and the meaning of the outputs, ready for JSON."""
    optimizer: MakeOptimizer | None = None
    step: Step | None = None
    metric: Metric | None = None
    scheduler: MakeScheduler | None = None
    site_tests: Mapping[int, Samples] = field(default_factory=dict)
    """Each device's part of the test data."""
    has_own_tests: bool = False
    """Whether those were held out of the devices' own sources."""

    @property
    def kind_in_words(self) -> str:
        return self.kind.in_words

    def shard(self, device: int) -> Samples:
        return self.shards[device]

    def validation(self, validator: int) -> Samples:
        return self.validations[validator % len(self.validations)]

    def test(self) -> Samples:
        return self.test_samples

    def fingerprints(self, devices: Iterable[int]) -> list[dict[str, str]]:
        """For each: a digest of each part of the data that it works with, by the part's name."""
        # Devices share their validation and test data.
        known = cache(digests)

        def of(device: int) -> dict[str, str]:
            parts = {
                "training": self.shard(device),
                "validation": self.validation(device),
                "test": self.test(),
            }
            return {
                f"{name} {side}": digest
                for name, samples in parts.items()
                for side, digest in zip(("inputs", "targets"), known(samples), strict=True)
            }

        with _one_thread():
            return list(map(of, devices))


def load_task(
    config: Config, description: Mapping[str, Any] | None = None, only_device: int | None = None
) -> Task:
    """Read and check the data and the model.

    A party that holds only its own data names its device, and passes the `description` that all
    parties share. Its validation and test data then come out of its own source.
    """
    if only_device is not None and not 0 <= only_device < config.nodes:
        raise InputError(f"there is no device {only_device}; they are 0 to {config.nodes - 1}")
    agreed = None if description is None else read_description(description)
    with _one_thread(), seeded(derive_seed(config.seed, "task")):
        return _load(config, agreed, only_device)


def _one_thread() -> Any:
    """The caller may fork next, and a child hangs on a thread pool that its parent has used."""
    # PyTorch sizes the pool on first use, which would undo the limit: so ask for its size first.
    torch.get_num_threads()
    return threadpool_limits(1)


def _load(config: Config, agreed: Description | None, only_device: int | None) -> Task:
    file = read_task_file(Path(config.task)) if config.task else None
    source = _read_source(config, file, only_device)
    described, targets, split = _describe(source, config, agreed)
    fetch, classes = source.encode(described.inputs), len(described.targets.classes) or None
    user, scaling = source if isinstance(source, UserSource) else None, described.targets.scaling
    if file and scaling:
        # A user's model has no layer that restores the units, so it learns without them.
        targets = ((targets - scaling.mean) / scaling.deviation).astype(np.float32)

    def samples(rows: Rows, labels: NDArray[Any]) -> Samples:
        plain = Samples(fetch, torch.from_numpy(rows), torch.from_numpy(labels))
        return replace(plain, read=user.read, uniform=user.uniform) if user else plain

    # A task file may fit a constant, but it cannot tell classes apart without inputs.
    must_vary = not user or (classes and user.uniform and not user.read)
    if must_vary and _are_identical(fetch, np.concatenate([*split.shards.values()])):
        problem = "all training samples have identical inputs, so nothing can be learnt"
        raise file.error(problem) if file and user else InputError(problem)
    build_model = partial(_build_model, config, file, described, fetch(torch.arange(2)))
    model = build_model()
    loss: Loss = nn.functional.cross_entropy if classes else standardised_error(scaling)
    fitted = Fitted(plain_kind(described.targets.outputs, bool(classes)), loss, lambda each: each)
    if file:
        user_task.check_model(file, model, build_model())
        rows = max(split.shards.values(), key=len)
        tried = samples(rows, targets[rows])
        fitted = user_task.fit(file, model, source, tried, described.targets, config)
        classes = min(classes or 0, fitted.kind.classes or 0) or None
    if fitted.kind.has_auc:
        import_metrics()

    def shard(device: int, rows: Rows) -> Samples:
        return fitted.ready(samples(rows, add_label_noise(targets[rows], classes, device, config)))

    def held_out(rows: Rows) -> Samples:
        return fitted.ready(samples(rows, targets[rows]))

    task = Task(
        build_model,
        {device: shard(device, rows) for device, rows in split.shards.items()},
        list(map(held_out, split.validations)),
        held_out(split.test),
        classes,
        fitted.kind,
        fitted.loss,
        msgspec.json.decode(msgspec.json.encode(described)),
        site_tests={device: held_out(rows) for device, rows in split.site_tests.items()},
        has_own_tests=split.has_own_tests,
    )
    return _with_functions(task, file, model, config.training) if file else task


def _with_functions(task: Task, file: TaskFile, model: nn.Module, training: Training) -> Task:
    task = replace(
        task,
        optimizer=user_task.checked(file, "optimizer"),
        step=user_task.checked(file, "step"),
        metric=user_task.checked(file, "metric"),
        scheduler=user_task.scheduler_of(file),
    )
    # The first optimiser imports PyTorch's compiler, which nodes then inherit.
    if task.optimizer or task.step or task.scheduler:
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimizer = (task.optimizer or partial(torch_optimizer, training=training))(trained)
        if task.scheduler:
            task.scheduler(optimizer, training.steps_for(max(map(len, task.shards.values()))))
    return task


def task_without_data(config: Config, described: Description) -> Task:
    """The model alone, for whoever founds a run without seeing any party's data."""
    with seeded(derive_seed(config.seed, "task")):
        file = read_task_file(Path(config.task)) if config.task else None
    example = torch.zeros(2, *described.inputs.shape)
    return Task(
        partial(_build_model, config, file, described, example),
        {},
        [],
        Samples.of(example[:0], torch.zeros(0)),
        len(described.targets.classes) or None,
        plain_kind(described.targets.outputs, bool(described.targets.classes)),
        nn.functional.cross_entropy,
        msgspec.to_builtins(described),
    )


def _build_model(
    config: Config, file: TaskFile | None, described: Description, example: Nest
) -> nn.Module:
    with seeded(derive_seed(config.seed, "model")):
        if file:
            return user_task.build_user_model(file, described, example)
        return models.build_model(config.model, described)


def _are_identical(fetch: Fetch, rows: Rows) -> bool:
    first = tensors(fetch(torch.from_numpy(rows[:1])))
    return len(rows) > 1 and all(
        (each == one).all()
        for some in torch.from_numpy(rows).split(ROWS_AT_ONCE)
        for each, one in zip(tensors(fetch(some)), first, strict=True)
    )


def _read_source(config: Config, file: TaskFile | None, only_device: int | None) -> Source:
    data = config.data
    if file:
        if config.model.name:
            raise file.error("it has its own model(), so model.name cannot be set")
        if "data" in file.functions:
            if data.name != Data().name:
                raise file.error("it has its own data(), so data.name cannot be set")
            return read_user_data(file, config, only_device)
        if file.functions.keys() & {"validation_data", "test_data"}:
            raise file.error("validation_data() and test_data() need a function data() too")
    if data.kind in ONLY_WITH_OWN_DATA:
        raise InputError(f"data.kind is {data.kind}, which needs a task file with a data()")
    if data.name in BUILT_IN:
        return read_built_in(data)
    if data.name == "csv":
        return read_tables(data, only_device)
    if data.name == "npz":
        return read_archives(data, only_device)
    # Imported only here, to spare other runs the time that Pillow takes.
    from fedquorum.learning.data.image_folder import read_image_folders

    return read_image_folders(data, only_device)


def _describe(
    source: Source, config: Config, agreed: Description | None
) -> tuple[Description, NDArray[Any], Split]:
    """Encode the labels, split the rows, and fit the preprocessing to the training rows alone."""
    meaning: Targets = (
        agreed.targets if agreed else source.targets or tell_targets(source.labels, config.data)
    )
    targets = source.labels if source.targets else encode_labels(source.labels, meaning)
    split = split_rows(source.origins, strata_of(targets), config)
    if agreed:
        return agreed, targets, split
    # The description is published, and a budget does not cover it.
    training = np.concatenate(
        split.validations if config.privacy.epsilon else [*split.shards.values()]
    )
    if not (source.targets or meaning.classes):
        meaning = Targets(shape=meaning.shape, scaling=fit_scaling(targets, training))
    return Description(source.describe(training), meaning), targets, split
