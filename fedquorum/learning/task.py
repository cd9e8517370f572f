"""A task: the model, each device's data, and how training is judged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from fedquorum.config.settings import Config
from fedquorum.learning import models
from fedquorum.learning.data.built_in import read_built_in
from fedquorum.learning.description import Description
from fedquorum.learning.partition import Rows, add_label_noise, split_rows, strata_of
from fedquorum.learning.samples import Samples
from fedquorum.scoring.seeds import derive_seed

Loss = Callable[[Tensor, Tensor], Tensor]
"""(outputs, targets) -> the batch's mean loss."""
MakeOptimizer = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]
"""(trainable parameters) -> the optimiser."""
Step = Callable[[nn.Module, torch.optim.Optimizer, Tensor, Tensor], Tensor | float]
"""(model, optimizer, inputs, targets) -> the loss, after a whole step that clears the gradients."""
Metric = Callable[[Tensor, Tensor], Tensor | float | Mapping[str, Tensor | float]]
"""(all outputs, all targets) -> a number, or numbers by name."""


@dataclass(frozen=True, eq=False)
class Task:
    build_model: Callable[[], nn.Module]
    """A model on the CPU, with the same initial weights on each call."""
    shards: Mapping[int, Samples]
    validations: Sequence[Samples]
    """One for each validator, or one for all."""
    test_samples: Samples
    classes: int | None
    """None for regression."""
    loss: Loss
    description: dict[str, Any]
    """The preprocessing and the meaning of the outputs, ready for JSON."""
    optimizer: MakeOptimizer | None = None
    step: Step | None = None
    metric: Metric | None = None

    def shard(self, device: int) -> Samples:
        return self.shards[device]

    def validation(self, validator: int) -> Samples:
        return self.validations[validator % len(self.validations)]

    def test(self) -> Samples:
        return self.test_samples


def load_task(config: Config) -> Task:
    source = read_built_in(config.data)
    split = split_rows(source.origins, strata_of(source.targets), config)
    described = Description(*source.describe(np.concatenate(list(split.shards.values()))))
    fetch, classes = source.encode(described.inputs), len(described.targets.classes)

    def samples(rows: Rows, device: int | None = None) -> Samples:
        targets = source.targets[rows]
        if device is not None:
            targets = add_label_noise(targets, classes, device, config)
        return Samples(fetch, torch.from_numpy(rows), torch.from_numpy(targets))

    def build_model() -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(config.seed, "model"))
            return models.build_model(config.model, described)

    return Task(
        build_model,
        {device: samples(rows, device) for device, rows in split.shards.items()},
        [samples(rows) for rows in split.validations],
        samples(split.test),
        classes,
        nn.functional.cross_entropy,
        msgspec.to_builtins(described),
    )
