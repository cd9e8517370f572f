"""The data sets that are known by name."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import platformdirs

from fedquorum.config.data import Data
from fedquorum.errors import InputError
from fedquorum.learning.data.published import Labelled, read_cifar10, read_mnist
from fedquorum.learning.data.scaling import fetch_pixels
from fedquorum.learning.data.source import Source, origins_of
from fedquorum.learning.description import Inputs, Scaling, Targets

DIGITS = tuple("0123456789")
CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker")
THINGS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


@dataclass(frozen=True)
class DataSet:
    read: Callable[[Path], list[Labelled]]
    """Gives the training part and, if there is one, the test part."""
    classes: tuple[str, ...]
    scaling: Scaling
    white: int = 255
    torchvision_class: str = ""
    sub_folders: tuple[str, ...] = ()


def _read_digits(folder: Path) -> list[Labelled]:
    table = np.loadtxt(folder / "digits.csv.gz", delimiter=",", dtype=np.uint8)
    return [(table[:, :-1].reshape(-1, 1, 8, 8), table[:, -1])]


DATA_SETS = {
    "digits": DataSet(_read_digits, DIGITS, Scaling((0.3,), (0.375,)), white=16),
    "mnist": DataSet(
        read_mnist,
        DIGITS,
        Scaling((0.1307,), (0.3081,)),
        torchvision_class="MNIST",
        sub_folders=("MNIST/raw", "raw"),
    ),
    "fashion-mnist": DataSet(
        read_mnist,
        (*CLOTHES, "Bag", "Ankle boot"),
        Scaling((0.2860,), (0.3530,)),
        torchvision_class="FashionMNIST",
        sub_folders=("FashionMNIST/raw", "raw"),
    ),
    "cifar10": DataSet(
        read_cifar10,
        THINGS,
        Scaling((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
        torchvision_class="CIFAR10",
        sub_folders=("cifar-10-batches-py", "cifar-10-batches-bin"),
    ),
}


def read_built_in(data: Data) -> Source:
    known = DATA_SETS[data.name]
    if data.path:
        parts = _read_from(Path(data.path), known)
    elif known.torchvision_class:
        parts = _read_cached(data.name, known)
    else:
        parts = known.read(_scikit_learn_data())
    images, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    if labels.max() >= len(known.classes):
        raise InputError(f"{data.path} holds the label {labels.max()}, so it is not {data.name}")
    return Source(
        labels.astype(np.int64),
        origins_of(zip(("pooled", "test"), (len(part[1]) for part in parts), strict=False)),
        lambda _: Inputs(images.shape[1:], known.scaling, pixels=True),
        lambda inputs: fetch_pixels(images, inputs, known.white),
        Targets(known.classes),
    )


def _read_from(folder: Path, known: DataSet) -> list[Labelled]:
    if not folder.is_dir():
        raise InputError(f"data.path: {folder} is no folder")
    places = (folder / name for name in known.sub_folders)
    return known.read(next((place for place in places if place.is_dir()), folder))


def _read_cached(name: str, known: DataSet) -> list[Labelled]:
    cache = platformdirs.user_cache_path("fedquorum")
    try:
        return _read_from(cache, known)
    except InputError:
        import torchvision.datasets

    try:
        getattr(torchvision.datasets, known.torchvision_class)(cache, download=True)
    except (OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"cannot download {name} into {cache} ({cause}); "
            "without a connection, set data.path to a folder that holds its files"
        ) from None
    return _read_from(cache, known)


def _scikit_learn_data() -> Path:
    # Found without importing scikit-learn, which would add a second to every start.
    package = find_spec("sklearn")
    assert package and package.origin
    return Path(package.origin).parent / "datasets" / "data"
