import pytest

from fedquorum.config.loading import (
    LARGEST_FILE,
    load_config,
    override,
    parse_assignment,
    to_toml,
)
from fedquorum.errors import InputError

CLEAN = 'nodes = 6\n[data]\nname = "fashion-mnist"\n[training]\nlearning_rate = 0.1\n'


def read(tmp_path, content, overrides=()):
    path = tmp_path / "config.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path, overrides)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.upper(),
        CLEAN.replace("learning_rate", "learning-rate").replace("fashion-", "Fashion_"),
        CLEAN.replace("6", '"6"').replace("0.1", "1e-1"),
    ],
)
def test_a_config_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("[data]\nnodes = 3", "unknown setting data.nodes; did you mean nodes"),
        ("nodes = 3\nNODES = 4", "nodes is set twice"),
        ("nodes = 2.5", "nodes cannot be 2.5"),
        ("nodes = true", "nodes cannot be True"),
        ("[training]\nlearning_rate = nan", "training.learning_rate cannot be nan"),
        ("[training]\nlearning_rate = 0,1", "line 2"),
        ("[data]\nname = 'imagenet'", "choose from .*digits"),
        ("[resources]\ncompute_pool = 0", "resources.compute_pool cannot be 0"),
        ("data = 'mnist'", "data is a table"),
        ("names = ['a', 'a', 'b', 'c']", "4 different entries"),
        ('names = ["a\\nb", "a", "b", "c"]', r"names\[0\]"),
        ("[[faults]]\nkind = 'crash'\nnode = 4", "nodes are 0 to 3"),
        ("nodes = 5\n[[faults]]\nkind = 'censor'\nnode = 4", "needs a validator"),
        ("nodes = " + "[" * 100_000, "nests deeper"),
        ("#" * (LARGEST_FILE + 1), "larger than the limit"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_config_names_its_cause(tmp_path, saved, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, saved)


def test_paths_in_a_file_start_there_and_those_in_overrides_start_here(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    config = read(tmp_path, "task = 'task.py'", {"data.name": "mnist", "data.path": "123"})
    assert (config.task, config.data.path) == (f"{tmp_path}/task.py", f"{tmp_path}/elsewhere/123")


def test_overrides_need_no_quotes_and_win_over_the_file(tmp_path):
    texts = ["nodes=2", "names=['a', 'b']", "resources.compute_pool = 5e3", "data.name=MNIST"]
    config = read(tmp_path, CLEAN, map(parse_assignment, texts))
    assert (config.node_names, config.validators) == (("a", "b"), 2)
    assert (config.resources.compute_pool, config.data.name) == (5000, "mnist")
    assert config.training.learning_rate == 0.1


def test_the_saved_config_reads_back_the_same(tmp_path):
    config = override(read(tmp_path, CLEAN), {"faults": [{"kind": "slow", "node": 1}]})
    assert read(tmp_path, to_toml(config)) == config
