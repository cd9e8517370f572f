"""Make the next model from a round's outcomes, to the same bits on every machine."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.parts.combination import Contribution, add_multiple
from fedquorum.protocol.records import Outcome
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.weights import Group, Weights, largest_magnitudes
from fedquorum.scoring.fixed import ONE
from fedquorum.scoring.shapley import Floats


def aggregate(
    genesis: Genesis,
    strategy: Strategy,
    base: Weights,
    outcomes: Sequence[Outcome],
    update_of: Callable[[int], Weights],
    moments: Sequence[Weights] = (),
    repeated: tuple[int, Weights] | None = None,
) -> list[Weights]:
    """The next model and the optimiser's moments; nothing in a barren round.

    Each update with weight is asked for once. Statistics and counters are a plain weighted mean,
    never scaled: a variance then stays positive, and a flag stays 0 or 1. `repeated` is a momentum
    and the previous model: so much of the change since then is made again.
    """
    if not any(outcome.weight for outcome in outcomes):
        return []
    statistics, counted = np.zeros(len(base.statistics)), np.zeros(len(base.counters))

    def load(device: int, outcome: Outcome) -> Contribution:
        update = update_of(device)
        add_multiple(statistics, outcome.weight / ONE, update.statistics)
        # As changes, so that a counter that nobody moved stays exact however large it is.
        add_multiple(counted, outcome.weight / ONE, update.counters - base.counters)
        return Contribution(update.parameters, outcome.weight, outcome.scale)

    updates: Iterator[Contribution] = (
        load(device, outcome) for device, outcome in enumerate(outcomes) if outcome.weight
    )
    parameters = strategy.combination(base.parameters, updates, genesis.rules)
    if repeated:
        momentum, previous = repeated
        add_multiple(parameters, momentum / ONE, base.parameters - previous.parameters)
    carried: Sequence[Floats] = ()
    if strategy.optimizer:
        earlier = [moment.parameters.astype(np.float64) for moment in moments]
        step, carried = strategy.optimizer.step(
            parameters - base.parameters, earlier, genesis.rules
        )
        parameters = step + base.parameters
    model = Weights(
        _bounded(parameters, "parameters", genesis),
        _bounded(statistics, "statistics", genesis),
        _bounded(np.rint(counted) + base.counters, "counters", genesis),
    )
    # In the model's layout, so that they are stored and fetched as any model is.
    rest = np.zeros_like(base.statistics), np.zeros_like(base.counters)
    return [model, *(Weights(each.astype(base.parameters.dtype), *rest) for each in carried)]


def _bounded(values: Floats, group: Group, genesis: Genesis) -> NDArray[Any]:
    """Keep the model within what `check_update` allows, whatever the scales were."""
    largest = largest_magnitudes(genesis.constants)[group]
    result = np.empty(len(values), genesis.layout.dtype(group))
    return np.clip(values, -largest, largest, out=result, casting="unsafe")
