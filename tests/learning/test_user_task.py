import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from PIL import Image
from torchvision.models import resnet18

from fedquorum.config.loading import load_config
from fedquorum.errors import InputError
from fedquorum.learning.state import layout_of
from fedquorum.learning.task import load_task
from tests.support.tasks import contents, everything, parts, score, task_of, trained

EXAMPLES = Path(__file__).parents[2] / "examples"
IMPORTS = "import numpy as np, torch\nfrom torch import nn\nfrom torch.utils import data as tools\n"
MODEL = "def model(features, outputs): return nn.Linear(features, outputs)\n"
DATA = "def data(device):\n    x = torch.randn(50, 3)\n    return x, (x[:, 0] > 0).long()\n"


@pytest.fixture
def load(tmp_path):
    def load(code, **settings):
        (tmp_path / "task.py").write_text(IMPORTS + code)
        return task_of(task=tmp_path / "task.py", **settings)

    return load


def test_held_out_data_is_in_no_shard_and_loading_repeats(load):
    task = load(MODEL + DATA)
    inputs = torch.cat([everything(samples)[0] for samples in parts(task)])
    assert list(map(len, parts(task))) == [32, 32, 32, 32, 32, 40]
    assert len(inputs.unique(dim=0)) == 200
    assert task.classes == 2 and score(task, trained(task)) > 0.9
    assert (task.optimizer, task.step, task.metric) == (None, None, None)
    assert contents(load(MODEL + DATA)) == contents(task)


@pytest.mark.parametrize(
    "result",
    [
        "x.double().numpy(), y.int().numpy()[:, None]",
        "x.tolist(), y.tolist()",
        "tools.TensorDataset(x, y)",
        "tools.Subset(tools.TensorDataset(x, y), range(50))",
        "tools.DataLoader(tools.TensorDataset(x, y), batch_size=7, shuffle=True)",
        "tools.DataLoader(tools.TensorDataset(x.repeat(2, 1), y.repeat(2)), sampler=range(50))",
        "[(row.numpy(), int(label)) for row, label in zip(x, y)]",
    ],
)
def test_every_form_of_data_gives_the_same_task(load, result):
    code = DATA.replace("return x, (x[:, 0] > 0).long()", f"y = x[:, 0] > 0\n    return {result}")
    assert contents(load(MODEL + code)) == contents(load(MODEL + DATA))


def test_one_source_is_partitioned_and_given_parts_are_kept(load):
    code = DATA.replace("device", "") + "validation_data = test_data = data\n"
    task = load(MODEL + code, partition="uneven", nodes=2, spread=4)
    assert sorted(map(len, parts(task))) == [10, 40, 50, 50]


def test_a_party_calls_only_its_own_data(load):
    code = MODEL + DATA.replace("    x =", "    assert device == 2\n    x =")
    task = load(code, only_device=2, description=load(MODEL + DATA).description)
    assert list(task.shards) == [2] and sum(map(len, parts(task))) == 50


def test_float_targets_are_a_regression(load):
    task = load(MODEL + DATA.replace("(x[:, 0] > 0).long()", "x.sum(1).double().numpy()"))
    assert task.classes is None and score(task, trained(task)) > 0.99


