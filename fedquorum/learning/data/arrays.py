"""NumPy's .npz archives: samples of any shape, and their labels."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedquorum.config.data import Data
from fedquorum.errors import InputError
from fedquorum.learning.data.labels import grouped
from fedquorum.learning.data.scaling import (
    LARGEST_VALUE,
    WHITE,
    fetch_pixels,
    measure_moments,
    standardise,
)
from fedquorum.learning.data.sheet import TEXT
from fedquorum.learning.data.source import (
    CHANNELS,
    LARGEST_SOURCE,
    PARTS,
    Part,
    Source,
    fold_name,
    fold_value,
    origins_of,
    read_pieces,
)
from fedquorum.learning.description import Inputs, Moments
from fedquorum.learning.partition import Rows
from fedquorum.learning.samples import Fetch, fetch_from

INPUT_NAMES = ("x", "inputs", "features", "images", "data", "arr_0")
LABEL_NAMES = ("label", "labels", "y", "target", "targets", "arr_1")


@dataclass(frozen=True)
class Arrays:
    path: Path
    values: NDArray[Any]
    labels: NDArray[Any]


def read_archives(data: Data, only_device: int | None) -> Source:
    pieces = read_pieces(data, only_device, lambda path: _read_archive(path, data))
    parts = [part for _, part in pieces]
    for part in parts:
        if _form(part) != _form(parts[0]):
            raise InputError(
                f"{part.path} has {_form(part)}, but {parts[0].path} {_form(parts[0])}"
            )
    values = np.concatenate([part.values for part in parts]) if parts[1:] else parts[0].values
    return Source(
        grouped(np.concatenate([part.labels for part in parts]), data, only_device),
        origins_of((role, len(part.labels)) for role, part in pieces),
        lambda rows: _describe(values, rows),
        lambda inputs: encode_array(values, inputs),
        moments=lambda rows: {CHANNELS: _moments(values, rows)},
    )


def read_new_array(path: Path, inputs: Inputs) -> NDArray[Any]:
    """Samples without labels, to apply a model to. An .npy file is mapped, and not loaded."""
    with _reading(path):
        if path.suffix.lower() == ".npy":
            values = np.lib.format.open_memmap(path, "r")
        else:
            with _archive(path) as archive:
                values = archive[_key_of_samples(path, archive.files)]
    return as_samples(values, inputs, str(path))


def as_samples(values: NDArray[Any], inputs: Inputs, name: str) -> NDArray[Any]:
    if values.dtype.kind not in "biuf" or not (values.ndim and values.size):
        raise InputError(f"{name} needs samples of numbers, not {values.dtype} of {values.shape}")
    if inputs.pixels and values.dtype.kind == "f" and not (values.min() >= 0 and values.max() > 1):
        raise InputError(f"{name} needs pixels as whole numbers, unscaled like the training data")
    # Axes of length 1 say nothing, as in grey images with or without a channel.
    if [side for side in values.shape[1:] if side != 1] == [s for s in inputs.shape if s != 1]:
        return np.reshape(values, (-1, *inputs.shape))
    raise InputError(f"{name} has samples of shape {values.shape[1:]}, and not {inputs.shape}")


def encode_array(values: NDArray[Any], inputs: Inputs) -> Fetch:
    if values.shape[1:] != inputs.shape:
        raise InputError(f"the task's samples have shape {inputs.shape}, not {values.shape[1:]}")
    if inputs.pixels:
        return fetch_pixels(np.ascontiguousarray(values), inputs)
    return fetch_from(torch.from_numpy(standardise(values, inputs)))


def _describe(values: NDArray[Any], rows: Rows) -> Inputs:
    scaling, last = _moments(values, rows).scaling(), _channels_are_last(values)
    return Inputs(values.shape[1:], scaling, channels_last=last, pixels=_are_pixels(values))


def _moments(values: NDArray[Any], rows: Rows) -> Moments:
    if values.ndim == 3 and values.shape[1] == values.shape[2]:
        by_channel = values[:, None]
    else:
        by_channel = np.moveaxis(values, -1, 1) if _channels_are_last(values) else values
    return measure_moments(by_channel, rows, WHITE if _are_pixels(values) else 1)


def _channels_are_last(values: NDArray[Any]) -> bool:
    """The channels are the shorter of a sample's first and last axes; a square has one."""
    return bool(values.shape[-1] < values.shape[1])


def _are_pixels(values: NDArray[Any]) -> bool:
    return bool(values.dtype == np.uint8 and values.ndim > 2)


