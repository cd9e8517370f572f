"""A set of samples, as a view into a source that all such sets share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedquorum.learning.nests import Nest

Batch = tuple[Nest, Nest]
"""Inputs and targets."""
Fetch = Callable[[Tensor], Tensor]
"""Gives the model-ready inputs of some rows of a source, as a new tensor on the CPU."""
Read = Callable[[Tensor], Batch]
"""Gives the whole batch of some rows."""

LABELS = "labels"
"""Under this name a Hugging Face model takes the targets too, to work out its own loss."""


def fetch_from(inputs: Tensor) -> Fetch:
    return lambda rows: inputs.index_select(0, rows)


@dataclass(frozen=True, eq=False)
class Samples:
    fetch: Fetch
    rows: Tensor
    targets: Tensor
    """One for each row. With `read` it is one number: the target, or the mean of a larger one."""
    read: Read | None = None
    """Takes the place of both where targets come with the inputs, which may be augmented alike."""
    uniform: bool = True
    """Whether every input is one tensor, of one shape."""
    at_once: int | None = None
    """The most samples to pass through the model together, if their own size does not tell."""

    @classmethod
    def of(cls, inputs: Tensor, targets: Tensor) -> Samples:
        """Samples whose inputs are ready as they are."""
        return cls(fetch_from(inputs), torch.arange(len(inputs)), targets)

    def __len__(self) -> int:
        return self.rows.shape[0]

    def batch(self, indices: Tensor) -> Batch:
        """The inputs and targets at these positions, on the CPU."""
        rows = self.rows.index_select(0, indices)
        if self.read:
            return self.read(rows)
        return self.fetch(rows), self.targets.index_select(0, indices)

    def with_targets(self, change: Callable[[Nest], Nest]) -> Samples:
        """The same inputs, with changed targets."""
        if (read := self.read) is None:
            return replace(self, targets=change(self.targets))

        def read_changed(rows: Tensor) -> Batch:
            inputs, targets = read(rows)
            targets = change(targets)
            if isinstance(inputs, Mapping) and LABELS in inputs:
                inputs = {**inputs, LABELS: targets}
            return inputs, targets

        return replace(self, read=read_changed)

    def subset(self, indices: Tensor) -> Samples:
        return replace(self, rows=self.rows[indices], targets=self.targets[indices])
