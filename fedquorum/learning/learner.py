"""One member's part in a round, done with PyTorch."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from msgspec.structs import replace

from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.learning.batches import Schedule
from fedquorum.learning.evaluation import Mean, add_loss, figures_of
from fedquorum.learning.local_training import LocalTraining
from fedquorum.learning.measures.figures import BY_ACCURACY, measure
from fedquorum.learning.measures.inspection import Inspection
from fedquorum.learning.nests import tensors
from fedquorum.learning.runner import (
    OUTPUTS_AT_ONCE,
    Answer,
    ModelRunner,
    check_processor,
    pin_threads,
)
from fedquorum.learning.samples import Samples
from fedquorum.learning.state import load_frozen
from fedquorum.learning.summary import check_gradable
from fedquorum.learning.task import Task
from fedquorum.learning.trainers import TRAINERS
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Figures, Spending
from fedquorum.protocol.strategy import Strategy, resolve
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Metrics, Pace, Sealed, Trained
from fedquorum.scoring.seeds import derive_seed

if TYPE_CHECKING:
    from fedquorum.learning.private_training import Plan

# A task's own metric sees the whole test set at once, up to so many output values.
OUTPUTS_FOR_OWN_METRIC = 1 << 24


def check_learning(config: Config, task: Task, strategy: Strategy) -> None:
    """Raise `InputError` for settings that this task or machine cannot carry out."""
    check_processor(config.training.device)
    if TRAINERS[strategy.trainer].has_own_step and (task.optimizer or task.step):
        raise InputError(
            f"the trainer {strategy.trainer} takes its own steps, "
            "so it cannot use the task's optimizer or step"
        )
    if task.optimizer and config.training.weight_decay:
        raise InputError("the task has its own optimizer(), so set the weight decay there")
    if task.scheduler and (config.training.warmup_steps or config.training.round_decay != 1):
        raise InputError(
            "the task has its own scheduler(), so training.warmup_steps and training.round_decay "
            "cannot be set"
        )
    if task.kind.name == "loss-only" and BY_ACCURACY & set(strategy.figures):
        raise InputError(
            "this strategy values updates by their accuracy, but the task has only a loss; "
            "set parts.valuation to loss-gtg, or choose another strategy"
        )
    if strategy.trainer == "scaffold" and resolve(config)[1].invited != config.nodes:
        raise InputError("the trainer scaffold needs every device to be invited in every round")
    for shard in task.shards.values() if strategy.needs_grades else ():
        check_gradable(shard)
    if config.privacy.epsilon:
        from fedquorum.learning.private_training import check_private

        check_private(config, task, strategy)


class TorchLearner:
    """Implements `protocol.work.Learner`. The model is built on first use, after any fork.

    Learners that one thread calls in turn can save memory: each borrows the model of `lender`.
    """

    def __init__(
        self,
        config: Config,
        task: Task,
        genesis: Genesis,
        strategy: Strategy,
        device: int,
        frozen: bytes | None,
        lender: TorchLearner | None = None,
    ) -> None:
        if not lender:
            check_learning(config, task, strategy)
        self._config, self._task, self._genesis = config, task, genesis
        self._strategy, self._device, self._frozen, self._lender = strategy, device, frozen, lender
        self._trainer = TRAINERS[strategy.trainer]

    @property
    def runner(self) -> ModelRunner:
        pin_threads()
        return self._lender.runner if self._lender else self._own_runner

    @cached_property
    def _own_runner(self) -> ModelRunner:
        model = self._task.build_model()
        load_frozen(model, self._genesis.layout, self._frozen)
        return ModelRunner(model, self._genesis.layout, self._config.training.device)

    def planned_samples(self, samples: int) -> int:
        training = self._genesis.training
        if self._genesis.privacy:
            plan = self._plan(samples)
            return round(plan.steps * plan.lot)
        return Schedule.of(samples, training).processed * self._trainer.gradients_per_step(training)

    def train(self, assignment: Assignment, pace: Pace) -> Trained:
        return self.train_on(self._task.shard(self._device), assignment, pace)

    def measure(self, sealed: Sealed) -> Figures:
        if not (sealed.updates and self._strategy.figures):
            return dict.fromkeys(self._strategy.figures, ())
        validation = self._task.validation(self._device)
        inspection = Inspection(
            sealed, self._genesis, self._task, self.runner, validation, self._strategy.figures
        )
        return measure(inspection)

    def evaluate(self, model: Weights) -> Metrics:
        return self.evaluate_on(model, self._task.test())

    def evaluate_at_site(self, model: Weights) -> Metrics:
        samples = self._task.site_tests[self._device]
        metrics = self.evaluate_on(model, samples)
        return metrics and {"samples": len(samples), **metrics}

    def evaluate_on(self, model: Weights, samples: Samples) -> Metrics:
        if not len(samples):
            return {}
        self.runner.seed(derive_seed(self._genesis.seed, "evaluation"))
        task, runner = self._task, self.runner
        most = OUTPUTS_FOR_OWN_METRIC if task.metric else OUTPUTS_AT_ONCE
        answers = runner.answers(model, runner.pieces(samples), most)
        return figures_of(answers, task.kind, task.loss, task.metric)

    def answers_finitely(self, weights: Weights) -> bool:
        """Whether all outputs on this validator's data are finite, but for masked logits."""
        for outputs, targets, _ in self._on_validation(weights):
            if not all(each.isfinite().all() for each in tensors(outputs)) and not (
                all((each < torch.inf).all() for each in tensors(outputs))
                and self._task.loss(outputs, targets).isfinite()
            ):
                return False
        return True

    def validation_loss(self, weights: Weights) -> float:
        loss = Mean()
        for answer in self._on_validation(weights):
            add_loss(loss, answer, self._task.kind, self._task.loss)
        return loss.value

    def _on_validation(self, weights: Weights) -> Iterator[Answer]:
        runner = self.runner
        runner.seed(derive_seed(self._genesis.seed, "evaluation"))
        return runner.answers(weights, runner.pieces(self._task.validation(self._device)))

    def train_on(self, samples: Samples, assignment: Assignment, pace: Pace) -> Trained:
        if not len(samples):
            return Trained(assignment.model, 0.0, assignment.kept)
        training = self._genesis.training
        passes = self._trainer.gradients_per_step(training)
        schedule = Schedule.of(len(samples), training)
        job = LocalTraining(
            self.runner,
            self._task,
            training,
            samples,
            schedule,
            derive_seed(self._genesis.seed, "training", assignment.state.round, self._device),
            lambda batch: pace(batch * passes),
            assignment.state.round,
            schedule.steps,
        )
        if self._genesis.privacy:
            from fedquorum.learning.private_training import PrivateTraining

            plan = self._plan(len(samples))
            job = PrivateTraining(
                **vars(dataclasses.replace(job, round_steps=plan.steps)),
                plan=plan,
                gain=plan.gain(self._genesis),
                is_built_in=not self._config.task,
            )
        learned = self._trainer.train(job, assignment, self._device)
        personal = self.evaluate_at_site(learned.personal) if learned.personal else {}
        metrics = {"personal_accuracy": personal["accuracy"]} if "accuracy" in personal else {}
        return Trained(
            learned.update, learned.loss, learned.kept, metrics, self.spending(assignment)
        )

    def spending(self, assignment: Assignment) -> Spending | None:
        """Once it has trained for the assignment."""
        if not self._genesis.privacy:
            return None
        return self._plan(len(self._task.shard(self._device))).spending(assignment.trainings + 1)

    def _plan(self, samples: int) -> Plan:
        from fedquorum.learning.private_training import Plan

        agreed, own = self._genesis.privacy, self._config.privacy.epsilon
        assert agreed and agreed.epsilon
        stricter = replace(agreed, epsilon=min(agreed.epsilon, own or agreed.epsilon))
        return Plan.of(stricter, self._genesis.training, samples)
