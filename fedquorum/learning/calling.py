"""Hand a batch's inputs to a model in the way that its `forward` takes them."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from torch import Tensor, nn

from fedquorum.errors import InputError
from fedquorum.learning.nests import Nest
from fedquorum.learning.samples import LABELS

TENSOR_NAMES = ("x", "input")
"""What PyTorch's and torchvision's own models call the one tensor that they take."""


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A user's annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def caller(model: nn.Module) -> Callable[[Nest], Nest]:
    """A dict goes in by name and a tuple in order, unless `forward` takes either whole."""
    given = signature_of(model.forward).parameters.values()
    kinds = {parameter.kind for parameter in given}
    named = [each for each in given if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    names = {each.name for each in named}
    needed = [each.name for each in named if each.default is Parameter.empty]

    def call(inputs: Nest) -> Nest:
        if isinstance(inputs, Tensor):
            return model(inputs)
        if isinstance(inputs, Mapping):
            if lacking := [name for name in needed if name not in inputs]:
                if len(needed) == 1:
                    values = [inputs[key] for key in inputs if key != LABELS]
                    is_lone = needed[0] in TENSOR_NAMES and len(values) == 1
                    return model(values[0] if is_lone else inputs)
                raise InputError(
                    f"the model's forward() takes {lacking[0]}, but a batch has only "
                    f"{', '.join(map(str, inputs))}"
                )
            takes_any = Parameter.VAR_KEYWORD in kinds
            return model(**{key: inputs[key] for key in inputs if takes_any or key in names})
        has_room = isinstance(inputs, tuple) and (
            Parameter.VAR_POSITIONAL in kinds or len(inputs) <= len(names)
        )
        if has_room or (isinstance(inputs, list) and len(inputs) == len(needed) > 1):
            return model(*inputs)
        return model(inputs)

    return call
