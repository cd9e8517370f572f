"""The files in which MNIST, Fashion-MNIST and CIFAR-10 are published."""

import gzip
import io
import pickle
import struct
import zlib
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedquorum.errors import InputError

Labelled = tuple[NDArray[np.uint8], NDArray[np.uint8]]

LARGEST_FILE = 1 << 28
CIFAR_SHAPE = (3, 32, 32)


def read_mnist(folder: Path) -> list[Labelled]:
    parts = []
    for part in ("train", "t10k"):
        images = _read_idx(folder, f"{part}-images", (28, 28))
        labels = _read_idx(folder, f"{part}-labels", ())
        if len(images) != len(labels):
            raise InputError(f"{folder} has {len(images)} {part} images but {len(labels)} labels")
        parts.append((images[:, None], labels))
    return parts


def read_cifar10(folder: Path) -> list[Labelled]:
    batches = [_read_cifar_batch(folder, f"data_batch_{number}") for number in range(1, 6)]
    images, labels = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    return [(images, labels), _read_cifar_batch(folder, "test_batch")]


def _read(folder: Path, *names: str) -> tuple[Path, bytes]:
    """The first of these files that exists, gzipped or not."""
    paths = (folder / f"{name}{suffix}" for name in names for suffix in ("", ".gz"))
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        raise InputError(f"{folder} lacks the file {names[0]} (gzipped or not)")
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if len(content) > LARGEST_FILE:
        raise InputError(f"{path} holds more than the limit of {LARGEST_FILE} bytes")
    return path, content


def _read_idx(folder: Path, stem: str, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    axes = 1 + len(shape)
    path, content = _read(folder, f"{stem}-idx{axes}-ubyte", f"{stem}.idx{axes}-ubyte")
    start = 4 + 4 * axes
    count, excess = divmod(len(content) - start, prod(shape))
    if (
        count < 1
        or excess
        or content[:start] != struct.pack(f">{1 + axes}I", 0x800 + axes, count, *shape)
    ):
        raise InputError(f"{path} is cut short, or no IDX file of MNIST's kind")
    return np.frombuffer(content, np.uint8, offset=start).reshape(count, *shape)


def _read_cifar_batch(folder: Path, name: str) -> Labelled:
    path, content = _read(folder, name, f"{name}.bin")
    try:
        if ".bin" in path.suffixes:
            records = np.frombuffer(content, np.uint8).reshape(-1, 1 + prod(CIFAR_SHAPE))
            pixels, labels = records[:, 1:].ravel(), records[:, 0]
        else:
            batch = _BatchUnpickler(io.BytesIO(content), encoding="bytes").load()
            pixels = np.frombuffer(batch[b"data"].state[-1], np.uint8)
            labels = np.array(batch[b"labels"], np.uint8)
        return pixels.reshape(len(labels), *CIFAR_SHAPE), labels
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path} is no CIFAR-10 batch ({error})") from None


class _Inert:
    """Stands in for a pickled array or type, and only keeps its state."""

    def __init__(self, *_: object) -> None:
        self.state: object = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _BatchUnpickler(pickle.Unpickler):
    """Imports nothing and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
