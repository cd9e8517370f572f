"""How strongly an update responds to one pattern that the validation data lacks.

A backdoor costs no validation loss, but it has to be written into the early layers' weights. What
honest data teaches a layer lies along the inputs that the layer usually gets, or is spread thinly.
So those directions are damped, and the longest direction of what remains is measured.
"""

from contextlib import suppress
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquorum.learning.measures.inspection import Inspection
from fedquorum.scoring.shapley import Floats

Layer = nn.Linear | nn.Conv2d

# A table's site may well have a category of its own, so only images and signals are looked at.
LEAST_AXES, LEAST_VALUES = 2, 256
LAYERS = 3
ROWS = 512
# Of an input's mean square: directions in which all rows together have less are left as they are.
RIDGE = 0.03
ITERATIONS = 5
LARGEST_ALLOWANCE = 3
VALUES_AT_ONCE = 1 << 22


class _SeenAllError(Exception):
    """The later layers need not be run."""


def triggers(inspection: Inspection) -> Floats:
    """In medians of the round, for the layer where it is largest. A long update may have more."""
    found = np.zeros(len(inspection.updates))
    for place, rows in _inputs_of_layers(inspection):
        basis, peaks, lengths = _damping(rows.numpy().tobytes(), rows.shape[1]), [], []
        group = max(1, VALUES_AT_ONCE // (place.stop - place.start))
        for first in range(0, len(found), group):
            changes = torch.from_numpy(inspection.changes.block(place, slice(first, first + group)))
            changes = changes.float().unflatten(1, (-1, rows.shape[1]))
            peaks += _peaks(changes, basis).tolist()
            lengths += changes.norm(dim=(1, 2)).tolist()
        found = np.fmax(found, _in_medians(peaks) / np.sqrt(np.maximum(_in_medians(lengths), 1)))
    return np.asarray(found / _allowances(inspection))


def _allowances(inspection: Inspection) -> Floats:
    """A device that sees few samples learns them by heart, and each is a pattern of its own."""
    members, batch = inspection.sealed.members, inspection.genesis.training.batch_size
    held = [members[device].samples for device in inspection.sealed.updates]
    seen = np.clip(held, 1, batch * np.array(inspection.steps))
    return np.asarray(np.clip(np.cbrt(np.median(seen) / seen), 1, LARGEST_ALLOWANCE))


def _in_medians(values: list[float]) -> Floats:
    usual = np.median([value for value in values if value > 0] or [1])
    return np.asarray(np.divide(values, usual))


# The first layer's inputs are the same in every round.
@lru_cache(maxsize=LAYERS)
def _damping(content: bytes, width: int) -> Tensor:
    """Q, for which I - Q'Q is the inverse of I + rows'rows / ridge."""
    rows = torch.from_numpy(np.frombuffer(content, np.float32).reshape(-1, width).astype(float))
    products = rows @ rows.T
    products.diagonal().add_(RIDGE * products.diagonal().mean() + 1e-30)
    factor = torch.linalg.cholesky(products)
    basis: Tensor = torch.linalg.solve_triangular(factor, rows, upper=False)
    return basis.float()


def _peaks(changes: Tensor, basis: Tensor) -> Tensor:
    """The largest singular value of each damped change, by power iteration."""
    left = torch.randn(len(changes), 1, changes.shape[1])
    for _ in range(ITERATIONS):
        right = (functional.normalize(left, dim=2, eps=1e-30) @ changes)[:, 0]
        left = (right - right @ basis.T @ basis)[:, None] @ changes.mT
    peaks: Tensor = left.norm(dim=(1, 2)).sqrt()
    return peaks


def _inputs_of_layers(inspection: Inspection) -> list[tuple[slice, Tensor]]:
    """For each early layer: where its weights lie, and rows of what the first model feeds it."""
    runner, pieces = inspection.runner, inspection.some_pieces(ROWS)
    inputs = pieces[0].inputs
    if not (
        isinstance(inputs, Tensor)
        and inputs.is_floating_point()
        and inputs.ndim > LEAST_AXES
        and inputs[0].numel() >= LEAST_VALUES
    ):
        return []
    ends = np.cumsum([each.numel() for each in runner.parameters]).tolist()
    places: dict[Tensor, slice] = {
        p: slice(end - p.numel(), end) for p, end in zip(runner.parameters, ends, strict=True)
    }
    # The last layer's rows differ with the classes that a device holds.
    layers = [each for each in runner.model.modules() if isinstance(each, Layer)][:-1]
    seen: dict[Layer, list[Tensor]] = {
        each: [] for each in [each for each in layers if each.weight in places][:LAYERS]
    }
    samples = sum(piece.samples for piece in pieces)

    def record(layer: Layer, given: tuple[Tensor, ...]) -> None:
        if given:
            seen[layer].append(_rows(layer, given[0], -(-ROWS // samples)).float().cpu())
        waiting.discard(layer)
        if not waiting:
            raise _SeenAllError

    hooks = [layer.register_forward_pre_hook(record) for layer in seen]
    try:
        runner.load(inspection.sealed.model)
        runner.model.eval()
        for piece in pieces if seen else ():
            waiting = set(seen)
            with torch.no_grad(), suppress(_SeenAllError):
                runner.forward(piece.inputs)
    finally:
        for hook in hooks:
            hook.remove()
    found = [(places[layer.weight], torch.cat(rows)[:ROWS]) for layer, rows in seen.items() if rows]
    return [(place, rows) for place, rows in found if rows.isfinite().all()]


def _rows(layer: nn.Module, given: Tensor, each: int) -> Tensor:
    """So many of each sample's positions, at random. A convolution's rows are patches."""
    if not isinstance(layer, nn.Conv2d):
        rows = given.reshape(len(given), -1, given.shape[-1])
        return rows[:, torch.randperm(rows.shape[1])[:each]].flatten(0, 1)
    height, width = layer.kernel_size
    # A map that is smaller than the kernel is met only with padding.
    lacking = 0, max(0, width - given.shape[3]), 0, max(0, height - given.shape[2])
    given = functional.pad(given, lacking) if any(lacking) else given
    patches = given.unfold(2, height, 1).unfold(3, width, 1)
    samples = torch.arange(len(given)).repeat(each)
    downs, acrosses = (torch.randint(side, samples.shape) for side in patches.shape[2:4])
    return patches[samples, : layer.in_channels // layer.groups, downs, acrosses].flatten(1)
