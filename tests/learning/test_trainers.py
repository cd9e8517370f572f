"""Each trainer against its formula, written out with plain PyTorch on whole-shard batches."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from msgspec import structs
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from fedquorum.config.training import Training
from fedquorum.learning.batches import Schedule
from fedquorum.learning.optimizers import descent, torch_optimizer
from fedquorum.scoring.fixed import ONE
from tests.support.rounds import Federation
from tests.support.tasks import everything

RATE, STEPS = 0.05, 3


def federation(strategy, **training):
    training = {"batch_size": 10_000, "steps": STEPS, "learning_rate": RATE, **training}
    return Federation.of({"strategy": strategy, "model.hidden": 8, "training": training})


def start_and_gradient(members):
    model, (inputs, targets) = members.task.build_model(), everything(members.task.shard(0))

    def gradient(at):
        vector_to_parameters(at.clone(), model.parameters())
        loss = torch.nn.functional.cross_entropy(model(inputs), targets)
        return parameters_to_vector(torch.autograd.grad(loss, list(model.parameters())))

    return torch.tensor(members.start.parameters), gradient


def assert_gives(trained, expected):
    np.testing.assert_allclose(trained.update.parameters, expected, atol=2e-6)


@pytest.mark.parametrize(("strategy", "pull"), [("fedavg", 0), ("fedprox", 2.0)])
def test_sgd_and_fedprox(strategy, pull):
    members = federation(strategy, proximal=2.0)
    start, gradient = start_and_gradient(members)
    weights = start
    for _ in range(STEPS):
        weights = weights - RATE * (gradient(weights) + pull * (weights - start))
    assert_gives(members.train(0), weights)


@pytest.mark.parametrize("own_optimizer", [False, True])
def test_decay_clipping_and_the_schedule_go_on_over_rounds(own_optimizer):
    settings = {"clip_norm": 0.1, "warmup_steps": 5, "round_decay": 0.5}
    members = federation("fedavg", **settings, weight_decay=0 if own_optimizer else 0.3)
    if own_optimizer:
        sgd = partial(torch.optim.SGD, lr=RATE, weight_decay=0.3)
        members.task = replace(members.task, optimizer=sgd)
    weights, gradient = start_and_gradient(members)
    for warmth in (4 / 5, 1, 1):
        clipped = 0.1 * gradient(weights) / gradient(weights).norm()
        weights = weights - RATE * warmth * 0.5 * (clipped + 0.3 * weights)
    assert_gives(members.train(0, structs.replace(members.genesis.start, round=2)), weights)


def test_pfedme():
    members = federation("pfedme")
    local, gradient = start_and_gradient(members)
    personal = local
    for _ in range(STEPS):
        for _ in range(5):
            personal = personal - 0.09 * (gradient(personal) + 15 * (personal - local))
        local = local - RATE * 15 * (local - personal)
    assert_gives(trained := members.train(0), local)
    assert 0 < trained.metrics["personal_accuracy"] < 1


def test_per_fedavg():
    members = federation("per-fedavg", meta_rate=0.02)
    weights, gradient = start_and_gradient(members)
    for _ in range(STEPS):
        weights = weights - 0.02 * gradient(weights - RATE * gradient(weights))
    assert_gives(trained := members.train(0), weights)
    assert 0 < trained.metrics["personal_accuracy"] < 1


def test_shapfed_starts_from_a_mix_with_the_devices_own_model():
    members = federation("shapfed")
    start, gradient = start_and_gradient(members)
    own = members.train(0).kept
    state = structs.replace(members.genesis.start, memory={"contribution": (ONE // 4,) * 4})
    weights = start / 4 + 3 * torch.tensor(own.parameters) / 4
    for _ in range(STEPS):
        weights = weights - RATE * gradient(weights)
    assert_gives(members.train(0, state, kept=own), weights)


@pytest.mark.parametrize("training", [{"momentum": 0.9}, {"optimizer": "adam"}])
@pytest.mark.parametrize("decay", [0, 0.1])
def test_the_optimisers_functions_and_objects_agree(training, decay):
    training = Training(**training, weight_decay=decay)
    ours, theirs = (torch.nn.Parameter(torch.ones(5)) for _ in range(2))
    descend, optimizer = descent([ours], training), torch_optimizer([theirs], training)
    for gradient in torch.randn(20, 5, generator=torch.Generator().manual_seed(0)):
        descend([gradient], training.learning_rate)
        theirs.grad = gradient.clone()
        optimizer.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("samples", [0, 1, 31, 33, 100])
def test_a_pass_holds_every_sample_once_and_pacing_knows_the_total(samples):
    schedule = Schedule.of(samples, Training(epochs=1))
    assert sorted(int(i) for batch in schedule.batches(0) for i in batch) == list(range(samples))
    schedule = Schedule.of(samples, Training(steps=7))
    assert sum(map(len, schedule.batches(0))) == schedule.processed
