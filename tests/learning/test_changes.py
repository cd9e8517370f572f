"""A round's changes give the same sums whether they are kept or expanded for each use."""

import numpy as np
import pytest

from fedquorum.learning.measures import changes
from fedquorum.protocol.compression import SLICE, Compressed
from fedquorum.protocol.constants import NEW_RUN
from fedquorum.protocol.updates import Update
from fedquorum.protocol.weights import Weights


@pytest.mark.parametrize("most_kept", [0, changes.MOST_KEPT_VALUES])
def test_sums_are_those_of_the_whole_matrix(monkeypatch, most_kept):
    monkeypatch.setattr(changes, "MOST_KEPT_VALUES", most_kept)
    monkeypatch.setattr(changes, "VALUES_AT_ONCE", SLICE)
    vectors = np.random.default_rng(0).normal(size=(5, 2 * SLICE + 77)).astype("f4")
    start, *ends = (Weights(each, np.zeros(0, "f4"), np.zeros(0, "i8")) for each in vectors[:4])
    sent = [ends[0], *(Compressed.between(start, end) for end in ends[1:])]
    updates = [Update(start, each, NEW_RUN) for each in sent]
    matrix = np.array([each.weights().parameters - start.parameters for each in updates], float)
    found, factors = changes.Changes(updates), np.array([0.5, -1, 2])
    assert found.products() == pytest.approx(matrix @ matrix.T, rel=1e-4)
    assert found.along(vectors[4]) == pytest.approx(matrix @ vectors[4], abs=0.01)
    assert np.allclose(found.combined(factors), factors @ matrix, atol=1e-4)
