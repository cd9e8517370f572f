"""The work that a round asks of a member, stated without PyTorch.

A learner keeps nothing between calls, so a restart, another process or another machine of the
same kind gives the same result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fedquorum.protocol.genesis import Member
from fedquorum.protocol.records import Figures, RoundState, Spending
from fedquorum.protocol.updates import Update
from fedquorum.protocol.weights import Weights

Metrics = dict[str, float]
Pace = Callable[[int], None]
"""Called after each batch with its number of samples; it returns when training may go on."""


@dataclass(frozen=True)
class Assignment:
    state: RoundState
    model: Weights
    kept: Weights | None
    """What this device's last training asked to keep."""
    trainings: int = field(default=0, kw_only=True)
    """How many have been charged to its privacy budget."""


@dataclass(frozen=True)
class Trained:
    update: Weights
    loss: float
    """What the device reports in its header."""
    kept: Weights | None = None
    metrics: Metrics = field(default_factory=dict)
    """For the node's own log only, such as `personal_accuracy`."""
    spending: Spending | None = None

    @property
    def logged(self) -> Metrics:
        return self.metrics if self.spending else {"loss": self.loss, **self.metrics}


@dataclass(frozen=True)
class Sealed:
    members: Sequence[Member]
    state: RoundState
    model: Weights
    previous_model: Weights | None
    updates: Mapping[int, Update]
    """By device, in member order."""
    arrival: Sequence[int]
    """The same devices, in the order in which their headers reached this validator."""
    decide: Callable[[Figures], list[tuple[int, int]]]
    """The weight and the scale that each update would get, if these were the medians."""


class Learner(Protocol):
    """One member's model and data."""

    def train(self, assignment: Assignment, pace: Pace) -> Trained: ...

    def planned_samples(self, samples: int) -> int:
        """How many samples a device with a shard of this size processes in a round."""

    def measure(self, sealed: Sealed) -> Figures:
        """A validator's figures for the sealed updates, on its validation data."""

    def answers_finitely(self, weights: Weights) -> bool:
        """Whether its outputs on this validator's data are free of NaN and infinity."""

    def validation_loss(self, weights: Weights) -> float: ...

    def evaluate(self, model: Weights) -> Metrics:
        """The model's figures on the test data. They never reach the chain or any decision."""

    def evaluate_at_site(self, model: Weights) -> Metrics:
        """The same on this member's part of the test data, with the number of its `samples`."""
