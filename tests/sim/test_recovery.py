"""Changed data is refused, damaged copies are passed over and repaired, and folders can move."""

import os
import shutil
import signal
import time

import numpy as np
import pytest
from platformdirs import user_state_path

from fedquorum.cli.main import main
from fedquorum.node.folder import RunFolder
from tests.support import runs
from tests.support.commands import fedquorum, finish, model_hashes, read_until, started

PACED = "--set=resources.compute_pool=40000"


def write_table(path, classes=("ill", "well"), shift=0.0, swapped=0):
    sizes = np.random.default_rng(0).normal(size=200)
    labels = [classes[(size > 0) != (row < swapped)] for row, size in enumerate(sizes.tolist())]
    path.write_text(
        "size,label\n" + "".join(map("{},{}\n".format, sizes + shift, labels, strict=True))
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"classes": ("yes", "no")}, "the classes were ('ill', 'well'), and are now ('no', 'yes')"),
        ({"classes": ("well", "ill")}, "no longer fits the run"),
        ({"shift": 3.0}, "the values of size have another mean or deviation"),
        ({"swapped": 10}, "no longer fits the run"),
    ],
)
def test_resuming_on_changed_data_is_refused(tmp_path, capsys, change, cause):
    table, out = tmp_path / "table.csv", f"--out={tmp_path / 'run'}"
    write_table(table)
    settings = {"data.name": "csv", "data.path": str(table), "nodes": 2, "rounds": 1}
    runs.simulate(tmp_path / "run", settings)
    write_table(table, **change)
    assert main(["simulate", "--resume", "--rounds=2", out]) == 2
    assert cause in capsys.readouterr().err
    write_table(table)
    assert len(model_hashes(runs.simulate(tmp_path / "run", settings | {"rounds": 2}, True))) == 2


def overwrite(file, at):
    with file.open("r+b") as stream:
        stream.seek(at)
        stream.write(b"\xff" * 8192)


@pytest.fixture
def damaged(tmp_path_factory, tmp_path):
    """The first validator's chain and the second's last model. Gives the run and that model."""
    run = runs.copy_of(runs.live_run(tmp_path_factory), tmp_path)
    model = model_hashes(run.path)[-1]
    overwrite(run.node(0).chain, 4096)
    overwrite(run.node(0).blobs.file(model), 100)
    overwrite(run.node(1).blobs.file(model), 100)
    return run


def test_readers_take_a_whole_copy_and_say_so(damaged, tmp_path_factory, tmp_path, capsys, caplog):
    outputs = []
    for path in (runs.live_run(tmp_path_factory), damaged.path):
        file = tmp_path / f"{len(outputs)}.safetensors"
        assert main(["history", str(path), "--format=csv"]) == 0
        rows = capsys.readouterr().out
        assert main(["export", str(path), f"--to={file}"]) == 0
        capsys.readouterr()
        outputs.append((rows, file.read_bytes()))
    assert outputs[0] == outputs[1]
    assert f"reading {damaged.node(1).chain} instead" in caplog.text
    assert main(["report", str(damaged.path)]) == 0
    assert main(["audit", str(damaged.path)]) == 1


@pytest.mark.long
def test_resuming_repairs_the_damage(damaged, tmp_path):
    output = fedquorum("run", "--resume", "--rounds=4", "--out", damaged.path)
    assert output.count("to be fetched again") == 3
    unbroken = runs.simulate(tmp_path / "unbroken", {"rounds": 4})
    assert model_hashes(damaged.path) == model_hashes(unbroken)
    assert main(["audit", str(damaged.path)]) == 0


def test_a_model_that_no_node_holds_is_named(tmp_path_factory, tmp_path, capsys):
    run = runs.copy_of(runs.live_run(tmp_path_factory), tmp_path)
    model = model_hashes(run.path)[-1]
    for node in run.nodes():
        node.blobs.file(model).unlink(missing_ok=True)
    assert main(["run", "--resume", "--rounds=4", f"--out={run.path}"]) == 1
    assert f"round 4 needs the model ({model}), and no node" in capsys.readouterr().err


