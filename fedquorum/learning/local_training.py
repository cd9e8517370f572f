"""The local training loop, on which every trainer is built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fedquorum.config.training import Training
from fedquorum.learning.batches import Schedule
from fedquorum.learning.optimizers import descent, torch_optimizer
from fedquorum.learning.runner import Batch, ModelRunner, widened
from fedquorum.learning.samples import Samples
from fedquorum.learning.task import Task
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Pace
from fedquorum.scoring.seeds import derive_seed

Step = Callable[[Tensor, Tensor], Tensor | float]
"""Trains on a batch of inputs and targets, and returns its loss."""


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

    def run(self, start: Weights, make_step: Callable[[], Step]) -> float:
        """Train from `start`, leave the result on the runner, and return the mean loss.

        `make_step` is called once the weights are loaded.
        """
        self.runner.load(start)
        self.runner.model.train()
        self.runner.seed(derive_seed(self.seed, "dropout"))
        step, total = make_step(), 0.0
        for indices in self.schedule.batches(self.seed):
            total += float(self.take(step, self.runner.batch(self.samples, indices)))
        self.runner.model.zero_grad()
        return total / max(1, self.schedule.steps)

    def take(self, step: Step, batch: Batch) -> Tensor | float:
        samples = batch[1].shape[0]
        if samples > 1:
            loss = step(*batch)
        else:
            with self.runner.running_statistics():
                loss = step(*batch)
        self.pace(samples)
        return loss

    def gradients(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """A batch's loss, and its gradient for each trained parameter."""
        loss = self.task.loss(widened(self.runner.model(inputs)), targets)
        gradients = torch.autograd.grad(loss, self.runner.parameters, materialize_grads=True)
        return loss.detach(), gradients

    def descend(self, start: Weights, pull: float = 0.0) -> float:
        """Run the task's optimiser on its loss plus pull / 2 * squared distance from `start`."""
        is_custom = self.task.optimizer or self.task.step
        return self.run(start, lambda: self._custom_step(pull) if is_custom else self._step(pull))

    def _step(self, pull: float) -> Step:
        descend = descent(self.runner.parameters, self.training)
        drift = self._drift() if pull else None

        def step(inputs: Tensor, targets: Tensor) -> Tensor:
            loss, gradients = self.gradients(inputs, targets)
            if drift:
                gradients = torch._foreach_add(list(gradients), drift(), alpha=pull)
            descend(gradients)
            return loss

        return step

    def _custom_step(self, pull: float) -> Step:
        task, model, parameters = self.task, self.runner.model, self.runner.parameters
        if task.optimizer:
            optimizer = task.optimizer(parameters)
        else:
            optimizer = torch_optimizer(parameters, self.training)
        if pull:
            drift = self._drift()

            def add_pull(*_: object) -> None:
                for parameter, distance in zip(parameters, drift(), strict=True):
                    if parameter.grad is not None:
                        parameter.grad = pull * distance + parameter.grad

            optimizer.register_step_pre_hook(add_pull)

        def step(inputs: Tensor, targets: Tensor) -> Tensor | float:
            if task.step:
                return torch.as_tensor(task.step(model, optimizer, inputs, targets)).detach()
            optimizer.zero_grad()
            loss = task.loss(widened(model(inputs)), targets)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    def _drift(self) -> Callable[[], list[Tensor]]:
        """How far the parameters have moved since now."""
        values = [parameter.data for parameter in self.runner.parameters]
        anchors = [value.clone() for value in values]
        return lambda: list(torch._foreach_sub(values, anchors))
