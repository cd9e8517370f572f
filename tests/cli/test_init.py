import re
import shlex

import pytest

from fedquorum import init
from fedquorum.config.loading import load_config
from fedquorum.errors import InputError
from fedquorum.learning.task import load_task
from tests.support.commands import fedquorum
from tests.support.tasks import everything


def test_the_starter_project_learns_with_the_command_that_init_suggests(tmp_path):
    suggested = fedquorum("init", tmp_path / "new" / "my project").splitlines()[-1]
    output = fedquorum(*shlex.split(suggested)[1:], "--out", tmp_path / "run")
    assert float(re.findall(r"accuracy ([\d.]+)%", output)[-1]) > 90


def test_the_commented_suggestions_work(tmp_path):
    config, file = init(tmp_path)
    file.write_text(re.sub(r"# (def .*: return)", r"\1", file.read_text()))
    task = load_task(load_config(config))
    inputs, targets = everything(task.test())
    assert task.metric(task.build_model()(inputs), targets)["confidence"] >= 0.5

    file.write_text(file.read_text().replace("def data", "def _data"))
    config.write_text(re.sub(r"# (\w+ = )", r"\1", config.read_text()))
    (tmp_path / "data.csv").write_text("size,label\n" + "1,small\n5,medium\n9,large\n" * 20)
    assert load_task(load_config(config)).classes == 3


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "task.py").write_text("mine")
    with pytest.raises(InputError, match=r"task\.py exists already"):
        init(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    with pytest.raises(InputError, match="cannot write"):
        init(tmp_path / "task.py")
