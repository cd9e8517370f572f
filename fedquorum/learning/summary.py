"""The coarse summary from which a device's data is graded. No sample can be read from it."""

import numpy as np
import torch

from fedquorum.errors import InputError
from fedquorum.learning.samples import Samples
from fedquorum.scoring.heterogeneity import Summary
from fedquorum.scoring.seeds import derive_seed

DIMENSIONS = 16
LEAST_SAMPLES = 10
"""A class with fewer is left out: the mean of a few samples says too much about each."""
SAMPLES_AT_ONCE = 256


def check_gradable(samples: Samples) -> None:
    if not samples.uniform:
        raise InputError(
            "this strategy grades each device by the mean of its inputs, so it needs each input "
            "to be one tensor, of one shape; choose another strategy"
        )


def summarise(samples: Samples, classes: int | None, seed: int) -> Summary:
    """Each class's share, and its mean under a random projection that all devices draw alike.

    Samples that have no one class each, as in a regression, are all one class.
    """
    check_gradable(samples)
    labels = samples.targets
    if not classes or labels.ndim > 1 or labels.is_floating_point() or labels.min() < 0:
        labels = torch.zeros(len(samples), dtype=torch.int64)
    counts = labels.bincount(minlength=classes or 1).numpy()
    counts = np.where(counts < LEAST_SAMPLES, 0, counts)
    means = np.zeros((len(counts), DIMENSIONS))
    for label in np.flatnonzero(counts):
        members = torch.nonzero(labels == int(label)).flatten()
        pieces = (samples.batch(indices)[0] for indices in members.split(SAMPLES_AT_ONCE))
        total = np.sum([piece.double().sum(dim=0).flatten().numpy() for piece in pieces], axis=0)
        means[label] = total / counts[label] @ _projection(len(total), seed)
    return Summary(counts / max(1, counts.sum()), means)


def _projection(features: int, seed: int) -> np.ndarray:
    # Scaled so that a distance is about the root mean square difference of the inputs.
    random = np.random.default_rng(derive_seed(seed, "projection"))
    return np.asarray(
        random.standard_normal((features, DIMENSIONS)) / np.sqrt(features * DIMENSIONS)
    )