def test_a_moved_run_resumes_and_a_deleted_one_leaves_no_key(tmp_path):
    runs.simulate(tmp_path / "first", {"rounds": 1})
    kept = sorted(user_state_path("fedquorum").rglob("*"))
    runs.simulate(tmp_path / "second", {"rounds": 1}).rename(tmp_path / "moved")
    assert len(model_hashes(runs.simulate(tmp_path / "moved", {"rounds": 2}, resume=True))) == 2
    assert sorted(user_state_path("fedquorum").rglob("*")) == kept


def test_another_user_cannot_resume_until_given_the_secret(tmp_path, monkeypatch, capsys):
    runs.simulate(tmp_path / "run", {"rounds": 1})
    secrets = user_state_path("fedquorum") / "secrets"
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert main(["simulate", "--resume", f"--out={tmp_path / 'run'}"]) == 2
    assert "only the user who started the run" in capsys.readouterr().err
    shutil.copytree(secrets, tmp_path / "state/fedquorum/secrets", dirs_exist_ok=True)
    runs.simulate(tmp_path / "run", {"rounds": 2}, resume=True)
    assert RunFolder(tmp_path / "run").head().state.round == 3


@pytest.mark.long
@pytest.mark.parametrize("command", ["run", "simulate"])
def test_moving_the_folder_of_a_going_run_is_named(tmp_path, command):
    with started(command, "--rounds=1000", "--out", tmp_path / "run") as process:
        read_until(process, "round    2/")
        (tmp_path / "run").rename(tmp_path / "moved")
        output = finish(process, status=1)
    assert "was moved or deleted while the run was going" in output
    assert "Traceback" not in output


@pytest.mark.long
def test_moving_the_folder_is_named_even_while_no_node_writes(tmp_path):
    stalling = "--nodes=1", "--set=faults=[{kind='slow', node=0, round=3, seconds=1000}]"
    with started("run", *stalling, "--out", tmp_path / "run") as process:
        read_until(process, "round  1/")
        time.sleep(2)
        (tmp_path / "run").rename(tmp_path / "moved")
        assert "was moved or deleted" in finish(process, status=1)


@pytest.mark.long
def test_stopping_all_processes_for_a_while_drops_nobody(tmp_path):
    with started("run", "--nodes=5", "--rounds=4", PACED, "--out", tmp_path) as process:
        output = read_until(process, "round 1/")
        os.killpg(process.pid, signal.SIGSTOP)
        time.sleep(12)
        os.killpg(process.pid, signal.SIGCONT)
        output += finish(process)
    assert output.count("updates 5 in, 0 missing") == 4
    assert "nothing is heard" not in output


STOPPING = {"rounds": 40, "rules.patience": 2, "training.learning_rate": 0.5, "strategy": "fedavg"}


@pytest.mark.long
def test_an_early_stop_is_the_same_live_and_simulated(tmp_path):
    words = [f"--set={key}={value}" for key, value in (runs.SMALL | STOPPING).items()]
    assert "Stopped early" in fedquorum("run", *words, "--out", tmp_path / "live")
    models = model_hashes(runs.simulate(tmp_path / "simulated", STOPPING))
    assert models == model_hashes(tmp_path / "live")
    best = RunFolder(tmp_path / "live").head().state.best_round
    assert best < len(models) < 40
    for name, number in (("best", "best"), ("numbered", best)):
        assert (
            main(["export", f"{tmp_path}/live", f"--round={number}", f"--to={tmp_path}/{name}"])
            == 0
        )
    assert (tmp_path / "best").read_bytes() == (tmp_path / "numbered").read_bytes()
    assert main(["audit", str(tmp_path / "live")]) == 0
