"""Use a trained model: rebuild it, prepare new data as its training data was, and predict."""

from collections.abc import Iterator, Mapping, Sequence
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
from fedquorum.learning.calling import caller
from fedquorum.learning.data.arrays import as_samples, encode_array, read_new_array
from fedquorum.learning.data.built_in import DATA_SETS
from fedquorum.learning.data.frames import cells_of
from fedquorum.learning.data.image_folder import list_new_images, read_images
from fedquorum.learning.data.new_table import encode_sheet, matched, read_new_table, sheet_of
from fedquorum.learning.data.scaling import WHITE, fetch_pixels
from fedquorum.learning.data.sheet import Sheet
from fedquorum.learning.description import Inputs, read_description
from fedquorum.learning.kind import Kind, plain_kind, score_tensors
from fedquorum.learning.models import Unscale, build_model
from fedquorum.learning.runner import precision_of

VALUES_AT_ONCE = 1 << 18
MOST_ROWS_AT_ONCE = 4096
MOST_COLUMNS = 10_000
ARRAY_FILES = (".npz", ".npy")
USE_EXPORT = "export the model, and call it yourself"

Places = Sequence[int] | Sequence[str]
NewData = Path | Sheet | NDArray[Any]


@dataclass(frozen=True)
class Predictions:
    """A row for each input of a batch."""

    unit: str
    """What the places are: `line`, `row`, `index` or `image`."""
    places: Places
    """A text table's lines, a Parquet file's rows from 1, an array's indices, or images' paths."""
    labels: NDArray[Any] | None = None
    """The most probable class, or 0 or 1 for each of several labels. None for regression."""
    probabilities: NDArray[np.float64] | None = None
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
        names, columns = zip(*samples.items(), strict=True)
        sheet = sheet_of(names, list(map(cells_of, columns)), max(map(len, columns)))
        return encode_sheet(sheet, inputs, "point")(torch.from_numpy(sheet.lines))
    if isinstance(samples[0], str | Path):
        samples = _pixels(samples, inputs)
    encoded = _encode(np.array(samples), inputs, WHITE)
    return encoded.float() if encoded.is_floating_point() else encoded


def check_rowwise(kind: Kind) -> None:
    """Raise `InputError` unless a model of this kind answers each input with one row."""
    if kind.name == "loss-only":
        problem = "its outputs are neither labels nor values"
    elif kind.position_axes or kind.name == "next-token":
        problem = "an input gets many answers, and not one row"
    elif kind.width > MOST_COLUMNS:
        problem = f"an input gets {kind.width:,} values, and a row holds up to {MOST_COLUMNS:,}"
    else:
        return
    raise InputError(f"the task is {kind.in_words}, so {problem}; {USE_EXPORT}")


def predict_batches(
    description: Mapping[str, Any],
    data: Data,
    model: nn.Module,
    new: NewData | str,
    kind: Kind | None = None,
    takes_indices: bool = False,
) -> Iterator[Predictions]:
    """Apply a run's model to a table, an array or a folder of images, in order.

    Without a `kind`, the outputs are logits or values.
    """
    described, call = read_description(description), caller(model.eval())
    targets, dtype = described.targets, precision_of(model)
    # A task file's model has no layer that restores the units.
    standardised = not any(isinstance(layer, Unscale) for layer in model.modules())
    new = Path(new) if isinstance(new, str) else new
    for unit, places, inputs in _batches(new, described.inputs, data):
        if takes_indices and inputs.is_floating_point() and inputs.frac().any():
            raise InputError("the model takes whole numbers, but the input holds others")
        with torch.no_grad():
            outputs = call(inputs.to(torch.int64 if takes_indices else dtype))
        scores = score_tensors(outputs)[kind.output if kind else 0].double()
        kind = kind or plain_kind(scores[0].numel(), bool(targets.classes))
        if len(scores) != len(inputs) or scores[0].numel() != kind.width:
            raise InputError(f"the model does not return one row for each input; {USE_EXPORT}")
        scores = scores.reshape(len(inputs), -1)
        numbers = (scores if kind.name == "regression" else _probabilities(scores, kind)).numpy()
        if not (sound := np.isfinite(numbers).all(1)).all():
            raise InputError(f"the model has no answer for {unit} {places[int(sound.argmin())]}")
        if kind.name == "regression":
            if targets.scaling and standardised:
                numbers = numbers * targets.scaling.deviation + targets.scaling.mean
            yield Predictions(unit, places, values=numbers)
        elif kind.name == "multi-label":
            yield Predictions(unit, places, kind.predicted(scores).numpy(), numbers)
        else:
            # A task file's model may have outputs to spare.
            known = numbers[:, : len(targets.classes)]
            yield Predictions(unit, places, np.array(targets.classes)[known.argmax(1)], known)


