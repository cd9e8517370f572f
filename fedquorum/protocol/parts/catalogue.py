"""The parts and presets that a run can choose from: the built-in ones, and a user's file."""

import sys
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from fedquorum.errors import InputError
from fedquorum.protocol.encoding import hash_of
from fedquorum.protocol.parts.adapters import adapt
from fedquorum.protocol.parts.allocation import ALLOCATIONS
from fedquorum.protocol.parts.clipping import CLIPPINGS
from fedquorum.protocol.parts.combination import COMBINATIONS
from fedquorum.protocol.parts.invitation import INVITATIONS
from fedquorum.protocol.parts.optimizers import OPTIMIZERS
from fedquorum.protocol.parts.own import Kind, OwnPart, OwnPreset
from fedquorum.protocol.parts.presets import PRESETS, Preset
from fedquorum.protocol.parts.ranking import RANKINGS
from fedquorum.protocol.parts.reputation import REPUTATIONS
from fedquorum.protocol.parts.selection import SELECTIONS
from fedquorum.protocol.parts.tally import Part
from fedquorum.protocol.parts.valuation import FIGURES, VALUATIONS
from fedquorum.protocol.parts.weighting import WEIGHTINGS

TRAINERS = ("sgd", "fedprox", "pfedme", "per-fedavg", "shapfed", "scaffold")


@dataclass(frozen=True)
class Catalogue:
    parts: Mapping[str, Mapping[str, Part[Any]]]
    """By kind, and then by name."""
    presets: Mapping[str, Preset]


BUILT_IN = Catalogue(
    {
        "invitation": INVITATIONS,
        "trainer": {name: Part(name) for name in TRAINERS},
        "valuation": VALUATIONS,
        "reputation": REPUTATIONS,
        "ranking": RANKINGS,
        "selection": SELECTIONS,
        "weighting": WEIGHTINGS,
        "clipping": CLIPPINGS,
        "combination": COMBINATIONS,
        "optimizer": OPTIMIZERS,
        "allocation": ALLOCATIONS,
    },
    PRESETS,
)


def spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def choose[Choice](choices: Mapping[str, Choice], name: str, key: str) -> Choice:
    if spelling(name) not in choices:
        raise InputError(f"{key} cannot be {name!r}; choose from {', '.join(choices)}")
    return choices[spelling(name)]


def read_source(path: Path) -> bytes:
    """The file, in a form that hashes alike whichever system saved it."""
    try:
        return path.read_bytes().removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
    except OSError as error:
        raise InputError(f"cannot read parts.file {path}: {error.strerror}") from None


def with_own(source: bytes, path: Path) -> Catalogue:
    """Run a user's file, and add what it defines to the built-in parts and presets."""
    # The very bytes that were hashed are run: an import could find others, or a stale cache.
    module = ModuleType(f"fedquorum_parts_{hash_of(source)[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))

    parts = {kind: dict(choices) for kind, choices in BUILT_IN.parts.items()}
    presets = dict(PRESETS)
    for name, value in vars(module).items():
        place = f"{name} in {path}"
        if isinstance(value, OwnPart):
            _check_among(value.kind, get_args(Kind), f"the kind of {place}")
            for figure in value.figures:
                _check_among(figure, FIGURES, f"a figure of {place}")
            _add(parts[value.kind], name, adapt(spelling(name), value), place)
        elif isinstance(value, OwnPreset):
            for kind in value.parts:
                _check_among(kind, tuple(parts), f"a kind of part of {place}")
            base = choose(PRESETS, value.base, f"the base of {place}")
            _add(presets, name, base.but(**value.parts), place)
    return Catalogue(parts, presets)


def _check_among(name: object, choices: tuple[str, ...], what: str) -> None:
    if name not in choices:
        raise InputError(f"{what} cannot be {name!r}; choose from {', '.join(choices)}")


def _add[Choice](choices: dict[str, Choice], name: str, choice: Choice, place: str) -> None:
    if spelling(name) in choices:
        raise InputError(f"the name of {place} is taken; give it another")
    choices[spelling(name)] = choice
