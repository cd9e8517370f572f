"""The local training loop, on which every trainer is built."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor
from torch.optim import Optimizer

from fedquorum.config.training import Training
from fedquorum.learning.batches import Schedule
from fedquorum.learning.optimizers import clipped, descent, torch_optimizer
from fedquorum.learning.runner import ModelRunner
from fedquorum.learning.samples import Batch, Samples
from fedquorum.learning.task import Task
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Pace
from fedquorum.scoring.seeds import derive_seed

Step = Callable[[Batch], Tensor | float]
"""Trains on a batch, and returns its loss."""


def unpaced(samples: int) -> None:
    """Train as fast as the processor allows."""


@dataclass(frozen=True)
class LocalTraining:
    """One spell of training: on which model and samples, for how long and how fast."""

    runner: ModelRunner
    task: Task
    training: Training
    samples: Samples
    schedule: Schedule
    seed: int
    pace: Pace = unpaced
    round: int = 1
    round_steps: int = 0
    """The steps of a whole round. With `round`, it says how far the rate's schedule has come."""

    def run(self, start: Weights, make_step: Callable[[], Step]) -> float:
        """Train from `start`, leave the result on the runner, and return the mean loss.

        `make_step` is called once the weights are loaded.
        """
        self.runner.load(start)
        self.runner.model.train()
        self.runner.seed(derive_seed(self.seed, "dropout"))
        step, total = make_step(), 0.0
        for indices in self.schedule.batches(self.seed):
            batch, samples = self.runner.batch(self.samples, indices), indices.shape[0]
            if samples > 1:
                total += float(step(batch))
            else:
                with self.runner.running_statistics():
                    total += float(step(batch))
            self.pace(samples)
        self.runner.model.zero_grad()
        return total / max(1, self.schedule.steps)

    def gradients(self, batch: Batch) -> tuple[Tensor, Sequence[Tensor]]:
        """A batch's loss, and its gradient for each trained parameter."""
        loss = self._loss(batch)
        gradients = torch.autograd.grad(loss, self.runner.parameters, materialize_grads=True)
        return loss.detach(), clipped(gradients, self.training.clip_norm)

    def backward(self, batch: Batch) -> Tensor:
        """The same, left on the parameters for an optimiser."""
        (loss := self._loss(batch)).backward()
        return loss

    def descend(self, start: Weights, pull: float = 0.0) -> float:
        """Run the task's optimiser on its loss plus pull / 2 * squared distance from `start`."""
        return self.run(start, lambda: self.step(pull))

    def step(self, pull: float = 0.0) -> Step:
        task = self.task
        is_custom = task.optimizer or task.step or task.scheduler
        return self._custom_step(pull) if is_custom else self._built_in_step(pull)

    def rate_factors(self) -> Iterator[float]:
        """The share of the learning rate that each step gets."""
        if not self.task.scheduler:
            first = (self.round - 1) * self.round_steps
            return (self.training.rate_factor(self.round, step) for step in count(first))
        optimizer = self._optimizer()
        group = optimizer.param_groups[0]
        full = float(group["lr"])
        return (float(group["lr"]) / full for _ in self._scheduled(optimizer))

    def _loss(self, batch: Batch) -> Tensor:
        return self.task.loss(self.runner.forward(batch[0]), batch[1])

    def _built_in_step(self, pull: float) -> Step:
        descend, factors = descent(self.runner.parameters, self.training), self.rate_factors()
        values = [parameter.data for parameter in self.runner.parameters]
        anchors = [value.clone() for value in values if pull]

        def step(batch: Batch) -> Tensor:
            loss, gradients = self.gradients(batch)
            if pull:
                gradients = [
                    gradient.to_dense().add(value - anchor, alpha=pull)
                    for gradient, value, anchor in zip(gradients, values, anchors, strict=True)
                ]
            descend(gradients, self.training.learning_rate * next(factors))
            return loss

        return step

    def _custom_step(self, pull: float) -> Step:
        optimizer, parameters = self._optimizer(), self.runner.parameters
        anchors = {parameter: parameter.detach().clone() for parameter in parameters if pull}
        rates = self._scheduled(optimizer)
        takes_sparse = self.task.optimizer or isinstance(optimizer, torch.optim.SGD)
        stays_sparse = takes_sparse and not self.training.weight_decay

        def adjust_gradients(*_: object) -> None:
            found = {each: each.grad for each in parameters if each.grad is not None}
            gradients = clipped(list(found.values()), self.training.clip_norm)
            for parameter, gradient in zip(found, gradients, strict=True):
                if pull:
                    drift = parameter.detach() - anchors[parameter]
                    # It takes no dense gradient, so only the batch's rows are pulled.
                    if isinstance(optimizer, torch.optim.SparseAdam):
                        drift = drift.sparse_mask(gradient.coalesce())
                    gradient = pull * drift + gradient
                parameter.grad = gradient if stays_sparse else gradient.to_dense()

        optimizer.register_step_pre_hook(adjust_gradients)

        def step(batch: Batch) -> Tensor | float:
            next(rates)
            if self.task.step:
                loss = torch.as_tensor(self.task.step(self.runner.model, optimizer, *batch))
            else:
                optimizer.zero_grad()
                loss = self.backward(batch)
                optimizer.step()
            return loss.detach()

        return step

    def _optimizer(self) -> Optimizer:
        if self.task.optimizer:
            return self.task.optimizer(self.runner.parameters)
        return torch_optimizer(self.runner.parameters, self.training)

    def _scheduled(self, optimizer: Optimizer) -> Iterator[None]:
        """Set the optimiser's rates for each of the round's steps in turn."""
        if not self.task.scheduler:
            last = 1.0
            for factor in self.rate_factors():
                for group in optimizer.param_groups if factor != last else ():
                    group["lr"] *= factor / last
                last = factor
                yield
            return
        scheduler = self.task.scheduler(optimizer, self.round_steps)
        due = (self.round - 1) * self.round_steps
        while True:
            with warnings.catch_warnings():
                # It objects to steps that its own optimiser has not taken, as in earlier rounds.
                warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
                for _ in range(due):
                    scheduler.step()
            due = 1
            yield
