from dataclasses import replace

import numpy as np
import pytest
import torch

from fedquorum.sim.attacks import poisoned_shard
from tests.support.rounds import Federation


def attacked(kind, **more):
    attacks = [{"kind": kind, "devices": [0], **more}]
    return Federation.of({"training.steps": 3, "attacks": attacks})


@pytest.fixture(scope="module")
def honest():
    members = Federation.of({"training.steps": 3})
    updates = [members.train(device).update for device in range(4)]
    return updates, np.stack([update.parameters - members.start.parameters for update in updates])


def change_of(members, **given):
    return members.train(0, **given).update.parameters - members.start.parameters


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("scale", lambda changes: -4 * changes[0]),
        ("free-ride", lambda changes: 0 * changes[0]),
        ("inner-product", lambda changes: -2 * changes[1:].mean(axis=0)),
        ("little-is-enough", lambda changes: changes[1:].mean(axis=0) - changes[1:].std(axis=0)),
    ],
)
def test_forged_updates(honest, kind, expected):
    updates, changes = honest
    forged = change_of(attacked(kind), overheard=dict(enumerate(updates[1:], 1)))
    np.testing.assert_allclose(forged, expected(changes), atol=1e-6)


def test_copies_and_replays_carry_noise_of_the_set_length(honest):
    updates, changes = honest
    members = attacked("replay")
    before = replace(members.start, parameters=members.start.parameters - changes[1])
    for forged, strength in (
        (change_of(members, previous=before), 0.3),
        (change_of(attacked("copy"), overheard={1: updates[1]}), 0.01),
    ):
        noise = np.linalg.norm(forged - changes[1]) / np.linalg.norm(changes[1])
        assert noise == pytest.approx(strength, rel=0.05)
    assert change_of(attacked("gaussian")).std() == pytest.approx(0.1, rel=0.05)


def test_wrong_labels_and_the_validation_set():
    def labels(kind):
        members = attacked(kind)
        poisoned = poisoned_shard(members.config.attacks, members.task, 0, seed=0)
        return members.task, members.task.shard(0).targets, poisoned.targets

    task, true, flipped = labels("flip-labels")
    assert torch.equal(flipped, 9 - true)
    assert torch.equal(labels("flip-class")[2], true.where(true != 0, 1))
    shuffled = labels("shuffle-labels")[2]
    assert (shuffled != true).all()
    assert len(set(zip(true.tolist(), shuffled.tolist(), strict=True))) == 10
    assert torch.equal(labels("train-on-validation")[2], task.validation(0).targets)


def test_lies_about_the_loss_and_the_sample_count():
    assert attacked("lie-loss").train(0).loss == 0
    members = attacked("lie-samples")
    assert members.genesis.members[0].samples == 100 * len(members.task.shard(0))


def test_an_attack_keeps_to_its_rounds():
    (attack,) = attacked("free-ride", start=3, stop=7, every=2).config.attacks
    assert [number for number in range(1, 12) if attack.is_active(number)] == [3, 5, 7]
