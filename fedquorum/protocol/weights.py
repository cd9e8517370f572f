"""A model's shared numbers as three flat vectors, and the check that an update must pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isfinite, prod
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fedquorum.errors import RuleError
from fedquorum.protocol.blob_format import Blob, Fields, blob_of, vectors_in
from fedquorum.protocol.constants import NEW_RUN, Constants
from fedquorum.protocol.encoding import Natural

Group = Literal["parameters", "statistics", "counters"]
GROUPS: tuple[Group, ...] = ("parameters", "statistics", "counters")


def largest_magnitudes(constants: Constants) -> dict[Group, float]:
    """Counters stay exact in float64."""
    parameters, statistics = constants.largest_parameter, constants.largest_statistic
    return {"parameters": float(parameters), "statistics": float(statistics), "counters": 2**53}


LARGEST_MAGNITUDE = largest_magnitudes(NEW_RUN)


class Tensor(Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of the state dict. Tied entries are stored once, under several names."""

    names: tuple[str, ...]
    shape: tuple[Natural, ...]
    dtype: str
    group: Group | Literal["frozen"]


class Layout(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """How a state dict maps to the vectors: each group's tensors, flattened, in this order."""

    tensors: tuple[Tensor, ...]
    precision: Literal["float32", "float64"] = "float32"

    def length(self, group: Group) -> int:
        return sum(prod(tensor.shape) for tensor in self.tensors if tensor.group == group)

    def dtype(self, group: Group) -> np.dtype[Any]:
        return np.dtype("int64" if group == "counters" else self.precision)

    @cached_property
    def fields(self) -> Fields:
        return {group: (self.dtype(group), self.length(group)) for group in GROUPS}


@dataclass(frozen=True)
class Weights:
    """A model: the committed one, or what a device has trained."""

    parameters: NDArray[np.floating]
    """What the optimiser trains."""
    statistics: NDArray[np.floating]
    """Floating-point buffers, such as BatchNorm's running means and variances."""
    counters: NDArray[np.int64]
    """Integer and boolean buffers."""

    def to_blob(self) -> bytes:
        return blob_of(vars(self))

    @classmethod
    def from_blob(cls, blob: Blob) -> Weights:
        """It shares the blob's memory."""
        if (vectors := vectors_in(blob)).keys() != set(GROUPS):
            raise RuleError("it holds the wrong tensors")
        return cls(**vectors)


def check_update(update: Weights, layout: Layout, constants: Constants = NEW_RUN) -> None:
    """Raise `RuleError` unless the update has the right shapes and types, and sane values."""
    check_fields(vars(update), layout.fields)
    check_values(vars(update), constants)


def check_fields(vectors: Mapping[str, NDArray[Any]], fields: Fields) -> None:
    if vectors.keys() != fields.keys():
        raise RuleError("it holds the wrong tensors")
    for name, (dtype, length) in fields.items():
        if (vectors[name].dtype, vectors[name].shape) != (dtype, (length,)):
            raise RuleError(f"its {name} have the wrong shape or type")


def check_values(vectors: Mapping[str, NDArray[Any]], constants: Constants) -> None:
    for group, largest in largest_magnitudes(constants).items():
        if not len(vector := vectors[group]):
            continue
        lowest, highest = float(vector.min()), float(vector.max())
        if not (isfinite(lowest) and isfinite(highest)):
            raise RuleError(f"its {group} hold NaN or infinity")
        if max(-lowest, highest) > largest:
            raise RuleError(f"its {group} hold values beyond {largest:g}")
