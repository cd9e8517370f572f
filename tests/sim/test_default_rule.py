"""What the default strategy promises members, in whole runs."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from fedquorum.errors import InputError
from fedquorum.protocol.reasons import Reason
from fedquorum.scoring.fixed import ONE
from fedquorum.sim.compare.grid import grid
from fedquorum.sim.compare.result import play_cell
from tests.support.rounds import Federation, updates_in

# The digits, large enough for a mark to hide in.
IMAGES = """
import torch
from sklearn.datasets import load_digits
from torch import nn

def model():
    return nn.Sequential(nn.Flatten(), nn.Linear(400, 32), nn.ReLU(), nn.Linear(32, 10))

def data():
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    large = nn.functional.interpolate(images, size=16, mode="bilinear")
    return nn.functional.pad(large, (2, 2, 2, 2)), torch.tensor(digits.target)
"""

DIGITS = """
import torch
from sklearn.datasets import load_digits
from torch import nn

def model():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, {width}))

def data():
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    return images.float() / 16, {targets}
"""
REVERSED = {"kind": "scale", "strength": -1}

# Texts in which each token mostly follows from the one before.
TEXTS = """
import torch
from torch import nn

def model():
    return nn.Sequential(nn.Embedding(60, 32), nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 60))

def data():
    random = torch.Generator().manual_seed(0)
    steps = torch.randint(1, 4, (1000, 17), generator=random)
    texts = (steps.cumsum(1) + torch.randint(60, (1000, 1), generator=random)) % 60
    return texts[:, :-1], texts[:, 1:]
