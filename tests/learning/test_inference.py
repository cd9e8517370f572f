"""A trained model gives new inputs what it gives the same inputs in its training data."""

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from sklearn import datasets
from torch import nn

from fedquorum.config.data import Data
from fedquorum.errors import InputError
from fedquorum.learning import inference
from fedquorum.learning.inference import predict_batches, prepare
from tests.support.tasks import task_of

FRAME = pandas.DataFrame(
    {
        "size": 11 + 1.25 * np.arange(60),
        "label": ["cat", "dog", "eel", "cat"] * 15,
        "place": ["north", "south", "west"] * 20,
        "code": np.arange(60) * 7 % 5,
    }
)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(inference, "MOST_ROWS_AT_ONCE", 25)


class Run:
    def __init__(self, **settings):
        self.task, self.data = task_of(**settings), Data(**settings)
        self.model = self.task.build_model()

    def predict(self, path, field="probabilities"):
        batches = predict_batches(self.task.description, self.data, self.model, path)
        return np.concatenate([getattr(batch, field) for batch in batches])

    def outputs(self, rows):
        return self.model.eval()(self.task.test().fetch(torch.arange(rows))).detach()

    def probabilities(self, rows):
        return pytest.approx(self.outputs(rows).softmax(1).numpy(), abs=1e-6)


def saved(frame, path, header=True, **options):
    frame.to_csv(path, index=False, header=header, **options)
    return str(path)


def table_run(folder, header, frame=FRAME):
    path = saved(frame, folder / "old.csv", header)
    return Run(name="csv", path=path, target=1, categorical=(-1,))


@pytest.mark.parametrize("rows", [1, 60])
@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("new_header", [True, False])
@pytest.mark.parametrize("old_header", [True, False])
def test_a_table_with_or_without_header_and_label(tmp_path, old_header, new_header, labelled, rows):
    run, frame = table_run(tmp_path, old_header), FRAME if labelled else FRAME.drop(columns="label")
    new = saved(frame[:rows], tmp_path / "new.tsv", new_header, sep="\t")
    assert run.predict(new) == run.probabilities(rows)
    assert run.predict(new, "places").tolist() == [new_header + 1 + row for row in range(rows)]
    best = run.outputs(rows).argmax(1)
    assert run.predict(new, "labels").tolist() == [("cat", "dog", "eel")[at] for at in best]


def test_other_order_further_columns_gaps_and_unseen_categories(tmp_path):
    run = table_run(tmp_path, True)
    frame = FRAME.iloc[:, ::-1].assign(label=None, note="1,234").astype({"code": float})
    frame.loc[59, ["size", "place", "code"]] = None, "east", 9
    probabilities = run.predict(saved(frame, tmp_path / "new.csv"))
    assert probabilities[:59] == run.probabilities(59)
    assert probabilities[59] == pytest.approx(run.model(torch.zeros(1, 5)).softmax(1)[0].tolist())
    assert not prepare(frame.convert_dtypes(), run.task.description)[59].any()


def test_tables_that_do_not_fit_are_named(tmp_path):
    named, new = table_run(tmp_path, True), tmp_path / "new.csv"
    with pytest.raises(InputError, match=r"lacks the model's column\(s\) 'place'"):
        named.predict(saved(FRAME.drop(columns="place"), new))
    (tmp_path / "old.csv").unlink()
    with pytest.raises(InputError, match="are not here; give it a header"):
        named.predict(saved(FRAME, new, False))
    bare = table_run(tmp_path, False)
    with pytest.raises(InputError, match=r"has 2 columns, but .* 4 with the label, and 3 without"):
        bare.predict(saved(FRAME[["size", "code"]], new, False))
    with pytest.raises(InputError, match="unclear whether it has the label's"):
        bare.predict(saved(FRAME.assign(code=None), new, False))
    with pytest.raises(InputError, match="trained on a table"):
        bare.predict(tmp_path)


def test_values_are_in_the_users_units_with_any_model(tmp_path):
    run = table_run(tmp_path, True, FRAME.assign(label=1000.5 * FRAME["size"]))
    expected = pytest.approx(run.outputs(60).numpy(), rel=1e-5)
    assert run.predict(run.data.path, "values") == expected
    run.model = run.model[:-1]
    assert run.predict(run.data.path, "values") == expected


def test_one_logit_gives_two_probabilities(tmp_path):
    run = Run(name="csv", path=saved(FRAME, tmp_path / "old.csv"), positive=("dog",))
    run.model = nn.Linear(5, 1)
    positive = run.outputs(60).sigmoid()
    expected = torch.cat([1 - positive, positive], 1).numpy()
    assert run.predict(run.data.path) == pytest.approx(expected, abs=1e-6)


def test_arrays(tmp_path):
    x = np.random.default_rng(0).normal(5, 2, (60, 2, 3))
    np.savez(tmp_path / "old.npz", x=x, y=np.arange(60) % 3)
    np.save(tmp_path / "new.npy", x)
    run = Run(name="npz", path=str(tmp_path / "old.npz"))
    assert run.predict(tmp_path / "old.npz") == run.probabilities(60)
    assert run.predict(tmp_path / "new.npy") == run.probabilities(60)
    np.save(tmp_path / "new.npy", x[:, 0])
    with pytest.raises(InputError, match=r"shape \(3,\), and not \(2, 3\)"):
        run.predict(tmp_path / "new.npy")
    np.save(tmp_path / "new.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(InputError, match=r"is no \.npy array"):
        run.predict(tmp_path / "new.npy")


def test_a_built_in_data_sets_pixels_keep_their_range(tmp_path):
    run, images = Run(), datasets.load_digits().images[:40]
    np.save(tmp_path / "new.npy", images)
    assert run.predict(tmp_path / "new.npy") == run.probabilities(40)
    np.save(tmp_path / "new.npy", images / 16)
    with pytest.raises(InputError, match="needs pixels as whole numbers"):
        run.predict(tmp_path / "new.npy")


@pytest.mark.parametrize("shape", [None, (8, 8), (8, 8, 3)])
def test_images(tmp_path, shape):
    pixels = np.random.default_rng(0).integers(256, size=(60, *(shape or (8, 8, 3))), dtype="u1")
    names = [f"{'ab'[index // 30]}/{index:02}.png" for index in range(60)]
    for name, image in zip(names, pixels, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / name)
    np.savez(archive := tmp_path / "old.npz", x=pixels, y=np.arange(60) // 30)
    run = Run(name="npz" if shape else "image-folder", path=str(archive if shape else tmp_path))
    assert run.predict(tmp_path) == run.probabilities(60)
    assert run.predict(tmp_path, "places").tolist() == names
