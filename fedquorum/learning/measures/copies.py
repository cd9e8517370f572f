"""Find updates that add nothing learnt: to another update, to the last global one, or at all.

A cosine cannot tell: between honest devices with alike data it can pass 0.99. What is left of an
update once its likeness to the original is taken away can. An honest remainder was learnt from
data: it is uneven over the weights, and moves the model's outputs far more than random noise of
its length does. A disguise is such noise. In doubt, an update is no copy.
"""

from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from fedquorum.learning.kind import score_tensors
from fedquorum.learning.measures.inspection import Inspection
from fedquorum.learning.nests import tensors
from fedquorum.learning.runner import Piece
from fedquorum.protocol.compression import Vector
from fedquorum.scoring.shapley import Floats

LEAST_COSINE = 0.5
LEAST_OWN_NOISE = 0.5
# In a small model, learning and noise have too few directions to differ in.
LEAST_PARAMETERS = 1000
# The kurtosis of Gaussian noise is 3.
EVEN = 4.0
# How many times more than noise a disguise moves the outputs at most, and learning at least.
NOISE_LIKE = 2.0
LEARNT = 4.0
PROBE_SAMPLES = 96
# A text or a mask has outputs for each of its positions, and costs as much more.
PROBE_SAMPLES_WITH_POSITIONS = 4
PROBE_OUTPUTS = 4096
PROBE_WEIGHTS = 1 << 20
# Rounding is noise too. It is the whole remainder of an exact copy, and would hide that of an
# honest update that is not far longer than it.
ROUNDING_STEPS = 8
ROUNDING_MARGIN = 100
# Compression rounds as unevenly as learning does. Up to so many times its error, a remainder is
# compared with noise of its own shape.
COMPRESSION_MARGIN = 4


def copies(inspection: Inspection) -> list[bool]:
    """Whether each update is noise, or a multiple of an original plus noise.

    The originals are the last global update, each earlier arrival that is no copy, and their sum.
    """
    sealed, probe = inspection.sealed, _Probe(inspection)
    start, products = sealed.model.parameters, inspection.products
    last = start - (sealed.previous_model or sealed.model).parameters
    along_last, last_square = inspection.changes.along(last), float(last @ last)
    places = {device: place for place, device in enumerate(sealed.updates)}
    copied, total, total_square = [False] * len(places), np.zeros_like(start), 0.0
    earlier: list[int] = []

    lacks_noise = (
        _lacking_own_noise(products, along_last, last_square)
        if inspection.genesis.privacy
        else None
    )
    for place in (places[device] for device in sealed.arrival):
        change, error = inspection.changes.of(place), inspection.updates[place].rounding
        along = products[place][earlier]
        nearest = _nearest(
            np.append(along, [along_last[place], along.sum()]),
            np.append(products.diagonal()[earlier], [last_square, total_square]),
            inspection.norms[place],
        )
        if lacks_noise is not None:
            can_tell = nearest is not None and len(start) >= LEAST_PARAMETERS
            is_copy = can_tell and bool(lacks_noise[place, [*earlier, -1]].any())
            copied[place] = is_copy or not change.any()
        elif nearest is None:
            copied[place] = probe.is_noise(change)
        elif nearest < len(earlier):
            original = inspection.changes.of(earlier[nearest])
            is_equal = np.array_equal(change, original)
            copied[place] = is_equal or probe.is_disguise(change, original, error)
        else:
            copied[place] = probe.is_disguise(change, (last, total)[nearest - len(earlier)], error)
        if not copied[place]:
            earlier.append(place)
            total += change
            total_square += 2 * along.sum() + products[place, place]
    return copied


def _lacking_own_noise(
    products: Floats, along_last: Floats, last_square: float
) -> NDArray[np.bool_]:
    """Under a privacy budget, what sets an honest update apart from all others is its noise.

    There is a row for each update, and a column for each original, the last global update last.
    """
    squares = np.append(products.diagonal(), last_square).clip(1e-60)
    own = 1 - np.column_stack([products, along_last]) ** 2 / np.outer(squares[:-1], squares)
    np.fill_diagonal(own, 1)
    usual = float(np.quantile(own.min(axis=1), 0.5, method="higher"))
    return np.asarray(own < LEAST_OWN_NOISE**2 * usual)


