"""Train a new last layer on a pretrained ResNet-18. The frozen layers are never sent."""

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

WEIGHTS = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


class Pretrained(ResNet):
    def train(self, mode=True):
        # BatchNorm keeps the statistics that the frozen layers were trained with.
        return super().train(False)


def model(outputs):
    network = Pretrained(BasicBlock, [2, 2, 2, 2]).eval()
    network.load_state_dict(load_file(WEIGHTS))
    network.requires_grad_(False)
    network.fc = nn.Linear(network.fc.in_features, outputs)
    return network


def optimizer(parameters):
    return torch.optim.Adam(parameters, lr=0.003)
