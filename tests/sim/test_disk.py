import pytest

from fedquorum.deploy.disk import bytes_needed
from fedquorum.node.folder import RunFolder
from tests.support import runs

TASK = """
from torch import nn

def model():
    first = nn.Linear(64, 5000).requires_grad_({trained})
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), nn.Linear(5000, 10))
"""


@pytest.mark.parametrize("trained", [True, False])
def test_the_announced_disk_is_what_a_run_takes(tmp_path, trained):
    (tmp_path / "task.py").write_text(TASK.format(trained=trained))
    settings = {"task": tmp_path / "task.py", "training.steps": 1, "strategy": "fedavg"}
    run = runs.simulate(tmp_path / "run", settings)
    used = sum(file.stat().st_size for file in run.rglob("*") if file.is_file())
    assert bytes_needed(RunFolder(run), runs.SMALL["rounds"]) == pytest.approx(used, rel=0.1)