def _nearest(along: Floats, squares: Floats, length: float) -> int | None:
    """The original with the longest projection, if the update lies near enough to its line."""
    projections = np.abs(along) / np.sqrt(np.maximum(squares, 1e-60))
    return int(projections.argmax()) if projections.max() > LEAST_COSINE * length else None


class _Probe:
    def __init__(self, inspection: Inspection) -> None:
        self._inspection, self._start = inspection, inspection.sealed.model.parameters
        entries = inspection.genesis.layout.tensors
        sizes = [prod(tensor.shape) for tensor in entries if tensor.group == "parameters"]
        begin = sum(sizes[: sizes.index(max(sizes))])
        self._largest_tensor = slice(begin, begin + min(max(sizes), PROBE_WEIGHTS))
        self._has_room = len(self._start) >= LEAST_PARAMETERS
        self._precision = max(torch.finfo(each.dtype).eps for each in inspection.runner.parameters)
        self._start_length = _length(self._start)

    def is_noise(self, change: Vector) -> bool:
        if not change.any():
            return True
        if not (self._has_room and self._is_even(change)):
            return False
        return self._gain(None, change) < NOISE_LIKE and self._shows_learning

    def is_disguise(self, change: Vector, original: Vector, compression_error: float) -> bool:
        likeness = original * (change @ original / (original @ original))
        remainder = change - likeness
        rounding = ROUNDING_STEPS * self._precision * (self._start_length + _length(change))
        if not self._has_room or _length(likeness) < ROUNDING_MARGIN * rounding:
            return False
        if (length := _length(remainder)) < rounding:
            is_blank = True
        elif length < COMPRESSION_MARGIN * compression_error:
            is_blank = (
                self._gain(likeness, remainder, np.copysign(remainder, self._noise)) < NOISE_LIKE
            )
        else:
            is_blank = self._is_even(remainder) and self._gain(likeness, remainder) < NOISE_LIKE
        return is_blank and self._shows_learning

    def _is_even(self, change: Vector) -> bool:
        """The cheap test, which spares most honest updates the other."""
        largest = change[self._largest_tensor]
        squares = np.square(largest / max(_length(largest), 1e-30))
        return 0 < len(squares) * float(squares @ squares) < EVEN

    @cached_property
    def _shows_learning(self) -> bool:
        """Whether learning differs from noise at all, on this model and these data."""
        changes = map(self._inspection.changes.of, range(len(self._inspection.updates)))
        return any(self._gain(None, each) > LEARNT for each in changes if each.any())

    def _gain(self, around: Vector | None, change: Vector, like: Vector | None = None) -> float:
        """How many times more the change moves the outputs than noise of its length."""
        like = _length(change) * self._noise if like is None else like
        bare = self._unmoved if around is None else self._outputs(around)
        steps = (step if around is None else around + step for step in (change, like))
        effect, noise = (
            float((moved - moved.mean(dim=0)).norm())
            for moved in (self._outputs(step) - bare for step in steps)
        )
        return effect / noise if noise else np.inf

    @cached_property
    def _unmoved(self) -> torch.Tensor:
        return self._outputs(np.zeros_like(self._start))

    @cached_property
    def _noise(self) -> Vector:
        random = np.random.default_rng(self._inspection.seed("probe"))
        noise: Vector = random.random(len(self._start), np.float32) - 0.5
        return noise / _length(noise)

    @cached_property
    def _pieces(self) -> list[Piece]:
        has_positions = self._inspection.task.kind.position_axes
        samples = PROBE_SAMPLES_WITH_POSITIONS if has_positions else PROBE_SAMPLES
        return self._inspection.some_pieces(samples)

    def _outputs(self, change: Vector) -> torch.Tensor:
        """A row for each sample, of at most so many of its outputs."""
        moved = replace(self._inspection.sealed.model, parameters=self._start + change)
        rows = []
        for outputs, _, _ in self._inspection.runner.answers(moved, self._pieces):
            scores = (score_tensors(outputs) or tensors(outputs))[self._inspection.task.kind.output]
            flat = torch.atleast_1d(scores).unsqueeze(-1).flatten(1)
            spread = torch.linspace(0, flat.shape[1] - 1, min(flat.shape[1], PROBE_OUTPUTS))
            rows.append(flat[:, spread.round().long().clamp(max=flat.shape[1] - 1)])
        width = max(row.shape[1] for row in rows)
        return torch.cat([functional.pad(row, (0, width - row.shape[1])) for row in rows])


def _length(vector: Vector) -> float:
    return float(np.linalg.norm(vector))
