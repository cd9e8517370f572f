"""Devices that misbehave in what they train, send or declare."""

from typing import Annotated, Literal

from msgspec import Meta

from fedquorum.config.section import Count, DeviceIndex, Fraction, Section, about

Kind = Literal[
    "flip-labels",
    "flip-class",
    "shuffle-labels",
    "train-on-validation",
    "backdoor",
    "scale",
    "gaussian",
    "free-ride",
    "replay",
    "copy",
    "little-is-enough",
    "inner-product",
    "match-length",
    "own",
    "lie-loss",
    "lie-samples",
    "nan",
    "wrong-shape",
]

DEFAULT_STRENGTHS: dict[Kind, float] = {
    "backdoor": 0.3,
    "scale": -4.0,
    "gaussian": 0.1,
    "replay": 0.3,
    "copy": 0.01,
    "little-is-enough": 1.0,
    "inner-product": 2.0,
    "match-length": 1.0,
    "lie-loss": 0.0,
    "lie-samples": 100.0,
}

Label = Annotated[int, Meta(ge=0, le=10**9)]


class Attack(Section, frozen=True):
    """A device that several attacks name carries out all of them."""

    kind: Annotated[Kind, about("What the attackers do.")]
    devices: Annotated[
        tuple[DeviceIndex, ...], Meta(min_length=1), about("Who does it, counted from 0.")
    ]
    strength: Annotated[
        Annotated[float, Meta(ge=-1e15, le=1e15)] | None,
        about("The attack's factor or amount of noise; each kind has its own default."),
    ] = None
    start: Annotated[Count, about("The first round in which they do it.")] = 1
    stop: Annotated[Count | None, about("The last such round; they never stop if unset.")] = None
    every: Annotated[Count, about("They do it once in this many rounds.")] = 1
    source: Annotated[Label, about("`flip-class`: the class that gets a wrong label.")] = 0
    target: Annotated[Label, about("`flip-class`, `backdoor`: the wrong label.")] = 1
    trigger: Annotated[
        Literal["patch", "chequered", "blended", "split"], about("`backdoor`: the mark.")
    ] = "patch"
    at: Annotated[
        tuple[Fraction, Fraction], about("`backdoor`: how far down and across a patch lies.")
    ] = (1.0, 1.0)
    file: Annotated[str | None, about("`own`: the Python file with the attack.")] = None

    @property
    def amount(self) -> float:
        return DEFAULT_STRENGTHS[self.kind] if self.strength is None else self.strength

    def is_active(self, round_number: int) -> bool:
        return (
            self.start <= round_number <= (self.stop or round_number)
            and (round_number - self.start) % self.every == 0
        )

    def __post_init__(self) -> None:
        if self.strength is not None and self.kind not in DEFAULT_STRENGTHS:
            raise ValueError(f"{self.kind} takes no strength")
        if self.stop is not None and self.stop < self.start:
            raise ValueError(f"it stops in round {self.stop}, before its start in {self.start}")
        if self.kind == "flip-class" and self.source == self.target:
            raise ValueError("flip-class needs a target that differs from its source")
        if (self.kind == "own") != bool(self.file):
            raise ValueError("the kind own needs a file, and no other kind takes one")
        if self.kind == "backdoor" and not 0 <= self.amount <= 1:
            raise ValueError("a backdoor's strength is the share of marked samples, from 0 to 1")
        if self.kind == "lie-samples" and (self.amount < 0 or self.start > 1 or self.stop):
            raise ValueError("lie-samples needs a strength of 0 or more, and lasts the whole run")
