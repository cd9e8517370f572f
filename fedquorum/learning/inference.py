"""Use a trained model: rebuild it, prepare new data as its training data was, and predict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedquorum.config.data import BUILT_IN, Data, Model
from fedquorum.errors import InputError
from fedquorum.learning.data.arrays import encode_array, read_new_array
from fedquorum.learning.data.built_in import DATA_SETS
from fedquorum.learning.data.image_folder import list_new_images, read_images
from fedquorum.learning.data.new_table import encode_sheet, read_new_table
from fedquorum.learning.data.scaling import WHITE, fetch_pixels
from fedquorum.learning.data.sheet import Cells, Sheet, pack
from fedquorum.learning.data.source import fold_name
from fedquorum.learning.description import Inputs, Targets, read_description
from fedquorum.learning.models import Unscale, build_model

VALUES_AT_ONCE = 1 << 18
MOST_ROWS_AT_ONCE = 4096

Places = Sequence[int] | Sequence[str]


@dataclass(frozen=True)
class Predictions:
    """A row for each input of a batch."""

    places: Places
    """A text table's lines, a Parquet file's rows from 1, an array's indices, or images' paths."""
    labels: NDArray[Any] | None = None
    """The most probable class. None for regression."""
    probabilities: NDArray[np.float32] | None = None
    """Along the second axis, in the order of the description's classes."""
    values: NDArray[np.float64] | None = None
    """For regression: shape (inputs, outputs), in the targets' own units."""


def load_model(file: str | Path, description: Mapping[str, Any], settings: Model) -> nn.Module:
    """A built-in model with exported weights, ready to predict."""
    model = build_model(settings, read_description(description))
    model.load_state_dict(safetensors.torch.load_file(file))
    return model.eval()


def prepare(samples: Any, description: Mapping[str, Any]) -> Tensor:
    """The model's inputs for a DataFrame or dict of columns, an array, or a list of image files."""
    inputs = read_description(description).inputs
    if inputs.columns:
        texts = {fold_name(str(name)): list(map(_text, cells)) for name, cells in samples.items()}
        rows = np.arange(max(map(len, texts.values())))
        columns: dict[str, Cells] = {name: [pack(cells)] for name, cells in texts.items()}
        sheet = Sheet("the table", columns, rows + 1, list(columns), unit="row")
        return encode_sheet(sheet, inputs, "point")(torch.from_numpy(rows))
    if isinstance(samples[0], str | Path):
        samples = _pixels(samples, inputs)
    return _encode(np.array(samples), inputs, WHITE)


def predict_batches(
    description: Mapping[str, Any],
    data: Data,
    model: nn.Module,
    path: str | Path,
    to_probabilities: Callable[[Tensor], Tensor] | None = None,
) -> Iterator[Predictions]:
    """Apply a run's model to a table, an .npz or .npy array, or a folder of images, in order.

    Outputs for classes are taken for logits, unless `to_probabilities` says how to read them.
    """
    described, parameter = read_description(description), next(model.eval().parameters())
    targets = described.targets
    # A task file's model has no layer that restores the units.
    standardised = not any(isinstance(layer, Unscale) for layer in model.modules())
    for places, inputs in _batches(Path(path), described.inputs, data):
        dtype = inputs.dtype if inputs.dtype in (torch.int32, torch.int64) else parameter.dtype
        with torch.no_grad():
            outputs = model(inputs.to(parameter.device, dtype))
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != inputs.shape[:1]:
            raise InputError("to predict, the model must return a tensor with a row for each input")
        if targets.classes:
            probabilities = (to_probabilities or _from_logits)(outputs.float()).cpu()
            yield _classes(places, probabilities, targets)
        else:
            values = outputs.reshape(len(outputs), -1).cpu().double().numpy()
            if targets.scaling and standardised:
                values = values * targets.scaling.deviation + targets.scaling.mean
            yield Predictions(places, values=values)


def _from_logits(outputs: Tensor) -> Tensor:
    if outputs.numel() == len(outputs):
        outputs = nn.functional.pad(outputs.reshape(-1, 1), (1, 0))
    return outputs.softmax(1)


def _classes(places: Places, probabilities: Tensor, targets: Targets) -> Predictions:
    # A task file's model may have outputs to spare.
    known = probabilities[:, : len(targets.classes)].numpy()
    if known.shape[1] < len(targets.classes) or not np.isfinite(known).all():
        raise InputError(
            f"the model gives no probability for each class, from input {places[0]} on"
        )
    return Predictions(places, np.array(targets.classes)[known.argmax(1)], known)


def _batches(path: Path, inputs: Inputs, data: Data) -> Iterator[tuple[Places, Tensor]]:
    def pieces(count: int) -> Iterator[slice]:
        step = min(MOST_ROWS_AT_ONCE, 1 + VALUES_AT_ONCE // prod(inputs.shape))
        return (slice(start, min(start + step, count)) for start in range(0, count, step))

    is_array = path.suffix.lower() in (".npz", ".npy")
    if inputs.columns:
        if is_array or path.is_dir():
            raise InputError(f"the model was trained on a table, but {path} is none")
        sheet = read_new_table(path, inputs, data)
        fetch = encode_sheet(sheet, inputs, data.decimal)
        for piece in pieces(len(sheet.lines)):
            yield sheet.lines[piece].tolist(), fetch(torch.arange(piece.start, piece.stop))
    elif is_array:
        values = read_new_array(path, inputs)
        white = DATA_SETS[data.name].white if data.name in BUILT_IN else WHITE
        for piece in pieces(len(values)):
            yield range(len(values))[piece], _encode(np.array(values[piece]), inputs, white)
    elif inputs.pixels:
        files = list_new_images(path)
        for piece in pieces(len(files)):
            names = [
                str(file.relative_to(path)) if file != path else file.name for file in files[piece]
            ]
            yield names, _encode(_pixels(files[piece], inputs), inputs, WHITE)
    else:
        raise InputError(f"the model was trained on arrays, but {path} is no .npz or .npy file")


def _encode(values: NDArray[Any], inputs: Inputs, white: int) -> Tensor:
    rows = torch.arange(len(values))
    if values.shape[1:] == inputs.shape and not inputs.scaling:
        # A task file's own data reaches its model as it is.
        return torch.from_numpy(values.astype(np.float32) if values.dtype == float else values)
    if values.shape[1:] == inputs.shape and inputs.pixels:
        return fetch_pixels(values, inputs, white)(rows)
    return encode_array(values, inputs)(rows)


def _pixels(files: Sequence[Path], inputs: Inputs) -> NDArray[np.uint8]:
    """Images in the form of the training samples: grey or RGB, with the channels first or last."""
    shape = inputs.shape if len(inputs.shape) != 2 else (1, *inputs.shape)
    last = inputs.channels_last and len(inputs.shape) == 3
    channels, *sides = (shape[-1], *shape[:-1]) if last else shape
    if channels not in (1, 3) or len(sides) != 2 or sides[0] != sides[1]:
        raise InputError(f"images cannot be given the model's shape {inputs.shape}; use an array")
    pixels = read_images(files, sides[0])
    if channels == 1:
        pixels = pixels.mean(1, keepdims=True).round().astype(np.uint8)
    return (np.moveaxis(pixels, 1, -1) if last else pixels).reshape(-1, *inputs.shape)


def _text(cell: object) -> str:
    """None and pandas's own marks are missing values."""
    return "" if cell is None or (text := str(cell)) in ("<NA>", "NaT") else text