def _form(arrays: Arrays) -> str:
    kind = "text" if arrays.labels.dtype == TEXT else f"{arrays.labels[0].size} number(s)"
    return f"samples of shape {arrays.values.shape[1:]} labelled with {kind}"


def _read_archive(path: Path, data: Data) -> dict[Part, Arrays]:
    with _reading(path), _archive(path) as archive:
        keys = _choose_keys(path, archive.files, fold_name(str(data.target)))
        return {
            part: _checked(path, archive[values], archive[labels], data)
            for part, (values, labels) in keys.items()
        }


def _archive(path: Path) -> Any:
    with zipfile.ZipFile(path) as members:
        if sum(member.file_size for member in members.infolist()) > LARGEST_SOURCE:
            raise InputError(f"{path} holds more than the limit of {LARGEST_SOURCE} bytes")
    return np.load(path, allow_pickle=False)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        kind = ".npy array" if path.suffix.lower() == ".npy" else ".npz archive"
        raise InputError(f"{path} is no {kind} of numbers and text ({error})") from None


def _key_of_samples(path: Path, keys: list[str]) -> str:
    words = {key: set(re.split(r"[_-]", fold_name(key))) for key in keys}
    named = [key for key in keys if fold_name(key) in INPUT_NAMES or words[key] & {*INPUT_NAMES}]
    found = named or [key for key in keys if not words[key] & {*LABEL_NAMES}]
    if len(found) != 1:
        raise InputError(f"{path} holds {', '.join(keys)}; save the samples alone, or as x")
    return found[0]


def _choose_keys(path: Path, keys: list[str], target: str) -> dict[Part, tuple[str, str]]:
    """Each part's keys of inputs and labels: x and y, or x_train, test_labels and the like."""
    parts: dict[Part, dict[str, str]] = {}
    for key in keys:
        words = re.split(r"[_-]", fold_name(key))
        part: Part = next((PARTS[word] for word in words if word in PARTS), "training")
        parts.setdefault(part, {})["_".join(word for word in words if word not in PARTS)] = key

    def first(names: Iterable[str], among: Mapping[str, str]) -> str | None:
        return next((among[name] for name in names if name in among), None)

    chosen = {}
    for part, names in parts.items():
        labels = first(
            LABEL_NAMES if target == Data().target else [target.replace("-", "_")], names
        )
        others = {name: key for name, key in names.items() if key != labels}
        values = first(others if len(others) == 1 else INPUT_NAMES, others)
        if not (values and labels):
            raise InputError(
                f"{path} holds {', '.join(keys)}, but its {part} part needs the samples as x, "
                "and the labels as y or under the name in data.target"
            )
        chosen[part] = values, labels
    return chosen


def _checked(path: Path, values: NDArray[Any], labels: NDArray[Any], data: Data) -> Arrays:
    values, labels = np.atleast_1d(values, labels)
    if len(values) != len(labels) or not (values.size and labels.size):
        raise InputError(f"{path} has samples of shape {values.shape} and labels of {labels.shape}")
    if values.dtype.kind not in "biuf" or labels.dtype.kind not in "biufUS":
        raise InputError(
            f"{path} needs numbers labelled with numbers or text, not {values.dtype} "
            f"with {labels.dtype}"
        )
    labels = labels.reshape(len(labels), -1)
    if labels.dtype.kind in "US":
        labels = np.vectorize(fold_value, otypes=[object])(labels.astype(TEXT)).astype(TEXT)
        unlabelled = labels == ""
    else:
        labels = labels.astype(np.float64)
        unlabelled = ~(np.abs(labels) <= LARGEST_VALUE)
        one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
        if one_hot and labels.shape[1] > 1 and data.kind != "regression":
            labels = labels.argmax(axis=1, keepdims=True)
    _refuse(path, unlabelled, "has no usable label")
    if values.dtype.kind == "f":
        _refuse(path, np.abs(values) > np.float64(LARGEST_VALUE), f"is beyond {LARGEST_VALUE:g}")
        if np.isnan(values).all():
            raise InputError(f"{path}: every value of its samples is NaN")
    return Arrays(
        path,
        values[:, None] if values.ndim == 1 else values,
        labels[:, 0] if labels.shape[1] == 1 else labels,
    )


def _refuse(path: Path, faulty: NDArray[np.bool_], problem: str) -> None:
    if faulty.any():
        raise InputError(f"{path}: sample {faulty.argmax() // faulty[0].size} {problem}")
