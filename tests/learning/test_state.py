import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from fedquorum.errors import InputError
from fedquorum.learning.state import (
    frozen_blob,
    layout_of,
    load_frozen,
    read_weights,
    state_dict_of,
    write_weights,
)
from fedquorum.protocol.weights import Weights, check_update


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
        self.head.weight = self.embedding.weight
        self.norm = nn.BatchNorm1d(3)
        self.backbone = nn.Conv2d(2, 2, 2).requires_grad_(False)
        self.backbone.to(memory_format=torch.channels_last)
        self.register_buffer("flags", torch.rand(40) > 0.5)
        self.register_buffer("calls", torch.tensor(2**40))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("scratch", torch.rand(7), persistent=False)

    def forward(self, tokens):
        self.calls = self.calls + 1
        return self.head(self.norm(self.embedding(tokens)))


def assert_same(state, expected):
    assert list(state.keys() ^ expected.keys()) == []
    for name, tensor in expected.items():
        assert state[name].dtype == tensor.dtype and torch.equal(state[name], tensor), name


def test_each_tensor_is_in_its_group_once():
    layout = layout_of(Everything())
    assert {tensor.names: tensor.group for tensor in layout.tensors} == {
        ("embedding.weight", "head.weight"): "parameters",
        ("norm.weight",): "parameters",
        ("norm.bias",): "parameters",
        ("norm.running_mean",): "statistics",
        ("norm.running_var",): "statistics",
        ("norm.num_batches_tracked",): "counters",
        ("flags",): "counters",
        ("calls",): "counters",
        ("mask",): "frozen",
        ("backbone.weight",): "frozen",
        ("backbone.bias",): "frozen",
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_a_model_survives_the_wire_and_the_export(dtype):
    model, other = Everything().to(dtype), Everything().to(dtype)
    layout = layout_of(model)
    model(torch.arange(5))
    weights = Weights.from_blob(read_weights(model, layout).to_blob())
    check_update(weights, layout)
    assert weights.parameters.dtype == (np.float64 if dtype == torch.float64 else np.float32)

    write_weights(other, layout, weights)
    load_frozen(other, layout, frozen_blob(model, layout))
    assert_same(other.state_dict(), model.state_dict())
    assert other.calls == 2**40 + 1

    exported = safetensors.torch.save(state_dict_of(layout, weights, frozen_blob(model, layout)))
    assert_same(safetensors.torch.load(exported), model.state_dict())
    Everything().to(dtype).load_state_dict(safetensors.torch.load(exported), strict=True)


@pytest.mark.filterwarnings("error")
def test_weights_never_share_memory_with_the_model():
    model = nn.Linear(2, 1)
    layout = layout_of(model)
    weights = read_weights(model, layout)
    before = weights.parameters.tolist()
    weights.parameters.flags.writeable = False
    write_weights(model, layout, weights)
    nn.init.zeros_(model.weight)
    assert weights.parameters.tolist() == before
    assert frozen_blob(model, layout) is None


def test_what_cannot_be_carried_is_named():
    with pytest.raises(InputError, match="state weight is no dense tensor of real"):
        layout_of(nn.Linear(2, 2, dtype=torch.complex64))
    model = Everything()
    with pytest.raises(InputError, match="lack mask"):
        load_frozen(model, layout_of(model), None)
