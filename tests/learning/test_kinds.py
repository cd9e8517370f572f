"""Each kind of task is told rightly, and is learnt under the default strategy and every trainer."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from fedquorum.errors import InputError
from fedquorum.learning.learner import TorchLearner
from fedquorum.learning.local_training import unpaced
from fedquorum.learning.trainers import TRAINERS
from fedquorum.protocol.strategy import load_strategy
from fedquorum.protocol.work import Assignment
from tests.support.rounds import Federation

HEAD = """
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

class Net(nn.Module):
    def __init__(self, layer, finish):
        super().__init__()
        self.layer, self.finish = layer, finish
    def forward(self, x):
        return self.finish(self.layer(x))

class Two(nn.Linear):
    def forward(self, a, b, labels=None):
        logits = super().forward(torch.cat([a, b], 1))
        return logits if labels is None else {"loss": F.cross_entropy(logits, labels), "z": logits}

class Causal(nn.Embedding):
    def forward(self, input_ids, labels):
        logits = super().forward(input_ids)
        return {"loss": F.cross_entropy(logits[:, :-1].mT, labels[:, 1:]), "logits": logits}

class Auxiliary(nn.Linear):
    def forward(self, x):
        return (super().forward(x), x) if self.training else super().forward(x)

def _padded(rows):
    pad = lambda each, value: nn.utils.rnn.pad_sequence(each, True, value)
    return pad([row for row in rows], 0), pad([row % 3 for row in rows], -100)

