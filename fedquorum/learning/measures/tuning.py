"""Shapley values along the round's path, and the merits and the momentum that follow from them.

A round moves the model along a straight path. For each unit of its weight, an update's
Aumann-Shapley value is how far its change points down the validation loss, on average over that
path. The gradients at both ends give that for all updates at once, however many there are.
"""

from typing import NamedTuple

import numpy as np

from fedquorum.learning.measures.gradients import loss_and_gradient, pieces_for_gradients
from fedquorum.learning.measures.inspection import Inspection
from fedquorum.protocol.compression import Vector
from fedquorum.protocol.weights import Weights
from fedquorum.scoring.fixed import ONE, to_fixed
from fedquorum.scoring.shapley import Floats

# Of a merit's logarithm: what outlasts a round, and the most that one trial takes or adds.
RETAINED = 0.8
LARGEST_FALL, LARGEST_RISE = 1.0, 0.5
TRIAL_RATES = (1.0, 0.7)
# Devices with alike data differ by chance, by up to this part of the loss.
CHANCE = 0.15
# Skewed data stays below this opposition, and flipped labels do not.
TOLERATED_OPPOSITION = 0.7
OPPOSITION_COST = 3
# Each trial halves the range in which the best momentum for this one round lies. Over many rounds
# more is better, so each quarter of the range stands for a larger one.
MOMENTA = (0.0, 0.6, 0.8, 0.9)


class Tuned(NamedTuple):
    path: Floats
    merit: Floats
    momentum: Floats
    """The same for every update."""


def tune(inspection: Inspection) -> Tuned:
    sealed, constants = inspection.sealed, inspection.genesis.constants
    start, held = sealed.model, sealed.state.memory.get("merit")
    least, most = np.log([constants.least_merit / ONE, constants.most_merit / ONE])
    logs = RETAINED * np.log([held[device] / ONE if held else 1 for device in sealed.updates])
    last = start.parameters - (sealed.previous_model or start).parameters
    pieces = pieces_for_gradients(inspection)
    first_loss, gradient = loss_and_gradient(inspection, pieces, start)
    first_slopes = inspection.changes.along(gradient)
    opposition = np.array(inspection.measured.get("opposition", 0)) / ONE
    low, high = 0.0, float("momentum" in inspection.figures)
    for rate in TRIAL_RATES:
        weights, scales = _decided(inspection, logs)
        momentum = (low + high) / 2
        del gradient  # It is as large as the model.
        loss, gradient = loss_and_gradient(
            inspection,
            pieces,
            _moved(inspection, weights, (1 + momentum) * scales, momentum * last),
        )
        slopes = inspection.changes.along(gradient)
        is_falling = last @ gradient + (weights * scales) @ slopes < 0
        low, high = (momentum, high) if is_falling else (low, momentum)
        values = np.nan_to_num(-scales * (first_slopes + slopes) / 2)
        leads = np.nan_to_num((values - weights @ values) / (abs(first_loss + loss) / 2))
        leads -= np.clip(leads, -CHANCE, CHANCE)
        leads -= OPPOSITION_COST * np.maximum(opposition - TOLERATED_OPPOSITION, 0)
        logs += rate * np.clip(leads, -LARGEST_FALL, LARGEST_RISE)
        if (counts := weights > 0).any():
            logs = np.where(counts, np.clip(logs - np.median(logs[counts]), least, most), least)
    momentum = MOMENTA[int(low * len(MOMENTA))]
    weights, _ = _decided(inspection, logs)
    return Tuned((1 + momentum) * weights * values, np.exp(logs), np.full(len(logs), momentum))


def _decided(inspection: Inspection, logs: Floats) -> tuple[Floats, Floats]:
    """The weights and the scales that the strategy would give for these merits."""
    sealed = inspection.sealed
    # A weighting that reads the values, which are yet to come, is told that they are equal.
    figures = (
        dict.fromkeys(inspection.figures, (ONE // len(logs),) * len(logs)) | inspection.measured
    )
    merits = tuple(map(to_fixed, np.exp(logs)))
    weights, scales = np.array(sealed.decide(figures | {"merit": merits})).T
    return weights / ONE, scales / ONE


def _moved(inspection: Inspection, weights: Floats, scales: Floats, repeated: Vector) -> Weights:
    start = inspection.sealed.model
    parameters = inspection.changes.combined(weights * scales)
    parameters += start.parameters
    parameters += repeated
    statistics = (1 - float(weights.sum())) * start.statistics
    for update, weight in zip(inspection.updates, weights.tolist(), strict=True):
        statistics += weight * update.sent.statistics
    return Weights(parameters, statistics, start.counters)
