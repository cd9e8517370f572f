import csv
import io
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn import datasets

from fedquorum.config.data import Model
from fedquorum.errors import InputError
from fedquorum.learning.inference import load_model, prepare
from tests.support.tasks import contents, everything, parts, score, task_of, trained

HEADER = ["income", "city", "ratio", "label"]
ROWS = [
    [
        f"{1000 + 37.5 * row}",
        ("Oslo", "Köln", "Lima")[row % 3],
        f"{row / 8 - 2}",
        "abc"[row % 4 % 3] * 2,
    ]
    for row in range(60)
]


def text_of(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def changed(row, column, value):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = value
    return text_of(rows)


def with_income(spell, **dialect):
    return text_of([[spell(float(row[0])), *row[1:]] for row in ROWS], **dialect)


@pytest.fixture
def save(tmp_path):
    def save(text, name="data.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.fixture
def load(save):
    return lambda text, **data: task_of(name="csv", path=save(text), **data)


SAME = {
    "decimal commas": text_of(delimiter=";").replace(".", ","),
    "thousands": with_income("{:,.2f}".format),
    "dotted thousands": with_income("{:_.2f} €".format, delimiter=";").translate(
        {46: ",", 95: "."}
    ),
    "tabs": text_of(delimiter="\t"),
    "byte-order mark": "\ufeff" + text_of(lineterminator="\r\n"),
    "quotes": text_of(quoting=csv.QUOTE_ALL),
    "empty rows": text_of().replace("\n", "\n\n,,,\n"),
    "empty columns": text_of().replace("\n", ",,\n"),
    "title": "Survey of 2024\nPredicts,label\n\n" + text_of(),
    "case and spaces": text_of().upper().replace(",", " , "),
    "column order": text_of([row[::-1] for row in ROWS], HEADER[::-1]),
    "row numbers": text_of([[n, n, *row] for n, row in enumerate(ROWS)], ["", "ID", *HEADER]),
    "spelling": text_of().replace("bb\n", "\uff42\uff42.\n", 3).replace("ö", "o\u0308", 3),
    "joined files": text_of(ROWS[:30]) + text_of(ROWS[30:]),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_files_as_people_save_them_give_the_same_task(load, text):
    assert contents(load(text)) == contents(load(text_of()))


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (changed(7, 0, "12o"), {}, r"data\.csv, line 9, column 'income': '12o' is no number"),
        (changed(7, 0, "inf"), {}, "line 9, column 'income': 'inf' is no number"),
        (changed(7, 2, "1,5"), {}, "line 9, column 'ratio': '1,5' is no number"),
        (text_of([[*row[:3], ""] for row in ROWS]), {}, "no label in the column 'label'"),
        (text_of() + "Total,Oslo,9,aa\n", {}, "line 62: the row 'Total' is no sample"),
        (text_of() + "1,Oslo\n", {}, "line 62: 2 cells, but the header has 4"),
        (text_of() + "1,5,Oslo,2,aa\n", {}, "line 62: 5 cells"),
        (text_of() + '1,"Oslo,2,aa\n', {}, "line 62: .*quotation marks"),
        (text_of(), {"target": "price"}, "no header with a column 'price'.*'income', 'city'"),
        (text_of(), {"ignore": ["town"]}, "data.ignore names 'town'"),
        (text_of(), {"kind": "regression"}, "'aa' is no number"),
        (text_of(header=["a", "b", "A", "label"]), {}, "two columns named 'a'"),
        (text_of(header=["a", "", "b", "label"]), {}, "column 2 holds values but has no name"),
        (text_of().encode("latin-1"), {}, "not UTF-8"),
        (text_of([]), {}, "no rows under its header"),
        ("", {}, "no header"),
        (text_of([[*row[:3], "aa"] for row in ROWS]), {}, "every sample's label is aa"),
        (with_income("person {}".format), {}, r"'income' \(such as 'person .*data\.ignore"),
        ("a;label\n" + "1.234;x\n2.000;y\n" * 30, {}, "line 2, column 'a': '1.234'.*data.decimal"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_fault_is_named(load, text, settings, message):
    with pytest.raises(InputError, match=message):
        load(text, **settings)


@pytest.mark.parametrize(("decimal", "mean"), [("point", 2), ("comma", 2000)])
def test_the_decimal_mark_can_be_set(load, decimal, mean):
    task = load("a;b;label\n" + "2.000;1;x\n2.000;2;y\n" * 30, decimal=decimal)
    assert task.description["inputs"]["columns"][0]["scaling"]["mean"] == [mean]


def test_columns_are_encoded_as_described(load):
    task = load(text_of())
    assert task.description["targets"] == {"classes": ["aa", "bb", "cc"]}
    city, income, _ = task.description["inputs"]["columns"]
    assert city == {"name": "city", "categories": ["köln", "lima", "oslo"]}
    training = 1000 + 37.5 * torch.cat([shard.rows for shard in task.shards.values()]).numpy()
    assert income["scaling"]["mean"] == pytest.approx([training.mean()])
    (inputs, targets), rows = everything(task.test()), task.test().rows.numpy()
    assert np.allclose(inputs[:, 3], (1000 + 37.5 * rows - training.mean()) / training.std())
    assert inputs[:, :3].tolist() == np.eye(3)[(rows + 2) % 3].tolist()
    assert targets.tolist() == (rows % 4 % 3).tolist()


def test_held_out_rows_shape_nothing(load):
    task = load(text_of())
    for samples in (task.test(), task.validation(0)):
        assert load(changed(samples.rows[0], 0, "1e9")).description == task.description


def test_gaps_and_rare_categories_become_zeros(load):
    rows = [["NA", "Hidden Village", "", "aa"], *ROWS]
    task = load(text_of(rows))
    assert task.test().fetch(torch.tensor([0])).tolist() == [[0] * 5]
    assert "village" not in json.dumps(task.description)


@pytest.mark.parametrize(
    ("labels", "settings", "classes"),
    [
        (["10", "2.0", "2", "-1"] * 15, {}, ["-1", "2", "10"]),
        (["A", "a"] * 30, {}, ["A", "a"]),
        (["1", "2", "3"] * 20, {"kind": "regression"}, None),
        (range(25, 85), {}, None),
        (["0.5", "1.5"] * 30, {}, None),
        (["1", "2", "more"] * 20, {"categorical": ["label"]}, ["1", "2", "more"]),
    ],
)
def test_classes_are_told_from_regression(load, labels, settings, classes):
    rows = [[*row[:3], label] for row, label in zip(ROWS, labels, strict=True)]
    assert load(text_of(rows), **settings).description["targets"].get("classes") == classes


def test_devices_agree_on_columns_and_classes(save):
    second = [row[::-1] for row in ROWS if row[3] != "aa"]
    paths = [save(text_of(), "a.csv"), save(text_of(second, HEADER[::-1]), "b.csv")]
    task = task_of(name="csv", paths=paths)
    assert set(task.shard(1).targets.tolist()) == {1, 2}

    paths[0].unlink()
    description = json.loads(json.dumps(task.description))
    party = task_of(description, 1, name="csv", paths=paths)
    assert list(party.shards) == [1] and party.description == task.description
    assert sorted(torch.cat([samples.rows for samples in parts(party)])) == list(range(30))
    assert torch.equal(
        party.test().fetch(torch.arange(30)), task.test().fetch(torch.arange(60, 90))
    )
    assert set(party.shard(1).targets.tolist()) == {1, 2}
    assert torch.equal(party.build_model()[1].weight, task.build_model()[1].weight)

    with pytest.raises(InputError, match="label 'dd' is none of the task's classes"):
        task_of(description, 1, name="csv", path=save(changed(0, 3, "dd")))
    save(text_of([row[1:] for row in ROWS], HEADER[1:]), "a.csv")
    with pytest.raises(InputError, match=r"a\.csv lacks the column 'income'"):
        task_of(name="csv", paths=paths)


def test_a_test_file_is_the_test_set(save, load):
    task = load(text_of(), test_path=save(text_of(ROWS[:7]), "test.csv"))
    assert task.test().rows.tolist() == list(range(60, 67))


@pytest.mark.parametrize("name", ["wine", "breast_cancer"])
def test_real_tables_are_learnt(load, name):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    task = load(frame.to_csv(), target="Target")
    assert score(task, trained(task)) > 0.93


def test_an_exported_regression_predicts_in_the_users_units(load, tmp_path):
    frame = datasets.load_diabetes(as_frame=True, scaled=False).frame
    frame["target"] *= 3000
    task = load(frame.to_csv(), target="target")
    safetensors.torch.save_file(trained(task).state_dict(), tmp_path / "model")

    test = frame.iloc[task.test().rows.numpy()]
    model = load_model(tmp_path / "model", task.description, Model())
    errors = model(prepare(test, task.description)).detach().numpy()[:, 0] - test["target"]
    assert 1 - (errors**2).mean() / test["target"].var() > 0.4
