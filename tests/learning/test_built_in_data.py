import gzip
import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from sklearn.datasets import load_digits

from fedquorum.errors import InputError
from tests.support.tasks import contents, everything, parts, score, task_of, trained

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (60, 28, 28), np.uint8)
COLOUR = RANDOM.integers(0, 256, (20, 3072), np.uint8)
BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]


def write_mnist(folder, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for part in ("train", "t10k"):
        for name, array in (("images", GREY), ("labels", np.arange(60, dtype=np.uint8) % 10)):
            content = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            content += array.tobytes()
            path = folder / f"{part}-{name}-idx{array.ndim}-ubyte{suffix}"
            path.write_bytes(gzip.compress(content) if suffix else content)
    return folder


def write_cifar(folder, binary=False):
    folder.mkdir(parents=True, exist_ok=True)
    labels = np.arange(20, dtype=np.uint8) % 10
    for name in BATCHES:
        if binary:
            (folder / f"{name}.bin").write_bytes(np.column_stack([labels, COLOUR]).tobytes())
        else:
            (folder / name).write_bytes(
                pickle.dumps({b"data": COLOUR, b"labels": labels.tolist()}, 4)
            )
    return folder


def test_digits_are_scikit_learns_and_are_learnt():
    task, digits = task_of(), load_digits()
    for samples in parts(task):
        inputs, targets = everything(samples)
        assert np.allclose(
            inputs[:, 0], (digits.images[samples.rows] / 16 - 0.3) / 0.375, atol=1e-5
        )
        assert targets.tolist() == digits.target[samples.rows].tolist()
    assert score(task, trained(task, 400)) > 0.9


def test_mnist_is_normalised_in_every_layout(tmp_path):
    task = task_of(name="mnist", path=write_mnist(tmp_path / "plain"))
    assert np.allclose(everything(task.test())[0][:, 0], (GREY / 255 - 0.1307) / 0.3081, atol=1e-5)
    assert [tuple(p.shape) for p in task.build_model().parameters()][::2] == [(128, 784), (10, 128)]
    write_mnist(tmp_path / "packed" / "MNIST" / "raw", ".gz")
    assert contents(task_of(name="mnist", path=tmp_path / "packed")) == contents(task)


def test_real_mnist():
    if "FEDQUORUM_TEST_DATA" not in os.environ:
        pytest.skip("FEDQUORUM_TEST_DATA names no folder of real data")
    task = task_of(name="mnist", path=Path(os.environ["FEDQUORUM_TEST_DATA"]) / "mnist")
    assert list(map(len, parts(task))) == [14_875] * 4 + [500, 10_000]
    assert score(task, trained(task, 300)) > 0.87


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("", Path.unlink, "lacks the file t10k-labels"),
        ("", lambda path: path.write_bytes(path.read_bytes()[:-1]), "t10k-labels.* is cut short"),
        (".gz", lambda path: path.write_bytes(path.read_bytes()[:-9]), "cannot read .*t10k-labels"),
        ("", lambda path: path.write_bytes(path.read_bytes()[:-1] + b"c"), "label 99"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, suffix, damage, message):
    damage(write_mnist(tmp_path, suffix) / f"t10k-labels-idx1-ubyte{suffix}")
    with pytest.raises(InputError, match=message):
        task_of(name="mnist", path=tmp_path)


def test_both_versions_of_cifar_give_the_same(tmp_path):
    write_cifar(tmp_path / "cifar-10-batches-py")
    task = task_of(name="cifar10", path=tmp_path)
    green = (COLOUR.reshape(-1, 3, 32, 32)[:, 1] / 255 - 0.4822) / 0.2435
    assert np.allclose(everything(task.test())[0][:, 1], green, atol=1e-5)
    binary = task_of(name="cifar10", path=write_cifar(tmp_path / "binary", binary=True))
    assert contents(binary) == contents(task)


def test_a_cifar_batch_cannot_run_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (write_cifar(tmp_path) / "data_batch_2").write_bytes(pickle.dumps(Planted()))
    with pytest.raises(InputError, match=r"data_batch_2 is no CIFAR-10 batch .*mkdir"):
        task_of(name="cifar10", path=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_data_set_is_downloaded_once(tmp_path, monkeypatch):
    def offline(root, download):
        raise OSError("no route")

    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(torchvision.datasets, "FashionMNIST", offline)
    with pytest.raises(InputError, match=r"cannot download fashion-mnist .*no route.*data\.path"):
        task_of(name="fashion-mnist")
    with monkeypatch.context() as online:
        online.setattr(
            torchvision.datasets,
            "FashionMNIST",
            lambda root, download: write_mnist(root / "FashionMNIST" / "raw"),
        )
        downloaded = task_of(name="fashion-mnist")
    assert contents(task_of(name="fashion-mnist")) == contents(downloaded)


@pytest.mark.parametrize(
    ("model", "parameters"), [("cnn", 268_650), ("resnet20", 269_722), ("resnet18", 11_181_642)]
)
def test_models_have_their_known_sizes(tmp_path, model, parameters):
    task = task_of(name="cifar10", path=write_cifar(tmp_path), model=model)
    built = task.build_model()
    assert sum(parameter.numel() for parameter in built.parameters()) == parameters
    assert built(task.test().batch(torch.arange(2))[0]).shape == (2, 10)
    if model == "resnet18":
        torchvision.models.resnet18(num_classes=10).load_state_dict(built.state_dict())


def test_initial_weights_follow_the_seed_alone():
    state = torch.get_rng_state()
    task = task_of()
    first = task.build_model()[1].weight
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert torch.equal(task.build_model()[1].weight, first)


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
def test_loading_starts_no_thread_and_imports_nothing_heavy(tmp_path):
    script = """
import os, sys
from tests.support.tasks import task_of
threads = len(os.listdir("/proc/self/task"))
task_of(), task_of(name="mnist", path=sys.argv[1], model="resnet20"), task_of(task=sys.argv[2])
assert len(os.listdir("/proc/self/task")) == threads
assert not {"sklearn", "torchvision", "pandas", "PIL"} & set(sys.modules)
"""
    task = tmp_path / "task.py"
    task.write_text(
        "import torch\nlarge = torch.ones(1000, 1000).exp() @ torch.ones(1000, 100)\n"
        "def model(): return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))"
    )
    command = [sys.executable, "-c", script, write_mnist(tmp_path), task]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
