import json

import pytest

from fedquorum.cli.main import main
from tests.support.commands import fedquorum


def test_a_sweep_times_live_runs_and_resumes(tmp_path):
    words = ["compare", "--sweep=network.delay=0,0.05", "--nodes=2", "--rounds=3"]
    words += ["--set=training.steps=2", "--out", tmp_path]
    assert "consensus %" in fedquorum(*words)
    quick, slow = rows = json.loads((tmp_path / "sweep.json").read_text())
    assert (quick["network.delay"], slow["network.delay"]) == ("0", "0.05")
    # Each of the two blocks takes two delays or more; only their lower bound is certain.
    assert slow["consensus_seconds"] > 4 * 0.05 * 0.9
    assert all(row["gas"] > 42_000 and row["bytes"] > row["model_bytes"] / 4 for row in rows)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert main(list(map(str, words))) == 0
    assert json.loads((tmp_path / "sweep.json").read_text()) == rows


@pytest.mark.parametrize(
    ("sweep", "cause"),
    [
        ("network.validators=4,7", "only 4 nodes"),
        ("validators=4", "did you mean network.validators"),
        ("nodes", "KEY=A,B"),
        ("rounds=1,2", "2 rounds or more"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(tmp_path, capsys, sweep, cause):
    assert main(["compare", "--sweep", sweep, "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
