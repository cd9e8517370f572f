"""How raw data becomes a model's inputs and what its outputs mean. It holds no sample."""

from collections.abc import Mapping
from math import prod
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from fedquorum.config.section import Count
from fedquorum.errors import InputError

Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]


class Scaling(Struct, frozen=True, forbid_unknown_fields=True):
    """A value becomes (value - mean) / deviation."""

    mean: tuple[Finite, ...]
    deviation: tuple[Annotated[float, Meta(gt=0, le=1e300)], ...]


WITHHELD = Scaling((0.0,), (1.0,))
"""That of a column with too few values."""


class Moments(Struct, frozen=True, forbid_unknown_fields=True):
    """What a scaling is made from, for each channel. Unlike scalings, they pool exactly."""

    present: tuple[Annotated[float, Meta(ge=0, le=1)], ...]
    """The share of the values that are not missing."""
    mean: tuple[Finite, ...]
    deviation: tuple[Annotated[float, Meta(ge=0, le=1e300)], ...]

    def __post_init__(self) -> None:
        if not len(self.present) == len(self.mean) == len(self.deviation):
            raise ValueError("its moments differ in length")

    def scaling(self) -> Scaling:
        # A constant is divided by 1: what rounding leaves of its deviation must not be blown up.
        pairs = zip(self.mean, self.deviation, strict=True)
        return Scaling(self.mean, tuple(d if d > 1e-12 * abs(mean) else 1.0 for mean, d in pairs))


class Column(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table's column: one input if it holds numbers, or one for each category."""

    name: str
    scaling: Scaling | None = None
    categories: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.categories) or 1


class Inputs(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    shape: tuple[Count, ...]
    """Of one sample, as the model gets it."""
    scaling: Scaling | None = None
    """For each channel, or one for all."""
    pixels: bool = False
    """Whether values are pixels, which are brought to between 0 and 1 before the scaling."""
    columns: tuple[Column, ...] = ()
    channels_last: bool = False
    """Whether the channels are the last axis of `shape`, and not the first."""
    positions: Annotated[int, Meta(ge=0, le=10**9)] = 0
    """How many columns a table without a header has, with the label and the unused ones."""


class Targets(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    classes: tuple[str, ...] = ()
    """The label of each output; none for regression."""
    shape: tuple[Count, ...] = ()
    """Of one sample's target."""
    scaling: Scaling | None = None
    """For regression: that of each of a target's numbers."""

    @property
    def outputs(self) -> int:
        return len(self.classes) or prod(self.shape)


class Description(Struct, frozen=True, forbid_unknown_fields=True):
    inputs: Inputs
    targets: Targets


def read_description(plain: Mapping[str, Any]) -> Description:
    try:
        return msgspec.convert(plain, Description)
    except msgspec.ValidationError as error:
        raise InputError(f"the task's description is not valid: {error}") from None
