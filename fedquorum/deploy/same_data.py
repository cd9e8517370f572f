"""Whether the data and the task are still those that a run began with."""

from collections.abc import Iterable, Mapping
from math import isclose
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fedquorum.config.limits import shortened
from fedquorum.learning.description import WITHHELD, Column, Description, Scaling

if TYPE_CHECKING:
    from fedquorum.learning.task import Task

Fingerprints = dict[str, str]
"""By what they are of, in words. They could confirm a guess of the data, so they stay private."""


def fingerprints_of(task: Task, devices: Mapping[int, str]) -> Fingerprints:
    """`devices` has their names."""
    return {"the kind of task": task.kind_in_words} | {
        f"the {part} of {name}": digest
        for name, parts in zip(devices.values(), task.fingerprints(devices), strict=True)
        for part, digest in parts.items()
    }


def changed_data(before: Fingerprints, now: Fingerprints) -> str | None:
    changed = [name for name in before if now.get(name) != before[name]]
    return f"{changed[0]} changed" if changed else None


def changed_description(before: Description, now: Description) -> str | None:
    """The first difference, in words."""
    old_names, new_names = (tuple(c.name for c in each.inputs.columns) for each in (before, now))
    pairs: list[tuple[str, object, object]] = [
        ("the classes", before.targets.classes, now.targets.classes),
        ("the columns", old_names, new_names),
    ]
    columns: Iterable[tuple[Column, Column]] = list(
        zip(before.inputs.columns, now.inputs.columns, strict=False)
    )
    pairs += [(f"the categories of {a.name}", a.categories, b.categories) for a, b in columns]
    pairs += [
        ("the inputs' sizes", before.inputs.shape, now.inputs.shape),
        ("the targets' sizes", before.targets.shape, now.targets.shape),
    ]
    for name, old, new in pairs:
        if old != new:
            return f"{name} were {shortened(str(old))}, and are now {shortened(str(new))}"
    scalings = [(f"the values of {a.name}", a.scaling, b.scaling) for a, b in columns]
    scalings += [
        ("the inputs", before.inputs.scaling, now.inputs.scaling),
        ("the targets", before.targets.scaling, now.targets.scaling),
    ]
    changed = (name for name, old, new in scalings if not _is_close(old, new))
    return next((f"{name} have another mean or deviation" for name in changed), None)


def narrowed(before: Description, now: Description) -> Description:
    """`before`, less the categories and scalings that `now` may withhold."""
    known = {column.name: column for column in before.inputs.columns}
    columns = tuple(
        new
        if new.scaling == WITHHELD
        or (new.categories and {*new.categories} <= {*known[new.name].categories})
        else known[new.name]
        for new in now.inputs.columns
        if new.name in known
    )
    shape = (sum(column.width for column in columns),) if known else before.inputs.shape
    return replace(before, inputs=replace(before.inputs, columns=columns, shape=shape))


def _is_close(old: Scaling | None, new: Scaling | None) -> bool:
    """Machines and releases add up in different orders."""
    if not (old and new and len(old.mean) == len(new.mean)):
        return old == new
    return all(
        isclose(a, b, abs_tol=1e-5 * c) and isclose(c, d, rel_tol=1e-5)
        for a, b, c, d in zip(old.mean, new.mean, old.deviation, new.deviation, strict=True)
    )