def test_a_model_alone_gets_its_data_from_the_settings(load, tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text("area,label\n" + "".join(f"{n},{3000 * n + 0.5}\n" for n in range(100)))
    task = load(MODEL, name="csv", path=path)
    assert score(task, trained(task)) > 0.99
    scaling, test = task.description["targets"]["scaling"], task.test()
    prices = test.targets[:, 0] * scaling["deviation"][0] + scaling["mean"][0]
    assert torch.allclose(prices, 3000 * test.rows + 0.5, atol=0.1)


@pytest.mark.parametrize(
    "model",
    ["nn.Linear(3, 1)", "nn.LazyLinear(2)", "nn.Linear(3, 2).half()", "nn.Linear(3, 5).double()"],
)
def test_other_kinds_of_model_learn(load, model):
    task = load(f"def model(): return {model}\n" + DATA)
    inputs, targets = everything(task.test())
    before, after = (task.loss(net(inputs), targets) for net in (task.build_model(), trained(task)))
    assert task.classes == 2 and after < before / 2


def test_own_functions_are_handed_on_and_their_results_checked(load):
    task = load(
        MODEL + DATA + "loss = nn.CrossEntropyLoss(reduction='sum')\n"
        "def metric(outputs, targets): return {'count': len(targets)}\n"
        "def step(model, optimizer, inputs, targets): pass\n"
    )
    outputs, targets = torch.zeros(2, 2), torch.tensor([0, 1])
    assert task.loss(outputs, targets) == pytest.approx(2 * 0.693147)
    assert task.metric(outputs, targets) == {"count": 2}
    with pytest.raises(InputError, match=r"step\(\) must return the batch's loss"):
        task.step(None, None, outputs, targets)


def returning(value):
    return f"{MODEL}def data(device): return {value}\n"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (DATA, r"needs a function model\(\)"),
        (DATA + "model = nn.Linear(3, 2)", "model is a Linear, but must be a function"),
        (DATA + "def model(width): pass", r"model\(\) has the wrong arguments.*features"),
        (DATA + "def model(): pass", "must return an nn.Module, not a NoneType"),
        (DATA + "net = nn.Linear(3, 2)\ndef model(): return net", "a new model on each call"),
        (DATA + "def model(): return nn.ReLU()", "no parameter to train"),
        (
            MODEL + DATA + "def optimizer(p): return torch.optim.SGD(p), None",
            r"an Optimizer alone .* scheduler\(optimizer\)\), not a tuple",
        ),
        (
            MODEL + DATA + "scheduler = lambda o: torch.optim.lr_scheduler.ReduceLROnPlateau(o)",
            "not a ReduceLROnPlateau",
        ),
        (MODEL + DATA + "def lr_schedule(optimizer): pass", r"rename it scheduler\(\)"),
        (returning("[torch.randn(3) for _ in range(50)]"), "the samples have no targets"),
        (returning("[(torch.randn(3 + n), 0) for n in range(9)]"), r"sample 1 differs.*collate"),
        (MODEL + DATA.replace("def data", "def load_data"), r"rename it data\(\)"),
        (MODEL + DATA + "def optimiser(parameters): pass", r"rename it optimizer\(\)"),
        (MODEL + DATA + "def loss(outputs): pass", r"write def loss\(outputs, targets\)"),
        (MODEL + DATA + "def loss(outputs, targets): return outputs", "the batch's mean"),
        (MODEL + "def test_data(): pass", r"need a function data\(\)"),
        (returning("torch.ones(9, 3)"), r"data\(device=0\) must return \(inputs, targets\)"),
        (
            returning("tools.DataLoader([1], sampler=tools.WeightedRandomSampler([1], 1))"),
            "no sampler of its own",
        ),
        (
            returning("torch.ones(9, 3), torch.ones(8)"),
            r"shape \(9, 3\) and targets of shape \(8,\)",
        ),
        (returning("torch.ones(2, 3), ['a', 'b']"), "no array of numbers"),
        (returning("torch.rand(9 - 3 * device, 3), [0] * (9 - 3 * device)"), r"=3\) returned no"),
        (returning("torch.rand(9, 3 + device), [0] * 9"), r"device=1\) and .* differ in shape"),
        (returning("(3.5 - torch.arange(9.0)[:, None]).log(), [0] * 9"), "sample 4 holds NaN"),
        (returning("torch.randperm(200)[:99, None] / 9, [0] * 99"), "share .. samples"),
        (returning("torch.arange(99.0)[:, None], [0, 1, 1] * 33"), "return the same 99 samples"),
        (returning("torch.ones(99, 3), [0, 1, 1] * 33"), "samples have identical inputs"),
        (
            "def model(): return nn.Linear(3, 2)\n" + DATA.replace(".long()", " * 7"),
            r"shape \(2,\) for a target of shape \(\); it needs an output for each class: 8",
        ),
    ],
    ids=lambda value: value[-25:],
)
def test_a_mistake_says_what_is_expected(load, code, message):
    with pytest.raises(InputError, match=f"task.py: .*{message}"):
        load(code)


@pytest.mark.parametrize("name", ["early_stopping", "on_round_end", "evaluate"])
def test_what_looks_like_a_hook_is_named(load, caplog, name):
    load(MODEL + DATA + f"def {name}(): pass\ndef plot(): pass")
    (note,) = caplog.messages
    assert f"{name}() is never called" in note


def test_a_loaders_batch_size_is_not_dropped_in_silence(load, caplog):
    load(returning("tools.DataLoader([(torch.randn(3), n % 2) for n in range(30)], 7)"))
    assert caplog.messages == ["A batch holds training.batch_size = 32, not the DataLoader's 7."]


@pytest.mark.parametrize("settings", [{"model": "cnn"}, {"name": "mnist"}, {"partition": "uneven"}])
def test_a_setting_that_the_file_overrules_is_refused(load, settings):
    with pytest.raises(InputError, match="cannot be set"):
        load(MODEL + DATA, **settings)


@pytest.mark.parametrize(
    "code",
    [
        "raise TypeError('mine')",
        DATA + "def model(): raise TypeError('mine')",
        MODEL + "def data(): raise TypeError('mine')",
    ],
)
def test_an_error_in_the_users_code_passes_unchanged(load, code):
    with pytest.raises(TypeError, match=r"^mine$") as caught:
        load(code)
    assert traceback.extract_tb(caught.tb)[-1].filename.endswith("task.py")


def test_the_own_task_example_learns():
    task = load_task(load_config(EXAMPLES / "own_task" / "fedquorum.toml"))
    model = trained(task)
    inputs, targets = everything(task.test())
    assert score(task, model) > 0.25
    assert task.metric(model(inputs), targets)["mean_error"] < 55


def test_the_fine_tuning_example_trains_only_its_last_layer(tmp_path, monkeypatch):
    pretrained = resnet18().state_dict()
    safetensors.torch.save_file(pretrained, tmp_path / "weights")
    hub = SimpleNamespace(hf_hub_download=lambda *_: tmp_path / "weights")
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    for index in range(20):
        colour = ("red", "blue")[index % 2]
        (tmp_path / colour).mkdir(exist_ok=True)
        Image.new("RGB", (9, 9), colour).save(tmp_path / colour / f"{index}.png")

    config = load_config(EXAMPLES / "fine_tuning" / "fedquorum.toml", {"data.path": tmp_path})
    model = trained(load_task(config), steps=1)
    changed = {
        k for k, value in model.state_dict().items() if not torch.equal(value, pretrained[k])
    }
    assert changed == {"fc.weight", "fc.bias"}
    assert layout_of(model).length("parameters") == 2 * 513


def test_annotations_may_name_what_is_not_imported(load):
    own = """
class Net(nn.Linear):
    def forward(self, x: Rows) -> Scores: return super().forward(x)
def model(features: Count) -> Module: return Net(features, 2)
def loss(outputs: Scores, targets: Labels): return nn.functional.cross_entropy(outputs, targets)
"""
    task = load(DATA + own)
    assert score(task, trained(task)) > 0.9
