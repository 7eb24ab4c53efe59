"""The matcher's residual network in PyTorch."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from facespace.core.match.embedding import INPUT_PX, LOG_OFFSET, MIN_LOG_DEVIATION


@dataclass(frozen=True)
class Architecture:
    """A stem and stages that each halve the resolution, and then a linear layer over the whole feature map."""

    stem_channels: int
    stages: tuple[tuple[int, int], ...]  # channels and residual block count of each stage
    output_count: int = 144


STUDENT = Architecture(16, ((32, 0), (96, 2), (192, 2)))  # 49 million multiply-adds
TEACHER = Architecture(64, ((128, 3), (256, 6), (512, 2)))  # 890 million


class NormalisedConvolution(nn.Module):
    """A convolution followed by batch normalisation."""

    def __init__(self, input_channels: int, channels: int, kernel_size: int, *, stride: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(input_channels, channels, kernel_size, stride, padding=1, bias=False)
        self.normalisation = nn.BatchNorm2d(channels)

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.normalisation(self.convolution(features))
        return outputs


class ResidualBlock(nn.Module):
    """The basic block of He and others (2016), initialised as the identity function."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = NormalisedConvolution(channels, channels, 3)
        self.second = NormalisedConvolution(channels, channels, 3)
        nn.init.zeros_(self.second.normalisation.weight)

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(features).relu_())
        return (features + residual).relu_()


class ResNet(nn.Module):
    """Maps grey face patches (n, 1, INPUT_PX, INPUT_PX), from 0 to 255, to outputs (n, output_count)."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        channels = architecture.stem_channels
        modules: list[nn.Module] = [NormalisedConvolution(1, channels, 4, stride=2), nn.ReLU(inplace=True)]
        for stage_channels, block_count in architecture.stages:
            modules += [NormalisedConvolution(channels, stage_channels, 3, stride=2), nn.ReLU(inplace=True)]
            modules += [ResidualBlock(stage_channels) for _ in range(block_count)]
            channels = stage_channels
        self.body = nn.Sequential(*modules)
        map_size = INPUT_PX >> (1 + len(architecture.stages))
        self.head = nn.Linear(map_size**2 * channels, architecture.output_count, bias=False)
        self.head_normalisation = nn.BatchNorm1d(architecture.output_count)

    def forward(self, patches: Tensor) -> Tensor:
        features = self.body(normalise_patches(patches)).permute(0, 2, 3, 1).flatten(1)
        outputs: Tensor = self.head_normalisation(self.head(features).float())
        return outputs


def normalise_patches(patches: Tensor) -> Tensor:
    """`facespace.core.match.embedding.quantise_patches` without the rounding, on the patches' device."""
    axes = (1, 2, 3)
    logarithms = (patches + LOG_OFFSET * patches.mean(axes, keepdim=True) + 1).log()
    deviations, means = torch.std_mean(logarithms, axes, correction=0, keepdim=True)
    return ((logarithms - means) / (deviations + MIN_LOG_DEVIATION)).clamp(-4, 4)
