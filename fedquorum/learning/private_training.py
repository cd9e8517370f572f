"""Record-level DP-SGD. Opacus samples, clips and adds the noise; this decides how much."""

import os
import secrets
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil, prod, sqrt

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase

from fedquorum.config.privacy import Privacy
from fedquorum.config.settings import Config
from fedquorum.config.training import Training
from fedquorum.errors import InputError
from fedquorum.learning.local_training import LocalTraining, Step
from fedquorum.learning.nests import size_of
from fedquorum.learning.optimizers import clipped
from fedquorum.learning.runner import widened
from fedquorum.learning.samples import Batch
from fedquorum.learning.task import Task
from fedquorum.learning.trainers import TRAINERS
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Spending
from fedquorum.protocol.strategy import Strategy, resolve
from fedquorum.protocol.weights import Weights
from fedquorum.scoring.accounting import noise_for
from fedquorum.scoring.fixed import ONE

# isort: split
# After `accounting`, which keeps Opacus from configuring the root logger.
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPTensorFastGradientClipping
from opacus.utils.uniform_sampler import UniformWithReplacementSampler

USUAL_RATE, USUAL_EPOCHS = 0.2, 2
# The noise that a whole run leaves in the model, in deviations of freshly drawn weights.
NOISE_IN_MODEL = 1.8
LARGEST_RATE = 8.0
# Input values in one pass. A convolution's gradients are held for each record of it.
VALUES_AT_ONCE = 1 << 20
# Where a Mersenne Twister's 624 words lie in a generator's state.
TWISTER = slice(24, 24 + 8 * 624)


def check_private(config: Config, task: Task, strategy: Strategy) -> None:
    layers = (each for each in task.build_model().modules() if isinstance(each, _NormBase))
    mixes = [each for each in layers if "Batch" in type(each).__name__ or each.track_running_stats]
    ranks_losses = config.parts.file is None and resolve(config)[0].ranking not in (
        "equal",
        "reputation",
    )
    for is_wrong, remedy in (
        (
            mixes,
            "BatchNorm mixes the records of a batch. Use GroupNorm or LayerNorm in its place, "
            "or the model mlp or cnn",
        ),
        (task.step, "the task's step() is not clipped. Remove it, and put its loss into loss()"),
        (
            TRAINERS[strategy.trainer].has_own_step,
            f"the trainer {strategy.trainer} takes steps of its own. Choose another",
        ),
        (
            strategy.needs_grades,
            "this strategy publishes a summary of each device's records. Choose another",
        ),
        (
            ranks_losses and resolve(config)[1].loss == "reported",
            "no device reports its loss. Set rules.loss to measured",
        ),
    ):
        if is_wrong:
            raise InputError(f"with privacy.epsilon, {remedy}")
    # The first optimiser imports PyTorch's compiler, which nodes then inherit.
    torch.optim.SGD([torch.zeros(1)]).zero_grad()


def system_generator() -> torch.Generator:
    """A seed would leave it only 32 bits, which can be tried out. So all its state is drawn."""
    generator = torch.Generator()
    state = generator.get_state()
    words = torch.frombuffer(bytearray(os.urandom(4 * 624)), dtype=torch.uint32)
    state[TWISTER] = words.long().view(torch.uint8)
    return generator.set_state(state)


@dataclass(frozen=True)
class Plan:
    """A device's way of spending its budget, in equal parts."""

    privacy: Privacy
    samples: int
    rate: int
    """Out of ONE, like the noise: what is declared is exactly what is used."""
    steps: int
    """In each round."""

    @classmethod
    def of(cls, privacy: Privacy, training: Training, samples: int) -> Plan:
        rate = min(1, privacy.batch_size / max(1, samples)) if privacy.batch_size else USUAL_RATE
        steps = training.steps or ceil((training.epochs or USUAL_EPOCHS) / rate)
        return cls(privacy, samples, max(1, round(rate * ONE)), steps)

    @property
    def lot(self) -> float:
        return self.samples * self.rate / ONE

    @property
    def all_steps(self) -> int:
        return self.steps * (self.privacy.rounds or 0)

    @property
    def noise(self) -> int:
        privacy = self.privacy
        noise = noise_for(privacy.epsilon, privacy.delta, self.rate / ONE, self.all_steps)
        return ceil(noise * ONE)

    def spending(self, trainings: int) -> Spending:
        return Spending(self.rate, self.noise, trainings * self.steps)

    def gain(self, genesis: Genesis) -> float:
        """A clipped gradient is short. This lengthens it so that the usual learning rate suits."""
        if genesis.training.optimizer != "sgd":
            return 1.0
        shapes = [each.shape for each in genesis.layout.tensors if each.group == "parameters"]
        # PyTorch draws a weight with a variance of a third, over the inputs of its row.
        rows = sum(shape[0] for shape in shapes if shape[1:]) or 1
        fresh = sqrt(rows / 3 / sum(map(prod, shapes)))
        averaged = sqrt(len(genesis.start.invited) / self.all_steps)
        rate = NOISE_IN_MODEL * fresh * averaged * self.lot * ONE / self.noise
        return min(rate, LARGEST_RATE) / self.privacy.clip_norm / Training().learning_rate


