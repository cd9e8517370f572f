"""A model's shared numbers as three flat vectors, and the check that an update must pass."""

from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from msgspec import Struct
from numpy.typing import NDArray
from safetensors import SafetensorError

from fedquorum.errors import RuleError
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


class Layout(Struct, frozen=True, forbid_unknown_fields=True):
    """How a state dict maps to the vectors: each group's tensors, flattened, in this order."""

    tensors: tuple[Tensor, ...]
    precision: Literal["float32", "float64"] = "float32"

    def length(self, group: Group) -> int:
        return sum(prod(tensor.shape) for tensor in self.tensors if tensor.group == group)

    def dtype(self, group: Group) -> np.dtype[Any]:
        return np.dtype("int64" if group == "counters" else self.precision)


@dataclass(frozen=True)
class Weights:
    """A model or an update. An update holds the trained values, not their change."""

    parameters: NDArray[np.floating]
    """What the optimiser trains."""
    statistics: NDArray[np.floating]
    """Floating-point buffers, such as BatchNorm's running means and variances."""
    counters: NDArray[np.int64]
    """Integer and boolean buffers."""

    def to_blob(self) -> bytes:
        # No metadata: safetensors writes it in a random order, which would change the hash.
        return safetensors.numpy.save({group: getattr(self, group) for group in GROUPS})

    @classmethod
    def from_blob(cls, blob: bytes) -> "Weights":
        try:
            tensors = safetensors.numpy.load(blob)
        except (SafetensorError, KeyError, ValueError) as error:
            raise RuleError(f"it is no readable safetensors file ({error})") from None
        if tensors.keys() != set(GROUPS):
            raise RuleError("it holds the wrong tensors")
        return cls(**tensors)


def check_update(update: Weights, layout: Layout, constants: Constants = NEW_RUN) -> None:
    """Raise `RuleError` unless the update has the right shapes and types, and sane values."""
    for group, largest in largest_magnitudes(constants).items():
        vector = getattr(update, group)
        if vector.shape != (layout.length(group),) or vector.dtype != layout.dtype(group):
            raise RuleError(f"its {group} have the wrong shape or type")
        lowest, highest = float(vector.min(initial=0)), float(vector.max(initial=0))
        if not (np.isfinite(lowest) and np.isfinite(highest)):
            raise RuleError(f"its {group} hold NaN or infinity")
        if max(-lowest, highest) > largest:
            raise RuleError(f"its {group} hold values beyond {largest:g}")
