"""Runs of format 1 predict, from any party's folder."""

import numpy as np
import pandas
import pytest
import torch

from fedquorum.api.predicting import to_file
from fedquorum.audit.export import committed_model
from fedquorum.errors import InputError
from fedquorum.learning.task_file import read_task_file
from fedquorum.node.folder import RunFolder


def test_a_device_predicts_as_a_validator_does(stored, tmp_path):
    case = stored("hosts-tables")
    new, ours, theirs = case / "clinic" / "own.csv", tmp_path / "a.csv", tmp_path / "b.csv"
    number, rows = to_file(case / "clinic" / "run", new, ours, None, None)
    assert number > 0
    assert to_file(case / "north" / "run", new, theirs, number, None) == (number, rows)
    assert ours.read_text() == theirs.read_text()
    assert (pandas.read_csv(ours).label == pandas.read_csv(new).label).mean() > 2 / 3
    for blob in (case / "clinic" / "run" / "nodes").rglob("*.safetensors"):
        blob.unlink()
    with pytest.raises(InputError, match="a device keeps only the latest"):
        to_file(case / "clinic" / "run", new, tmp_path / "c.csv", None, None)


def test_a_task_with_buffers_and_frozen_layers(stored, tmp_path):
    case, points = stored("live-task"), torch.linspace(-2, 2, 15).reshape(5, 3)
    np.save(tmp_path / "new.npy", points.numpy().astype(">f8"))
    to_file(case / "run", tmp_path / "new.npy", tmp_path / "out.csv", None, case / "task.py")
    model = read_task_file(case / "task.py").call("model").eval()
    model.load_state_dict(committed_model(RunFolder(case / "run"), None)[1])
    expected = model(points).flatten().tolist()
    assert list(pandas.read_csv(tmp_path / "out.csv").value) == pytest.approx(expected)
