from dataclasses import replace

import numpy as np
import pytest
import torch

from fedquorum.learning.kind import plain_kind
from fedquorum.learning.measures.opposition import OUTPUTS_PER_PIECE, Outputs
from fedquorum.learning.measures.responses import Responses, commonest_classes
from fedquorum.learning.samples import Samples
from fedquorum.learning.state import write_weights
from fedquorum.learning.summary import DIMENSIONS, LEAST_SAMPLES, summarise
from fedquorum.scoring.fixed import ONE
from tests.support.rounds import Federation
from tests.support.tasks import everything


def figures_of(members, changes, arrival=None):
    start = members.start
    moved = (start.parameters + change.astype(np.float32) for change in changes)
    updates = {device: replace(start, parameters=each) for device, each in enumerate(moved)}
    sealed = members.sealed(updates, arrival)
    return {name: np.array(row) / ONE for name, row in members.learner(0).measure(sealed).items()}


def honest_changes(members):
    return [members.train(d).update.parameters - members.start.parameters for d in range(4)]


def along_one_axis(members, lengths):
    return [np.eye(1, len(members.start.parameters))[0] * length for length in lengths]


def test_loss_and_norm_are_measured_on_the_validation_set():
    members = Federation.of({"strategy": "gated"})
    figures = figures_of(members, changes := honest_changes(members))
    model, (inputs, targets) = members.task.build_model(), everything(members.task.validation(0))
    write_weights(model, members.genesis.layout, members.train(2).update)
    loss = torch.nn.functional.cross_entropy(model(inputs), targets)
    assert figures["loss"][2] == pytest.approx(loss.item(), rel=1e-5)
    np.testing.assert_allclose(figures["norm"], np.linalg.norm(changes, axis=1), rtol=1e-5)


def test_the_later_of_two_alike_updates_is_the_copy():
    members = Federation.of({})
    first, second, third, _ = honest_changes(members)
    noise = np.random.default_rng(0).normal(0, first.std() / 10, len(first))
    changes = [first, second, third, 0.9 * first + noise]
    assert list(figures_of(members, changes)["copy"]) == [0, 0, 0, 1]
    assert list(figures_of(members, [first, first], arrival=[1, 0])["copy"]) == [1, 0]
    assert list(figures_of(members, [first, second, noise, 0 * first])["copy"]) == [0, 0, 1, 1]


def test_krum_sums_the_squared_distances_to_the_nearest():
    members = Federation.of({"strategy": "multi-krum", "nodes": 5})
    figures = figures_of(members, along_one_axis(members, [0, 1, 2, 4, 9]))
    np.testing.assert_allclose(figures["krum"] ** 2, [5, 2, 5, 13, 74], rtol=1e-5)


def test_cgsv_takes_the_cosine_with_the_sum_of_unit_updates():
    members = Federation.of({"strategy": "cgsv"})
    units = [change / np.linalg.norm(change) for change in honest_changes(members)]
    expected = units @ sum(units) / np.linalg.norm(sum(units))
    figures = figures_of(members, [length * unit for length, unit in enumerate(units, 1)])
    np.testing.assert_allclose(figures["aggregate_cosine"], expected, rtol=1e-4)


def test_shapfed_compares_the_last_layers_rows():
    members = Federation.of({"strategy": "shapfed"})
    changes = honest_changes(members)
    rows = torch.tensor(members.start.parameters + changes)[:, -1290:-10].reshape(4, 10, 128)
    expected = (1 + torch.cosine_similarity(rows, rows.mean(dim=0), dim=2)).mean(dim=1) / 2
    np.testing.assert_allclose(figures_of(members, changes)["class_cosine"], expected, rtol=1e-5)


@pytest.mark.parametrize("classes", [3, 5000])
def test_responses_added_up_in_parts_are_those_of_the_whole(classes):
    random, kind = torch.Generator().manual_seed(0), plain_kind(classes, True)
    outputs, chosen = torch.randn(60, classes, generator=random), [0, 1, classes - 1]
    labels = torch.tensor(chosen).repeat(20)
    responses = Responses(kind, commonest_classes(kind, [labels]))
    for part in zip(outputs.split(7), labels.split(7), strict=True):
        responses.add(*part)
    centred = outputs[:, chosen] - outputs[:, chosen].mean(1, keepdim=True)
    standard = (centred - centred.mean(0)) / centred.std(0, correction=0)
    expected = (standard.view(20, 3, 3).sum(0) / 22).fill_diagonal_(0)
    torch.testing.assert_close(responses.wrong().float(), expected)


def test_only_a_sample_of_a_masks_positions_stays_in_memory():
    outputs, positions = Outputs(plain_kind(8, True)), 1 << 19
    outputs.add(torch.zeros(positions, 8), torch.zeros(positions, dtype=torch.int64))
    for kept in (*outputs._rows, *outputs._labels):
        assert kept.untyped_storage().nbytes() <= 4 * OUTPUTS_PER_PIECE


def test_a_grading_summary_holds_no_sample():
    inputs = torch.randn(100, 50, generator=torch.Generator().manual_seed(0))
    labels = (torch.arange(100) < LEAST_SAMPLES - 1).long()
    summary = summarise(Samples.of(inputs, labels), 2, seed=0)
    assert summary.means.shape == (2, DIMENSIONS)
    assert (list(summary.shares), summary.means[1].any()) == ([1, 0], False)
    # Every sample of the rare class changes, and every other one becomes its class's mean.
    others = torch.where(labels[:, None] == 1, 99.0, inputs[labels == 0].mean(dim=0))
    same = summarise(Samples.of(others, labels), 2, seed=0)
    np.testing.assert_allclose(same.means, summary.means, atol=1e-7)
    assert summary.means[0].any()
