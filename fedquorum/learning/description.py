"""How raw data becomes a model's inputs and what its outputs mean. It holds no sample."""

from math import prod
from typing import Annotated

from msgspec import Meta, Struct

from fedquorum.config.section import Count

Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]


class Scaling(Struct, frozen=True, forbid_unknown_fields=True):
    """A value becomes (value - mean) / deviation."""

    mean: tuple[Finite, ...]
    deviation: tuple[Annotated[float, Meta(gt=0, le=1e300)], ...]


class Column(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table's column: one input if it holds numbers, or one for each category."""

    name: str
    scaling: Scaling | None = None
    categories: tuple[str, ...] = ()


class Inputs(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    shape: tuple[Count, ...]
    """Of one sample, as the model gets it. Images are channels, height and width."""
    scaling: Scaling | None = None
    """Along the first axis of `shape`. For images it applies to pixels between 0 and 1."""
    columns: tuple[Column, ...] = ()
    channels_last: bool = False
    """Whether the stored arrays have their last axis moved to the front."""


class Targets(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    classes: tuple[str, ...] = ()
    """The label of each output; none for regression."""
    shape: tuple[Count, ...] = ()
    """Of one sample's target."""
    scaling: Scaling | None = None

    @property
    def outputs(self) -> int:
        return len(self.classes) or prod(self.shape)


class Description(Struct, frozen=True, forbid_unknown_fields=True):
    inputs: Inputs
    targets: Targets
