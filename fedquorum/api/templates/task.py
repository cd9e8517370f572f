# A task is plain PyTorch. Replace the model and the data with your own.
import torch
from torch import nn


def model(features: int, outputs: int) -> nn.Module:
    # Both arguments are optional, and are worked out from the data.
    return nn.Sequential(nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, outputs))


def data() -> tuple[torch.Tensor, torch.Tensor]:
    # All samples, as tensors, arrays, a Dataset or a DataLoader.
    # data(device, devices) would give one device's.
    # Whole-number targets are classes, and floating-point ones make it a regression.
    points = torch.randn(4000, 2)
    inside_circle = points.norm(dim=1) < 1.2
    return points, inside_circle.long()


# Optional, each in place of a default:
# def validation_data(): ...  and  def test_data(): ...  (otherwise held out from data)
# def optimizer(parameters): return torch.optim.AdamW(parameters, lr=0.01)
# def scheduler(optimizer): return torch.optim.lr_scheduler.StepLR(optimizer, 500)
# def collate(samples): ...  (makes a batch of samples that differ in shape)
# def loss(outputs, targets): return nn.functional.cross_entropy(outputs, targets)
# def metric(outputs, targets): return {"confidence": outputs.softmax(1).amax(1).mean()}
# def step(model, optimizer, inputs, targets): ...  (one whole training step; returns its loss)
