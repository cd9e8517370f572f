"""A user's task file: run it, and find its functions."""

import ast
import difflib
import random
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from fedquorum.errors import InputError
from fedquorum.learning.calling import signature_of
from fedquorum.learning.data.source import NOTES

MODULE = "fedquorum_task"

OFFERED = {
    "model": ("shape", "features", "outputs"),
    "data": ("device", "devices"),
    "validation_data": (),
    "test_data": (),
}
"""Functions that take, by name, any of these arguments."""
PASSED = {
    "optimizer": ("parameters",),
    "loss": ("outputs", "targets"),
    "metric": ("outputs", "targets"),
    "step": ("model", "optimizer", "inputs", "targets"),
    "collate": ("samples",),
    "scheduler": ("optimizer",),
}
"""Functions that get all of these arguments, in order."""
OTHER_WORDS = {
    "dataset": "data",
    "criterion": "loss",
    "val": "validation_data",
    "validation": "validation_data",
    "test": "test_data",
    "schedule": "scheduler",
    "collator": "collate",
    "loader": "data",
    "dataloader": "data",
}
OF_OTHER_FRAMEWORKS = re.compile(
    r"(on|before|after|pre|post|configure)_.*|(.*_)?(hook|callback)s?(_.*)?|early_?stop.*"
    r"|(train|fit|evaluate|validate|aggregate|transform|augment|preprocess|clip)(_.*)?"
    r"|(lr|learning_rate|warmup|weight_decay|regulari[sz]er)(_.*)?"
)
"""Names of functions that their author will expect to be called."""


@dataclass(frozen=True)
class TaskFile:
    path: Path
    functions: Mapping[str, Callable[..., Any]]

    def takes(self, name: str, argument: str) -> bool:
        return argument in signature_of(self.functions[name]).parameters

    def call(self, name: str, **offered: object) -> Any:
        taken = {key: value for key, value in offered.items() if self.takes(name, key)}
        return self.functions[name](**taken)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {problem}")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators that a user's code may draw from, and put them back after."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def read_task_file(path: Path) -> TaskFile:
    """Run the file. Whatever its code raises is left to the caller, with its traceback."""
    try:
        code = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the task file {path}: {error.strerror}") from None
    tree = ast.parse(code, str(path))
    module = sys.modules[MODULE] = ModuleType(MODULE)
    module.__file__ = str(path)
    # The file may import its neighbours, as a script can.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(tree, path, "exec"), vars(module))

    functions = {
        name: value
        for name, value in vars(module).items()
        if (name in OFFERED or name in PASSED) and not isinstance(value, ModuleType)
    }
    file = TaskFile(path, functions)
    _check_names(file, tree)
    if "model" not in functions:
        raise file.error("it needs a function model() that returns an nn.Module")
    for name in functions:
        _check_signature(file, name)
    return file


def _check_names(file: TaskFile, tree: ast.Module) -> None:
    """A misspelt function would be passed over in silence, and the default used instead."""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    known = {name: name for name in (*OFFERED, *PASSED)} | OTHER_WORDS
    for node in tree.body:
        if not isinstance(node, ast.FunctionDef) or node.name in {*used, *file.functions}:
            continue
        words = node.name.lower().split("_")
        close = [
            match for word in words for match in difflib.get_close_matches(word, known, 1, 0.8)
        ]
        if words[0] and close and known[close[0]] not in file.functions:
            raise file.error(
                f"{node.name}() is never called; rename it {known[close[0]]}() to have it used, "
                f"or _{node.name}() to leave it out"
            )
        if OF_OTHER_FRAMEWORKS.fullmatch(node.name.lower()) and not node.decorator_list:
            NOTES.warning(
                f"{file.path}: {node.name}() is never called. The functions that a task can have "
                f"are {', '.join((*OFFERED, *PASSED))}."
            )


def _check_signature(file: TaskFile, name: str) -> None:
    function, arguments = file.functions[name], {**OFFERED, **PASSED}[name]
    expected = f"def {name}({', '.join(arguments)})"
    if name in OFFERED and arguments:
        expected += ", with any of these arguments or none"
    if not callable(function) or (name == "model" and isinstance(function, nn.Module)):
        raise file.error(
            f"{name} is a {type(function).__name__}, but must be a function: {expected}"
        )
    try:
        if name in PASSED:
            steps = {"steps": 1} if name == "scheduler" and file.takes(name, "steps") else {}
            signature_of(function).bind(*arguments, **steps)
        else:
            signature_of(function).bind(**{key: key for key in arguments if file.takes(name, key)})
    except TypeError as error:
        raise file.error(f"{name}() has the wrong arguments ({error}); write {expected}") from None
