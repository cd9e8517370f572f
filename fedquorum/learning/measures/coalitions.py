"""The game in which a coalition is worth what the average of its members' models achieves.

A first `Linear` layer is linear in its weights, and it is often most of the work. Its output is
then computed once for each player, and a coalition's is the average of those. A convolution's
output is so large that averaging it takes longer than computing it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from fedquorum.learning.nests import Nest, combined
from fedquorum.learning.runner import OUTPUTS_AT_ONCE, Answer, ModelRunner, Piece, widened
from fedquorum.protocol.weights import GROUPS, Weights
from fedquorum.scoring.shapley import Coalitions, Floats

Worth = Callable[[Iterable[Answer]], float]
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
        pieces: Iterable[Piece],
        worth: Worth,
    ) -> None:
        """`pieces` is gone through once for each coalition."""
        self._runner, self._updates, self._pieces, self._worth = runner, updates, pieces, worth
        self._baseline = worth(runner.answers(start, pieces))
        self.first_layer = _first_layer(runner, updates, pieces)
        """The short cut, if the model allows it."""

    def __call__(self, coalitions: Coalitions) -> Floats:
        sizes = coalitions.sum(axis=1)
        filled = sizes > 0
        shares = coalitions[filled] / sizes[filled, None]
        answers: Iterable[Iterable[Answer]]
        if short_cut := self.first_layer:
            self._runner.load(self._updates[0])
            _, targets, samples = short_cut.piece
            answers = ([Answer(outputs, targets, samples)] for outputs in short_cut.outputs(shares))
        else:
            averages = (average(self._updates, row) for row in shares)
            answers = (self._runner.answers(each, self._pieces) for each in averages)
        worths = np.zeros(len(coalitions))
        with torch.no_grad():
            worths[filled] = [self._worth(each) - self._baseline for each in answers]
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
    piece: Piece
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
                    outputs = self.runner.model(self.piece.inputs)
                yield outputs.cpu()


@torch.no_grad()
def _first_layer(
    runner: ModelRunner, updates: Sequence[Weights], pieces: Iterable[Piece]
) -> _FirstLayer | None:
    """Prepare the short cut, and try it: nothing is assumed about how the model is written."""
    if not isinstance(pieces, Sequence) or not all(_is_like(each, pieces[0]) for each in pieces):
        return None
    samples = sum(piece.samples for piece in pieces)
    layer, size, outputs = _first_linear(runner, updates[0], pieces[0])
    size = size * samples // pieces[0].samples
    if (
        not isinstance(layer, nn.Linear)
        or not isinstance(outputs, Tensor)
        or outputs.shape[:1] != (pieces[0].samples,)
        or outputs[0].numel() * samples > OUTPUTS_AT_ONCE
        or any(widened(tensor) is not tensor for tensor in runner.model.parameters())
        or layer.in_features < 2 * len(updates)
        or size * len(updates) > MOST_KEPT_VALUES
    ):
        return None
    whole = combined(torch.cat, pieces)._replace(samples=samples)
    own = {id(tensor) for tensor in layer.parameters()}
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
            next(runner.answers(update, [whole]))
            values.append([place.clone() for place in places])
    # The layer must be called once, on an input that no trained weight has touched.
    usable = [activation for activation in activations if activation is not None]
    if not len(usable) == len(activations) == len(updates):
        return None
    stacks = (torch.stack(column) for column in zip(*values, strict=True))
    others = [pair for pair in zip(places, stacks, strict=True) if (pair[1] != pair[1][0]).any()]
    short_cut = _FirstLayer(runner, layer, whole, torch.stack(usable).contiguous(), others)
    everybody = np.full((1, len(updates)), 1 / len(updates))
    expected = next(runner.answers(average(updates, everybody[0]), [whole])).outputs
    # Whatever else reads the layer's weights, such as a tied layer, then gives itself away.
    for parameter in layer.parameters():
        if parameter.requires_grad:
            parameter.fill_(torch.nan)
    error = (next(short_cut.outputs(everybody)) - expected).abs().max()
    return short_cut if error <= 1e-5 * expected.abs().max() else None


def _is_like(piece: Piece, first: Piece) -> bool:
    return all(
        isinstance(part, Tensor) and part.shape == (piece.samples, *like.shape[1:])
        for part, like in zip(piece[:2], first[:2], strict=True)
    )


def _first_linear(
    runner: ModelRunner, update: Weights, piece: Piece
) -> tuple[nn.Module | None, int, Nest]:
    """The first linear layer that the model calls, the size of its output, and the model's."""
    called: list[tuple[nn.Module | None, int]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, _, output: called.append((layer, output.numel())))
        for layer in runner.model.modules()
        if type(layer) in LINEAR_LAYERS
    ]
    try:
        outputs = next(runner.answers(update, [piece])).outputs
    finally:
        for hook in hooks:
            hook.remove()
    return *(called[0] if called else (None, 0)), outputs


@contextmanager
def _answering(layer: nn.Module, answer: Tensor) -> Iterator[None]:
    vars(layer)["forward"] = lambda _: answer
    try:
        yield
    finally:
        del vars(layer)["forward"]
