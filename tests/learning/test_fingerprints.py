import pytest

from tests.support.tasks import task_of

TASK = """
import numpy as np, torch
def model(): return torch.nn.Linear(3, 2)
class Noisy(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + np.random.default_rng().random(), y
def data(device):
    x, y = torch.randn(200, 3), torch.arange(200) % 2
    {change}
    return {result}
def validation_data(): return torch.randn(20, 3), torch.arange(20) % 2
def test_data(): return torch.randn(20, 3), torch.arange(20) % 2
"""


@pytest.fixture
def fingerprint(tmp_path):
    def fingerprint(change="pass", result="x, y"):
        (tmp_path / "task.py").write_text(TASK.format(change=change, result=result))
        return task_of(task=tmp_path / "task.py").fingerprints([1])[0]

    return fingerprint


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        ("x = x.nextafter(torch.randn(200, 3))", None),
        ("x[7, 1] += device == 2", None),
        ("x[7, 1] += 0.1", "training inputs"),
        ("x = x * 2", "training inputs"),
        ("x = x.flip(1)", "training inputs"),
        ("y = 1 - y", "training targets"),
    ],
)
def test_a_fingerprint_names_what_changed_and_overlooks_rounding(fingerprint, change, changed):
    before, after = fingerprint(), fingerprint(change)
    differing = [name for name in before if before[name] != after[name]]
    assert differing[-1:] == ([changed] if changed else [])
    assert len(set(before.values())) >= 5


def test_augmentation_leaves_a_fingerprint_as_it_is(fingerprint):
    noisy = fingerprint(result="Noisy(x, y)")
    assert noisy == fingerprint(result="Noisy(x, y)") != fingerprint(result="Noisy(x, 1 - y)")
