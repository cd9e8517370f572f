"""One PyTorch model into which any of a run's weights are loaded, to train or to measure them."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedquorum.errors import InputError
from fedquorum.learning.calling import caller
from fedquorum.learning.nests import Nest, combined, leaves, mapped, size_of, tensors
from fedquorum.learning.samples import Batch, Samples
from fedquorum.learning.state import read_weights, write_weights
from fedquorum.protocol.weights import Layout, Weights

# Input values in one forward pass without gradients: it bounds a convolution's activations.
VALUES_AT_ONCE = 1 << 18
# Output values that are held together.
OUTPUTS_AT_ONCE = 1 << 22

_this_thread = threading.local()


class Piece(NamedTuple):
    inputs: Nest
    targets: Nest
    samples: int


class Answer(NamedTuple):
    """A model's outputs for some samples, and their targets, on the CPU."""

    outputs: Nest
    targets: Nest
    samples: int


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


def precision_of(model: nn.Module) -> torch.dtype:
    floating = (value.dtype for value in model.parameters() if value.is_floating_point())
    return next(floating, torch.float32)


class ModelRunner:
    def __init__(self, model: nn.Module, layout: Layout, processor: str = "cpu") -> None:
        if processor == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
        self.processor = torch.device(processor)
        self.model = model.to(self.processor)
        self.layout = layout
        self.parameters = [tensor for tensor in model.parameters() if tensor.requires_grad]
        self._dtype = precision_of(model)
        self._call = caller(self.model)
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
        return mapped(self._as_input, inputs), mapped(self._here, targets)

    def forward(self, inputs: Nest) -> Nest:
        return mapped(widened, self._call(inputs))

    def pieces(self, samples: Samples, most: int | None = None) -> Iterator[Piece]:
        """All the samples in order, in pieces of bounded size."""
        positions = torch.arange(len(samples))
        size = VALUES_AT_ONCE // max(1, size_of(samples.batch(positions[:1])[0]))
        for indices in positions.split(max(1, min(size, samples.at_once or size, most or size))):
            inputs, targets = samples.batch(indices)
            yield Piece(mapped(self._as_input, inputs), targets, len(indices))

    def answers(
        self, weights: Weights, pieces: Iterable[Piece], most: int = OUTPUTS_AT_ONCE
    ) -> Iterator[Answer]:
        """What a model with these weights predicts, joined up to `most` values where it can be."""
        self.load(weights)
        self.model.eval()
        held: list[Answer] = []
        for piece in pieces:
            with torch.no_grad():
                outputs = mapped(Tensor.cpu, self.forward(piece.inputs))
            answer = Answer(outputs, piece.targets, piece.samples)
            form = _form(answer)
            if held and (
                not form or form != _form(held[0]) or len(held) * size_of(held[0].outputs) >= most
            ):
                yield _joined(held)
            held.append(answer)
        if held:
            yield _joined(held)

    def _as_input(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.processor, self._dtype if tensor.is_floating_point() else None)

    def _here(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.processor)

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


def _form(answer: Answer) -> list[torch.Size] | None:
    """The shapes of one sample's parts, if the answer can be joined with others like it."""
    parts = [part for part in leaves((answer.outputs, answer.targets)) if part is not None]
    if not all(isinstance(part, Tensor) for part in parts):
        return None
    # A model's own loss is a mean over the samples, unless they have many targets each.
    if all(each.ndim == 1 for each in tensors(answer.targets)):
        parts = [part for part in parts if part.ndim]
    has_rows = all(part.shape[:1] == (answer.samples,) for part in parts)
    return [part.shape[1:] for part in parts] if has_rows else None


def _joined(held: list[Answer]) -> Answer:
    """It empties the list, so that the parts are freed before the whole is worked on."""
    counts = [answer.samples for answer in held]

    def join(parts: tuple[Tensor, ...]) -> Tensor:
        if parts[0].ndim:
            return torch.cat(parts)
        return (torch.stack(parts) * torch.tensor(counts)).sum() / sum(counts)

    whole = combined(join, held) if held[1:] else held[0]
    held.clear()
    return Answer(whole.outputs, whole.targets, sum(counts))
