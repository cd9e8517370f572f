"""Grades of how close each device's data is to everyone's, by federated Wasserstein distances.

A device's distribution P is compared with the barycentre Q of all, through an interpolating measure
g. The device takes a point on the geodesic from P to g, the other side refits Q to all the g and
takes a point between Q and g, and g moves to between those two points. At convergence g lies on the
geodesic from P to Q, so that

    W(Q, P) = W(Q, g) + W(g, P)        grade = 1 / (1 + W(Q, P))

An interpolating measure can be inverted, so it hides nothing. What protects the samples is that P
is a coarse summary to begin with: one point for each class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedquorum.scoring.fixed import apportion, to_fixed
from fedquorum.scoring.shapley import Floats

# Every measure is this many points of equal mass. Optimal plans then pair points one to one, so
# that exact geodesics need no more points.
ATOMS = 100
# Each side takes its point this far from g towards its own measure. At half way, g can come to
# rest beside the geodesic, and distances come out several percent too long.
REACH = 0.95
# Each one about halves the error.
ITERATIONS = 14
START_SPREAD = 1e-3


@dataclass(frozen=True)
class Summary:
    """A weighted cloud of points: a row for each class that a device has enough samples of."""

    shares: Floats
    """Each class's share of the samples. Rows with a share of zero are ignored."""
    means: Floats
    """Each class's mean, in a low-dimensional projection that all devices use."""


def grades(summaries: Sequence[Summary]) -> list[int]:
    """Each summary's grade out of ONE. One without any class gets zero."""
    present = {device: each for device, each in enumerate(summaries) if each.shares.any()}
    result = [0] * len(summaries)
    if present:
        distances, _ = federated_distances(list(map(atoms, present.values())))
        for device, distance in zip(present, distances, strict=True):
            result[device] = to_fixed(1 / (1 + distance))
    return result


def atoms(summary: Summary) -> Floats:
    """The summary as ATOMS points of equal mass."""
    counts = apportion([to_fixed(share) for share in summary.shares], ATOMS)
    return np.repeat(summary.means.astype(np.float64), counts, axis=0)


def federated_distances(measures: Sequence[Floats]) -> tuple[list[float], Floats]:
    """Each measure's 2-Wasserstein distance to the barycentre of all, and that barycentre."""
    # From distinct points, the first pairing follows the geometry and not the order of the rows.
    barycentre = START_SPREAD * np.random.default_rng(0).normal(size=measures[0].shape)
    interpolants = [barycentre] * len(measures)
    for _ in range(ITERATIONS):
        interpolants = [_paired(barycentre, interpolant) for interpolant in interpolants]
        barycentre = np.mean(interpolants, axis=0)
        for device, (own, interpolant) in enumerate(zip(measures, interpolants, strict=True)):
            near_own = _between(interpolant, own, REACH)
            near_barycentre = interpolant + REACH * (barycentre - interpolant)
            interpolants[device] = _between(near_barycentre, near_own, 0.5)
    distances = [
        _distance(barycentre, interpolant) + _distance(interpolant, own)
        for own, interpolant in zip(measures, interpolants, strict=True)
    ]
    return distances, barycentre


def _paired(source: Floats, target: Floats) -> Floats:
    """The target's points, each in the place of the source's point that is moved to it."""
    import ot

    masses = np.ones(ATOMS)
    # Squared distances but for terms of one point alone, which change no plan.
    costs = -source @ target.T
    plan = ot.emd(masses, masses, costs - costs.min(), center_dual=False, check_marginals=False)
    paired: Floats = target[plan.argmax(axis=1)]
    return paired


def _between(source: Floats, target: Floats, way: float) -> Floats:
    return source + way * (_paired(source, target) - source)


def _distance(source: Floats, target: Floats) -> float:
    return float(np.linalg.norm(_paired(source, target) - source) / ATOMS**0.5)
