"""`predict` gives each input a row, and the answers that the run was tested on."""

import csv

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits, load_iris

import fedquorum
from fedquorum.api import library, predicting, runs
from fedquorum.api.new_file import new_file
from fedquorum.audit.report.logs import Logs
from fedquorum.cli.main import main
from fedquorum.deploy.local.keyring import Keyring
from fedquorum.errors import InputError
from fedquorum.learning import inference
from fedquorum.learning.task import load_task
from fedquorum.node.folder import RunFolder

IRIS = load_iris(as_frame=True)
NAMES = np.array(["=1+1", 'a "b", c', "plain"])
TABLE = IRIS.data.assign(wide=IRIS.data.iloc[:, 1] > 3, label=NAMES[IRIS.target])
TASK = """
import torch
from torch import nn
from torch.nn import functional as F

class Model(nn.Linear):
    def forward(self, x):
        z = super().forward(x)
        return {output}

def model(features):
    return Model(features, {width})

def loss(out, y):
    return {loss}
"""
DATA = """
def data():
    x = torch.randn(300, 3)
    return x, {}
"""


def simulated(path, **settings):
    common = {"nodes": 2, "rounds": 2, "strategy": "fedavg"}
    return runs.simulate(None, common | settings, path, False, None)


def reported(run, name, number=2):
    logs = Logs(RunFolder(run))
    logs.read()
    return pytest.approx(logs.rounds[number].metrics[name], abs=1e-5)


def held_out(run):
    return load_task(Keyring.of(RunFolder(run)).config()).test()


def on_table(folder, table=TABLE, **settings):
    table.to_csv(folder / "old.csv", index=False)
    return simulated(folder / "run", data={"name": "csv", "path": f"{folder}/old.csv"}, **settings)


def task_file(folder, output, width, loss, targets=None):
    text = TASK.format(output=output, width=width, loss=loss)
    (folder / "task.py").write_text(text + (DATA.format(targets) if targets else ""))
    return str(folder / "task.py")


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    return on_table(tmp_path_factory.mktemp("table"))


@pytest.fixture
def predict(monkeypatch):
    """The function, without the seconds that a child process takes to import PyTorch."""
    monkeypatch.setattr(library, "in_child", lambda command, *given: command(*given))
    monkeypatch.setattr(inference, "MOST_ROWS_AT_ONCE", 16)
    return library.predict


def test_the_test_rows_give_the_reported_accuracy_in_each_round(table_run, predict):
    rows = TABLE.iloc[held_out(table_run).rows.numpy()]
    for asked, number in ((None, 2), (1, 1)):
        found = predict(table_run, rows, round=asked)
        assert (found.label == rows.label).mean() == reported(table_run, "accuracy", number)
        right = [found.loc[at, f"probability_{label}"] for at, label in rows.label.items()]
        assert -np.log(right).mean() == reported(table_run, "loss", number)


def test_the_file_keeps_text_as_text_and_agrees_with_python(table_run, predict, tmp_path):
    old, to = table_run.parent / "old.csv", tmp_path / "out.csv"
    assert main(["predict", str(table_run), str(old), "--to", str(to)]) == 0
    header, *rows = csv.reader(to.read_text().splitlines())
    found = predict(table_run, old)
    assert header == ["line", "label", *(f"probability_{name}" for name in NAMES)]
    assert [int(row[0]) for row in rows] == list(found.index) == list(range(2, 152))
    assert [row[1] for row in rows] == list(found.label.replace("=1+1", "'=1+1"))
    assert "'=1+1" in {row[1] for row in rows}
    assert np.array([row[2:] for row in rows], float) == pytest.approx(found.iloc[:, 1:].to_numpy())


def test_tables_in_memory(table_run, predict):
    expected = pytest.approx(
        predict(table_run, table_run.parent / "old.csv").iloc[:, 1:].to_numpy()
    )
    unlabelled = TABLE.drop(columns="label")
    for given in (TABLE.iloc[:, ::-1].convert_dtypes(), unlabelled.to_numpy(), dict(unlabelled)):
        assert predict(table_run, given).iloc[:, 1:].to_numpy() == expected
    assert len(predict(table_run, TABLE.reindex([0, 999]))) == 2
    for given, cause in (
        (TABLE[:0], "empty"),
        (None, "must be a path"),
        (TABLE[["wide"]], "lacks"),
    ):
        with pytest.raises(InputError, match=cause):
            predict(table_run, given)


@pytest.mark.long
def test_the_function_works_in_a_child(table_run, predict, monkeypatch):
    rows = TABLE[::7]
    expected = predict(table_run, rows)
    monkeypatch.undo()
    pandas.testing.assert_frame_equal(fedquorum.predict(table_run, rows), expected, atol=1e-6)


def test_no_file_is_replaced_or_left_half_written(table_run, predict, tmp_path, monkeypatch):
    def fail_later(columns):
        if columns["line"][0] > 2:
            raise KeyboardInterrupt
        return "a row\n"

    old, to = table_run.parent / "old.csv", tmp_path / "out.csv"
    monkeypatch.setattr(predicting, "_lines", fail_later)
    with pytest.raises(KeyboardInterrupt):
        predicting.to_file(table_run, old, to, None, None)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="exists already"), new_file(to):
        to.write_text("meanwhile")
    with pytest.raises(InputError, match="exists already"):
        predicting.to_file(table_run, old, to, None, None)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["meanwhile"]


