"""A round's sealed updates before one validator, with the work that several figures share."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedquorum.learning.batches import Schedule
from fedquorum.learning.evaluation import Mean, add_loss
from fedquorum.learning.local_training import LocalTraining
from fedquorum.learning.measures.changes import Changes
from fedquorum.learning.measures.responses import Responses, commonest_classes
from fedquorum.learning.nests import size_of
from fedquorum.learning.runner import ModelRunner, Piece
from fedquorum.learning.samples import Samples
from fedquorum.learning.task import Task
from fedquorum.protocol.compression import Vector
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Figures
from fedquorum.protocol.updates import Update
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Sealed
from fedquorum.scoring.fixed import lower_median
from fedquorum.scoring.seeds import derive_seed
from fedquorum.scoring.shapley import Floats

MOST_KEPT_VALUES = 1 << 24


class Assessment(NamedTuple):
    loss: float
    rise: float
    """The most that a wrong response has risen since the round's first model."""


@dataclass(frozen=True)
class Anew:
    """Samples that are read again each time that they are gone through."""

    runner: ModelRunner
    samples: Samples
    seed: int
    most: int | None = None

    def __iter__(self) -> Iterator[Piece]:
        # Every update must meet the same augmentation.
        self.runner.seed(self.seed)
        return self.runner.pieces(self.samples, self.most)


@dataclass(frozen=True)
class Inspection:
    sealed: Sealed
    genesis: Genesis
    task: Task
    runner: ModelRunner
    validation: Samples
    figures: Collection[str]
    """The names of those that are to be measured."""
    measured: Figures = field(default_factory=dict)
    """Those that have been."""

    def seed(self, purpose: str) -> int:
        """The same for every validator, so that those with the same data attest the same."""
        return derive_seed(self.genesis.seed, purpose, self.sealed.state.round)

    @cached_property
    def updates(self) -> list[Update]:
        return list(self.sealed.updates.values())

    @cached_property
    def changes(self) -> Changes:
        return Changes(self.updates)

    def models(self) -> Iterator[Weights]:
        """What each device has trained."""
        return map(Update.weights, self.updates)

    @cached_property
    def pieces(self) -> Iterable[Piece]:
        """The validation data, to go through many times. If it is large, each reads it anew."""
        anew = Anew(self.runner, self.validation, self.seed("validation"))
        first = self.validation.batch(torch.arange(1))
        return anew if len(self.validation) * size_of(first) > MOST_KEPT_VALUES else list(anew)

    def some_pieces(self, samples: int) -> list[Piece]:
        """At most so many of the validation samples, evenly spread."""
        if (count := len(self.validation)) <= samples:
            return list(self.pieces)
        spread = torch.arange(samples) * count // samples
        return list(self.runner.pieces(self.validation.subset(spread)))

    @cached_property
    def assessments(self) -> list[Assessment]:
        """Of each update, from one pass over the validation data."""
        kind = self.task.kind
        classes = commonest_classes(kind, (piece.targets for piece in self.pieces))

        def assess(weights: Weights) -> tuple[float, Tensor]:
            loss, responses = Mean(), Responses(kind, classes)
            for answer in self.runner.answers(weights, self.pieces):
                if "loss" in self.figures:
                    add_loss(loss, answer, kind, self.task.loss)
                if "confusion" in self.figures:
                    responses.add(answer.outputs, answer.targets)
            return loss.value, responses.wrong()

        before = assess(self.sealed.model)[1] if "confusion" in self.figures else 0
        return [
            Assessment(loss, float((wrong - before).max()))
            for loss, wrong in map(assess, self.models())
        ]

    @cached_property
    def products(self) -> Floats:
        """The inner products of the updates' changes of the parameters."""
        return self.changes.products()

    @cached_property
    def norms(self) -> Floats:
        return np.sqrt(self.products.diagonal())

    def products_with(self, direction: Vector) -> Floats:
        """`products`, with a last row and column for one more change."""
        along = self.changes.along(direction)[:, None]
        return np.block([[self.products, along], [along.T, float(direction @ direction)]])

    @cached_property
    def steps(self) -> list[int]:
        """How many steps each update took, by its device's declared samples."""
        members, training = self.sealed.members, self.genesis.training
        sizes = (max(1, members[device].samples) for device in self.sealed.updates)
        return [Schedule.of(size, training).steps for size in sizes]

    @cached_property
    def typical_steps(self) -> int:
        return lower_median(self.steps)

    def reference(self, steps: int) -> Vector:
        """The change that a device would make in so many steps if it held the validation data."""
        training = self.genesis.training
        schedule = Schedule(len(self.validation), training.batch_size, steps)
        job = LocalTraining(
            self.runner,
            self.task,
            training,
            self.validation,
            schedule,
            self.seed("reference"),
            round=self.sealed.state.round,
            round_steps=self.typical_steps,
        )
        job.descend(self.sealed.model)
        return np.asarray(self.runner.read().parameters - self.sealed.model.parameters)

    def remembered(self, name: str) -> Floats:
        """The updates' shares of a vector in the strategy's memory; equal ones if it is empty."""
        memory = self.sealed.state.memory.get(name)
        claims = np.array([memory[device] if memory else 0 for device in self.sealed.updates])
        shares: Floats = (
            claims / claims.sum() if claims.any() else np.ones(len(claims)) / len(claims)
        )
        return shares
