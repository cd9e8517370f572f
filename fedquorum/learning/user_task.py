"""A task file's model and functions, tried on two samples before any node starts."""

from collections.abc import Callable, Mapping
from math import prod
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from fedquorum.errors import RuleError
from fedquorum.learning.description import Description, Targets
from fedquorum.learning.losses import Loss, single_logit_loss, squared_error, standardised_error
from fedquorum.learning.samples import Fetch
from fedquorum.learning.state import layout_of, read_weights
from fedquorum.learning.task_file import TaskFile
from fedquorum.protocol.weights import check_update


def build_user_model(file: TaskFile, description: Description, example: Tensor) -> nn.Module:
    shape, outputs = description.inputs.shape, description.targets.outputs
    model = file.call("model", shape=shape, features=prod(shape), outputs=outputs)
    if not isinstance(model, nn.Module):
        raise file.error(f"model() must return an nn.Module, not a {type(model).__name__}")
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        _try(model, example)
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


def fetch_for(model: nn.Module, fetch: Fetch) -> Fetch:
    """Give inputs in the model's precision. Only whole numbers that can be indices stay so."""
    dtype = _precision(model)
    return lambda rows: _cast(fetch(rows), dtype)


def fitting_loss(
    file: TaskFile, model: nn.Module, batch: tuple[Tensor, Tensor], described: Targets
) -> tuple[Loss, int | None]:
    """The file's loss or the usual one, and how many classes the outputs choose among."""
    inputs, targets = batch
    outputs = _try(model, inputs)
    if not isinstance(outputs, Tensor) or outputs.shape[:1] != targets.shape[:1]:
        raise file.error("the model must return one tensor, with a row for each sample of a batch")
    usual = _usual_loss(outputs, targets, described)
    loss: Loss | None = file.functions.get("loss", usual)
    if loss is None:
        needed = "an output for each class" if described.classes else "as many outputs as targets"
        raise file.error(
            f"the model returns shape {tuple(outputs.shape[1:])} for a sample, but needs {needed}: "
            f"{described.outputs}. Whole-number targets are classes 0, 1, 2... and others are "
            "regression, unless data.kind says otherwise"
        )
    value = loss(outputs.to(torch.promote_types(outputs.dtype, torch.float32)), targets)
    if not isinstance(value, Tensor) or value.ndim:
        raise file.error("loss() must return the batch's mean, as a tensor without axes")
    return loss, len(described.classes) if usual and described.classes else None


def checked(file: TaskFile, name: str) -> Callable[..., Any] | None:
    """The file's optimizer, step or metric, with a message for a result of the wrong kind."""
    if name not in file.functions:
        return None
    function, (fits, expected) = file.functions[name], RESULTS[name]

    def call(*arguments: Any) -> Any:
        if not fits(result := function(*arguments)):
            raise file.error(f"{name}() must return {expected}, not a {type(result).__name__}")
        return result

    return call


def _is_number(value: object) -> bool:
    return isinstance(value, Real) or (isinstance(value, Tensor) and value.numel() == 1)


def _is_metric(value: object) -> bool:
    return all(map(_is_number, value.values() if isinstance(value, Mapping) else [value]))


RESULTS: Mapping[str, tuple[Callable[[object], bool], str]] = {
    "optimizer": (lambda value: isinstance(value, torch.optim.Optimizer), "an Optimizer"),
    "step": (_is_number, "the batch's loss"),
    "metric": (_is_metric, "a number, or a dict of numbers"),
}


def _usual_loss(outputs: Tensor, targets: Tensor, described: Targets) -> Loss | None:
    if not described.classes:
        if outputs.numel() != targets.numel():
            return None
        return standardised_error(None) if described.scaling else squared_error
    if described.outputs == 2 and outputs.numel() == targets.numel() == len(targets):
        return single_logit_loss
    fits = outputs.ndim > 1 and outputs.shape[2:] == targets.shape[1:]
    return nn.functional.cross_entropy if fits and outputs.shape[1] >= described.outputs else None


def _try(model: nn.Module, inputs: Tensor) -> object:
    modes = {module: module.training for module in model.modules()}
    with torch.no_grad():
        outputs = model.eval()(_cast(inputs, _precision(model)))
    for module, training in modes.items():
        module.training = training
    return outputs


def _precision(model: nn.Module) -> torch.dtype:
    floating = (value.dtype for value in model.parameters() if value.is_floating_point())
    return next(floating, torch.float32)


def _cast(inputs: Tensor, dtype: torch.dtype) -> Tensor:
    return inputs if inputs.dtype in (torch.int32, torch.int64) else inputs.to(dtype)
