"""What every reader gives: all samples of a run, before anything is fitted to them."""

import logging
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedquorum.config.data import Data
from fedquorum.errors import InputError
from fedquorum.learning.description import Inputs, Moments, Targets
from fedquorum.learning.partition import Origins, Rows
from fedquorum.learning.samples import Fetch

Part = Literal["training", "validation", "test"]
Role = int | Literal["pooled", "validation", "test"] | tuple[Literal["test"], int]
"""Whose a piece of data is: one device's, or all devices' and still to be partitioned."""

NOTES = logging.getLogger("fedquorum")
PARTS: Mapping[str, Part] = {
    "train": "training",
    "training": "training",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
LARGEST_SOURCE = 8 << 30
"""In bytes, once unpacked."""
CHANNELS = ""
"""Stands for an array's channels among the names of columns, none of which is empty."""


@dataclass(frozen=True)
class Source:
    labels: NDArray[Any]
    """Numbers or text, by row."""
    origins: Origins
    describe: Callable[[Rows], Inputs]
    """Fits the preprocessing to these training rows."""
    encode: Callable[[Inputs], Fetch]
    targets: Targets | None = None
    """Given when the labels are ready for the model as they are."""
    moments: Callable[[Rows], Mapping[str, Moments]] | None = None
    """Of these training rows: for each of a table's columns, or under `CHANNELS`."""


def read_pieces[Piece](
    data: Data, only_device: int | None, read: Callable[[Path], Mapping[Part, Piece]]
) -> list[tuple[Role, Piece]]:
    """Read each source that the settings name, and say what its parts are for."""
    sources: dict[Role, str] = dict(enumerate(data.paths))
    if not sources:
        if not data.path:
            raise InputError(f"data.name is {data.name}, so set data.path or data.paths")
        sources = {"pooled" if only_device is None else only_device: data.path}
    elif only_device is not None:
        sources = {only_device: data.paths[only_device]}

    pieces: list[tuple[Role, Piece]] = []
    for owner, path in sources.items():
        parts = read(Path(path))
        if "training" not in parts:
            raise InputError(f"{path} holds no training samples")
        for part, piece in parts.items():
            if part != "test":
                pieces.append((owner if part == "training" else part, piece))
            elif not data.test_path:
                pieces.append(((part, owner) if isinstance(owner, int) else part, piece))
    if data.test_path:
        parts = read(Path(data.test_path))
        if "test" not in parts and list(parts) != ["training"]:
            raise InputError(f"{data.test_path} holds no test samples")
        pieces.append(("test", parts["test" if "test" in parts else "training"]))
    return pieces


def origins_of(sizes: Iterable[tuple[Role, int]]) -> Origins:
    """Number the rows of consecutive pieces."""
    pieces: dict[Role, list[Rows]] = {}
    start = 0
    for role, size in sizes:
        pieces.setdefault(role, []).append(np.arange(start, start + size))
        start += size
    rows = {role: np.concatenate(parts) for role, parts in pieces.items()}
    own = {role: part for role, part in rows.items() if isinstance(role, int)}
    tests = {role[1]: part for role, part in rows.items() if isinstance(role, tuple)}
    test = np.concatenate(list(tests.values())) if tests else rows.get("test")
    return Origins(own or rows["pooled"], rows.get("validation"), test, tests)


def fold_name(text: str) -> str:
    """One spelling for names that differ only in case, spacing or Unicode form."""
    return "_".join(_words(text)).lower()


def fold_value(text: str) -> str:
    """The same for labels and categories. A lone letter keeps its case: A and a may differ."""
    folded = " ".join(_words(text))
    folded = folded.removesuffix(".") or folded
    return folded.lower() if len(folded) > 1 else folded


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFKC", text).split()
