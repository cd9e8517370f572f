import json
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import mean, stdev

import pandas
import pytest
from distributed import Client

from fedquorum.cli.main import main
from fedquorum.sim.workers import Workers
from tests.support.commands import fedquorum, finish, model_hashes, read_until, started

SMALL = ["--rounds=3", "--set=model.hidden=16", "--set=training.steps=10"]
GRID = ["--strategies=quorum,fedavg", "--scenarios=plain,scaled", "--seeds=0,1", *SMALL]
TIMES = r"_seconds"


def compare(folder, *words):
    assert main(["compare", f"--out={folder}", *words]) == 0
    return untimed(folder)


def untimed(folder):
    table = pandas.read_csv(folder / "table.csv")
    return table.drop(columns=table.filter(regex=TIMES).columns)


def saved(folder):
    return {path.name: json.loads(path.read_text()) for path in folder.glob("cells/*.json")}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    compare(folder, *GRID, "--workers=1")
    return folder


def test_the_table_holds_the_means_and_spreads_of_simulated_runs(local, tmp_path, capsys):
    accuracies = []
    for seed in "01":
        run = str(tmp_path / seed)
        assert main(["simulate", *SMALL, "--seed", seed, "--out", run]) == 0
        assert model_hashes(tmp_path / seed)[-1] in {
            cell["model"] for cell in saved(local).values()
        }
        capsys.readouterr()
        assert main(["report", run, "--format=json"]) == 0
        accuracies.append(json.loads(capsys.readouterr().out)["rounds"][-1]["test_accuracy"])
    table = untimed(local).set_index(["scenario", "strategy"])
    assert table.accuracy["plain", "quorum"] == pytest.approx(mean(accuracies))
    assert table.accuracy_spread["plain", "quorum"] == pytest.approx(stdev(accuracies))
    assert table.attackers_weight["scaled", "fedavg"] == pytest.approx(0.25, abs=0.01)
    assert list(local.glob("*.png"))


def test_only_missing_damaged_and_changed_runs_are_played_again(local, capsys):
    before, (lost, damaged, *_) = untimed(local), local.glob("cells/*.json")
    lost.unlink()
    damaged.write_text("{")
    pandas.testing.assert_frame_equal(compare(local, *GRID, "--workers=2"), before)
    assert capsys.readouterr().err.startswith("6 of 8 runs done")
    compare(local, *GRID, "--seeds=0", "--scenarios=plain", "--set=training.momentum=0.5")
    assert capsys.readouterr().err.startswith("0 of 2 runs done")
    compare(local, *GRID)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--strategies=quorom"], "quorom"),
        (["--scenarios=calm"], "no scenario 'calm'"),
        (["--workers=0"], "1 or more"),
        (["--target=nan"], "from 0 to 1"),
        (["--scenarios=all", "--seeds", ",".join(map(str, range(9999)))], "limit of 100,000 runs"),
    ],
)
def test_a_wrong_choice_is_refused_before_any_run(tmp_path, capsys, words, cause):
    assert main(["compare", *words, f"--out={tmp_path / 'out'}"]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_data_is_fetched_once_before_the_workers_share_it(tmp_path):
    task = tmp_path / "task.py"
    task.write_text(
        "import pathlib, time, torch\n"
        "folder = pathlib.Path(__file__).parent\n"
        "if not (folder / 'fetched').exists():\n"
        "    (folder / 'fetching').touch(exist_ok=False)\n"
        "    time.sleep(0.3)\n"
        "    (folder / 'fetched').touch()\n"
        "def model(features, outputs):\n"
        "    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(features, outputs))\n"
    )
    words = ["--strategies=fedavg", "--seeds=0,1", "--rounds=1", "--workers=2"]
    assert list(compare(tmp_path / "out", *words, f"--set=task={task}").seeds) == [2]


@pytest.mark.parametrize(("words", "processes"), [([], 1), (["--workers=3"], 3)])
def test_a_gpu_gets_one_process_unless_more_are_asked_for(monkeypatch, tmp_path, words, processes):
    def run_cells(cells, folder, workers, progress):
        raise SystemExit(workers.processes)

    monkeypatch.setattr("fedquorum.sim.compare.running.run_cells", run_cells)
    monkeypatch.setattr(Workers, "local", lambda: Workers(8))
    with pytest.raises(SystemExit, match=f"^{processes}$"):
        compare(tmp_path, "--set=training.device=cuda", *words)


@contextmanager
def dask(*words):
    command = [sys.executable, "-m", "dask", *map(str, words), "--host=127.0.0.1", "--no-dashboard"]
    process = subprocess.Popen(
        [*command, "--dashboard-address=127.0.0.1:0"], stderr=subprocess.DEVNULL
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_results(local, tmp_path):
    contact = tmp_path / "scheduler.json"
    worker = ("worker", "--scheduler-file", contact, "--nthreads=1", "--no-nanny")
    with (
        dask("scheduler", "--port=0", "--scheduler-file", contact),
        dask(*worker, "--name=doomed", "--local-directory", tmp_path) as doomed,
        dask(*worker, "--local-directory", tmp_path),
        Client(scheduler_file=str(contact), timeout=60) as client,
    ):
        client.wait_for_workers(2, timeout=60)
        scheduler = f"--scheduler={client.scheduler.address}"
        workers = client.scheduler_info()["workers"]
        (address,) = (key for key, each in workers.items() if each["name"] == "doomed")
        with started("compare", *GRID, scheduler, "--out", tmp_path / "far") as comparing:
            read_until(comparing, "0 of 8")
            while not client.processing().get(address):
                assert comparing.poll() is None
                time.sleep(0.01)
            doomed.kill()
            finish(comparing)
        fedquorum("simulate", *SMALL, scheduler, "--out", tmp_path / "run")
    pandas.testing.assert_frame_equal(untimed(tmp_path / "far"), untimed(local))
    assert model_hashes(tmp_path / "run")[-1] in {cell["model"] for cell in saved(local).values()}


@pytest.mark.long
@pytest.mark.parametrize(("command", "begun"), [("compare", "1 of "), ("simulate", "round ")])
def test_a_lost_scheduler_is_named(tmp_path, command, begun):
    contact = tmp_path / "scheduler.json"
    worker = ("worker", "--scheduler-file", contact, "--nthreads=1", "--no-nanny")
    with (
        dask("scheduler", "--port=0", "--scheduler-file", contact) as scheduler,
        dask(*worker, "--local-directory", tmp_path),
    ):
        with Client(scheduler_file=str(contact), timeout=60) as client:
            address = client.scheduler.address
        words = [*SMALL, "--rounds=30", f"--scheduler={address}", "--out", tmp_path / "out"]
        with started(command, *words) as process:
            read_until(process, begun)
            scheduler.kill()
            output = finish(process, status=1)
    assert f"error: lost the Dask scheduler at {address}" in output
    assert "Traceback" not in output
