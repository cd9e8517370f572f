"""The ways in which a device trains, by the names that strategies give them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedquorum.config.training import Training
from fedquorum.learning.training import Lesson, Step, unpaced
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment
from fedquorum.scoring.fixed import ONE
from fedquorum.scoring.seeds import derive_seed


@dataclass(frozen=True)
class Learned:
    update: Weights
    loss: float
    personal: Weights | None = None
    """The model that the device would use itself, if that is not the global one."""
    kept: Weights | None = None


@dataclass(frozen=True)
class Trainer:
    train: Callable[[Lesson, Assignment, int], Learned]
    """(lesson, assignment, device) -> what was learned."""
    gradients_per_step: Callable[[Training], int] = lambda training: 1
    has_own_step: bool = False
    """Whether its rule leaves no room for the task's optimiser or training step."""


def _sgd(lesson: Lesson, assignment: Assignment, device: int) -> Learned:
    loss = lesson.descend(assignment.model)
    return Learned(lesson.bench.read(), loss)


def _fedprox(lesson: Lesson, assignment: Assignment, device: int) -> Learned:
    loss = lesson.descend(assignment.model, lesson.training.proximal)
    return Learned(lesson.bench.read(), loss)


def _shapfed(lesson: Lesson, assignment: Assignment, device: int) -> Learned:
    """Start from the global model and the device's own, mixed by its contribution."""
    start, own = assignment.model, assignment.kept
    contributions = assignment.state.memory.get("contribution")
    if own and contributions:
        share = contributions[device] / ONE
        start = replace(start, parameters=share * start.parameters + (1 - share) * own.parameters)
    loss = lesson.descend(start)
    update = lesson.bench.read()
    return Learned(update, loss, personal=update, kept=update)


def _pfedme(lesson: Lesson, assignment: Assignment, device: int) -> Learned:
    """On each batch, fit a personal model near the local one, then move the local one to it."""
    training = lesson.training
    personal = [parameter.data for parameter in lesson.bench.parameters]
    local: list[Tensor] = []

    def step(inputs: Tensor, targets: Tensor) -> Tensor:
        for _ in range(training.personal_steps):
            loss, gradients = lesson.gradients(inputs, targets)
            torch._foreach_lerp_(personal, local, training.personal_rate * training.personal_pull)
            torch._foreach_add_(personal, list(gradients), alpha=-training.personal_rate)
        torch._foreach_lerp_(local, personal, training.learning_rate * training.personal_pull)
        return loss

    def make_step() -> Step:
        local.extend(value.clone() for value in personal)
        return step

    loss = lesson.run(assignment.model, make_step)
    fitted = lesson.bench.read()
    torch._foreach_copy_(personal, local)
    return Learned(lesson.bench.read(), loss, personal=fitted)


def _per_fedavg(lesson: Lesson, assignment: Assignment, device: int) -> Learned:
    """First-order MAML: step along the gradient found one step ahead, on a second batch."""
    training, bench = lesson.training, lesson.bench
    values = [parameter.data for parameter in bench.parameters]
    # The same schedule gives batches of the same sizes, so both of a step are paced as one.
    seconds = lesson.schedule.batches(derive_seed(lesson.seed, "second batch"))

    def adapt(inputs: Tensor, targets: Tensor) -> Tensor:
        loss, gradients = lesson.gradients(inputs, targets)
        torch._foreach_add_(values, list(gradients), alpha=-training.learning_rate)
        return loss

    def step(inputs: Tensor, targets: Tensor) -> Tensor:
        before = [value.clone() for value in values]
        loss = adapt(inputs, targets)
        _, gradients = lesson.gradients(*bench.batch(lesson.samples, next(seconds)))
        rate = training.meta_rate or training.learning_rate
        torch._foreach_copy_(values, before)
        torch._foreach_add_(values, list(gradients), alpha=-rate)
        return loss

    loss = lesson.run(assignment.model, lambda: step)
    update = bench.read()
    one_step = replace(lesson, schedule=replace(lesson.schedule, steps=1), pace=unpaced)
    one_step.run(assignment.model, lambda: adapt)
    return Learned(update, loss, personal=bench.read())


TRAINERS = {
    "sgd": Trainer(_sgd),
    "fedprox": Trainer(_fedprox),
    "shapfed": Trainer(_shapfed),
    "pfedme": Trainer(_pfedme, lambda training: training.personal_steps, has_own_step=True),
    "per-fedavg": Trainer(_per_fedavg, lambda training: 2, has_own_step=True),
}
