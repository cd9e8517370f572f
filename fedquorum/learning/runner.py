"""One PyTorch model into which any of a run's weights are loaded, to train or to measure them."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedquorum.errors import InputError
from fedquorum.learning.samples import Samples
from fedquorum.learning.state import read_weights, write_weights
from fedquorum.protocol.weights import Layout, Weights

Batch = tuple[Tensor, Tensor]

# Input values in one forward pass without gradients: it bounds a convolution's activations.
VALUES_AT_ONCE = 1 << 18

_this_thread = threading.local()


def check_processor(processor: str) -> None:
    """Refuse `cuda` where there is none. Counting leaves CUDA unopened, so forking stays safe."""
    if processor == "cuda" and not torch.cuda.device_count():
        raise InputError("training.device is cuda, but PyTorch finds no CUDA device")


def pin_threads() -> None:
    """A sum's rounding depends on how many threads share it, and the model hashes on that."""
    # OpenMP keeps this setting for each calling thread.
    if torch.get_num_threads() > 1 or not vars(_this_thread):
        torch.set_num_threads(1)
        _this_thread.limits = threadpool_limits(1)


def widened(tensor: Tensor) -> Tensor:
    """Half precision as float32; anything else as it is."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


class ModelRunner:
    def __init__(self, model: nn.Module, layout: Layout, processor: str = "cpu") -> None:
        if processor == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
        self.processor = torch.device(processor)
        self.model = model.to(self.processor)
        self.layout = layout
        self.parameters = [tensor for tensor in model.parameters() if tensor.requires_grad]
        self._dtype = next(tensor.dtype for tensor in model.parameters())
        self._norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]

    def load(self, weights: Weights) -> None:
        write_weights(self.model, self.layout, weights)

    def read(self) -> Weights:
        return read_weights(self.model, self.layout)

    def seed(self, seed: int) -> None:
        """Fix what the model and the data draw from PyTorch's own generators, such as dropout."""
        torch.default_generator.manual_seed(seed)
        if self.processor.type == "cuda":
            torch.cuda.manual_seed(seed)

    def batch(self, samples: Samples, indices: Tensor) -> Batch:
        inputs, targets = samples.batch(indices)
        dtype = self._dtype if inputs.is_floating_point() else inputs.dtype
        return inputs.to(self.processor, dtype), targets.to(self.processor)

    def inputs(self, samples: Samples) -> Iterator[Tensor]:
        """All the inputs in order, in pieces of bounded size."""
        positions = torch.arange(len(samples))
        values = self.batch(samples, positions[:1])[0].numel()
        for indices in positions.split(max(1, VALUES_AT_ONCE // values)):
            yield self.batch(samples, indices)[0]

    def outputs(self, weights: Weights, inputs: Iterable[Tensor]) -> Tensor:
        """What a model with these weights predicts, on the CPU."""
        self.load(weights)
        self.model.eval()
        with torch.no_grad():
            return widened(torch.cat([self.model(piece) for piece in inputs])).cpu()

    @contextmanager
    def running_statistics(self) -> Iterator[None]:
        """Let BatchNorm use its running statistics: a single sample has no variance."""
        training = [layer for layer in self._norms if layer.training]
        for layer in training:
            layer.eval()
        try:
            yield
        finally:
            for layer in training:
                layer.train()
