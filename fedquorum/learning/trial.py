"""Try a task's model and loss on one batch, and see what the loss makes of the outputs."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedquorum.learning.kind import IGNORED
from fedquorum.learning.losses import Loss
from fedquorum.learning.nests import Nest, mapped

ON_CLASSES = (functional.cross_entropy, functional.nll_loss)
ON_LABELS = (functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits)
ON_VALUES = (
    functional.mse_loss,
    functional.l1_loss,
    functional.smooth_l1_loss,
    functional.huber_loss,
)
LAST_SIGMOIDS = 8


@dataclass(frozen=True)
class Criterion:
    """One call of a loss function of PyTorch's."""

    function: Callable[..., Tensor]
    scores: Tensor
    targets: Tensor
    ignored: int
    is_reduced: bool


class Watcher(TorchFunctionMode):
    """Notes the criteria and sigmoids that are called, be it by the loss or inside the model."""

    def __init__(self) -> None:
        self.criteria: list[Criterion] = []
        self.sigmoids: deque[Tensor] = deque(maxlen=LAST_SIGMOIDS)

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func in (*ON_CLASSES, *ON_LABELS, *ON_VALUES):
            ignored, is_reduced = kwargs.get("ignore_index", IGNORED), not result.ndim
            self.criteria.append(Criterion(func, args[0], args[1], ignored, is_reduced))
        elif getattr(func, "__name__", "") in ("sigmoid", "sigmoid_", "special_expit"):
            self.sigmoids.append(result)
        return result


@dataclass(frozen=True)
class Trial:
    inputs: Nest
    outputs: Nest
    targets: Nest
    loss: Loss | None
    """The task's own, or the one that reads the model's."""
    watched: Watcher

    def calls(self, functions: tuple[Callable[..., Tensor], ...]) -> list[Criterion]:
        # Beside other targets, a loss for each position may yet be masked by one of those.
        may_be_masked = not isinstance(self.targets, Tensor)
        return [
            call
            for call in self.watched.criteria
            if call.function in functions and (call.is_reduced or not may_be_masked)
        ]

    def are_probabilities(self, scores: Tensor) -> bool:
        taken = [call.scores for call in self.calls((functional.binary_cross_entropy,))]
        return any(alike(scores, each) for each in (*self.watched.sigmoids, *taken))

    def prefers(self, scores: Tensor, best: Tensor, *others: Tensor) -> bool:
        """Whether the loss is lower with `best` in place of these scores than with the others."""
        least, *rest = (self._loss_with(scores, each) for each in (best, *others))
        return any(least < each for each in rest) and not any(each < least for each in rest)

    def _loss_with(self, scores: Tensor, substitute: Tensor) -> float:
        substitute = substitute.reshape(scores.shape).to(scores.dtype)
        outputs = mapped(lambda each: substitute if each is scores else each, self.outputs)
        try:
            return float(self.loss(outputs, self.targets)) if self.loss else torch.nan
        except RuntimeError, ValueError:
            # The substitute is outside the range that this loss takes.
            return torch.nan


def alike(one: Tensor, other: Tensor) -> bool:
    return one.numel() == other.numel() and torch.allclose(
        one.flatten().float(), other.flatten().float(), atol=1e-5
    )
