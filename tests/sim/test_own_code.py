"""Users' models and rules, through whole runs."""

import json
import runpy
from pathlib import Path

import pytest
import safetensors.torch
import torch

from fedquorum.cli.main import main
from tests.support import runs
from tests.support.commands import fedquorum, model_hashes

EXAMPLES = Path(__file__).parents[2] / "examples"

AWKWARD = """
import torch
from torch import nn

def model():
    frozen = nn.Linear(2, 16).requires_grad_(False)
    first, tied = nn.Linear(16, 16), nn.Linear(16, 16)
    tied.weight = first.weight
    layers = frozen, nn.BatchNorm1d(16), nn.ReLU(), first, nn.Dropout(0.1), nn.ReLU(), tied
    return nn.Sequential(*layers, nn.Linear(16, 2)).to(torch.{dtype})

def data(device):
    points = torch.randn((300, 200, 250, 1)[device], 2)
    return points, (points[:, 0] > points[:, 1]).long()
"""


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_an_awkward_model_learns_from_full_and_tiny_shards(tmp_path, dtype):
    (task := tmp_path / "task.py").write_text(AWKWARD.format(dtype=dtype))
    run = runs.simulate(tmp_path / "run", {"task": task, "nodes": 4, "model.hidden": 128})
    assert main(["export", str(run), "--to", str(tmp_path / "model.safetensors")]) == 0
    state = safetensors.torch.load_file(tmp_path / "model.safetensors")
    model = runpy.run_path(str(task))["model"]().eval()
    model.load_state_dict(state, strict=True)
    assert state["1.num_batches_tracked"].dtype == torch.int64
    assert state["1.num_batches_tracked"] > 100
    assert (state["1.running_var"] > 0).all()
    assert torch.equal(state["3.weight"], state["6.weight"])
    points = torch.randn(500, 2, generator=torch.Generator().manual_seed(0))
    right = model(points.to(getattr(torch, dtype))).argmax(1) == (points[:, 0] > points[:, 1])
    assert right.float().mean() > 0.9
    assert main(["audit", str(run)]) == 0


def test_the_own_rule_example_gives_one_model_in_run_simulate_and_compare(tmp_path):
    words = [EXAMPLES / "own_rule" / "config.toml", "--rounds=2", "--out"]
    fedquorum("run", *words, tmp_path / "live")
    assert main(["simulate", *map(str, words), str(tmp_path / "simulated")]) == 0
    assert main(["compare", "--seeds=0", *map(str, words), str(tmp_path / "compared")]) == 0
    hashes = model_hashes(tmp_path / "live")
    assert hashes == model_hashes(tmp_path / "simulated")
    cells = (tmp_path / "compared").glob("cells/*.json")
    assert hashes[-1] in {json.loads(cell.read_text())["model"] for cell in cells}


@pytest.mark.parametrize("paper", ["grading", "tv-fedavg", "fedtsv", "fedtsv-cifar10"])
def test_a_papers_config_runs_on_the_digits(tmp_path, paper):
    words = ["--rounds=1", "--set=data.name=digits", "--set=model.name=mlp", f"--out={tmp_path}"]
    assert main(["simulate", str(EXAMPLES / "papers" / f"{paper}.toml"), *words]) == 0
    assert len(model_hashes(tmp_path)) == 1
