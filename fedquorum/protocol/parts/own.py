"""What a file of your own parts imports.

    from fedquorum.protocol.parts.own import Round, part

    @part("weighting", figures=["loss"])
    def inverse_loss(this: Round) -> list[float]:
        return [1 / (0.01 + device.figures["loss"]) for device in this.devices]

Every validator runs the part, and all must get the same result. So use only what the round holds,
its `random` included, and only + - * / and sqrt: other functions differ between machines.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Literal

from fedquorum.errors import InputError

Kind = Literal[
    "invitation",
    "valuation",
    "reputation",
    "ranking",
    "selection",
    "weighting",
    "clipping",
    "combination",
    "allocation",
]


@dataclass(frozen=True)
class Device:
    """One device, in plain numbers. What no earlier part has worked out yet is zero."""

    index: int
    name: str
    samples: int
    """The size of its shard, as it declares it."""
    grade: float
    age: int
    """1 if its last update was used, and one more for each invitation since that was not."""
    compute_share: float
    sealed: bool
    """Whether its update came in this round."""
    reported_loss: float
    figures: Mapping[str, float]
    """The validators' medians of the figures that the part asked for; empty unless `sealed`."""
    value: float
    reputation: float
    score: float
    weight: float
    memory: dict[str, float]
    """Numbers that your parts may change, and get back in later rounds. They start at zero."""


@dataclass(frozen=True)
class Round:
    number: int
    devices: Sequence[Device]
    """Those that the part decides about, in member order. There is at least one."""
    random: Random
    """Seeded alike on every validator."""


@dataclass(frozen=True)
class OwnPart[Function: Callable[..., Any]]:
    kind: Kind
    function: Function
    figures: tuple[str, ...]
    grades: bool


@dataclass(frozen=True)
class OwnPreset:
    base: str
    parts: Mapping[str, str]


def part[Function: Callable[..., Any]](
    kind: Kind, *, figures: Iterable[str] = (), grades: bool = False
) -> Callable[[Function], OwnPart[Function]]:
    """Offer a function, under its name, as a part of this kind.

    It takes a `Round` and returns one value for each of the round's devices. A combination instead
    takes a matrix of changes, a row for each update, and their weights, and returns one row.
    `figures` names what validators must measure for it, and `grades` has the devices graded.
    """
    if callable(kind):
        raise InputError('@part needs its kind, as in @part("weighting")')
    names = (figures,) if isinstance(figures, str) else tuple(figures)
    return lambda function: OwnPart(kind, function, names, grades)


def preset(base: str, **parts: str | OwnPart[Any]) -> OwnPreset:
    """A built-in preset with some parts replaced. The variable that holds it names the strategy."""
    names = {
        kind: choice.function.__name__ if isinstance(choice, OwnPart) else str(choice)
        for kind, choice in parts.items()
    }
    return OwnPreset(base, names)
