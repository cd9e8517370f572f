"""Tell a disguised copy from an honest update that happens to point the same way.

A cosine cannot: between honest devices with alike data it can pass 0.99. What is left of an update
once its likeness to the original is taken away can. An honest remainder was learnt from data, and
moves the model's outputs far more than random noise of its length does. A disguise is such noise.
"""

import numpy as np
import torch

from fedquorum.learning.measures.inspection import Inspection, Vector
from fedquorum.protocol.weights import Weights

LEAST_COSINE = 0.5
PROBE_SAMPLES = 96
NOISE_LIKE = 2.0
"""A remainder is a disguise if it moves the outputs less than this many times what noise does."""
LEARNT = 4.0
"""The test has no power unless the copied part moves them this many times more than noise."""
ROUNDING_MARGIN = 1000


def copies(inspection: Inspection) -> list[bool]:
    """Whether each update copies an earlier arrival, or the last global update."""
    sealed = inspection.sealed
    start = sealed.model.parameters
    last = start - (sealed.previous_model or sealed.model).parameters
    products = inspection.products_with(last)
    norms = np.sqrt(products.diagonal())
    probe = _Probe(inspection)
    places = {device: place for place, device in enumerate(sealed.updates)}
    originals, copied = [len(places)], [False] * len(places)
    for place in (places[device] for device in sealed.arrival):
        update = inspection.updates[place]
        along = products[place, originals] / np.maximum(norms[originals], 1e-30)
        nearest = originals[int(along.argmax())]
        if along.max() > LEAST_COSINE * norms[place] > 0:
            is_peer = nearest < len(places)
            original = inspection.updates[nearest].parameters - start if is_peer else last
            likeness = float(products[place, nearest] / products[nearest, nearest]) * original
            is_twin = is_peer and np.array_equal(update.parameters - start, original)
            copied[place] = is_twin or probe.is_disguise(update, likeness)
        if not copied[place]:
            originals.append(place)
    return copied


class _Probe:
    def __init__(self, inspection: Inspection) -> None:
        self._inspection = inspection
        start, validation = inspection.sealed.model.parameters, inspection.validation
        spread = torch.arange(0, len(validation), max(1, len(validation) // PROBE_SAMPLES))
        self._inputs = list(inspection.bench.inputs(validation.subset(spread)))
        noise = np.random.default_rng(inspection.seed("probe")).random(len(start), np.float32) - 0.5
        self._noise = noise / np.linalg.norm(noise)
        precision = max(torch.finfo(tensor.dtype).eps for tensor in inspection.bench.parameters)
        self._least_length = ROUNDING_MARGIN * precision * float(np.linalg.norm(start))

    def is_disguise(self, update: Weights, likeness: Vector) -> bool:
        change = update.parameters - self._inspection.sealed.model.parameters
        length = float(np.linalg.norm(likeness))
        # Rounding is noise too, and it would hide the remainder of a tiny honest update.
        if length < self._least_length:
            return False
        remainder = max(float(np.linalg.norm(change - likeness)), length / ROUNDING_MARGIN)
        bare = self._outputs(update, likeness)

        def effect(other: Vector) -> float:
            moved = self._outputs(update, other) - bare
            return float((moved - moved.mean(dim=0)).norm())

        noise = effect(likeness + remainder * self._noise)
        return (
            effect(change) < NOISE_LIKE * noise
            and effect(np.zeros_like(change)) / length > LEARNT * noise / remainder
        )

    def _outputs(self, update: Weights, change: Vector) -> torch.Tensor:
        return self._inspection.bench.outputs(self._inspection.moved(update, change), self._inputs)
