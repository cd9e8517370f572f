"""Use an exported model: rebuild it, and prepare new data as its training data was."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from fedquorum.config.data import Data, Model
from fedquorum.learning.data.arrays import encode_array
from fedquorum.learning.data.image_folder import read_images
from fedquorum.learning.data.sheet import TEXT, Sheet
from fedquorum.learning.data.source import fold_name
from fedquorum.learning.data.table import Table
from fedquorum.learning.description import read_description
from fedquorum.learning.models import build_model


def load_model(file: str | Path, description: Mapping[str, Any], settings: Model) -> nn.Module:
    """A built-in model with exported weights, ready to predict."""
    model = build_model(settings, read_description(description))
    model.load_state_dict(safetensors.torch.load_file(file))
    return model.eval()


def prepare(samples: Any, description: Mapping[str, Any]) -> Tensor:
    """The model's inputs for a DataFrame or dict of columns, an array, or a list of image files."""
    inputs = read_description(description).inputs
    if inputs.columns:
        columns = {
            fold_name(name): np.array(["" if cell is None else str(cell) for cell in cells], TEXT)
            for name, cells in samples.items()
        }
        rows = np.arange(max(map(len, columns.values())))
        table = Table([Sheet("the table", columns, rows + 1)], Data(decimal="point"))
        return table.encode(inputs)(torch.from_numpy(rows))
    if isinstance(samples[0], str | Path):
        samples = read_images(samples, inputs.shape[-1])
    return encode_array(np.array(samples), inputs)(torch.arange(len(samples)))
