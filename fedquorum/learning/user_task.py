"""A task file's model and functions, tried on one batch before any node starts."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from fedquorum.config.settings import Config
from fedquorum.errors import RuleError
from fedquorum.learning.calling import caller
from fedquorum.learning.data.source import Source
from fedquorum.learning.description import Description, Targets
from fedquorum.learning.kind import IGNORED, Kind, score_tensors
from fedquorum.learning.losses import Loss, models_own_loss, usual_loss
from fedquorum.learning.nests import Nest, mapped, size_of, tensors
from fedquorum.learning.runner import OUTPUTS_AT_ONCE, ModelRunner, precision_of
from fedquorum.learning.samples import LABELS, Batch, Samples
from fedquorum.learning.state import layout_of, read_weights
from fedquorum.learning.task_file import TaskFile
from fedquorum.learning.telling import UNCLEAR, tell_kind
from fedquorum.learning.trial import Trial, Watcher
from fedquorum.learning.user_data import UserSource
from fedquorum.protocol.weights import check_update

INDEX_TYPES = (torch.int32, torch.int64)
TRIAL_SAMPLES = 32


@dataclass(frozen=True)
class Fitted:
    kind: Kind
    loss: Loss
    ready: Callable[[Samples], Samples]
    """Gives samples as this model and loss take them."""


def build_user_model(file: TaskFile, description: Description, example: Nest) -> nn.Module:
    shape, outputs = description.inputs.shape, description.targets.outputs
    model = file.call("model", shape=shape, features=prod(shape), outputs=outputs)
    if not isinstance(model, nn.Module):
        raise file.error(f"model() must return an nn.Module, not a {type(model).__name__}")
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        modes = {module: module.training for module in model.modules()}
        with torch.no_grad():
            caller(model.eval())(_cast(example, precision_of(model)))
        for module, training in modes.items():
            module.training = training
    return model.cpu()


def check_model(file: TaskFile, model: nn.Module, again: nn.Module) -> None:
    """`again` is a second result of the file's model()."""
    trained = {id(parameter) for parameter in model.parameters() if parameter.requires_grad}
    if not trained:
        raise file.error("the model has no parameter to train")
    if trained & set(map(id, again.parameters())):
        raise file.error("model() must build a new model on each call, and not return a shared one")
    layout = layout_of(model)
    try:
        check_update(read_weights(model, layout), layout)
    except RuleError as error:
        raise file.error(f"the new model would be refused as an update: {error}") from None


@torch.no_grad()
def fit(
    file: TaskFile,
    model: nn.Module,
    source: Source,
    samples: Samples,
    described: Targets,
    config: Config,
) -> Fitted:
    """Find the task's kind and its loss, from some of its samples."""
    runner, own = ModelRunner(model.eval(), layout_of(model)), file.functions.get("loss")
    user = source if isinstance(source, UserSource) else None
    samples = _in_precision(samples, precision_of(model))
    inputs, targets = runner.batch(samples, torch.arange(2) % len(samples))
    outputs = runner.forward(inputs)
    at_once = max(1, 2 * OUTPUTS_AT_ONCE // max(1, size_of(outputs)))
    as_given = None
    if own and user and user.as_given and size_of(score_tensors(outputs)[:1]) == size_of(targets):
        as_given = user.as_given
        samples = samples.with_targets(as_given)

    count = max(2, min(TRIAL_SAMPLES, at_once, config.training.batch_size))
    inputs, targets = runner.batch(samples, torch.arange(count) % len(samples))
    with Watcher() as watched:
        outputs = runner.forward(inputs)
        loss = own or (None if models_own_loss(outputs) is None else models_own_loss)
        if loss and (not isinstance(value := loss(outputs, targets), Tensor) or value.ndim):
            raise file.error("loss() must return the batch's mean, as a tensor without axes")
    values = user.values if user else frozenset((0, len(described.classes) - 1))
    if not (user or described.classes):
        values = frozenset()
    trial = Trial(inputs, outputs, targets, loss, watched)
    kind = tell_kind(trial, values, bool(user and user.has_ragged_targets), config.data.kind)
    if not loss:
        _check_usual(file, trial, kind, described, values)
    elif config.data.kind and kind == UNCLEAR:
        raise file.error(f"data.kind is {config.data.kind}, but {_shapes(trial)}")
    # The size of a token says nothing of what the model makes of it.
    if not samples.uniform or inputs.dtype in INDEX_TYPES:
        at_once = min(at_once, config.training.batch_size)

    def ready(samples: Samples) -> Samples:
        samples = replace(_in_precision(samples, precision), at_once=at_once)
        return samples.with_targets(as_given) if as_given else samples

    precision = precision_of(model)
    if own:
        return Fitted(kind, _on_cpu(own), ready)
    return Fitted(kind, loss or usual_loss(kind, bool(described.scaling)), ready)


def _on_cpu(loss: Loss) -> Loss:
    """That is where its own tensors are, such as the weights of classes."""
    return lambda outputs, targets: loss(mapped(Tensor.cpu, outputs), mapped(Tensor.cpu, targets))


def checked(file: TaskFile, name: str) -> Callable[..., Any] | None:
    """The file's function, with a message for a result of the wrong kind."""
    if name not in file.functions:
        return None
    function, (fits, expected) = file.functions[name], RESULTS[name]

    def call(*arguments: Any, **named: Any) -> Any:
        if not fits(result := function(*arguments, **named)):
            raise file.error(f"{name}() must return {expected}, not a {type(result).__name__}")
        return result

    return call


def scheduler_of(file: TaskFile) -> Callable[[Optimizer, int], LRScheduler] | None:
    if (make := checked(file, "scheduler")) is None:
        return None
    takes_steps = file.takes("scheduler", "steps")
    return lambda optimizer, steps: make(optimizer, **({"steps": steps} if takes_steps else {}))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) or (isinstance(value, Tensor) and value.numel() == 1)


