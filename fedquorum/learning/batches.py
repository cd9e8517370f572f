"""Which samples a device trains on in a round, and in which batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from fedquorum.config.training import Training


@dataclass(frozen=True)
class Schedule:
    """Shuffled passes over a shard, each cut into batches that differ by at most one sample.

    A short last batch would make the round's last step its noisiest.
    """

    samples: int
    batch_size: int
    steps: int

    @classmethod
    def of(cls, samples: int, training: Training) -> Schedule:
        return cls(samples, training.batch_size, training.steps_for(samples))

    @property
    def batches_per_pass(self) -> int:
        return max(1, ceil(self.samples / self.batch_size))

    @property
    def processed(self) -> int:
        """How many samples all the batches hold together."""
        passes, further = divmod(self.steps, self.batches_per_pass)
        size, longer = divmod(self.samples, self.batches_per_pass)
        return passes * self.samples + further * size + min(further, longer)

    def batches(self, seed: int) -> Iterator[Tensor]:
        random = torch.Generator().manual_seed(seed)
        for done in range(0, self.steps, self.batches_per_pass):
            order = torch.randperm(self.samples, generator=random)
            yield from order.tensor_split(self.batches_per_pass)[: self.steps - done]
