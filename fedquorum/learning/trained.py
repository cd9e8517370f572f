"""Rebuild a run's model, and find how its outputs are read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from torch import nn

from fedquorum.config.data import Data
from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.learning import user_task
from fedquorum.learning.data.source import NOTES, Source, origins_of
from fedquorum.learning.description import Description, read_description
from fedquorum.learning.inference import (
    USE_EXPORT,
    NewData,
    Predictions,
    check_rowwise,
    predict_batches,
)
from fedquorum.learning.kind import Kind, plain_kind
from fedquorum.learning.models import build_model
from fedquorum.learning.runner import precision_of
from fedquorum.learning.samples import Samples
from fedquorum.learning.state import State
from fedquorum.learning.task import load_task
from fedquorum.learning.task_file import TaskFile, read_task_file, seeded
from fedquorum.scoring.seeds import derive_seed


@dataclass(frozen=True)
class TrainedModel:
    model: nn.Module
    described: Description
    data: Data
    kind: Kind
    takes_indices: bool = False

    def predict(self, new: NewData) -> Iterator[Predictions]:
        description = msgspec.to_builtins(self.described)
        return predict_batches(
            description, self.data, self.model, new, self.kind, self.takes_indices
        )


def trained_model(
    config: Config, description: Mapping[str, Any], state: State, only_device: int | None
) -> TrainedModel:
    """It runs `config.task`, which must be the user's own file."""
    described = read_description(description)
    targets = described.targets
    with seeded(derive_seed(config.seed, "task")):
        file = read_task_file(Path(config.task)) if config.task else None
    if not file:
        kind = plain_kind(targets.outputs, bool(targets.classes))
        found = TrainedModel(build_model(config.model, described), described, config.data, kind)
    elif "data" in file.functions:
        found = _with_own_data(config, description, only_device)
    else:
        found = _with_own_model(file, config, described)
    try:
        found.model.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split()[:60])
        raise InputError(
            f"the model of {config.task or 'the config'} is not the run's model. {cause}"
        ) from None
    check_rowwise(found.kind)
    if found.kind.doubt:
        NOTES.warning(f"the task is {found.kind.in_words}")
    return found


def _with_own_data(
    config: Config, description: Mapping[str, Any], only_device: int | None
) -> TrainedModel:
    """Only the task's own samples show what its targets are."""
    task, described = load_task(config, description, only_device), read_description(description)
    check_rowwise(task.kind)
    if not (samples := task.validation(0)).uniform:
        raise InputError(
            f"the task's inputs are several tensors or differ in shape, so no array can hold them; "
            f"{USE_EXPORT}"
        )
    classes = tuple(map(str, range(task.kind.classes or 0)))
    described = replace(described, targets=replace(described.targets, classes=classes))
    takes_indices = not samples.batch(torch.arange(1))[0].is_floating_point()
    return TrainedModel(task.build_model(), described, config.data, task.kind, takes_indices)


def _with_own_model(file: TaskFile, config: Config, described: Description) -> TrainedModel:
    """Encoded data is standardised, so random numbers stand in, and it need not be here."""
    count, classes = user_task.TRIAL_SAMPLES, len(described.targets.classes)
    with seeded(derive_seed(config.seed, "model")):
        inputs = torch.randn(count, *described.inputs.shape)
        values = torch.randn(count, *described.targets.shape)
        targets = torch.arange(count) % classes if classes else values
        model = user_task.build_user_model(file, described, inputs[:2])
        samples = Samples.of(inputs.to(precision_of(model)), targets)
        source = Source(
            np.asarray(targets),
            origins_of([("pooled", count)]),
            lambda _: described.inputs,
            lambda _: samples.fetch,
        )
        kind = user_task.fit(file, model, source, samples, described.targets, config).kind
    check_rowwise(kind)
    if (kind.classes or 0) < classes:
        raise file.error(
            f"the run's labels are {classes} classes, but its model and loss make "
            f"{kind.in_words}, so its outputs are not in the labels' terms; {USE_EXPORT}"
        )
    return TrainedModel(model, described, config.data, kind)