def test_a_built_in_data_set_from_arrays_tables_and_images(tmp_path, predict):
    run, digits = simulated(tmp_path / "run"), load_digits(as_frame=True)
    rows = held_out(run).rows.numpy()
    for given in (digits.images[rows], digits.data.iloc[rows]):
        assert (predict(run, given).label == digits.target[rows].to_numpy()).mean() == reported(
            run, "accuracy"
        )
    with pytest.raises(InputError, match="pixels from 0 to 16"):
        predict(run, digits.images * 15)
    (tmp_path / "new").mkdir()
    Image.fromarray((digits.images[0] * 15.9).astype("u1")).save(tmp_path / "new" / "=a\r.png")
    predicting.to_file(run, tmp_path / "new", tmp_path / "out.csv", None, None)
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("'=a\\r.png,0,")


@pytest.mark.parametrize("own_data", [False, True])
@pytest.mark.parametrize(
    ("output", "width", "loss"),
    [
        ("{'features': x, 'logits': z}", 2, "F.cross_entropy(out['logits'], y)"),
        ("z.softmax(1)", 2, "F.nll_loss(out.log(), y)"),
        ("z.log_softmax(1)", 2, "F.nll_loss(out, y)"),
        ("z[:, 0]", 1, "F.binary_cross_entropy_with_logits(out, y.float())"),
        ("z.sigmoid()", 1, "F.binary_cross_entropy(out[:, 0], y.float())"),
    ],
)
def test_a_tasks_probabilities_give_its_loss(tmp_path, predict, output, width, loss, own_data):
    task = task_file(tmp_path, output, width, loss, own_data and "(x[:, 0] > 0).long()")
    if own_data:
        run = simulated(tmp_path / "run", task=task)
        inputs, labels = (samples := held_out(run)).batch(torch.arange(len(samples)))
    else:
        table = IRIS.data.assign(label=(IRIS.target > 1) * 1)
        run = on_table(tmp_path, table, task=task)
        inputs = table.iloc[held_out(run).rows.numpy()]
        labels = inputs.label
        (tmp_path / "old.csv").unlink()
    found, labels = predict(run, inputs, task=task), np.asarray(labels)
    assert (found.label == labels).mean() == reported(run, "accuracy")
    right = np.where(labels, found.probability_1, found.probability_0)
    assert -np.log(right).mean() == reported(run, "loss")


def test_several_labels(tmp_path, predict):
    task = task_file(tmp_path, "z", 3, "F.binary_cross_entropy_with_logits(out, y)", "1. * (x > 0)")
    run = simulated(tmp_path / "run", task=task)
    inputs, labels = (samples := held_out(run)).batch(torch.arange(len(samples)))
    found = predict(run, inputs, task=task)
    shares = found.filter(like="probability_").to_numpy()
    assert (found.filter(like="label_").to_numpy() == (shares > 0.5)).all()
    assert -np.log(np.where(labels, shares, 1 - shares)).mean() == reported(run, "loss")


@pytest.mark.parametrize("own_model", [False, True])
def test_values_are_in_the_users_units(tmp_path, predict, own_model):
    table = IRIS.data.assign(label=-5000.5 - 100.3 * IRIS.data.iloc[:, 2])
    own = (
        {"task": task_file(tmp_path, "z[:, 0]", 1, "F.mse_loss(out, y[:, 0])")} if own_model else {}
    )
    run = on_table(tmp_path, table, **own)
    rows = table.iloc[held_out(run).rows.numpy()]
    errors = predict(run, rows, **own).value - rows.label
    assert 1 - (errors**2).mean() / rows.label.var(ddof=0) == reported(run, "r2")


@pytest.mark.parametrize(
    ("output", "loss", "cause"),
    [
        ("z", "out.square().mean()", "neither labels nor values"),
        ("z.reshape(-1, 2, 3)", "F.cross_entropy(out, y)", "many answers"),
    ],
)
def test_what_has_no_row_is_refused(tmp_path, predict, output, loss, cause):
    task = task_file(tmp_path, output, 6, loss, "(x > 0).long()")
    with pytest.raises(InputError, match=cause):
        predict(simulated(tmp_path / "run", task=task), np.zeros((2, 3)), task=task)


def test_only_the_users_own_task_file_is_run(tmp_path, predict):
    task = task_file(tmp_path, "z", 3, "F.cross_entropy(out, y)")
    run = on_table(tmp_path, task=task)
    for planted in (tmp_path / "task.py", run / "task.py"):
        planted.write_text("raise AssertionError")
    with pytest.raises(InputError, match="name your own copy with --task"):
        predict(run, TABLE)
    with pytest.raises(InputError, match="is in the run folder"):
        predict(run, TABLE, task=run / "task.py")
    with pytest.raises(InputError, match="not the run's model"):
        predict(run, TABLE, task=task_file(tmp_path, "z", 4, "F.cross_entropy(out, y)"))
