"""Regression on scikit-learn's diabetes data, with its own optimiser and metric."""

import torch
from sklearn.datasets import load_diabetes
from torch import nn


def model():
    return nn.Sequential(nn.BatchNorm1d(10), nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 1))


def data(device, devices):
    inputs, progression = load_diabetes(return_X_y=True, scaled=False)
    return inputs[device::devices], progression[device::devices] / 100


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=0.002)


def metric(outputs, targets):
    return {"mean_error": 100 * (outputs.flatten() - targets).abs().mean()}
