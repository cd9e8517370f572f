"""The ways in which a device trains, by the names that strategies give them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedquorum.config.training import Training
from fedquorum.learning.local_training import LocalTraining, Step, unpaced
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
    train: Callable[[LocalTraining, Assignment, int], Learned]
    """(job, assignment, device) -> what was learned."""
    gradients_per_step: Callable[[Training], int] = lambda training: 1
    has_own_step: bool = False
    """Whether its rule leaves no room for the task's optimiser or training step."""


def _sgd(job: LocalTraining, assignment: Assignment, device: int) -> Learned:
    loss = job.descend(assignment.model)
    return Learned(job.runner.read(), loss)


def _fedprox(job: LocalTraining, assignment: Assignment, device: int) -> Learned:
    loss = job.descend(assignment.model, job.training.proximal)
    return Learned(job.runner.read(), loss)


def _shapfed(job: LocalTraining, assignment: Assignment, device: int) -> Learned:
    """Start from the global model and the device's own, mixed by its contribution."""
    start, own = assignment.model, assignment.kept
    contributions = assignment.state.memory.get("contribution")
    if own and contributions:
        share = contributions[device] / ONE
        start = replace(start, parameters=share * start.parameters + (1 - share) * own.parameters)
    loss = job.descend(start)
    update = job.runner.read()
    return Learned(update, loss, personal=update, kept=update)


def _pfedme(job: LocalTraining, assignment: Assignment, device: int) -> Learned:
    """On each batch, fit a personal model near the local one, then move the local one to it."""
    training = job.training
    personal = [parameter.data for parameter in job.runner.parameters]
    local: list[Tensor] = []

    def step(inputs: Tensor, targets: Tensor) -> Tensor:
        for _ in range(training.personal_steps):
            loss, gradients = job.gradients(inputs, targets)
            torch._foreach_lerp_(personal, local, training.personal_rate * training.personal_pull)
            torch._foreach_add_(personal, list(gradients), alpha=-training.personal_rate)
        torch._foreach_lerp_(local, personal, training.learning_rate * training.personal_pull)
        return loss

    def make_step() -> Step:
        local.extend(value.clone() for value in personal)
        return step

    loss = job.run(assignment.model, make_step)
    fitted = job.runner.read()
    torch._foreach_copy_(personal, local)
    return Learned(job.runner.read(), loss, personal=fitted)


def _per_fedavg(job: LocalTraining, assignment: Assignment, device: int) -> Learned:
    """First-order MAML: step along the gradient found one step ahead, on a second batch."""
    training, runner = job.training, job.runner
    values = [parameter.data for parameter in runner.parameters]
    # The same schedule gives batches of the same sizes, so both of a step are paced as one.
    seconds = job.schedule.batches(derive_seed(job.seed, "second batch"))

    def adapt(inputs: Tensor, targets: Tensor) -> Tensor:
        loss, gradients = job.gradients(inputs, targets)
        torch._foreach_add_(values, list(gradients), alpha=-training.learning_rate)
        return loss

    def step(inputs: Tensor, targets: Tensor) -> Tensor:
        before = [value.clone() for value in values]
        loss = adapt(inputs, targets)
        _, gradients = job.gradients(*runner.batch(job.samples, next(seconds)))
        rate = training.meta_rate or training.learning_rate
        torch._foreach_copy_(values, before)
        torch._foreach_add_(values, list(gradients), alpha=-rate)
        return loss

    loss = job.run(assignment.model, lambda: step)
    update = runner.read()
    one_step = replace(job, schedule=replace(job.schedule, steps=1), pace=unpaced)
    one_step.run(assignment.model, lambda: adapt)
    return Learned(update, loss, personal=runner.read())


TRAINERS = {
    "sgd": Trainer(_sgd),
    "fedprox": Trainer(_fedprox),
    "shapfed": Trainer(_shapfed),
    "pfedme": Trainer(_pfedme, lambda training: training.personal_steps, has_own_step=True),
    "per-fedavg": Trainer(_per_fedavg, lambda training: 2, has_own_step=True),
}
