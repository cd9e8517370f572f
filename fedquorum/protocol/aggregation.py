"""Make the next model from a round's outcomes, to the same bits on every machine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedquorum.protocol.compression import SLICE, slices
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.parts.combination import Contribution
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.updates import Update
from fedquorum.protocol.weights import Group, Weights, largest_magnitudes
from fedquorum.scoring.fixed import ONE
from fedquorum.scoring.shapley import Floats

# A rule may hold a slice of every update together.
MOST_HELD = 1 << 21


class Weighted(NamedTuple):
    update: Update
    weight: int
    scale: int


def aggregate(
    genesis: Genesis,
    strategy: Strategy,
    base: Weights,
    updates: Sequence[Weighted],
    moments: Sequence[Weights] = (),
    repeated: tuple[int, Weights] | None = None,
) -> list[Weights]:
    """The next model and the optimiser's moments.

    Statistics and counters are a plain weighted mean, never scaled: a variance then stays
    positive, and a flag stays 0 or 1. `repeated` is a momentum and the previous model: so much of
    the change since then, this round's included, is made again. That is Nesterov's momentum.
    """
    optimizer = strategy.optimizer
    made = [
        np.empty_like(base.parameters) for _ in range(1 + (optimizer.moments if optimizer else 0))
    ]
    for place in slices(len(base.parameters), min(SLICE // 2, MOST_HELD // len(updates))):
        start = base.parameters[place]
        parts = (Contribution(update.parameters(place), *rest) for update, *rest in updates)
        parameters = strategy.combination(start, parts, genesis.rules)
        if repeated:
            momentum, previous = repeated
            parameters += (parameters - previous.parameters[place]) * np.float64(momentum / ONE)
        if optimizer:
            earlier = [moment.parameters[place].astype(np.float64) for moment in moments]
            step, carried = optimizer.step(parameters - start, earlier, genesis.rules)
            parameters = step + start
            for vector, moment in zip(made[1:], carried, strict=True):
                vector[place] = moment
        made[0][place] = _bounded(parameters, "parameters", genesis)

    statistics, counted = np.zeros(len(base.statistics)), np.zeros(len(base.counters))
    for update, weight, _ in updates:
        statistics += update.sent.statistics * np.float64(weight / ONE)
        # As changes, so that a counter that nobody moved stays exact however large it is.
        counted += (update.sent.counters - base.counters) * np.float64(weight / ONE)
    model = Weights(
        made[0],
        _bounded(statistics, "statistics", genesis),
        _bounded(np.rint(counted) + base.counters, "counters", genesis),
    )
    # In the model's layout, so that they are stored and fetched as any model is.
    rest = np.zeros_like(base.statistics), np.zeros_like(base.counters)
    return [model, *(Weights(each, *rest) for each in made[1:])]


def _bounded(values: Floats, group: Group, genesis: Genesis) -> NDArray[Any]:
    """Keep the model within what `check_update` allows, whatever the scales were."""
    largest = largest_magnitudes(genesis.constants)[group]
    return values.clip(-largest, largest, out=values).astype(genesis.layout.dtype(group))
