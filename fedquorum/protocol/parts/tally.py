"""What a part is, and the round as parts see it. Fractions are integers out of `ONE`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from fedquorum.config.rules import Rules
from fedquorum.protocol.constants import Constants
from fedquorum.protocol.genesis import Member
from fedquorum.protocol.reasons import Reason
from fedquorum.scoring.fixed import LIMIT, ONE, apportion, lower_median, to_fixed
from fedquorum.scoring.seeds import derive_seed

ByDevice = dict[int, int]
Need = Literal["grades", "loss", "valuation", "reputation"]


@dataclass(frozen=True)
class Part[Rule]:
    rule: Rule
    figures: tuple[str, ...] = ()
    """What validators must measure for it."""
    needs: tuple[Need, ...] = ()


class Criteria(NamedTuple):
    loss_advantage: int
    samples: int
    compute_share: int
    age: int


@dataclass(frozen=True)
class Refusal:
    reason: Reason
    distrusted: bool = False
    """Whether the update was found wanting, and did not merely miss a seat."""


@dataclass
class Tally:
    """A round while it is being settled. Each part's result is added for the parts after it."""

    round: int
    seed: int
    rules: Rules
    constants: Constants
    members: Sequence[Member]
    ages: Sequence[int]
    compute_shares: Sequence[int]
    memory: dict[str, list[int]]
    invited: Sequence[int] = ()
    sealed: Sequence[int] = ()
    """The devices whose updates came, in member order."""
    reported_losses: ByDevice = field(default_factory=dict)
    figures: Mapping[str, ByDevice] = field(default_factory=dict)
    criteria: dict[int, Criteria] = field(default_factory=dict)
    values: ByDevice = field(default_factory=dict)
    reputations: Sequence[int] = ()
    """One for every member."""
    scores: ByDevice = field(default_factory=dict)
    refusals: dict[int, Refusal] = field(default_factory=dict)
    weights: ByDevice = field(default_factory=dict)

    @cached_property
    def present(self) -> list[int]:
        """Vectors also have entries for those who have left, or have yet to join."""
        return [member.id for member in self.members if member.belongs_in(self.round)]

    @property
    def selected(self) -> list[int]:
        return [device for device in self.sealed if device not in self.refusals]

    def recall(self, name: str, start: int = 0) -> list[int]:
        """A number for every member, whose changes are kept for the next round."""
        if name not in self.memory:
            self.memory[name] = [start] * len(self.members)
        return self.memory[name]

    def lot(self, purpose: str, device: int = 0) -> int:
        """A random number of 63 bits that every validator draws alike."""
        return derive_seed(self.seed, purpose, self.round, device)


def resolved[Setting](setting: Setting | None) -> Setting:
    """A rule that the preset fills in. `load_strategy` refuses a genesis that lacks one."""
    assert setting is not None
    return setting


def saturate(value: int) -> int:
    return max(-LIMIT, min(LIMIT, value))


def divide(claims: ByDevice) -> ByDevice:
    """ONE, in proportion to the claims; equally if they are all zero."""
    return dict(zip(claims, apportion(list(claims.values())), strict=True))


def portion(share: float, count: int) -> int:
    """A share of a count, to the nearest whole number."""
    return (to_fixed(share) * count + ONE // 2) // ONE


def ceiling(values: Iterable[int], medians: float) -> int:
    """A multiple of the lower median. Zeros are ignored, lest they hold everybody down to zero."""
    return portion(medians, lower_median([value for value in values if value > 0] or [0]))


def min_max(values: ByDevice) -> ByDevice:
    """From 0 for the lowest to ONE for the highest; ONE for all if they are equal."""
    lowest, highest = min(values.values(), default=0), max(values.values(), default=0)
    if lowest == highest:
        return dict.fromkeys(values, ONE)
    return {key: (value - lowest) * ONE // (highest - lowest) for key, value in values.items()}
