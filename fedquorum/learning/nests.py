"""Tensors in tuples, lists, dicts and dataclasses: the form of any batch, and of any output."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor

Nest = Any


def leaves(nest: Nest) -> list[Any]:
    """All that is no container, in order."""
    if isinstance(nest, Tensor):
        return [nest]
    if isinstance(nest, Mapping):
        nest = list(nest.values())
    elif is_dataclass(nest):
        nest = [getattr(nest, field.name) for field in fields(nest)]
    if isinstance(nest, tuple | list):
        return [leaf for part in nest for leaf in leaves(part)]
    return [nest]


def tensors(nest: Nest) -> list[Tensor]:
    return [leaf for leaf in leaves(nest) if isinstance(leaf, Tensor)]


def size_of(nest: Nest) -> int:
    return sum(tensor.numel() for tensor in tensors(nest))


def mapped(change: Callable[[Tensor], Any], nest: Nest) -> Nest:
    """A nest of the same types, in which each tensor is changed."""
    if isinstance(nest, Tensor):
        return change(nest)
    if isinstance(nest, Mapping):
        changed = copy(nest) if isinstance(nest, MutableMapping) else {}
        for key, part in nest.items():
            changed[key] = mapped(change, part)
        return changed
    if is_dataclass(nest):
        record = copy(nest)
        for field in fields(nest):
            object.__setattr__(record, field.name, mapped(change, getattr(nest, field.name)))
        return record
    if isinstance(nest, tuple | list):
        parts = [mapped(change, part) for part in nest]
        return getattr(nest, "_make", type(nest))(parts)
    return nest


def combined(combine: Callable[[tuple[Tensor, ...]], Tensor], nests: Iterable[Nest]) -> Nest:
    """One nest from several of one form, such as by `torch.cat` or `torch.stack`."""
    first, *others = nests
    columns = zip(tensors(first), *map(tensors, others), strict=True)
    return mapped(lambda _: combine(next(columns)), first)
