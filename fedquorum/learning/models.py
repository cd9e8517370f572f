"""The built-in models, sized to fit the data."""

from math import ceil, prod

import torch
from torch import Tensor, nn

from fedquorum.config.data import Model
from fedquorum.errors import InputError
from fedquorum.learning.description import Description, Scaling

Shape = tuple[int, ...]

LARGEST_GREY_IMAGE = 28 * 28
LARGEST_FEATURE_MAP = 8


def build_model(settings: Model, description: Description) -> nn.Module:
    """A freshly initialised model. For regression it predicts in the targets' own units."""
    shape, targets = description.inputs.shape, description.targets
    name = settings.name or _fitting_model(shape)
    if name == "mlp":
        model: nn.Module = nn.Sequential(
            nn.Flatten(), *_head(prod(shape), settings.hidden, targets.outputs)
        )
    elif len(shape) != 3:
        raise InputError(
            f"model {name} needs samples of channels x height x width, not of shape {shape}; "
            "use mlp, or a task file with your own model"
        )
    elif name == "cnn":
        model = _cnn(shape, settings.hidden, targets.outputs)
    else:
        model = (_resnet20 if name == "resnet20" else _resnet18)(shape[0], targets.outputs)
    if targets.scaling is None:
        return model
    layers = model if isinstance(model, nn.Sequential) else [model]
    return nn.Sequential(*layers, Unscale(targets.scaling))


class Unscale(nn.Module):
    """Turns standardised predictions into the targets' units."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        # Frozen parameters, because buffers would be sent and averaged.
        self.mean = nn.Parameter(torch.tensor(scaling.mean), requires_grad=False)
        self.deviation = nn.Parameter(torch.tensor(scaling.deviation), requires_grad=False)

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs * self.deviation + self.mean


def _fitting_model(shape: Shape) -> str:
    small_and_grey = shape[0] == 1 and prod(shape) <= LARGEST_GREY_IMAGE
    return "cnn" if len(shape) == 3 and not small_and_grey else "mlp"


def _head(features: int, hidden: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, outputs)]


def _cnn(shape: Shape, hidden: int, outputs: int) -> nn.Module:
    channels, *sides = shape
    layers: list[nn.Module] = []
    for width in (16, 32):
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True)]
        layers.append(nn.ReLU())
        channels, sides = width, [ceil(side / 2) for side in sides]
    # Larger images are pooled further, so that the size of an update does not grow with them.
    rows, columns = (ceil(side / LARGEST_FEATURE_MAP) for side in sides)
    if rows * columns > 1:
        layers.append(nn.AvgPool2d((rows, columns), ceil_mode=True))
    features = channels * ceil(sides[0] / rows) * ceil(sides[1] / columns)
    return nn.Sequential(*layers, nn.Flatten(), *_head(features, hidden, outputs))


def _normalised_convolution(channels: int, width: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return [convolution, nn.BatchNorm2d(width)]


class ResidualBlock(nn.Module):
    """Two convolutions beside a shortcut that has no parameters."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.stride, self.added = width // channels, width - channels
        self.body = nn.Sequential(
            *_normalised_convolution(channels, width, self.stride),
            nn.ReLU(),
            *_normalised_convolution(width, width),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        shortcut = inputs[:, :, :: self.stride, :: self.stride]
        if self.added:
            shortcut = nn.functional.pad(shortcut, (0, 0, 0, 0, 0, self.added))
        return torch.relu(self.body(inputs) + shortcut)


def _resnet20(channels: int, outputs: int) -> nn.Module:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return nn.Sequential(
        *_normalised_convolution(channels, widths[0]),
        nn.ReLU(),
        *map(ResidualBlock, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], outputs),
    )


def _resnet18(channels: int, outputs: int) -> nn.Module:
    from torchvision.models import resnet18

    model: nn.Module = resnet18(num_classes=outputs)
    if channels != 3:
        model.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    return model
