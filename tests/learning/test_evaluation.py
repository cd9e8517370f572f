"""Figures that are added up batch by batch, against scikit-learn's on all the outputs at once."""

import pytest
import torch
from sklearn import metrics as sk
from torch.nn.functional import cross_entropy

from fedquorum.learning.evaluation import figures_of
from fedquorum.learning.kind import IGNORED, Kind, plain_kind
from fedquorum.learning.losses import usual_loss
from fedquorum.learning.runner import Answer


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def figures(kind, outputs, targets):
    parts = zip(outputs.split(7), targets.split(7), strict=True)
    answers = (Answer(each, labels, len(each)) for each, labels in parts)
    return figures_of(answers, kind, usual_loss(kind, False))


def choices(labels, predicted):
    shares = sk.precision_recall_fscore_support(labels, predicted, average="macro", zero_division=0)
    accuracy = sk.accuracy_score(labels.flatten(), predicted.flatten())
    return {"accuracy": accuracy, **dict(zip(("precision", "recall", "f1"), shares, strict=False))}


def test_many_classes():
    outputs, labels = torch.randn(60, 10), torch.arange(60) % 8
    expected = choices(labels, outputs.argmax(1)) | {"loss": cross_entropy(outputs, labels).item()}
    assert figures(plain_kind(10, True), outputs, labels) == pytest.approx(expected)


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("probabilities", [False, True])
def test_two_classes(width, probabilities):
    labels = torch.arange(60) % 3 // 2
    logits = torch.randn(60) + labels
    both = torch.stack([-logits / 2, logits / 2], dim=1)
    outputs = (both.softmax(1) if probabilities else both)[:, 2 - width :]
    outputs = outputs if probabilities or width == 2 else logits
    expected = choices(labels, logits > 0) | {
        "loss": sk.log_loss(labels, logits.sigmoid()),
        "auc": sk.roc_auc_score(labels, logits),
    }
    kind = Kind("classification", width, width - 1 or None, probabilities)
    assert figures(kind, outputs, labels) == pytest.approx(expected, rel=1e-5)
    assert "auc" not in figures(kind, outputs, 0 * labels)


def test_several_labels():
    labels = (torch.rand(60, 4) < 0.3).float()
    logits = torch.randn(60, 4) + labels
    found = figures(Kind("multi-label", 4), logits, labels)
    assert found.pop("loss") == pytest.approx(sk.log_loss(labels.ravel(), logits.ravel().sigmoid()))
    # Two logits here share a bin, and count as a tie.
    assert found.pop("auc") == pytest.approx(sk.roc_auc_score(labels, logits), abs=2e-4)
    assert found == pytest.approx(choices(labels, logits > 0))


@pytest.mark.parametrize(("classes", "average"), [(2, "binary"), (4, "macro")])
def test_pixels_that_are_ignored_do_not_count(classes, average):
    outputs, labels = torch.randn(20, classes, 5, 6), torch.randint(classes, (20, 5, 6))
    labels[:7], labels[9, 2:] = IGNORED, IGNORED
    pair = labels[labels >= 0], outputs.argmax(1)[labels >= 0]
    expected = choices(*pair) | {
        "loss": cross_entropy(outputs, labels).item(),
        "iou": sk.jaccard_score(*pair, average=average),
    }
    found = figures(Kind("classification", classes, 1, False, 2, IGNORED), outputs, labels)
    assert ("auc" in found) == (classes == 2)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_next_tokens():
    outputs, tokens = torch.randn(20, 6, 3), torch.randint(3, (20, 6))
    tokens[3:9, 4:] = IGNORED
    loss, following = cross_entropy(outputs[:, :-1].mT, tokens[:, 1:]), tokens[:, 1:]
    right = (outputs[:, :-1].argmax(2) == following)[following >= 0].float().mean()
    found = figures(Kind("next-token", 3, 2, False, 1, IGNORED, shifted=True), outputs, tokens)
    expected = {"loss": loss.item(), "accuracy": right.item(), "perplexity": loss.exp().item()}
    assert found == pytest.approx(expected)


def test_regression_far_from_zero():
    targets = 1e9 + torch.randn(60, 2, dtype=torch.float64) * torch.tensor([1, 3])
    outputs = targets + torch.randn(60, 2)
    assert figures(plain_kind(2, False), outputs, targets) == pytest.approx(
        {
            "loss": sk.mean_squared_error(targets, outputs),
            "r2": sk.r2_score(targets, outputs, multioutput="variance_weighted"),
        }
    )
