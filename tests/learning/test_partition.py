import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedquorum.config.loading import load_config
from fedquorum.errors import InputError
from fedquorum.learning.partition import Origins, add_label_noise, split_rows

LABELS = np.arange(12_000) % 10
ORIGINS = Origins(np.arange(10_000), test=np.arange(10_000, 12_000))


def split(origins=ORIGINS, nodes=10, seed=0, **data):
    config = load_config(None, {"nodes": nodes, "seed": seed, "data": data})
    return split_rows(origins, LABELS, config)


def largest_class_share(rows):
    return np.bincount(LABELS[rows]).max() / len(rows)


@settings(max_examples=40)
@given(
    partition=st.sampled_from(["iid", "dirichlet", "uneven", "uneven-dirichlet"]),
    alpha=st.sampled_from([1e-9, 0.1, 100]),
    nodes=st.integers(1, 60),
    size=st.integers(120, 2000),
    own_validation=st.booleans(),
)
def test_every_row_is_in_one_part_and_no_part_is_empty(size, **settings):
    result = split(Origins(np.arange(size)), **settings)
    parts = [*result.shards.values(), *result.validations, result.test]
    assert sorted(np.concatenate(parts)) == list(range(size))
    assert len(result.shards) == settings["nodes"] and all(map(len, parts))


def test_the_seed_decides():
    first, again, other = (split(seed=seed).shards[0].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_validation_is_balanced_and_comes_from_the_training_rows():
    (validation,) = split().validations
    assert np.bincount(LABELS[validation]).tolist() == [50] * 10
    assert validation.max() < 10_000
    assert list(map(len, split(own_validation=True).validations)) == [500] * 4


def test_uneven_shards_have_the_spread_that_is_set():
    sizes = list(map(len, split(partition="uneven", spread=5).shards.values()))
    assert max(sizes) / min(sizes) == pytest.approx(5, rel=0.01)


def test_shards_can_be_uneven_and_skewed_at_once():
    shards = split(partition="uneven-dirichlet", alpha=1, spread=100).shards.values()
    assert max(map(len, shards)) > 30 * min(map(len, shards))
    assert np.mean(list(map(largest_class_share, shards))) > 0.3


def test_only_listed_devices_are_skewed():
    shards = split(partition="dirichlet", alpha=0.1, skewed_devices=[6, 7, 8, 9]).shards
    assert all(largest_class_share(shards[device]) < 0.14 for device in range(6))
    assert all(largest_class_share(shards[device]) > 0.2 for device in range(6, 10))


def test_the_cap_counts_training_samples():
    assert sum(map(len, split(samples=1234).shards.values())) == 1234


def test_tuning_touches_no_test_row():
    result = split(tuning=True)
    rows = np.concatenate([*result.shards.values(), *result.validations, result.test])
    assert sorted(rows) == list(range(10_000))


def test_devices_keep_their_own_rows():
    own = {0: np.arange(100), 1: np.arange(100, 101), 2: np.arange(101, 400)}
    result = split(Origins(own), nodes=3)
    assert all(len(result.shards[d]) > 0 and set(result.shards[d]) <= set(own[d]) for d in own)
    assert len(result.test) == 80


def test_label_noise_rises_over_the_devices():
    config = load_config(None, {"nodes": 5, "data.label_noise": 0.4})
    noisy = [add_label_noise(LABELS, 10, device, config) for device in range(5)]
    assert [(labels != LABELS).mean() for labels in noisy] == [0, 0.1, 0.2, 0.3, 0.4]
    values = np.arange(100.0)[:, None]
    assert (add_label_noise(values, None, 4, config) != values).sum() == 40


@pytest.mark.parametrize(
    ("size", "settings", "message"),
    [
        (12, {}, "8 training samples are too few for 10 devices"),
        (2, {"nodes": 1}, "too few to hold out"),
        (500, {"partition": "dirichlet", "skewed_devices": [10]}, "beyond the last device, 9"),
    ],
)
def test_impossible_splits_are_refused(size, settings, message):
    with pytest.raises(InputError, match=message):
        split(Origins(np.arange(size)), **settings)
