"""Image models, for one image of 224 by 224 pixels."""

from __future__ import annotations

from collections import OrderedDict
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from transformers import AutoModel

from benchmarks.zoo.export import export

_IMAGE = (1, 3, 224, 224)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


class _ResidualBlock(nn.Module):
    """The attributes are named as in timm's checkpoint."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _convolution(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        projection = [_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*projection)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = torch.relu(self.bn1(self.conv1(x)))
        return torch.relu(self.bn2(self.conv2(hidden)) + self.downsample(x))


def resnet(path: Path) -> None:
    layers = OrderedDict(conv1=_convolution(3, 64, 7, 2), bn1=nn.BatchNorm2d(64), act1=nn.ReLU())
    layers["maxpool"], channels = nn.MaxPool2d(3, stride=2, padding=1), 64
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        layers[f"layer{stage}"] = nn.Sequential(_ResidualBlock(channels, width), _ResidualBlock(width, width))
        channels = width
    layers.update(global_pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, 1000))
    model = nn.Sequential(layers)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    export(path, model, model.forward, {"image": torch.zeros(_IMAGE)}, ["logits"])


def vit(path: Path) -> None:
    model = AutoModel.from_pretrained("facebook/dinov2-small")
    outputs = ["last_hidden_state", "pooler_output"]
    export(path, model, lambda image: model(image)[:2], {"pixel_values": torch.zeros(_IMAGE)}, outputs)
