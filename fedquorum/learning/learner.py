"""One member's part in a round, done with PyTorch."""

from functools import cached_property

import numpy as np

from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.learning.batches import Schedule
from fedquorum.learning.evaluation import metrics_of, with_label_mix
from fedquorum.learning.local_training import LocalTraining
from fedquorum.learning.measures.figures import MEASURES
from fedquorum.learning.measures.inspection import Inspection
from fedquorum.learning.runner import ModelRunner, check_processor, pin_threads
from fedquorum.learning.samples import Samples
from fedquorum.learning.state import load_frozen
from fedquorum.learning.task import Task
from fedquorum.learning.trainers import TRAINERS
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Figures
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Metrics, Pace, Sealed, Trained
from fedquorum.scoring.fixed import to_fixed
from fedquorum.scoring.seeds import derive_seed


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
        lender: "TorchLearner | None" = None,
    ) -> None:
        if not lender:
            check_learning(config, task, strategy)
        self._config, self._task, self._genesis = config, task, genesis
        self._strategy, self._device, self._frozen, self._lender = strategy, device, frozen, lender
        self._trainer = TRAINERS[strategy.trainer]

    @property
    def _runner(self) -> ModelRunner:
        pin_threads()
        return (self._lender or self)._own_runner

    @cached_property
    def _own_runner(self) -> ModelRunner:
        model = self._task.build_model()
        load_frozen(model, self._genesis.layout, self._frozen)
        return ModelRunner(model, self._genesis.layout, self._config.training.device)

    def planned_samples(self, samples: int) -> int:
        training = self._genesis.training
        return Schedule.of(samples, training).processed * self._trainer.gradients_per_step(training)

    def train(self, assignment: Assignment, pace: Pace) -> Trained:
        return self.train_on(self._task.shard(self._device), assignment, pace)

    def measure(self, sealed: Sealed) -> Figures:
        if not (sealed.updates and self._strategy.figures):
            return dict.fromkeys(self._strategy.figures, ())
        validation = self._task.validation(self._device)
        inspection = Inspection(sealed, self._genesis, self._task, self._runner, validation)
        figures = {}
        for name in self._strategy.figures:
            self._runner.seed(inspection.seed(name))
            # A wild update may overflow; `to_fixed` gives that a defined value.
            with np.errstate(all="ignore"):
                figures[name] = tuple(map(to_fixed, MEASURES[name](inspection)))
        return figures

    def evaluate(self, model: Weights) -> Metrics:
        return self.evaluate_on(model, self._task.test())

    def evaluate_on(self, model: Weights, samples: Samples) -> Metrics:
        if not len(samples):
            return {}
        self._runner.seed(derive_seed(self._genesis.seed, "evaluation"))
        outputs = self._runner.outputs(model, self._runner.inputs(samples))
        return metrics_of(self._task, outputs, samples.targets)

    def train_on(self, samples: Samples, assignment: Assignment, pace: Pace) -> Trained:
        if not len(samples):
            return Trained(assignment.model, 0.0, assignment.kept)
        training = self._genesis.training
        passes = self._trainer.gradients_per_step(training)
        schedule = Schedule.of(len(samples), training)
        job = LocalTraining(
            self._runner,
            self._task,
            training,
            samples,
            schedule,
            derive_seed(self._genesis.seed, "training", assignment.state.round, self._device),
            lambda batch: pace(batch * passes),
            assignment.state.round,
            schedule.steps,
        )
        learned = self._trainer.train(job, assignment, self._device)
        metrics = self._personal_metrics(learned.personal) if learned.personal else {}
        return Trained(learned.update, learned.loss, learned.kept, metrics)

    def _personal_metrics(self, personal: Weights) -> Metrics:
        """The personal model on test samples, drawn in the device's own mix of labels."""
        test, classes = self._task.test(), self._task.classes
        if classes is None:
            return {}
        labels = self._task.shard(self._device).targets
        seed = derive_seed(self._genesis.seed, "personal test", device=self._device)
        metrics = self.evaluate_on(personal, with_label_mix(test, labels, classes, seed))
        return {"personal_accuracy": metrics["accuracy"]} if metrics else {}
