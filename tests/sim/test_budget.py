"""A privacy budget over a whole run: on the chain, in the scores, and never overspent."""

import shutil
import subprocess
import sys
from itertools import count

import pytest
import torch

import fedquorum
from fedquorum.learning import private_training
from fedquorum.node.events import Evidence, Submitted
from tests.support import commands
from tests.support.runs import simulate

PRIVATE = {"privacy.epsilon": 4, "model.hidden": 64}


def test_the_chain_holds_what_was_spent_and_more_rounds_add_nothing(tmp_path):
    path = simulate(tmp_path / "run", PRIVATE)
    simulate(path, PRIVATE | {"rounds": 4}, resume=True)
    history = fedquorum.history(path, device=0)
    assert list(history.standing) == ["selected"] * 3 + ["missing"]
    first, second, third, fourth = history.epsilon
    assert 0 < first < second < third == fourth
    assert 3.95 < third <= 4
    findings = fedquorum.verify(path)
    assert (findings.verdict, findings.epsilons["node-0"]) == ("verified", third)
    assert "privacy budget is spent" in commands.fedquorum(
        "history", path, "--round=4", "--explain"
    )


def test_noise_is_no_offence_and_attacks_still_are(tmp_path, monkeypatch):
    seeds = count()
    monkeypatch.setattr(
        private_training, "system_generator", lambda: torch.Generator().manual_seed(next(seeds))
    )
    attacks = [
        {"kind": "flip-labels", "devices": [0]},
        {"kind": "scale", "devices": [1], "strength": -8},
        {"kind": "copy", "devices": [2]},
    ]
    path = simulate(
        tmp_path / "run",
        PRIVATE | {"privacy.epsilon": 8, "nodes": 8, "rounds": 5, "attacks": attacks},
    )
    history = fedquorum.history(path)
    earned = history.groupby("device").weight.mean()
    assert earned["node-0"] < 0.75 * earned[3:].mean()
    assert earned["node-1"] < 0.05
    assert earned["node-2"] == 0
    assert history[history.device > "node-2"].selected.mean() > 0.9


@pytest.mark.long
def test_no_crash_lost_store_or_resume_overspends(tmp_path):
    faults = '--set=faults=[{kind="wipe",node=4,round=3},{kind="restart",node=1,round=2}]'
    words = (
        "run",
        "--nodes=5",
        "--set=privacy.epsilon=4",
        f"--out={tmp_path}/run",
        *commands.IMPATIENT,
    )
    commands.fedquorum(*words, "--rounds=4", faults)
    for node in range(5):
        rounds = [each.round for each in commands.events_of(tmp_path / "run", node, Submitted)]
        assert rounds == sorted(set(rounds))
    shutil.rmtree(tmp_path / "run" / "spent")
    output = commands.fedquorum(*words, "--rounds=6", "--resume", "--set=faults=[]")
    assert "node-0's update: it trains no more, as its privacy budget is spent" in output
    assert fedquorum.history(tmp_path / "run").epsilon.max() <= 4
    assert not commands.events_of(tmp_path / "run", 0, Evidence)


def test_nothing_complains_when_the_interpreter_exits(tmp_path):
    # Opacus loads extension modules that report any object of theirs that outlives Python.
    words = ["simulate", "--rounds=1", "--set=privacy.epsilon=4", f"--out={tmp_path}/run"]
    ended = subprocess.run([sys.executable, "-m", "fedquorum", *words], capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")
