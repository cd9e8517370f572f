"""The base class and value types that all groups of settings share."""

from typing import Annotated

from msgspec import Meta, Struct

MOST_DEVICES = 16_384
MOST_INVITED = 1024
"""A round settles in one transaction."""

Count = Annotated[int, Meta(ge=1, le=10**9)]
DeviceIndex = Annotated[int, Meta(ge=0, lt=MOST_DEVICES)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
# The upper bounds also keep out NaN and infinity, which TOML can spell.
Positive = Annotated[float, Meta(gt=0, le=1e15)]
NonNegative = Annotated[float, Meta(ge=0, le=1e15)]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the config file. A `ValueError` from `__post_init__` reaches the user."""


def about(description: str) -> Meta:
    """Describe a setting, for the config reference."""
    return Meta(description=description)
