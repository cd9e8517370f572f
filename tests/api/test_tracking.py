"""TensorBoard and MLflow read back the figures that the report has."""

import subprocess
import sys
from contextlib import closing

import pytest

from fedquorum.audit.report.rounds import Round, Rounds
from fedquorum.audit.verify import verify
from fedquorum.config.loading import load_config
from fedquorum.deploy import tracking
from fedquorum.deploy.tracking import figures, tracked
from fedquorum.deploy.watcher import Watcher
from fedquorum.errors import InputError
from fedquorum.node.folder import RunFolder
from fedquorum.sim.simulation import run_simulated


class Notices(Watcher, list):
    notice = list.append


@pytest.fixture(autouse=True)
def only_local(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def simulate(tracker, path, rounds):
    config, notices = (
        load_config(None, {"names": ["a/..", "b", "c", "d"], "rounds": rounds}),
        Notices(),
    )
    with tracked(tracker, notices) as watcher:
        run_simulated(config, path, watcher, resume=True)
    return notices


def from_tensorboard(path, name):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    events = EventAccumulator(str(path / "tensorboard")).Reload().Tensors(name)
    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in events]


def from_mlflow(path, name):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{path}/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("fedquorum").experiment_id])
    assert run.info.status == "FINISHED"
    return sorted((it.step, it.value) for it in client.get_metric_history(run.info.run_id, name))


@pytest.mark.long
@pytest.mark.parametrize(
    ("tracker", "read"), [("tensorboard", from_tensorboard), ("mlflow", from_mlflow)]
)
def test_one_series_has_each_round_once_across_resuming(tmp_path, monkeypatch, tracker, read):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "run"
    for each, last in ((tracker, 1), ("none", 2), (tracker, 3)):
        assert simulate(each, path, last) == []
    assert list(tmp_path.iterdir()) == [path]
    with closing(Rounds(RunFolder(path))) as report:
        report.refresh()
    for name, of in {
        "test_accuracy": lambda each: each.figures["test_accuracy"],
        "wall_seconds": lambda each: each.figures["wall_seconds"],
        "score/a___": lambda each: each.devices["score"][0],
        "compute_share/d": lambda each: each.devices["compute_share"][3],
    }.items():
        assert read(path, name) == [(it.round, pytest.approx(of(it))) for it in report.settled]
    assert verify(str(path), None, None, None).passed


def test_a_tracker_that_fails_costs_no_round(tmp_path):
    simulate("none", tmp_path, 1)
    (tmp_path / "tensorboard").write_text("a file, where its folder should be")
    (notice,) = simulate("tensorboard", tmp_path, 2)
    assert "tensorboard failed (" in notice
    assert RunFolder(tmp_path).head().state.round == 3


def test_a_tracker_that_is_slow_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "SECONDS_TO_FINISH", 0.01)
    (notice,) = simulate("tensorboard", tmp_path, 1)
    assert "in time" in notice


def test_a_missing_package_is_named_before_the_start(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match=r"pip install 'fedquorum\[mlflow\]'"):
        simulate("mlflow", tmp_path / "run", 1)
    assert not (tmp_path / "run").exists()


def test_many_devices_are_summarised():
    settled = Round(1, 1, {}, {"score": [None, *range(1, 1000)]}, [], [])
    expected = {"score/min": 1, "score/median": 500, "score/max": 999}
    assert figures._of_devices(settled, list(map(str, range(1000)))) == expected


def test_mlflow_is_imported_with_its_telemetry_off():
    program = """
import os, sys
from fedquorum.deploy.tracking.trackers import MLflow
sys.modules["mlflow"] = None
try:
    MLflow(None)
except ImportError:
    print(os.environ["MLFLOW_DISABLE_TELEMETRY"])
"""
    command = ["env", "MLFLOW_DISABLE_TELEMETRY=false", sys.executable, "-c", program]
    assert subprocess.check_output(command, text=True) == "true\n"
