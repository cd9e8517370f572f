"""Move a model's numbers to and from the flat vectors that nodes exchange."""

from collections.abc import Iterator
from math import prod

import numpy as np
import safetensors.torch
import torch
from torch import nn

from fedquorum.errors import InputError
from fedquorum.protocol.weights import GROUPS, LARGEST_MAGNITUDE, Group, Layout, Tensor, Weights

State = dict[str, torch.Tensor]


def layout_of(model: nn.Module) -> Layout:
    state = _state(model)
    tied: dict[object, list[str]] = {}
    for name, tensor in state.items():
        if not isinstance(tensor, torch.Tensor) or tensor.is_complex() or tensor.is_sparse:
            raise InputError(f"the model's state {name} is no dense tensor of real numbers")
        place = (tensor.data_ptr() or id(tensor), tensor.shape, tensor.stride(), tensor.dtype)
        tied.setdefault(place, []).append(name)
    entries = tuple(_entry(names, state[names[0]]) for names in tied.values())
    wide = any(entry.dtype == "float64" and entry.group != "frozen" for entry in entries)
    return Layout(entries, "float64" if wide else "float32")


def read_weights(model: nn.Module, layout: Layout) -> Weights:
    """A copy of the model's shared numbers."""
    state = _state(model)
    vectors = {group: np.empty(layout.length(group), layout.dtype(group)) for group in GROUPS}
    for group, vector in vectors.items():
        for entry, piece in _pieces(layout, group, torch.from_numpy(vector)):
            piece.copy_(state[entry.names[0]].detach())
    return Weights(**vectors)


def write_weights(model: nn.Module, layout: Layout, weights: Weights) -> None:
    _write(model, _unpack(layout, weights))


def frozen_blob(model: nn.Module, layout: Layout) -> bytes | None:
    """The tensors that are never trained or sent, as safetensors; None if there are none."""
    state = _state(model)
    frozen = {
        entry.names[0]: state[entry.names[0]]
        .detach()
        .to("cpu", copy=True, memory_format=torch.contiguous_format)
        for entry in layout.tensors
        if entry.group == "frozen"
    }
    return safetensors.torch.save(frozen) if frozen else None


def load_frozen(model: nn.Module, layout: Layout, blob: bytes | None) -> None:
    _write(model, _unpack_frozen(layout, blob))


def state_dict_of(layout: Layout, weights: Weights, frozen: bytes | None) -> State:
    """The model's whole state dict. Tied entries are copies, as safetensors demands."""
    values = dict([*_unpack(layout, weights), *_unpack_frozen(layout, frozen)])
    return {
        name: values[entry].to(getattr(torch, entry.dtype), copy=True)
        for entry in layout.tensors
        for name in entry.names
    }


def _state(model: nn.Module) -> State:
    # Never cached: a module may replace a buffer in its forward pass.
    return model.state_dict(keep_vars=True)


def _entry(names: list[str], tensor: torch.Tensor) -> Tensor:
    dtype = str(tensor.dtype).removeprefix("torch.")
    described = (tuple(names), tuple(tensor.shape), dtype)
    if isinstance(tensor, nn.Parameter):
        return Tensor(*described, "parameters" if tensor.requires_grad else "frozen")
    if not tensor.is_floating_point():
        return Tensor(*described, "counters")
    # A buffer that starts out infinite, such as an attention mask, is a constant.
    bounded = (tensor.double().abs() <= LARGEST_MAGNITUDE["statistics"]).all()
    return Tensor(*described, "statistics" if bounded else "frozen")


def _pieces(
    layout: Layout, group: Group, vector: torch.Tensor
) -> Iterator[tuple[Tensor, torch.Tensor]]:
    entries = [entry for entry in layout.tensors if entry.group == group]
    pieces = vector.split_with_sizes([prod(entry.shape) for entry in entries])
    return ((entry, piece.view(entry.shape)) for entry, piece in zip(entries, pieces, strict=True))


def _unpack(layout: Layout, weights: Weights) -> Iterator[tuple[Tensor, torch.Tensor]]:
    for group in GROUPS:
        # PyTorch has no read-only tensors, so only a read-only vector is copied.
        vector = np.require(getattr(weights, group), requirements=("C", "W"))
        yield from _pieces(layout, group, torch.from_numpy(vector))


def _unpack_frozen(layout: Layout, blob: bytes | None) -> Iterator[tuple[Tensor, torch.Tensor]]:
    stored = safetensors.torch.load(blob) if blob else {}
    for entry in layout.tensors:
        if entry.group == "frozen":
            value = stored.get(entry.names[0])
            if value is None or value.shape != entry.shape:
                raise InputError(f"the frozen tensors lack {entry.names[0]} of shape {entry.shape}")
            yield entry, value


def _write(model: nn.Module, values: Iterator[tuple[Tensor, torch.Tensor]]) -> None:
    state = _state(model)
    with torch.no_grad():
        for entry, value in values:
            for name in entry.names:
                state[name].copy_(value)
