"""The ways in which a device trains, by the names that strategies give them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from fedquorum.config.training import Training
from fedquorum.learning.local_training import LocalTraining, Step, unpaced
from fedquorum.learning.optimizers import assign, descent
from fedquorum.learning.samples import Batch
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
    training, rate, pull = job.training, job.training.personal_rate, job.training.personal_pull
    personal = [parameter.data for parameter in job.runner.parameters]
    job.runner.load(assignment.model)
    local = [value.clone() for value in personal]
    descend, factors = descent(local, training), job.rate_factors()

    def step(batch: Batch) -> Tensor:
        for _ in range(training.personal_steps):
            loss, gradients = job.gradients(batch)
            for value, anchor, gradient in zip(personal, local, gradients, strict=True):
                value.lerp_(anchor, rate * pull).add_(gradient, alpha=-rate)
        pulls = [(anchor - value).mul_(pull) for anchor, value in zip(local, personal, strict=True)]
        descend(pulls, training.learning_rate * next(factors))
        return loss

    loss = job.run(assignment.model, lambda: step)
    fitted = job.runner.read()
    assign(personal, local)
    return Learned(job.runner.read(), loss, personal=fitted)


def _per_fedavg(job: LocalTraining, assignment: Assignment, device: int) -> Learned:
    """First-order MAML: step along the gradient found one step ahead, on a second batch."""
    training, runner = job.training, job.runner
    values = [parameter.data for parameter in runner.parameters]
    runner.load(assignment.model)
    meta = [value.clone() for value in values]
    descend, factors = descent(meta, training), job.rate_factors()
    # The same schedule gives batches of the same sizes, so both of a step are paced as one.
    seconds = job.schedule.batches(derive_seed(job.seed, "second batch"))

    def adapt(batch: Batch) -> Tensor:
        loss, gradients = job.gradients(batch)
        for value, gradient in zip(values, gradients, strict=True):
            value.add_(gradient, alpha=-training.learning_rate)
        return loss

    def step(batch: Batch) -> Tensor:
        loss = adapt(batch)
        _, gradients = job.gradients(runner.batch(job.samples, next(seconds)))
        descend(gradients, (training.meta_rate or training.learning_rate) * next(factors))
        assign(values, meta)
        return loss

    loss = job.run(assignment.model, lambda: step)
    update = runner.read()
    one_step = replace(job, schedule=replace(job.schedule, steps=1), pace=unpaced)
    one_step.run(assignment.model, lambda: adapt)
    return Learned(update, loss, personal=runner.read())


def _scaffold(job: LocalTraining, assignment: Assignment, device: int) -> Learned:
    """Take the device's drift, c_i - c, off each step (Karimireddy et al., 2020, option II).

    If all devices take part, c is the last change of the global model over the steps taken. So the
    drift grows by the way from that model to the device's last update, and c need not travel.
    """
    start, kept, number = assignment.model, assignment.kept, assignment.state.round
    drift = np.zeros_like(start.parameters)
    if kept:
        drift, update = np.split(kept.parameters, 2)
        # After a missed round, the model that followed its update is no longer at hand.
        if kept.counters[0] == number - 1 and kept.statistics[0]:
            drift = drift + (update - start.parameters) / kept.statistics[0]
    job.runner.load(replace(start, parameters=drift))
    values = [parameter.data for parameter in job.runner.parameters]
    drifts, factors = [value.clone() for value in values], job.rate_factors()
    taken: list[float] = []

    def make_step() -> Step:
        plain = job.step()

        def step(batch: Batch) -> Tensor | float:
            loss = plain(batch)
            taken.append(next(factors))
            for value, each in zip(values, drifts, strict=True):
                value.sub_(each, alpha=taken[-1])
            return loss

        return step

    loss = job.run(start, make_step)
    trained = job.runner.read()
    both = np.concatenate([drift, trained.parameters])
    return Learned(
        trained, loss, kept=Weights(both, np.array([sum(taken)], both.dtype), np.array([number]))
    )


TRAINERS = {
    "sgd": Trainer(_sgd),
    "fedprox": Trainer(_fedprox),
    "shapfed": Trainer(_shapfed),
    "scaffold": Trainer(_scaffold),
    "pfedme": Trainer(_pfedme, lambda training: training.personal_steps, has_own_step=True),
    "per-fedavg": Trainer(_per_fedavg, lambda training: 2, has_own_step=True),
}