x, tokens, images = torch.randn(160, 4), torch.randint(1, 9, (160, 5)), torch.randn(160, 3, 4, 5)
yes, which, text = x[:, 0] > 0, x[:, :3].argmax(1), (tokens[:, :1] + torch.arange(5)) % 9
"""
ONE, THREE, PIXELS = "nn.Linear(4, 1)", "nn.Linear(4, 3)", "nn.Conv2d(3, {}, 1)"
LOGITS = "F.binary_cross_entropy_with_logits(o, t.float())"
CHOICES = {"loss", "accuracy", "precision", "recall", "f1"}
BINARY, TOKENS, VALUES = {*CHOICES, "auc"}, {"loss", "accuracy", "perplexity"}, {"loss", "r2"}
UNCLEAR = "only a loss (if the outputs answer the targets, say how with data.kind)"

# The model, the data and the loss; and the kind in words, and its figures.
TASKS = {
    "logit": (ONE, "x, yes", None, "2 classes", BINARY),
    "real labels": (ONE, "x, yes[:, None].float()", LOGITS, "2 classes", BINARY),
    "sigmoid": (
        f"Net({ONE}, torch.sigmoid)",
        "x, yes",
        None,
        "2 classes, from probabilities",
        BINARY,
    ),
    "sigmoid in the loss": (
        ONE,
        "x, yes.float()",
        "F.binary_cross_entropy(o[:, 0].sigmoid(), t)",
        "2 classes",
        BINARY,
    ),
    "hinge": (
        ONE,
        "x, yes.float()",
        "(1 - o[:, 0] * (2 * t - 1)).relu().mean()",
        "2 classes",
        BINARY,
    ),
    "softmax": (
        f"Net({THREE}, nn.Softmax(1))",
        "x, which",
        None,
        "3 classes, from probabilities",
        CHOICES,
    ),
    "logarithms": (
        f"Net({THREE}, nn.LogSoftmax(1))",
        "x, which.float()",
        "F.nll_loss(o, t.long())",
        "3 classes",
        CHOICES,
    ),
    "one-hot": (
        THREE,
        "x, F.one_hot(which).float()",
        "F.cross_entropy(o, t)",
        "3 classes",
        CHOICES,
    ),
    "labels": (THREE, "x, x[:, :3] > 0", LOGITS, "3 labels that may hold together", BINARY),
    "auxiliary head": ("Auxiliary(4, 3)", "x, which", None, "3 classes", CHOICES),
    "tuples": ("Two(4, 3)", "x[:, :1], x[:, 1:], which", None, "3 classes", CHOICES),
    "dicts": (
        "Two(4, 3)",
        "{'b': x[:, 1:], 'a': x[:, :1], 'labels': which}",
        None,
        "3 classes",
        CHOICES,
    ),
    "dict rows": (
        THREE,
        "[{'file': 'a.png', 'image': a, 'label': int(b)} for a, b in zip(x, which)]",
        None,
        "3 classes",
        CHOICES,
    ),
    "second head": (
        f"Net({THREE}, lambda z: {{'other': -z, 'main': z}})",
        "x, {'weight': torch.ones(160), 'class': which}",
        "F.cross_entropy(o['main'], t['class'])",
        "3 classes",
        CHOICES,
    ),
    "sparse": (
        "nn.EmbeddingBag(9, 3, sparse=True)",
        "tokens[:, :1], tokens[:, 0] % 3",
        None,
        "3 classes",
        CHOICES,
    ),
    "ragged": (
        "nn.Embedding(9, 3)",
        "DataLoader([row[: 1 + n % 5] for n, row in enumerate(tokens)], 32, collate_fn=_padded)",
        None,
        "3 classes for each position",
        CHOICES,
    ),
    "padding by index": (
        "nn.Embedding(9, 5)",
        "tokens, tokens % 5",
        "F.cross_entropy(o[t != 0], t[t != 0])",
        "5 classes for each position, ignoring the label 0",
        CHOICES,
    ),
    "pixels": (
        PIXELS.format(3),
        "list(zip(images, images.argmax(1).masked_fill(images[:, 0] > 1, 255)))",
        "F.cross_entropy(o, t, ignore_index=255)",
        "3 classes for each pixel, ignoring the label 255",
        {*CHOICES, "iou"},
    ),
    "dice": (
        PIXELS.format(1),
        "images, (images[:, :1] > 0).float()",
        "1 - 2 * (o.sigmoid() * t).sum() / (o.sigmoid() + t).sum()",
        "2 classes for each pixel",
        {*BINARY, "iou"},
    ),
    "next token": (
        "nn.Embedding(9, 9)",
        "text[:, :-1], text[:, 1:]",
        None,
        "next-token prediction over 9 tokens",
        TOKENS,
    ),
    "shift in the model": (
        "Causal(9, 9)",
        "{'input_ids': text, 'labels': text}",
        None,
        "next-token prediction over 9 tokens",
        TOKENS,
    ),
    "counts": (
        ONE,
        "x, (2 * x[:, 0] + 9).long()",
        "(o[:, 0] - t).square().mean()",
        "regression",
        VALUES,
    ),
    "autoencoder": ("nn.Linear(4, 4)", "list(x)", "F.l1_loss(o, t)", "regression", VALUES),
    "log-rates": (ONE, "x, x[:, :1].exp()", "(o.exp() - t * o).mean()", UNCLEAR, {"loss"}),
    "embeddings": (
        THREE,
        "x, which",
        "(torch.cdist(o, o) * (t[:, None] == t)).mean()",
        UNCLEAR,
        {"loss"},
    ),
    "survival": (
        ONE,
        "x, (x[:, :1].exp(), yes[:, None])",
        "(o.exp() * t[0] - o * t[1]).mean()",
        UNCLEAR,
        {"loss"},
    ),
}


@pytest.fixture
def federation(tmp_path):
    def federation(name, more="", **settings):
        model, data, loss = TASKS[name][:3] if isinstance(name, str) else name
        code = f"def model(): return {model}\ndef data(): return {data}\n{more}\n"
        code += f"def loss(o, t): return {loss}\n" if loss else ""
        (tmp_path / "task.py").write_text(HEAD + code)
        training = {"steps": 10, "learning_rate": 0.2, "optimizer": "adam"}
        training |= settings.pop("training", {})
        given = {"task": tmp_path / "task.py", "nodes": 2, "rounds": 3, "training": training}
        return Federation.of(given | settings)

    return federation


def learner_with(members, trainer, device=0):
    strategy = replace(load_strategy(members.genesis, None), trainer=trainer)
    return TorchLearner(members.config, members.task, members.genesis, strategy, device, None)


def first_update(members, trainer):
    assignment = Assignment(members.genesis.start, members.start, None)
    return learner_with(members, trainer).train(assignment, unpaced).update


@pytest.mark.parametrize("name", TASKS)
def test_a_kind_is_told_and_learnt(federation, name):
    members, (words, names) = federation(name), TASKS[name][3:]
    assert members.task.kind_in_words == words
    before, after = members.learner(0).evaluate(members.start), members.rounds()[-1].metrics
    assert set(after) == names and after["loss"] < before["loss"]
    assert after.get("accuracy", 1) > 0.85


@pytest.mark.parametrize("name", ["sparse", "ragged", "dicts", "auxiliary head", "survival"])
@pytest.mark.parametrize("settings", [{}, {"weight_decay": 0.01, "clip_norm": 1, "momentum": 0.5}])
def test_every_trainer_lowers_the_loss(federation, name, settings):
    members = federation(name, training={"optimizer": "sgd", "learning_rate": 0.05, **settings})
    loss = members.learner(0).evaluate(members.start)["loss"]
    for trainer in TRAINERS:
        assert members.learner(0).evaluate(first_update(members, trainer))["loss"] < loss, trainer


@pytest.mark.parametrize("optimizer", ["SparseAdam", "SGD"])
def test_sparse_gradients_are_clipped_and_pulled_for_an_own_optimiser(federation, optimizer):
    own = f"def optimizer(parameters): return torch.optim.{optimizer}(parameters, 0.1)"
    members = federation("sparse", own, training={"proximal": 5, "clip_norm": 0.1})
    free, pulled = (
        np.linalg.norm(first_update(members, trainer).parameters - members.start.parameters)
        for trainer in ("sgd", "fedprox")
    )
    assert 0 < pulled < free / 2


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_scheduler_goes_on_from_round_to_round(federation, trainer):
    own = """def scheduler(optimizer, steps):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: float(n == 2 * steps - 1))"""
    members, moves = federation("logit", own), []
    for number in (1, 2, 3):
        state = structs.replace(members.genesis.start, round=number)
        trained = learner_with(members, trainer).train(
            Assignment(state, members.start, None), unpaced
        )
        moves.append(not np.array_equal(trained.update.parameters, members.start.parameters))
    assert moves == [False, True, False]


@pytest.mark.parametrize(
    ("task", "kind", "words"),
    [
        ((ONE, "x, yes.float()", None), None, "regression (the targets are all 0 or 1: for two"),
        ((ONE, "x, yes.float()", None), "classification", "2 classes"),
        ((ONE, "x, yes[:, None].float()", "nn.BCEWithLogitsLoss()(o, t)"), "classification", "2 c"),
        ((ONE, "x, yes.float()", "F.mse_loss(o[:, 0], t)"), "classification", "2 classes, from p"),
        ((THREE, "x, (x[:, :3] > 0).float()", None), "multi-label", "3 labels"),
        (TASKS["log-rates"][:3], "regression", "regression"),
        (TASKS["embeddings"][:3], "classification", "3 classes"),
        (TASKS["one-hot"][:3], "loss-only", "only a loss"),
        (TASKS["next token"][:3], "classification", "9 classes for each position"),
        (("nn.Embedding(9, 9)", "text, text", None), "next-token", "next-token"),
    ],
)
def test_the_setting_wins(federation, task, kind, words):
    members = federation(task, **({"data.kind": kind} if kind else {}))
    assert members.task.kind_in_words.startswith(words)
    assert members.task.kind.shifted == (kind == "next-token")
    assert not np.array_equal(first_update(members, "sgd").parameters, members.start.parameters)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("survival", {"strategy": "s-fedavg"}, "has only a loss"),
        ("ragged", {"strategy": "graded-shapley"}, "one tensor, of one shape"),
        ("ragged", {"data.label_noise": 0.5}, "label_noise needs"),
        ("embeddings", {"data.kind": "multi-label"}, r"returns shape \(3,\) for a target"),
        ("counts", {"attacks": [{"kind": "flip-labels", "devices": [0]}]}, "needs classes"),
    ],
)
def test_what_cannot_apply_is_refused_before_the_start(federation, name, settings, message):
    with pytest.raises(InputError, match=message):
        federation(name, **settings)


@pytest.mark.parametrize("name", ["ragged", "dicts", "labels", "one-hot", "real labels"])
def test_flipped_labels_raise_the_loss_and_the_accuracy_game_sees_it(federation, name):
    attacks = [{"kind": "shuffle-labels", "devices": [0]}]
    members = federation(name, attacks=attacks, strategy="leave-one-out", rounds=1)
    liar, honest = members.rounds()[0].settlement.outcomes
    assert liar.shapley < 0 < honest.shapley


def test_finite_weights_that_answer_nan_are_found(federation):
    members = federation(("nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3))", "x, which", None))
    negative = replace(members.start, statistics=-members.start.statistics)
    assert members.learner(0).answers_finitely(members.start)
    assert not members.learner(0).answers_finitely(negative)
    masked = federation(
        ("Net(nn.Linear(4, 3), lambda z: F.pad(z, (0, 1), value=-torch.inf))", "x, which", None)
    )
    assert masked.learner(0).answers_finitely(masked.start)


def test_collate_makes_the_batches_of_text(federation):
    own = """def collate(samples):
    words = [torch.tensor([ord(letter) % 9 for letter in text]) for text, _ in samples]
    return nn.utils.rnn.pad_sequence(words, True), torch.tensor([label for _, label in samples])"""
    data = "['a' * (1 + n % 7) if n % 2 else 'bc' for n in range(160)], [0, 1] * 80"
    members = federation(("nn.EmbeddingBag(9, 2, padding_idx=0)", data, None), own)
    assert members.rounds()[-1].metrics["accuracy"] == 1


def test_an_own_metric_sees_the_whole_test_set_beside_the_models_loss(federation):
    own = "def metric(o, t): return {'seen': len(o['z']), 'again': F.cross_entropy(o['z'], t)}"
    members = federation("dicts", own, training={"batch_size": 5})
    figures = members.learner(0).evaluate(members.start)
    assert (figures["seen"], figures["again"]) == (32, pytest.approx(figures["loss"]))


def test_a_mask_is_augmented_with_its_image(federation):
    flipping = """class Flipping(list):
    def __getitem__(self, index):
        image = images[index].flip(2) if torch.rand(()) < 0.5 else images[index]
        return image, image.argmax(0)"""
    members = federation((PIXELS.format(3), "Flipping(range(160))", None), flipping)
    assert members.rounds()[-1].metrics["accuracy"] > 0.9


def test_scaffold_is_the_papers_with_control_variates_that_travel(federation):
    rate, steps, rounds = 0.05, 10, 4
    members = federation(
        ("nn.Linear(1, 1, bias=False)", "x[:, :1], x[:, :1]", "(o - t).square().mean()"),
        "def data(device): return [([1.0 + device], [1.0 - 3 * device])] * 20",
        training={"optimizer": "sgd", "learning_rate": rate},
    )
    model, kept = members.start, [None, None]
    expected, controls = float(model.parameters[0]), np.zeros(2)
    for number in range(1, rounds + 1):
        state = structs.replace(members.genesis.start, round=number)
        trained = [
            learner_with(members, "scaffold", d).train(Assignment(state, model, kept[d]), unpaced)
            for d in range(2)
        ]
        kept = [each.kept for each in trained]
        model = replace(model, parameters=sum(each.update.parameters for each in trained) / 2)
        local, inputs, targets = np.full(2, expected), np.array([1, 2]), np.array([1, -2])
        for _ in range(steps):
            local -= rate * (2 * inputs * (local * inputs - targets) - controls + controls.mean())
        controls += (expected - local) / (steps * rate) - controls.mean()
        expected = local.mean()
        assert model.parameters[0] == pytest.approx(expected, abs=1e-5)
