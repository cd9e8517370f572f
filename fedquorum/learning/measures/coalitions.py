"""The game in which a coalition is worth what the average of its members' models achieves.

A first linear or convolutional layer is linear in its weights, and it is often most of the work.
Its output is then computed once for each player, and a coalition's is the average of those.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from fedquorum.learning.runner import ModelRunner, widened
from fedquorum.protocol.weights import GROUPS, Weights
from fedquorum.scoring.shapley import Coalitions, Floats

Worth = Callable[[Tensor], float]
"""What a model's outputs on the validation data are worth."""

LINEAR_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
# Numbers in all the players' first-layer outputs, and in the mixtures made at a time.
MOST_KEPT_VALUES = 1 << 27
MOST_MIXED_VALUES = 1 << 21


class AverageGame:
    """v(S) = worth(average of S) - worth(start), and zero for the empty coalition."""

    def __init__(
        self,
        runner: ModelRunner,
        start: Weights,
        updates: Sequence[Weights],
        inputs: Sequence[Tensor],
        worth: Worth,
    ) -> None:
        self._runner, self._updates, self._inputs, self._worth = runner, updates, inputs, worth
        self._baseline = worth(runner.outputs(start, inputs))
        self.first_layer = _first_layer(runner, updates, inputs)
        """The short cut, if the model allows it."""

    def __call__(self, coalitions: Coalitions) -> Floats:
        sizes = coalitions.sum(axis=1)
        filled = sizes > 0
        shares = coalitions[filled] / sizes[filled, None]
        if self.first_layer:
            self._runner.load(self._updates[0])
            outputs = self.first_layer.outputs(shares)
        else:
            outputs = (
                self._runner.outputs(average(self._updates, row), self._inputs) for row in shares
            )
        worths = np.zeros(len(coalitions))
        with torch.no_grad():
            worths[filled] = [self._worth(output) - self._baseline for output in outputs]
        return worths


def average(updates: Sequence[Weights], shares: Floats) -> Weights:
    totals = {}
    for group in GROUPS:
        like = getattr(updates[0], group)
        total = np.zeros(like.shape, np.result_type(like, np.float32))
        for player in np.flatnonzero(shares).tolist():
            total += float(shares[player]) * getattr(updates[player], group)
        totals[group] = (total.round() if group == "counters" else total).astype(like.dtype)
    return Weights(**totals)


@dataclass(frozen=True)
class _FirstLayer:
    runner: ModelRunner
    layer: nn.Module
    inputs: Tensor
    activations: Tensor
    """The layer's output for each player."""
    others: Sequence[tuple[Tensor, Tensor]]
    """Each other tensor of the model, with the players' values for it."""

    def outputs(self, shares: Floats) -> Iterator[Tensor]:
        """The model's outputs for each row of shares."""
        shape, places = self.activations.shape[1:], [place for place, _ in self.others]
        values = prod(shape) + sum(place.numel() for place in places)
        rows = torch.from_numpy(shares).to(self.activations)
        together = max(1, MOST_MIXED_VALUES // values)
        mixed = self.activations.new_empty((min(together, len(rows)), *shape))
        self.runner.model.eval()
        for block in rows.split(together) if len(rows) else ():
            torch.mm(block, self.activations.flatten(1), out=mixed[: len(block)].flatten(1))
            rest = [torch.tensordot(block, stacked, dims=1).unbind() for _, stacked in self.others]
            for activation, *tensors in zip(mixed[: len(block)], *rest, strict=True):
                for place, tensor in zip(places, tensors, strict=True):
                    place.copy_(tensor)
                with _answering(self.layer, activation):
                    outputs = self.runner.model(self.inputs)
                yield outputs.cpu()


@torch.no_grad()
def _first_layer(
    runner: ModelRunner, updates: Sequence[Weights], pieces: Sequence[Tensor]
) -> _FirstLayer | None:
    """Prepare the short cut, and try it: nothing is assumed about how the model is written."""
    layer, size = _first_linear(runner, updates[0], pieces[0])
    size = size * sum(map(len, pieces)) // len(pieces[0])
    if (
        layer is None
        or any(widened(tensor) is not tensor for tensor in runner.model.parameters())
        or layer.get_parameter("weight")[0].numel() < 2 * len(updates)
        or size * len(updates) > MOST_KEPT_VALUES
    ):
        return None
    inputs, own = torch.cat(list(pieces)), {id(tensor) for tensor in layer.parameters()}
    places = [
        tensor.data
        for tensor in (*runner.model.parameters(), *runner.model.buffers())
        if id(tensor) not in own and tensor.is_floating_point()
    ]
    received: list[Tensor] = []
    activations, values = [], []

    def record(_layer: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> None:
        received[:] = received or given
        is_same = given and torch.equal(given[0], received[0])
        activations.append(output.clone() if is_same else None)

    with layer.register_forward_hook(record):
        for update in updates:
            runner.outputs(update, [inputs])
            values.append([place.clone() for place in places])
    # The layer must be called once, on an input that no trained weight has touched.
    usable = [activation for activation in activations if activation is not None]
    if not len(usable) == len(activations) == len(updates):
        return None
    stacks = (torch.stack(column) for column in zip(*values, strict=True))
    others = [pair for pair in zip(places, stacks, strict=True) if (pair[1] != pair[1][0]).any()]
    short_cut = _FirstLayer(runner, layer, inputs, torch.stack(usable).contiguous(), others)
    everybody = np.full((1, len(updates)), 1 / len(updates))
    expected = runner.outputs(average(updates, everybody[0]), [inputs])
    # Whatever else reads the layer's weights, such as a tied layer, then gives itself away.
    for parameter in layer.parameters():
        if parameter.requires_grad:
            parameter.fill_(torch.nan)
    error = (next(short_cut.outputs(everybody)) - expected).abs().max()
    return short_cut if error <= 1e-5 * expected.abs().max() else None


def _first_linear(
    runner: ModelRunner, update: Weights, inputs: Tensor
) -> tuple[nn.Module | None, int]:
    """The first linear layer that the model calls, and the size of its output."""
    called: list[tuple[nn.Module | None, int]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, _, output: called.append((layer, output.numel())))
        for layer in runner.model.modules()
        if type(layer) in LINEAR_LAYERS
    ]
    try:
        runner.outputs(update, [inputs])
    finally:
        for hook in hooks:
            hook.remove()
    return called[0] if called else (None, 0)


@contextmanager
def _answering(layer: nn.Module, answer: Tensor) -> Iterator[None]:
    vars(layer)["forward"] = lambda _: answer
    try:
        yield
    finally:
        del vars(layer)["forward"]