@dataclass(frozen=True, kw_only=True)
class PrivateTraining(LocalTraining):
    """Each step draws its own records. Nothing else about them leaves: no loss and no buffer."""

    plan: Plan
    gain: float
    is_built_in: bool
    """Whether model and loss are known to treat each record of a batch on its own."""

    def run(self, start: Weights, make_step: Callable[[], Step]) -> float:
        runner = self.runner
        runner.load(start)
        runner.model.train()
        runner.seed(secrets.randbits(32))
        step = make_step()
        for _ in range(self.plan.steps):
            step((None, None))
            self.pace(round(self.plan.lot))
        runner.model.zero_grad()
        runner.load(Weights(runner.read().parameters, start.statistics, start.counters))
        return 0.0

    def backward(self, batch: Batch) -> Tensor:
        loss, gradients = self._noised()
        for parameter, gradient in zip(self.runner.parameters, gradients, strict=True):
            parameter.grad = gradient.to(parameter.dtype)
        return loss

    def gradients(self, batch: Batch) -> tuple[Tensor, Sequence[Tensor]]:
        loss, gradients = self._noised()
        return loss, clipped(gradients, self.training.clip_norm)

    def _noised(self) -> tuple[Tensor, list[Tensor]]:
        plan = self.plan
        (drawn,) = UniformWithReplacementSampler(
            num_samples=plan.samples,
            sample_rate=plan.rate / ONE,
            generator=system_generator(),
            steps=1,
        )
        lot = torch.tensor(drawn, dtype=torch.int64)
        sums = self._by_batch(lot) if self.is_built_in and len(lot) else self._by_record(lot)
        # Opacus adds the noise on the CPU, where the generator is, and to float32.
        holders = [torch.nn.Parameter(torch.empty_like(each, device="cpu")) for each in sums]
        optimizer = self._optimizer_of(DPOptimizer, holders)
        for holder, total in zip(holders, sums, strict=True):
            holder.summed_grad = total.cpu()  # type: ignore[attr-defined]
        optimizer.add_noise()
        factor, processor = self.gain / plan.lot, self.runner.processor
        return torch.zeros(()), [each.grad.mul_(factor).to(processor) for each in optimizer.params]

    def _by_batch(self, lot: Tensor) -> list[Tensor]:
        """Ghost clipping finds each record's norm without its gradient."""
        runner = self.runner
        optimizer = self._optimizer_of(DPOptimizerFastGradientClipping, runner.parameters)
        size = max(1, VALUES_AT_ONCE // size_of(self.samples.batch(lot[:1])[0]))
        with self._hooked() as module:
            for indices in lot.split(size):
                inputs, targets = runner.batch(self.samples, indices)
                losses = torch.vmap(self.task.loss)(
                    runner.forward(inputs)[:, None], targets[:, None]
                )
                DPTensorFastGradientClipping(module, optimizer, losses, "sum").backward()
                optimizer.signal_skip_step()
                optimizer.pre_step()
                optimizer.zero_grad(set_to_none=True)
            return [each.summed_grad for each in optimizer.params]

    def _by_record(self, lot: Tensor) -> list[Tensor]:
        """For any model, loss and padding: no record ever meets another."""
        holders = [
            torch.nn.Parameter(torch.zeros_like(widened(each))) for each in self.runner.parameters
        ]
        optimizer = self._optimizer_of(DPOptimizer, holders)
        for index in lot.split(1) if len(lot) else ():
            loss = self._loss(self.runner.batch(self.samples, index))
            found = torch.autograd.grad(loss, self.runner.parameters, materialize_grads=True)
            for holder, gradient in zip(optimizer.params, found, strict=True):
                # A NaN would show that its record was drawn.
                holder.grad_sample = widened(gradient.to_dense())[None].nan_to_num(0, 0, 0)
            optimizer.clip_and_accumulate()
        return [each.summed_grad if len(lot) else each.data for each in optimizer.params]

    def _optimizer_of(self, kind: type[DPOptimizer], parameters: Sequence[Tensor]) -> DPOptimizer:
        return kind(
            torch.optim.SGD(parameters, lr=0),
            noise_multiplier=self.plan.noise / ONE,
            max_grad_norm=self.plan.privacy.clip_norm,
            expected_batch_size=None,
            loss_reduction="sum",
            generator=system_generator(),
        )

    @contextmanager
    def _hooked(self) -> Iterator[GradSampleModuleFastGradientClipping]:
        module = GradSampleModuleFastGradientClipping(
            self.runner.model, loss_reduction="sum", max_grad_norm=self.plan.privacy.clip_norm
        )
        # Opacus cuts a convolution's input into patches as if it were contiguous.
        hooks = [
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
            for layer in self.runner.model.modules()
            if isinstance(layer, torch.nn.Conv2d)
        ]
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Full backward hook is firing")
                yield module
        finally:
            module.to_standard_module()
            for hook in hooks:
                hook.remove()
