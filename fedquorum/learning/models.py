"""The built-in models, sized to fit the data."""

from math import ceil, prod

import torch
from torch import Tensor, nn

from fedquorum.config.data import Model
from fedquorum.errors import InputError
from fedquorum.learning.description import Description, Inputs, Scaling

Shape = tuple[int, ...]

LARGEST_FOR_MLP = 28 * 28
LARGEST_FEATURE_MAP = 8


def build_model(settings: Model, description: Description) -> nn.Module:
    """A freshly initialised model. For regression it predicts in the targets' own units."""
    inputs, targets = description.inputs, description.targets
    name = settings.name or _fitting_model(inputs.shape)
    layers: list[nn.Module]
    if name == "mlp":
        layers = [nn.Flatten(), *_head(prod(inputs.shape), settings.hidden, targets.outputs)]
    else:
        layers, shape = _as_images(inputs, name)
        if name == "cnn":
            layers += _cnn(shape, settings.hidden, targets.outputs)
        elif name == "resnet20":
            layers += _resnet20(shape[0], targets.outputs)
        else:
            layers.append(_resnet18(shape[0], targets.outputs))
    if targets.scaling:
        layers.append(Unscale(targets.scaling))
    # Alone, ResNet-18 keeps the state dict of torchvision's own.
    model = nn.Sequential(*layers) if len(layers) > 1 else layers[0]
    # Narrow convolutions and their pooling are faster in this order; ResNet-18's are not.
    return model if name == "resnet18" else model.to(memory_format=torch.channels_last)


class ChannelsFirst(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.movedim(-1, 1)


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
    return "cnn" if len(shape) == 3 and prod(shape) > LARGEST_FOR_MLP else "mlp"


def _as_images(inputs: Inputs, model: str) -> tuple[list[nn.Module], Shape]:
    """The layers that make a sample channels x height x width, and that shape."""
    shape = inputs.shape
    if len(shape) == 2:
        return [nn.Unflatten(1, (1, shape[0]))], (1, *shape)
    if len(shape) != 3:
        raise InputError(
            f"model {model} needs samples with two or three axes, not of shape {shape}; "
            "use mlp, or a task file with your own model"
        )
    return ([ChannelsFirst()], (shape[2], *shape[:2])) if inputs.channels_last else ([], shape)


def _head(features: int, hidden: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, outputs)]


def _cnn(shape: Shape, hidden: int, outputs: int) -> list[nn.Module]:
    channels, *sides = shape
    layers: list[nn.Module] = []
    for width in (16, 32):
        convolution = nn.Conv2d(channels, width, 3, padding=1)
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
        channels, sides = width, [ceil(side / 2) for side in sides]
    # Larger images are pooled further, so that the size of an update does not grow with them.
    rows, columns = (ceil(side / LARGEST_FEATURE_MAP) for side in sides)
    if rows * columns > 1:
        layers.append(nn.AvgPool2d((rows, columns), ceil_mode=True))
    features = channels * ceil(sides[0] / rows) * ceil(sides[1] / columns)
    return [*layers, nn.Flatten(), *_head(features, hidden, outputs)]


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


def _resnet20(channels: int, outputs: int) -> list[nn.Module]:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return [
        *_normalised_convolution(channels, widths[0]),
        nn.ReLU(),
        *map(ResidualBlock, widths[:-1], widths[1:], strict=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], outputs),
    ]


def _resnet18(channels: int, outputs: int) -> nn.Module:
    from torchvision.models import resnet18

    model: nn.Module = resnet18(num_classes=outputs)
    if channels != 3:
        model.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    return model
