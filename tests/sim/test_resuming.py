"""A simulated run goes on from what it stored, and trains no committed round again."""

from contextlib import suppress

import pytest

from fedquorum.chain.store import Store
from fedquorum.sim.learners import Learners
from tests.support import runs
from tests.support.commands import model_hashes

SETTINGS = {
    "shapfed": {"strategy": "shapfed", "attacks": [{"kind": "scale", "devices": [1]}]},
    "scaffold": {"parts.trainer": "scaffold"},
    "copied": {"attacks": [{"kind": "copy", "devices": [0]}, {"kind": "nan", "devices": [4]}]},
}


@pytest.fixture
def trained(monkeypatch):
    """The rounds in which a device trains."""
    rounds, train = set(), Learners.train

    def counted(self, job):
        rounds.add(job[1].state.round)
        return train(self, job)

    monkeypatch.setattr(Learners, "train", counted)
    return rounds


def interrupt_before(height, path, settings):
    append = Store.append

    def interrupted(self, certified, execution):
        if certified.block.height == height:
            raise KeyboardInterrupt
        append(self, certified, execution)

    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(Store, "append", interrupted)
        runs.simulate(path, settings, resume=True)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_run_that_is_cut_at_each_step_ends_on_the_same_models(name, tmp_path, trained):
    settings, path = SETTINGS[name] | {"rounds": 4}, tmp_path / "run"
    unbroken = model_hashes(runs.simulate(tmp_path / "unbroken", settings))
    for height in (3, 4, 7):
        trained.clear()
        interrupt_before(height, path, settings)
    assert trained == {3, 4}
    trained.clear()
    assert model_hashes(runs.simulate(path, settings, resume=True)) == unbroken
    assert trained == {4}
    assert len(list(path.glob("nodes/0/kept/*"))) == (0 if name == "copied" else 5)
