"""A set of samples, as a view into a source that all such sets share."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

Fetch = Callable[[Tensor], Tensor]
"""Gives the model-ready inputs of some rows of a source, as a new tensor on the CPU."""


def fetch_from(inputs: Tensor) -> Fetch:
    return lambda rows: inputs.index_select(0, rows)


@dataclass(frozen=True, eq=False)
class Samples:
    fetch: Fetch
    rows: Tensor
    targets: Tensor
    """One for each row: int64 class numbers, or floating-point values for regression."""

    @classmethod
    def of(cls, inputs: Tensor, targets: Tensor) -> "Samples":
        """Samples whose inputs are ready as they are."""
        return cls(fetch_from(inputs), torch.arange(len(inputs)), targets)

    def __len__(self) -> int:
        return self.rows.shape[0]

    def batch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs and targets at these positions, on the CPU."""
        return self.fetch(self.rows.index_select(0, indices)), self.targets.index_select(0, indices)

    def with_targets(self, targets: Tensor) -> "Samples":
        return replace(self, targets=targets)

    def subset(self, indices: Tensor) -> "Samples":
        return Samples(self.fetch, self.rows[indices], self.targets[indices])
