"""DP-SGD: the mechanism from outside, and what is refused."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from opacus.accountants import RDPAccountant
from scipy.stats import binomtest

from fedquorum.config.loading import build_config
from fedquorum.errors import InputError
from fedquorum.learning import models, private_training
from fedquorum.learning.local_training import unpaced
from fedquorum.learning.samples import Samples
from fedquorum.learning.task import load_task
from fedquorum.protocol.round import submission
from fedquorum.protocol.updates import Update, decode_update
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment
from fedquorum.scoring.fixed import ONE
from fedquorum.sim.attacks import keyless_genesis
from fedquorum.sim.learners import Learners

MODEL = (
    "import torch\nfrom torch import nn\ndef model():\n    return nn.Sequential(nn.Flatten(), {})\n"
)


def first_round(settings, shard=None):
    config = build_config({"nodes": 1, "rounds": 1}, settings)
    task = load_task(config)
    task = replace(task, shards={0: shard(task.shard(0))}) if shard else task
    genesis, blobs = keyless_genesis(config, task)
    assignment = Assignment(genesis.start, Weights.from_blob(blobs[genesis.start.model]), None)
    return genesis, Learners(config, task, genesis, None).by_device[0], assignment


def change_of(learner, assignment):
    return learner.train(assignment, unpaced).update.parameters - assignment.model.parameters


def task_file(tmp_path, layers="nn.Linear(64, 10)", more=""):
    (tmp_path / "task.py").write_text(MODEL.format(layers) + more)
    return {"task": str(tmp_path / "task.py")}


def test_no_seed_decides_the_noise_or_the_records():
    _, learner, assignment = first_round({"privacy.epsilon": 3})
    changes = []
    for _ in range(2):
        torch.manual_seed(0)
        changes.append(change_of(learner, assignment))
    assert abs(np.corrcoef(changes)[0, 1]) < 0.5


def test_the_generators_whole_state_comes_from_the_system(monkeypatch):
    def draw(last):
        monkeypatch.setattr(
            private_training.os, "urandom", lambda n: bytes(range(1, 5)) * (n // 4 - 1) + last
        )
        return torch.rand(2000, generator=private_training.system_generator())

    assert torch.equal(draw(b"aaaa"), draw(b"aaaa"))
    assert not torch.equal(draw(b"aaaa"), draw(b"aaab"))


@pytest.mark.parametrize("model", ["mlp", "cnn", "own"])
def test_one_record_moves_a_step_by_the_clipping_norm_and_the_noise_is_as_declared(
    tmp_path, monkeypatch, model
):
    chosen = task_file(tmp_path) if model == "own" else {"model.name": model}
    settings = {
        "privacy.epsilon": 3,
        "privacy.batch_size": 1000,
        "training.steps": 1,
        "privacy.clip_norm": 0.01,
    }
    torch.manual_seed(0)
    inputs, labels = torch.randn(41, 1, 8, 8), torch.arange(41) % 10
    inputs[40] *= 1000

    def total(count, noise_seed):
        genesis, learner, assignment = first_round(
            settings | chosen, lambda _: Samples.of(inputs[:count], labels[:count])
        )
        monkeypatch.setattr(
            private_training, "system_generator", lambda: torch.Generator().manual_seed(noise_seed)
        )
        monkeypatch.setattr(private_training.Plan, "gain", lambda *_: 100.0)
        step = change_of(learner, assignment) / genesis.training.learning_rate / 100
        return count * step / 0.01, learner.spending(assignment)

    (without, spending), (added, _), (again, _) = total(40, 0), total(41, 0), total(40, 1)
    assert np.linalg.norm(added - without) == pytest.approx(1, abs=0.01)
    assert np.std(again - without) / 2**0.5 == pytest.approx(spending.noise / ONE, rel=0.1)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_clipping_a_batch_of_images_is_clipping_each_image(monkeypatch, order):
    torch.manual_seed(0)
    images = torch.randn(12, 3, 8, 8).contiguous(memory_format=order)
    by_batch, compared = private_training.PrivateTraining._by_batch, []

    def both(job, lot):
        compared.extend(zip(job._by_record(lot), sums := by_batch(job, lot), strict=True))
        for right, found in compared:
            torch.testing.assert_close(found, right, rtol=1e-3, atol=1e-5)
        return sums

    monkeypatch.setattr(private_training.PrivateTraining, "_by_batch", both)
    monkeypatch.setattr(models, "_as_images", lambda *_: ([], (3, 8, 8)))
    settings = {"model.name": "cnn", "privacy.epsilon": 3, "training.steps": 1}
    settings["privacy.batch_size"] = 12
    change_of(*first_round(settings, lambda _: Samples.of(images, torch.arange(12) % 10))[1:])
    assert compared


def test_the_declared_steps_spend_the_budget_by_the_accountant():
    _, learner, assignment = first_round({"privacy.epsilon": 2, "rounds": 5})
    spending, accountant = learner.spending(replace(assignment, trainings=4)), RDPAccountant()
    accountant.history = [(spending.noise / ONE, spending.rate / ONE, spending.steps)]
    assert 1.95 < accountant.get_epsilon(1e-5) <= 2


def shown_epsilon(settings):
    """Plant half of some random records, and guess which from the update alone.

    If the guesses are right with a chance p, epsilon is at least ln(p / (1 - p)) (Steinke, Nasr
    and Jagielski, 2023). This takes the p that they exceed with 99.9% confidence.
    """
    random = torch.Generator().manual_seed(0)
    records, labels = 4 * torch.randn(1000, 1, 8, 8, generator=random), torch.arange(1000) % 10
    planted = torch.rand(1000, generator=random) < 0.5

    def with_planted(shard):
        inputs, targets = shard.batch(torch.arange(200))
        return Samples.of(
            torch.cat([inputs, records[planted]]), torch.cat([targets, labels[planted]])
        )

    genesis, learner, assignment = first_round({"training.epochs": 20} | settings, with_planted)
    _, blob = submission(genesis, assignment, learner.train(assignment, unpaced))
    seen = Update(assignment.model, decode_update(genesis, blob), genesis.constants).weights()

    def losses(weights):
        learner.runner.load(weights)
        return torch.nn.functional.cross_entropy(
            learner.runner.forward(records), labels, reduction="none"
        )

    order = (losses(seen) - losses(assignment.model)).argsort()
    right = int(planted[order[:50]].sum() + (~planted[order[-200:]]).sum())
    chance = binomtest(right, 250, alternative="greater").proportion_ci(0.999).low
    print(f"{right} of 250 guesses, epsilon at least {np.log(chance / (1 - chance)):.2f}")
    return np.log(chance / (1 - chance))


def test_a_membership_test_succeeds_only_without_a_budget():
    assert shown_epsilon({}) > 2
    assert shown_epsilon({"privacy.epsilon": 1}) < 1


def test_neither_a_loss_nor_a_buffer_leaves(tmp_path):
    counting = (
        "class Counting(nn.Linear):\n"
        "    def __init__(self):\n"
        "        super().__init__(64, 10)\n"
        "        self.register_buffer('total', torch.zeros(64))\n"
        "    def forward(self, x):\n"
        "        self.total += x.sum(0) * self.training\n"
        "        return super().forward(x)\n"
        "def optimizer(parameters):\n"
        "    return torch.optim.RMSprop(parameters)\n"
    )
    settings = task_file(tmp_path, "Counting()", counting) | {
        "privacy.epsilon": 3,
        "data.samples": 50,
    }
    _, learner, assignment = first_round(settings)
    trained = learner.train(assignment, unpaced)
    assert (trained.loss, trained.logged, trained.update.statistics.any()) == (0, {}, False)
    assert (trained.update.parameters != assignment.model.parameters).all()


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"model.name": "resnet20"}, "Use GroupNorm"),
        ({"strategy": "pfedme"}, "takes steps of its own"),
        ({"strategy": "graded-shapley"}, "publishes a summary"),
        ({"strategy": "tv-fedavg"}, "Set rules.loss to measured"),
        (None, r"step\(\) is not clipped"),
    ],
)
def test_what_dp_sgd_cannot_cover_is_refused_with_the_remedy(tmp_path, settings, remedy):
    own = task_file(tmp_path, more="def step(model, optimizer, inputs, targets):\n    return 0.0\n")
    with pytest.raises(InputError, match=remedy):
        first_round((settings or own) | {"privacy.epsilon": 3})


def test_settings_of_a_budget_need_an_epsilon():
    with pytest.raises(InputError, match="do nothing until epsilon is set"):
        build_config({"privacy": {"delta": 1e-6}})


@pytest.mark.long
def test_loading_opacus_leaves_the_users_logging_alone():
    code = "import logging, fedquorum.learning.private_training; assert not logging.root.handlers"
    subprocess.run([sys.executable, "-c", code], check=True)
