"""The budget of differential privacy that each device has for a whole run."""

from typing import Annotated

from msgspec import Meta

from fedquorum.config.section import Count, Positive, Section, about

LEAST_RECORDS = 10
"""No statistic of a party's data that rests on fewer is published."""


class Privacy(Section, frozen=True):
    epsilon: Annotated[
        Annotated[float, Meta(ge=0.1, le=1000)] | None,
        about("Each device's budget for the whole run; smaller protects more. None if unset."),
    ] = None
    delta: Annotated[
        float, Meta(ge=1e-12, le=0.01), about("The chance that the guarantee fails.")
    ] = 1e-5
    clip_norm: Annotated[Positive, about("The longest that one record's gradient may be.")] = 1.0
    batch_size: Annotated[
        Count | None, about("How many records a step draws on average; a fifth if unset.")
    ] = None
    rounds: Annotated[
        Count | None,
        about("In how many rounds a device can train on its budget; `rounds` if unset."),
    ] = None

    def __post_init__(self) -> None:
        if self.epsilon is None and (self.delta, self.clip_norm, self.batch_size, self.rounds) != (
            1e-5,
            1.0,
            None,
            None,
        ):
            raise ValueError("these settings do nothing until epsilon is set")
