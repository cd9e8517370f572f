"""How evenly a model serves the devices, in the figures that TV-FedAvg reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np


@dataclass(frozen=True)
class Fairness:
    mean_loss: float
    loss_variance: float
    largest_tenth_loss: float
    """The mean loss of the tenth of the devices with the most samples."""
    worst_tenth_loss: float
    selection_rates: tuple[float, ...]
    """The share of the rounds in which each device's update was used."""

    @property
    def of_losses(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if name != "selection_rates"}


def fairness(
    losses: Sequence[float], samples: Sequence[int], selections: Sequence[Sequence[bool]]
) -> Fairness:
    """From each device's loss and sample count, and a row for each round of who was selected.

    A tenth is rounded up to whole devices.
    """
    values = np.array(losses, dtype=np.float64)
    tenth = ceil(len(values) / 10)
    largest = np.argsort(np.negative(samples), kind="stable")[:tenth]
    selected = np.array(selections, dtype=bool).reshape(len(selections), len(values))
    return Fairness(
        mean_loss=float(values.mean()),
        loss_variance=float(values.var()),
        largest_tenth_loss=float(values[largest].mean()),
        worst_tenth_loss=float(np.sort(values)[-tenth:].mean()),
        selection_rates=tuple((selected.sum(axis=0) / max(1, len(selected))).tolist()),
    )