def _probabilities(scores: Tensor, kind: Kind) -> Tensor:
    """NaN where a score cannot be what the kind says."""
    is_among_several = kind.classes and kind.width > 1
    if kind.probabilities:
        shares = scores.where((scores >= 0) & (scores <= 1), torch.nan)
    else:
        shares = scores.softmax(1) if is_among_several else scores.sigmoid()
    return torch.cat([1 - shares, shares], 1) if kind.classes and not is_among_several else shares


def _batches(new: NewData, inputs: Inputs, data: Data) -> Iterator[tuple[str, Places, Tensor]]:
    def pieces(count: int) -> Iterator[slice]:
        step = min(MOST_ROWS_AT_ONCE, 1 + VALUES_AT_ONCE // prod(inputs.shape))
        return (slice(start, min(start + step, count)) for start in range(0, count, step))

    if inputs.columns:
        sheet = _table(new, inputs, data)
        fetch = encode_sheet(sheet, inputs, data.decimal)
        for piece in pieces(len(sheet.lines)):
            rows = torch.arange(piece.start, piece.stop)
            yield sheet.unit, sheet.lines[piece].tolist(), fetch(rows)
    elif not isinstance(new, Path) or new.suffix.lower() in ARRAY_FILES:
        values = _array(new, inputs)
        white = DATA_SETS[data.name].white if data.name in BUILT_IN else WHITE
        if inputs.pixels and not 0 <= values.min() <= values.max() <= white:
            raise InputError(
                f"the model was trained on pixels from 0 to {white}, and not on others"
            )
        for piece in pieces(len(values)):
            yield "index", range(len(values))[piece], _encode(values[piece], inputs, white)
    elif inputs.pixels:
        files = list_new_images(new)
        for piece in pieces(len(files)):
            names = [
                str(file.relative_to(new)) if file != new else new.name for file in files[piece]
            ]
            yield "image", names, _encode(_pixels(files[piece], inputs), inputs, WHITE)
    else:
        raise InputError(f"the model was trained on arrays, but {new} is no .npz or .npy file")


def _table(new: NewData, inputs: Inputs, data: Data) -> Sheet:
    if isinstance(new, Path):
        if new.suffix.lower() in ARRAY_FILES or new.is_dir():
            raise InputError(f"the model was trained on a table, but {new} is none")
        return read_new_table(new, inputs, data)
    if not isinstance(new, Sheet):
        if new.ndim != 2:
            raise InputError(f"the model was trained on a table, but the array is {new.shape}")
        new = sheet_of(range(new.shape[1]), list(map(cells_of, new.T)), len(new))
    return matched(new, inputs, data)


def _array(new: NewData, inputs: Inputs) -> NDArray[Any]:
    if isinstance(new, Path):
        return read_new_array(new, inputs)
    if not isinstance(new, Sheet):
        return as_samples(new, inputs, "the array")
    if texts := [name for name, cells in new.columns.items() if isinstance(cells, list)]:
        raise InputError(f"the model was trained on arrays, but the column {texts[0]!r} is text")
    values = np.stack(list(new.columns.values()), axis=1)
    # A DataFrame can hold an image only as one row.
    is_flat = values.shape[1] == prod(inputs.shape)
    return as_samples(values.reshape(-1, *inputs.shape) if is_flat else values, inputs, new.name)


def _encode(values: NDArray[Any], inputs: Inputs, white: int) -> Tensor:
    rows = torch.arange(len(values))
    # A copy, as a mapped file is read-only, and may have another machine's byte order.
    values = values.astype(values.dtype.newbyteorder("="), subok=False)
    if values.shape[1:] == inputs.shape and not inputs.scaling:
        # A task file's own data reaches its model as it is.
        return torch.from_numpy(values)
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
