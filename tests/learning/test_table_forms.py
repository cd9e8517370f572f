"""Tables without a header or without some labels, positions, positive labels, and Parquet."""

import gzip
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from sklearn import datasets

from fedquorum.errors import InputError
from tests.support.tasks import contents, score, task_of, trained

SHIPPED = Path(datasets.__file__).parent / "data"
FRAME = pandas.DataFrame(
    {
        "a": 11 + 1.25 * np.arange(60),
        "b": ["north", "south", "west"] * 20,
        "c": np.arange(60) * 7 % 5,
        "label": [0, 1, 2, 0] * 15,
    }
)
NAMED = FRAME.to_csv(index=False)
BARE = FRAME.to_csv(index=False, header=False)
WORDS = pandas.DataFrame({"sky": FRAME.b, "wind": ["calm", "gale"] * 30, "go": ["no", "yes"] * 30})


@pytest.fixture
def save(tmp_path):
    def save(text, name="table.data"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def load(save):
    return lambda text, **data: task_of(name="csv", path=save(text), **data)


def rows_in(task):
    return sum(map(len, (*task.shards.values(), *task.validations, task.test())))


def names_in(task):
    return [column["name"] for column in task.description["inputs"]["columns"]]


SAME = {
    "plain": BARE,
    "tabs": BARE.replace(",", "\t"),
    "spaces": "".join(f" {line.replace(',', '   ')} \n" for line in BARE.splitlines()),
    "decimal commas": BARE.replace(",", ";").replace(".", ","),
    "title": "Survey of 2024\nRows,60\n\n" + BARE,
    "padded title": "Survey,,,\n" + BARE,
    "full-width digits": BARE.replace("12.25", "\uff11\uff12\uff0e25"),
    "header": NAMED,
    "title and header": "Survey\n" + NAMED,
    "pandas's names": FRAME.set_axis(range(4), axis=1).to_csv(index=False),
}


@pytest.mark.parametrize("target", [3, -1, "3", "-1"])
@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_position_gives_the_rows_that_the_name_does(load, text, target):
    assert contents(load(text, target=target))[1] == contents(load(NAMED))[1]


def test_empty_cells_hide_no_row_and_no_column(load):
    assert rows_in(load(",,,1\n" + BARE, target=-1)) == 61
    stray = BARE.replace("\n", ",\n")
    assert contents(load(stray, target=3)) == contents(load(BARE, target=3))
    with pytest.raises(InputError, match=r"nothing after column 3, so data\.target cannot count"):
        load(stray, target=-1)


def test_a_value_in_the_first_row_is_no_name(load):
    rows = [[3, *row] for row in FRAME[["a", "c", "label"]].to_numpy().tolist()]
    task = load(pandas.DataFrame(rows).to_csv(index=False, header=False), target="3")
    assert (rows_in(task), names_in(task)) == (60, ["0", "1", "2"])


@pytest.mark.parametrize(("header", "names"), [(True, ["sky", "wind"]), (False, ["0", "1"])])
def test_a_table_of_words_shows_whether_it_has_a_header(load, header, names):
    task = load(WORDS.to_csv(index=False, header=header), target=-1)
    assert (rows_in(task), names_in(task)) == (60, names)


def test_a_preamble_is_no_data(load):
    assert contents(load("#,unit,5\n#,site,7\n" + NAMED)) == contents(load(NAMED))


def test_data_header_settles_a_doubt(load, caplog):
    text = "2019,region,2021,2\n" + BARE
    with pytest.raises(InputError, match=r"line 1: .*could be a header or a row.*data\.header"):
        load(text, target=-1)
    assert [rows_in(load(text, target=-1, header=it)) for it in (True, False)] == [60, 61]

    text = "".join(BARE.splitlines(True)[:5]) + NAMED
    with pytest.raises(InputError, match=r"line 1: .*looks like data, but is above the header"):
        load(text)
    assert rows_in(load(text, header=True)) == 60
    assert "left out 5 row(s) above the header on line 6" in caplog.text


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (BARE, {}, "no header with a column 'label'; set data.target to the position"),
        (BARE, {"target": "north"}, "no header with a column 'north'"),
        (BARE, {"target": "11"}, "columns of .* are 0 to 3, and it has no header"),
        (NAMED, {"target": -5}, "are 0 to 3"),
        (NAMED, {"header": False}, "set data.target to the position"),
        (NAMED, {"header": False, "target": 3}, "line 1, column '3': 'label' is no number"),
        (BARE, {"target": 3, "ignore": [4]}, "data.ignore has 4"),
        (BARE + "1,west\n", {"target": 3}, "line 61: 2 cells, but other rows have 4"),
        (BARE.replace("11.0", "11.o", 1), {"target": 3}, "could be a header or a row"),
        (NAMED, {"positive": [5]}, "some of the labels, but not all: 0, 1, 2"),
        (NAMED, {"positive": [0, 1, 2]}, "some of the labels, but not all"),
        (NAMED, {"positive": [1], "kind": "regression"}, "positive makes two classes"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_fault_is_named(load, text, settings, message):
    with pytest.raises(InputError, match=message):
        load(text, **settings)


def test_files_must_agree_on_header_and_position(save):
    named, bare = save(NAMED, "a.csv"), save(BARE, "b.tsv")
    with pytest.raises(InputError, match=r"a\.csv has a header, but .*b\.tsv has none"):
        task_of(name="csv", paths=[named, bare], target=-1)
    other = save(FRAME.iloc[:, ::-1].to_csv(index=False), "c.csv")
    with pytest.raises(InputError, match=r"column -1 is 'label' in .*, but 'a' in .*c\.csv"):
        task_of(name="csv", paths=[named, other], target=-1)


def test_rows_without_a_label_are_left_out_and_counted(load, caplog):
    lines = NAMED.splitlines(True)
    text = "".join([*lines[:9], "1,north,oops,\n", "2,west,1,?\n", *lines[9:], "3,,1,NaN\n"])
    assert contents(load(text)) == contents(load(NAMED))
    (note,) = caplog.messages
    assert "left out 3 of 63 rows, which have no label (the first is line 10" in note


def test_row_numbers_are_left_out(load, caplog):
    task = load(FRAME.to_csv(header=False), target=-1)
    assert contents(task)[1] == contents(load(NAMED))[1]
    assert "left out column 0" in caplog.text


@pytest.mark.parametrize(
    ("labels", "positive"),
    [(FRAME.label, [1, "2.0"]), (FRAME.label.map({0: "no", 1: "Mild", 2: "BAD"}), ["mild", "Bad"])],
)
def test_labels_can_be_grouped(load, labels, positive):
    task = load(FRAME.assign(label=labels).to_csv(index=False), positive=positive)
    assert task.description["targets"] == {"classes": ["negative", "positive"]}
    assert task.test().targets.tolist() == (FRAME.label > 0)[task.test().rows.numpy()].tolist()


def test_sites_write_codes_differently_and_may_lack_values(save):
    twice = pandas.concat([FRAME, FRAME])
    floats = twice.astype({"c": float}).to_csv(index=False, header=False)
    gaps = twice.assign(a=None, c=twice.c.astype("Int64").mask(twice.c == 4))
    paths = [save(floats, "a"), save(gaps.to_csv(index=False, header=False, na_rep="?"), "b")]
    settings = {"name": "csv", "target": -1, "categorical": [2], "ignore": ["-3"]}
    task = task_of(paths=paths, **settings)
    assert names_in(task) == ["0", "2"]
    assert task.description["inputs"]["columns"][1]["categories"] == ["0", "1", "2", "3", "4.0"]
    first, second = task.test().fetch(torch.arange(240)).split(120)
    assert torch.equal(first[:, 1:5], second[:, 1:5]) and not second[:, [0, 5]].any()

    healthy = save(FRAME.assign(label=0).to_csv(index=False, header=False))
    party = task_of(None, 0, path=healthy, positive=[1], **settings)
    assert party.description["targets"]["classes"] == ["negative", "positive"]


def test_parquet_gives_the_task_that_csv_does(load, tmp_path):
    pytest.importorskip("pyarrow")
    frame = FRAME.assign(
        b=FRAME.b.mask(FRAME.c == 1).astype("category"),
        c=FRAME.c.astype("Int64").mask(FRAME.c == 4),
        flag=FRAME.c > 2,
        label=FRAME.label.mask(FRAME.a > 80),
    ).iloc[np.random.default_rng(0).permutation(60)]
    frame.to_parquet(path := tmp_path / "table.parquet", row_group_size=25)
    settings = {"target": -2, "categorical": ["c"]}
    expected = load(frame.to_csv(index=False, float_format="%g"), **settings)
    assert contents(task_of(name="parquet", path=path, **settings)) == contents(expected)

    FRAME.rename(columns={"b": "a.b"}).set_index("c").to_parquet(path)
    assert contents(task_of(name="parquet", path=path, target=-1))[1] == contents(load(NAMED))[1]

    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="is no Parquet file"):
        task_of(name="parquet", path=path)


def test_lines_are_counted_across_blocks_and_line_breaks_in_cells(load):
    text = NAMED + '5,"two\nlines",1,0\n' + BARE * 100 + "x,west,1,0\n"
    with pytest.raises(InputError, match="line 6064, column 'a': 'x'"):
        load(text)


@pytest.mark.parametrize(("name", "rows"), [("wine_data.csv", 178), ("breast_cancer.csv", 569)])
def test_scikit_learns_files_are_learnt_as_they_are(name, rows):
    task = task_of(name="csv", path=SHIPPED / name, target=-1)
    assert rows_in(task) == rows and score(task, trained(task)) > 0.93


def test_pixels_in_a_table_are_no_header(load):
    text = gzip.decompress((SHIPPED / "digits.csv.gz").read_bytes()).decode()
    assert rows_in(load(text, target=-1)) == 1797
