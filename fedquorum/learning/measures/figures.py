"""Every figure that a validator can attest, by the name under which a strategy asks for it."""

from collections.abc import Callable, Iterable
from functools import partial
from math import prod, sqrt
from statistics import median_low
from typing import Any, get_args

import numpy as np

from fedquorum.learning.measures.coalitions import AverageGame, average
from fedquorum.learning.measures.confusion import confusion
from fedquorum.learning.measures.copies import copies
from fedquorum.learning.measures.games import Game, Method, solver, worth_of
from fedquorum.learning.measures.inspection import Inspection
from fedquorum.learning.measures.trials import Trials, trials
from fedquorum.learning.measures.triggers import triggers
from fedquorum.learning.measures.tuning import Tuned, tune
from fedquorum.protocol.compression import Vector
from fedquorum.protocol.records import Figures
from fedquorum.scoring.fixed import ONE, to_fixed
from fedquorum.scoring.shapley import Floats, leave_one_out
from fedquorum.scoring.trajectory import Form, trajectory_values

Measure = Callable[[Inspection], Iterable[float]]
"""Gives one number for each sealed update, in member order."""

TINY = 1e-30
MOST_REFERENCE_STEPS = 24
PERMUTATIONS = 10


def _loss(inspection: Inspection) -> list[float]:
    return [each.loss for each in inspection.assessments]


def _stretch(inspection: Inspection) -> Floats:
    """An update's length, less what more steps than the typical device's account for."""
    excess: Floats = np.maximum(np.array(inspection.steps) / inspection.typical_steps, 1)
    return inspection.norms / excess


def _trajectory(inspection: Inspection) -> Floats:
    """The sum form, with long updates clipped. A short reference gives the direction cheaply."""
    reference = inspection.reference(min(inspection.typical_steps, MOST_REFERENCE_STEPS))
    products = inspection.products_with(reference)
    lengths = np.maximum(np.sqrt(products.diagonal()), TINY)
    typical = median_low([norm for norm in inspection.norms if norm] or [0])
    longest = inspection.genesis.constants.longest_in_medians * typical
    wanted = np.append(np.minimum(lengths[:-1], longest), typical)
    return _values(inspection, products * np.outer(wanted / lengths, wanted / lengths), "sum")


def _trajectory_mean(inspection: Inspection) -> Floats:
    reference = inspection.reference(inspection.typical_steps)
    return _values(inspection, inspection.products_with(reference), "mean")


def _values(inspection: Inspection, products: Floats, form: Form) -> Floats:
    # Training on the validation data can diverge like any other, and then says nothing.
    if not np.isfinite(products).all():
        return np.zeros(len(inspection.updates))
    return trajectory_values(products, form, inspection.seed("trajectory")).values


def _game(inspection: Inspection, game: Game) -> AverageGame:
    worth = worth_of(game, inspection.task.kind, inspection.task.loss)
    start, models = inspection.sealed.model, list(inspection.models())
    return AverageGame(inspection.runner, start, models, inspection.pieces, worth)


def _shapley(inspection: Inspection, game: Game, method: Method) -> Floats:
    solve = solver(method, PERMUTATIONS, inspection.seed("permutations"))
    return solve(_game(inspection, game), len(inspection.updates)).values


def _leave_one_out(inspection: Inspection) -> Floats:
    return leave_one_out(_game(inspection, "accuracy"), len(inspection.updates)).values


def _aggregate_cosine(inspection: Inspection) -> Floats:
    """CGSV: the cosine with the reputation-weighted sum of the updates, each scaled to one norm."""
    norms = np.maximum(inspection.norms, TINY)
    cosines = inspection.products / np.outer(norms, norms)
    shares = inspection.remembered("reputation")
    along: Floats = cosines @ shares
    return along / sqrt(max(float(shares @ along), TINY))


def _class_cosine(inspection: Inspection) -> list[float]:
    """ShapFed: the mean over the last layer's rows of (1 + cosine with the aggregate's) / 2."""
    models = list(inspection.models())
    aggregate = average(models, inspection.remembered("contribution")).parameters
    shapes = [t.shape for t in inspection.genesis.layout.tensors if t.group == "parameters"]
    last = max((index for index, shape in enumerate(shapes) if len(shape) > 1), default=0)
    begin = sum(map(prod, shapes[:last]))

    def rows(parameters: Vector) -> Floats:
        layer = parameters[begin : begin + prod(shapes[last])].astype(np.float64)
        layer = layer.reshape(*shapes[last][:1] or [1], -1)
        return np.asarray(layer / np.maximum(np.linalg.norm(layer, axis=1, keepdims=True), TINY))

    joint = rows(aggregate)
    cosines = ((rows(model.parameters) * joint).sum(axis=1) for model in models)
    return [(1 + cosine.mean()) / 2 for cosine in cosines]


def _krum(inspection: Inspection) -> Floats:
    """The root of the summed squared distances to the n - f - 2 nearest other updates."""
    squares, count = inspection.products.diagonal(), len(inspection.updates)
    distances = np.maximum(squares[:, None] + squares - 2 * inspection.products, 0)
    attackers = to_fixed(inspection.genesis.rules.assumed_attackers) * count // ONE
    neighbours = max(1, count - attackers - 2)
    return np.asarray(np.sqrt(np.sort(distances, axis=1)[:, 1 : neighbours + 1].sum(axis=1)))


BY_ACCURACY = frozenset({"leave_one_out", *(f"accuracy_{method}" for method in get_args(Method))})

MEASURES: dict[str, Measure] = {
    "loss": _loss,
    "norm": lambda inspection: inspection.norms,
    "copy": copies,
    "stretch": _stretch,
    "confusion": confusion,
    "trigger": triggers,
    "trajectory": _trajectory,
    "trajectory_mean": _trajectory_mean,
    **{
        f"{game}_{method}": partial(_shapley, game=game, method=method)
        for game in get_args(Game)
        for method in get_args(Method)
    },
    "leave_one_out": _leave_one_out,
    "aggregate_cosine": _aggregate_cosine,
    "class_cosine": _class_cosine,
    "krum": _krum,
}
# Figures that come from the same work. Those of `tune` depend on all others, and so are last.
JOINT: dict[Callable[[Inspection], Any], tuple[str, ...]] = {
    trials: Trials._fields,
    tune: Tuned._fields,
}


def measure(inspection: Inspection) -> Figures:
    found = inspection.measured
    # A wild update may overflow; `to_fixed` gives that a defined value.
    with np.errstate(all="ignore"):
        for name in filter(MEASURES.__contains__, inspection.figures):
            inspection.runner.seed(inspection.seed(name))
            found[name] = tuple(map(to_fixed, MEASURES[name](inspection)))
        for work, names in JOINT.items():
            if any(name in inspection.figures for name in names):
                inspection.runner.seed(inspection.seed(names[0]))
                for name, values in zip(names, work(inspection), strict=True):
                    found[name] = tuple(map(to_fixed, values))
    return {name: found[name] for name in inspection.figures}
