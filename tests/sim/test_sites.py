"""Each site's own figures, and the baselines without federation."""

import json

import numpy as np
import pytest
import torch

from fedquorum.cli.main import main
from fedquorum.config.loading import build_config
from fedquorum.learning.task import load_task
from fedquorum.node.events import Tested as SiteTested
from tests.support import runs
from tests.support.commands import events_of, fedquorum


@pytest.fixture
def sites(tmp_path):
    """The label follows from the size, but for the last site's, which are chance."""
    paths = [tmp_path / f"{name}.csv" for name in ("large", "small", "noisy")]
    for path, rows in zip(paths, (500, 100, 250), strict=True):
        random = np.random.default_rng(rows)
        sizes = random.normal(size=rows)
        labels = (random.normal(size=rows) if path.stem == "noisy" else sizes) > 0
        path.write_text("size,label\n" + "".join(map("{},{}\n".format, sizes, labels, strict=True)))
    settings = {"data.name": "csv", "data.paths": list(map(str, paths)), "nodes": 3, "rounds": 2}
    return settings | {"names": [path.stem for path in paths], "strategy": "fedavg"}


def words_of(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def test_the_report_has_each_sites_figures_and_the_worst(sites, tmp_path, capsys):
    assert main(["report", str(runs.simulate(tmp_path / "run", sites)), "--format=json"]) == 0
    report = json.loads(capsys.readouterr().out)
    counts, rates = (
        [each[f"site_{n}"] for each in report["devices"]] for n in ("samples", "accuracy")
    )
    assert counts == [100, 20, 50]
    assert rates[2] < 0.7 < 0.85 < min(rates[:2])
    last = report["rounds"][-1]
    assert np.average(rates, weights=counts) == pytest.approx(last["test_accuracy"])
    assert (last["worst_site"], last["worst_site_accuracy"]) == ("noisy", pytest.approx(rates[2]))
    assert None not in report["by_round_and_device"]["site_accuracy"][0]


@pytest.mark.long
def test_live_sites_find_what_simulated_ones_do(sites, tmp_path):
    settings = runs.SMALL | sites | {"network.validators": 1}
    fedquorum("run", *words_of(settings), "--out", tmp_path / "live")
    live = [each for node in range(3) for each in events_of(tmp_path / "live", node, SiteTested)]
    simulated = events_of(runs.simulate(tmp_path / "simulated", settings), 0, SiteTested)
    assert len(live) == 6
    assert sorted(live, key=lambda each: (each.round, each.device)) == simulated


def test_one_source_is_dealt_in_each_sites_mix_of_labels():
    task = load_task(build_config({}, {"data.partition": "dirichlet", "data.alpha": 0.1}))
    rows = torch.cat([each.rows for each in task.site_tests.values()])
    assert sorted(rows.tolist()) == sorted(task.test().rows.tolist())
    ratio = len(task.test()) / sum(map(len, task.shards.values()))
    for device, test in task.site_tests.items():
        ours, theirs = (each.targets.bincount(minlength=10) for each in (test, task.shard(device)))
        assert (ours - ratio * theirs).abs().max() < 2


def test_an_archives_own_test_part_stays_with_its_site(tmp_path):
    for name, rows in (("a", 30), ("b", 70)):
        parts = {
            "x_train": np.random.default_rng(rows).random((60, 2)),
            "y_train": np.arange(60) % 2,
        }
        np.savez(tmp_path / name, **parts, x_test=np.ones((rows, 2)), y_test=np.arange(rows) % 2)
    paths = [str(tmp_path / f"{name}.npz") for name in "ab"]
    task = load_task(build_config({}, {"data.name": "npz", "data.paths": paths}))
    assert [len(each) for each in task.site_tests.values()] == [30, 70]


def test_skewed_sites_alone_learn_their_own_labels_and_pooled_learns_all(tmp_path, capsys):
    words = ["--strategies=alone,pooled", "--scenarios=skewed", "--seeds=0", "--rounds=4"]
    assert main(["compare", *words, "--workers=1", f"--out={tmp_path}"]) == 0
    assert "Each site's accuracy % on its own test data" in capsys.readouterr().out
    alone, pooled = json.loads((tmp_path / "table.json").read_text())
    assert alone["accuracy"] < 0.6 < 0.9 < pooled["accuracy"]
    sites = json.loads((tmp_path / "sites.json").read_text())
    assert [row["site"] for row in sites] == 2 * [f"node-{index}" for index in range(4)]
    assert min(row["accuracy"] for row in sites[:4]) == alone["worst_site_accuracy"] > 0.8
