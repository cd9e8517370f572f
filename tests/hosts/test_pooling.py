"""The parties' data is scaled as if it lay in one place."""

import json

import numpy as np
import pandas
import pytest
from msgspec import structs, to_builtins

from fedquorum.config.loading import load_config
from fedquorum.deploy.cards import read_card, write_card
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.deploy.keygen import make_card
from fedquorum.deploy.pooling import pooled
from fedquorum.errors import InputError
from fedquorum.learning.task import load_task

NAMES = ("a", "b")


def card_of(folder, name, data, like=()):
    """The party's card, and the rows that it trains on."""
    config = load_config(None, {"nodes": 2, "names": NAMES, "network.validators": 1, "data": data})
    broker = "localhost:1883" if name == "a" else None
    make_card(config, name, broker, folder / name, folder / f"{name}.card", like)
    description = to_builtins(pooled(like)) if like else None
    rows = load_task(config, description, NAMES.index(name)).shard(NAMES.index(name)).rows
    return read_card(folder / f"{name}.card"), rows.numpy()


def table_card(folder, name, frame, like=()):
    frame.to_csv(path := folder / f"{name}.csv", index=False, na_rep="?")
    card, rows = card_of(folder, name, {"name": "csv", "path": path}, like)
    return card, frame.iloc[rows]


def frames():
    random = np.random.default_rng(0)
    label = np.arange(200) % 2
    first = {
        "gaps": np.where(random.random(200) < 0.9, np.nan, random.normal(0.2, 0.1, 200)),
        "empty": np.nan,
        "constant": 5,
        "unit": 2 * label - 1,
        "colour": np.nan,
    }
    second = {name: random.normal(0.75, 0.3, 200) for name in first} | {"colour": "red"}
    return [pandas.DataFrame(columns | {"label": label}) for columns in (first, second)]


@pytest.mark.parametrize("like", [False, True])
def test_columns_pool_by_the_values_present(tmp_path, like):
    first, second = frames()
    b, of_b = table_card(tmp_path, "b", second)
    a, of_a = table_card(tmp_path, "a", first, [b] if like else [])
    assert of_a["unit"].std(ddof=0) == 1
    colour, *numbers = pooled([a, b]).inputs.columns
    assert colour.categories == ("red",) and len(numbers) == 4
    for column in numbers:
        values = pandas.concat([of_a, of_b])[column.name]
        assert column.scaling.mean == pytest.approx((values.mean(),))
        assert column.scaling.deviation == pytest.approx((values.std(ddof=0),))
    assert pooled([table_card(tmp_path, "a", first, [a, b])[0], b]) == pooled([a, b])


def test_arrays_and_targets_pool_by_the_values_present(tmp_path):
    cards, inputs, targets = [], [], []
    for index, name in enumerate(NAMES):
        random = np.random.default_rng(index)
        x = random.normal(3 * index, 1, (100, 2, 5))
        x[random.random(x.shape) < 0.8 * index] = np.nan
        y = np.stack([random.normal(index, 1, 100), np.full(100, index)], 1)
        np.savez(tmp_path / "own.npz", x=x, y=y)
        card, rows = card_of(tmp_path, name, {"name": "npz", "path": tmp_path / "own.npz"})
        cards.append(card), inputs.append(x[rows]), targets.append(y[rows])
    description, x, y = pooled(cards), np.concatenate(inputs), np.concatenate(targets)
    assert description.inputs.scaling.mean == pytest.approx(np.nanmean(x, (0, 2)))
    assert description.inputs.scaling.deviation == pytest.approx(np.nanstd(x, (0, 2)))
    assert description.targets.scaling.deviation == pytest.approx(y.std(0))


def test_a_column_that_a_file_lacks_is_named(tmp_path):
    first, second = frames()
    a, _ = table_card(tmp_path, "a", first.drop(columns="gaps"))
    with pytest.raises(InputError, match="column 'gaps', b has numbers and a nothing"):
        pooled([a, table_card(tmp_path, "b", second)[0]])


def test_a_card_without_moments_is_signed_without_the_field(tmp_path):
    card = structs.replace(table_card(tmp_path, "a", frames()[0])[0], moments=None)
    write_card(tmp_path / "a.card", card, KeyFolder(tmp_path / "a").key)
    assert "moments" not in json.loads((tmp_path / "a.card").read_text())["card"]
    assert read_card(tmp_path / "a.card") == card
