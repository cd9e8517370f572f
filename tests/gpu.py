"""The commands with `training.device = "cuda"`. It needs a GPU: run it with `make test-gpu`.

Each command is a process of its own, since one that has opened CUDA cannot fork.
"""

import pytest

from fedquorum.node.events import Evaluated
from tests.support.commands import events_of, finish, model_hashes, started

CUDA = "--set=training.device=cuda"
RECURRENT = """
from torch import nn, optim

class Rows(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.head = nn.LSTM(8, 32, 2, batch_first=True, dropout=0.1), nn.Linear(32, 10)
    def forward(self, images):
        return self.head(self.rows(images.reshape(-1, 8, 8))[0].mean(1))

def model(): return Rows()
def optimizer(parameters): return optim.Adam(parameters, 0.02)
"""
WEIGHTED = """
import torch
from torch import nn

def model(): return nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 10))
loss = nn.CrossEntropyLoss(weight=torch.linspace(1, 2, 10))
"""


def fedquorum(*words):
    with started(*words) as process:
        finish(process)


def accuracy(path):
    return events_of(path, 0, Evaluated)[-1].metrics["accuracy"]


@pytest.mark.parametrize("model", ["mlp", "cnn", "resnet20", RECURRENT, WEIGHTED], ids=[*"abcde"])
def test_live_and_simulated_runs_learn_the_same_models(tmp_path, model):
    words = [CUDA, "--nodes=4", "--rounds=4", "--set=training.steps=30"]
    if "\n" in model:
        (tmp_path / "task.py").write_text(model)
        words.append(f"--set=task={tmp_path / 'task.py'}")
    else:
        words.append(f"--set=model.name={model}")
    live, simulated = tmp_path / "live", tmp_path / "simulated"
    fedquorum("run", *words, "--out", live)
    fedquorum("simulate", *words, "--out", simulated)
    assert model_hashes(live) == model_hashes(simulated) and accuracy(live) > 0.6
    fedquorum("audit", live)


def test_a_privacy_budget(tmp_path):
    fedquorum("run", CUDA, "--rounds=5", "--set=privacy.epsilon=8", "--out", tmp_path / "run")
    assert accuracy(tmp_path / "run") > 0.5
    fedquorum("audit", tmp_path / "run")


@pytest.mark.parametrize("workers", [1, 2])
def test_attacks_in_a_comparison(tmp_path, workers):
    words = ["--strategies=quorum,fedtsv,scaffold", "--scenarios=flipped,backdoor", "--rounds=2"]
    fedquorum("compare", CUDA, *words, "--seeds=0", f"--workers={workers}", "--out", tmp_path)
    assert (tmp_path / "table.csv").read_text().count("\n") == 1 + 3 * 2