"""


def table(rounds, field):
    return np.array([[getattr(each, field) for each in r.settlement.outcomes] for r in rounds])


def contributions(settings):
    weights = table(Federation.of(settings).rounds(), "weight")
    return weights.sum(axis=0) / weights.sum()


@pytest.mark.parametrize("seed", range(2))
def test_alike_devices_get_alike_shares_and_positive_values(seed):
    rounds = Federation.of({"seed": seed, "rounds": 20, "training.steps": 25}).rounds()
    for each in rounds:
        shares = each.following.state.compute_shares
        assert max(shares) < 1.5 * min(shares)
    assert (table(rounds, "shapley").sum(axis=0) > 0).all()
    assert not table(rounds, "reason").any()


def test_the_values_add_up_to_the_fall_of_the_validation_loss():
    members = Federation.of({"rounds": 1, "training.steps": 5})
    (played,) = members.rounds()
    loss = members.learner(0).validation_loss
    fall = loss(members.start) - loss(played.following.model)
    assert table([played], "shapley").sum() / ONE == pytest.approx(fall, rel=0.05)


def test_the_model_repeats_the_attested_part_of_this_change_and_the_last():
    members = Federation.of({"rounds": 2, "training.steps": 5, "rules.compression": "none"})
    first, second = members.rounds()
    start, middle = members.start.parameters, first.following.model.parameters
    momentum = second.following.state.momentum / ONE
    assert momentum == 0.9
    changes = [each.parameters - middle for each in updates_in(second)]
    moved = middle + table([second], "weight")[0] / ONE @ changes
    expected = moved + momentum * (moved - start)
    np.testing.assert_allclose(second.following.model.parameters, expected, atol=1e-6)


def test_noisy_labels_cost_merit_but_leave_nobody_out():
    rounds = Federation.of({"data.label_noise": 0.6, "training.steps": 30}).rounds()
    weights = table(rounds, "weight")[-1]
    assert weights[0] > 1.5 * weights[3] > 0
    assert not table(rounds, "reason").any()


@pytest.mark.parametrize(
    ("targets", "width", "attack"),
    [
        ("labels", 10, {"kind": "flip-labels"}),
        ("labels % 2", 2, {"kind": "flip-labels"}),
        ("torch.stack([labels % 2, labels // 5], 1).float()", 2, REVERSED),
        ("(labels[:, None] - 4.5) / 3", 1, REVERSED),
    ],
    ids=["ten classes", "two classes", "multi-label", "regression"],
)
def test_working_against_the_targets_costs_merit_however_short_the_steps(
    tmp_path, targets, width, attack
):
    (task := tmp_path / "task.py").write_text(DIGITS.format(targets=targets, width=width))
    training = {"optimizer": "adam", "learning_rate": 1e-4, "steps": 5}
    attacks = [{**attack, "devices": [0]}]
    settings = {"task": task, "rounds": 8, "training": training, "attacks": attacks}
    attacker, *honest = table(Federation.of(settings).rounds(), "weight")[-1]
    assert attacker < 0.7 * min(honest) and max(honest) < 1.02 * min(honest)


def test_hard_samples_cost_no_merit_once_the_model_fits(tmp_path):
    file = tmp_path / "tumours.csv"
    np.savetxt(file, np.column_stack(load_breast_cancer(return_X_y=True)), "%g", ",")
    data = {"name": "csv", "path": file, "target": -1}
    assert contributions({"rounds": 20, "seed": 2, "data": data}).min() > 0.2


def test_inflating_a_count_gains_under_a_quarter():
    lie = {"kind": "lie-samples", "devices": [0]}
    shares = contributions({"nodes": 5, "rounds": 3, "training.steps": 20, "attacks": [lie]})
    assert 1 < shares[0] / 0.2 < 1.25


def test_splitting_ones_data_gains_under_a_quarter():
    members = Federation.of({"nodes": 6, "rounds": 3, "training.steps": 20})
    halves = [{"kind": "lie-samples", "strength": 0.5, "devices": [0, 1]}]
    split = Federation.of({"nodes": 6, "rounds": 3, "training.steps": 20, "attacks": halves})
    shards = dict(members.task.shards)
    for device in (0, 1):
        shards[device] = members.task.shard(0).subset(
            np.arange(device, len(members.task.shard(0)), 2)
        )
    weights = table(replace(split, task=replace(split.task, shards=shards)).rounds(), "weight")
    assert 1 < weights[:, :2].sum() / weights.sum() / 0.2 < 1.25


@pytest.mark.parametrize(
    ("attack", "reason"),
    [
        ({"kind": "flip-labels"}, Reason.WRONG_LABELS),
        ({"kind": "scale"}, Reason.LONG_AND_HARMFUL),
        ({"kind": "copy"}, Reason.COPIED),
    ],
)
def test_each_refusal_has_its_reason_and_ends_with_the_attack(attack, reason):
    attacks = [{**attack, "devices": [0], "stop": 1}]
    rounds = Federation.of({"rounds": 2, "attacks": attacks}).rounds()
    assert table(rounds, "reason").tolist() == [[each, 0, 0, 0] for each in (reason, 0)]
    assert 0 < table(rounds, "weight")[1, 0] < 0.2 * ONE


@pytest.mark.parametrize("scenario", ["backdoor", "backdoor-blended", "backdoor-bounded"])
def test_a_backdoor_that_passes_fedavg_is_left_out(tmp_path, scenario):
    (tmp_path / "task.py").write_text(IMAGES)
    settings = {
        "task": tmp_path / "task.py",
        "nodes": 7,
        "rounds": 6,
        "training.learning_rate": 0.2,
    }
    cells = grid(Federation.of(settings).config, ["quorum", "fedavg"], [scenario], [0], 6)
    ours, plain = map(play_cell, cells)
    assert ours.figures["trigger_success"] < 0.1 < 0.5 < plain.figures["trigger_success"]
    assert ours.figures["honest_left_out"] == 0
    assert [each.contribution == 0 for each in ours.devices] == [True] * 2 + [False] * 5


def test_a_few_texts_tell_honest_updates_from_noise(tmp_path):
    (task := tmp_path / "task.py").write_text(TEXTS)
    training = {"learning_rate": 0.5, "steps": 10}
    attacks = [{"kind": "gaussian", "devices": [4], "strength": 0.01}]
    settings = {"task": task, "nodes": 5, "rounds": 2, "training": training, "attacks": attacks}
    reasons = table(Federation.of(settings).rounds(), "reason")
    assert reasons[-1].tolist() == [0, 0, 0, 0, Reason.COPIED]


def test_an_own_attack_poisons_batches_and_forges_changes(tmp_path):
    def sent(code):
        file = tmp_path / f"{len(code)}.py"
        file.write_text(code)
        attacks = [{"kind": "own", "file": str(file), "devices": [0]}]
        members = Federation.of({"rounds": 1, "training.steps": 10, "attacks": attacks})
        updates = updates_in(members.rounds()[0])
        return members, updates

    members, (first, *honest) = sent("def forge(own, honest): return honest.mean(axis=0)")
    mean = np.mean([each.parameters for each in honest], axis=0)
    np.testing.assert_allclose(first.parameters, mean, atol=3e-4)
    members, (first, *_) = sent("def poison(inputs, targets): return inputs, targets * 0")
    assert members.learner(0).evaluate(first)["recall"] == pytest.approx(0.1)
    for code, words in ("x = 1", "needs a function"), ("def forge(a, b): return [1]", "shape"):
        with pytest.raises(InputError, match=words):
            sent(code)


def test_an_own_weighting_can_read_the_values(tmp_path):
    file = tmp_path / "parts.py"
    file.write_text(
        "from fedquorum.protocol.parts.own import part\n"
        "@part('weighting')\n"
        "def valued(this): return [max(0, device.value) for device in this.devices]\n"
    )
    settings = {"parts.file": str(file), "parts.weighting": "valued", "rounds": 1}
    assert contributions(settings).min() > 0.15