def _is_metric(value: object) -> bool:
    return all(map(_is_number, value.values() if isinstance(value, Mapping) else [value]))


RESULTS: Mapping[str, tuple[Callable[[object], bool], str]] = {
    "optimizer": (
        lambda value: isinstance(value, Optimizer),
        "an Optimizer alone (a schedule goes in scheduler(optimizer))",
    ),
    "scheduler": (
        lambda value: isinstance(value, LRScheduler) and not isinstance(value, ReduceLROnPlateau),
        "an LRScheduler that needs no figure to take a step",
    ),
    "step": (_is_number, "the batch's loss"),
    "metric": (_is_metric, "a number, or a dict of numbers"),
}


def _check_usual(
    file: TaskFile, trial: Trial, kind: Kind, described: Targets, values: frozenset[float]
) -> None:
    """Without a loss of the task's own, only what is beyond doubt is trained on."""
    if all(map(operator.is_, tensors(trial.targets), tensors(trial.inputs), strict=False)) and not (
        isinstance(trial.inputs, Mapping) and LABELS in trial.inputs
    ):
        raise file.error(
            "the samples have no targets, so it needs a function loss(outputs, targets), "
            "which then gets the inputs as targets"
        )
    if len(tensors(trial.targets)) > 1 or kind == Kind("loss-only"):
        raise file.error("these targets need a function loss(outputs, targets)")
    labels = values - {IGNORED}
    if kind.classes:
        fits = all(0 <= label < kind.classes for label in labels)
    else:
        fits = kind.name == "multi-label" or (kind.name == "regression" and not described.classes)
    if not fits:
        needed = "an output for each class" if described.classes else "as many outputs as targets"
        raise file.error(
            f"{_shapes(trial)}; it needs {needed}: {described.outputs}. Whole-number targets are "
            "classes 0, 1, 2... and others are regression, unless data.kind or loss() says "
            "otherwise"
        )


def _shapes(trial: Trial) -> str:
    outputs, targets = (
        " and ".join(str(tuple(each.shape[1:])) for each in tensors(nest))
        for nest in (trial.outputs, trial.targets)
    )
    return f"the model returns shape {outputs or 'none'} for a target of shape {targets}"


def _in_precision(samples: Samples, dtype: torch.dtype) -> Samples:
    fetch, read = samples.fetch, samples.read

    def read_cast(rows: Tensor) -> Batch:
        assert read
        inputs, targets = read(rows)
        cast = _cast(inputs, dtype)
        return cast, cast if targets is inputs else targets

    return replace(samples, fetch=lambda rows: _cast(fetch(rows), dtype), read=read and read_cast)


def _cast(inputs: Nest, dtype: torch.dtype) -> Nest:
    """Whole numbers that can be indices stay so, and so does a mask beside other inputs."""
    kept = INDEX_TYPES if isinstance(inputs, Tensor) else (*INDEX_TYPES, torch.bool)
    return mapped(lambda each: each if each.dtype in kept else each.to(dtype), inputs)
