from itertools import count

import pytest

from fedquorum.config.limits import LARGEST_FILE
from fedquorum.config.loading import load_config, override, parse_assignment, to_toml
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
        ("nodes = " + "[" * 50_000, "nests deeper"),
        ("nodes = " + "[']', # ]\n" * 2000, "nests deeper"),
        ("a." * 20_000 + "a = 1", "nests deeper"),
        ("[" + "'=' . " * 20_000 + "a]", "nests deeper"),
        ("x = {a = '''b'''', " + '"\\"".' * 20_000 + "a = 1}", "nests deeper"),
        ("".join(f"[{n}.a.a]\n" for n in range(50_000)), "limit of 100,000 keys and values"),
        ("seed = " + "9" * 100_000, "limit of 100 characters"),
        ("seed = 0x" + "f_f" * 50_000, "limit of 100 characters"),
        ("seed = '" + "9" * 100_000 + "'", "seed is longer than the limit of 4096"),
        ("seed = '" + "9" * 4000 + "'", r"seed cannot be '9+\.\.\. \(4,002 characters\)"),
        ("'" + "k" * 100_000 + "' = 1", r"unknown setting k+\.\.\. "),
        ('task = "a\\u0000"', "task holds a NUL"),
        ("data.paths = 3", "data.paths cannot be 3"),
        ('task = """' + '\\"' * 400_000, "not valid TOML"),
        ("#" * (LARGEST_FILE + 1), "larger than the limit"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_config_names_its_cause(tmp_path, saved, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(tmp_path, saved)
    assert len(str(refusal.value)) < 500


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("seed", "9" * 100_000, "seed is longer than the limit"),
        ("seed", 10**100_000, "limit of 100 digits"),
        ("seed" + ".a" * 1000, 1, "nests deeper"),
        ("nodes.a", 1, "nodes: Expected `int`"),
        ("attacks", [{"kind": "scale", "devices": count()}], "limit of 100,000"),
        ("task", "caf\udce9.py", "not UTF-8"),
    ],
    ids=count(),
)
def test_a_bad_override_names_its_cause(tmp_path, key, value, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, CLEAN, {key: value})


def test_texts_and_comments_count_towards_no_limit_on_nesting(tmp_path):
    name = "[{." * 20
    config = read(tmp_path, f"# {name} it's {'-' * 200}\nnodes = 1\nnames = ['{name}']")
    assert config.names == (name,)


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
