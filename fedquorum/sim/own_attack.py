"""An attack from a user's file. Like a task, it is run only when the user's own config names it."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedquorum.errors import InputError
from fedquorum.learning.nests import Nest
from fedquorum.learning.samples import Batch


@dataclass(frozen=True)
class OwnAttack:
    poison: Callable[[Nest, Nest], Batch] | None
    """(inputs, targets) -> the batch to train on."""
    forge: Callable[[NDArray[np.floating], NDArray[np.floating]], ArrayLike] | None
    """(its own change, a row for each honest change) -> the change to send."""


@cache
def own_attack(file: str) -> OwnAttack:
    if not Path(file).is_file():
        raise InputError(f"there is no attack file {file}")
    names = runpy.run_path(file)
    if not (callable(names.get("poison")) or callable(names.get("forge"))):
        raise InputError(f"{file} needs a function poison(inputs, targets) or forge(own, honest)")
    return OwnAttack(names.get("poison"), names.get("forge"))
