"""Conversion between a residual network in PyTorch and in the 8-bit engine."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from facespace.core.network.network import Layer
from facespace.core.network.residual import ResidualNetwork
from facespace.models.training.embedding.resnet import (
    Architecture,
    NormalisedConvolution,
    ResidualBlock,
    ResNet,
    normalise_patches,
)

_MAX_ACTIVATION = 7.0  # of the 8 that a rectified channel can hold; the rest is for images unlike the calibration set
_MIN_RANGE_FRACTION = 0.25  # of a layer's median range, so that a rarely active channel is not amplified


@torch.no_grad()
def export_network(
    network: ResNet, patches: Tensor, normalise: Callable[[Tensor], Tensor] = normalise_patches
) -> ResidualNetwork:
    """Fold the normalisations of `network` into its weights, and scale each channel to the engine's range.

    The ranges are measured on `normalise(patches)` (n, 1, side, side). The outputs stay those of `network`.
    """
    network.eval()
    features = normalise(patches)
    input_scales = torch.ones(1)
    layers = []
    for entry, blocks in _split_stages(network):
        # The shortcuts join all blocks of a stage, so their outputs need one scale per channel.
        features = entry(features).relu()
        ranges = _measure_ranges(features)
        hidden_scales = []
        for block in blocks:
            hidden = block.first(features).relu()
            residuals = block.second(hidden)
            features = (features + residuals).relu()
            hidden_scales.append(_compute_scales(_measure_ranges(hidden)))
            # A residual is signed, so it has half of the range on each side of zero.
            ranges = torch.stack([ranges, _measure_ranges(features), 2 * _measure_ranges(residuals)]).amax(0)
        scales = _compute_scales(ranges)
        layers.append(_export_convolution(entry, input_scales, scales, rectified=True))
        for block, block_scales in zip(blocks, hidden_scales, strict=True):
            layers.append(_export_convolution(block.first, scales, block_scales, rectified=True))
            layers.append(_export_convolution(block.second, block_scales, scales, rectified=False))
        input_scales = scales
    kernel_size = math.isqrt(network.head.in_features // len(input_scales))
    head_weights = torch.unflatten(network.head.weight, 1, (kernel_size, kernel_size, -1)) / input_scales
    head = _build_layer(head_weights, network.head_normalisation, torch.ones(1), stride=1, rectified=False)
    return ResidualNetwork(tuple(layers), head)


@torch.no_grad()
def import_network(network: ResidualNetwork) -> ResNet:
    """Return a `ResNet` in evaluation mode that computes what `network` does, without its rounding."""
    stem, *layers = network.body
    stage_channels = [len(layer.biases) for layer in layers if layer.stride == 2]
    stages = tuple(zip(stage_channels, network.block_counts, strict=True))
    result = ResNet(Architecture(len(stem.biases), stages, len(network.head.biases)))
    convolutions = [module for module in result.modules() if isinstance(module, NormalisedConvolution)]
    for module, layer in zip(convolutions, network.body, strict=True):
        module.convolution.weight.copy_(torch.tensor(layer.weights).permute(0, 3, 1, 2))
        _set_bias_only(module.normalisation, layer)
    result.head.weight.copy_(torch.tensor(network.head.weights).flatten(1))
    _set_bias_only(result.head_normalisation, network.head)
    return result.eval()


def _split_stages(network: ResNet) -> list[tuple[NormalisedConvolution, list[ResidualBlock]]]:
    """Return each convolution that halves the resolution, with the residual blocks that follow it."""
    stages: list[tuple[NormalisedConvolution, list[ResidualBlock]]] = []
    for module in network.body:
        if isinstance(module, NormalisedConvolution):
            stages.append((module, []))
        elif isinstance(module, ResidualBlock):
            stages[-1][1].append(module)
    return stages


def _measure_ranges(features: Tensor) -> Tensor:
    """Return the magnitude of each channel that only 1% of the images exceed anywhere."""
    return features.abs().amax((2, 3)).quantile(0.99, dim=0)


def _compute_scales(ranges: Tensor) -> Tensor:
    return _MAX_ACTIVATION / ranges.clamp(min=max(_MIN_RANGE_FRACTION * ranges.median().item(), 0.01))


def _export_convolution(
    module: NormalisedConvolution, input_scales: Tensor, output_scales: Tensor, *, rectified: bool
) -> Layer:
    weights = module.convolution.weight.permute(0, 2, 3, 1) / input_scales
    stride = module.convolution.stride[0]
    return _build_layer(weights, module.normalisation, output_scales, stride=stride, rectified=rectified)


def _build_layer(
    weights: Tensor,
    normalisation: nn.BatchNorm1d | nn.BatchNorm2d,
    output_scales: Tensor,
    *,
    stride: int,
    rectified: bool,
) -> Layer:
    """The values are rounded to the 16 bits that the model file stores, so thresholds are fitted to the final ones."""
    assert normalisation.running_mean is not None
    assert normalisation.running_var is not None
    gains = normalisation.weight / (normalisation.running_var + normalisation.eps).sqrt()
    biases = output_scales * (normalisation.bias - gains * normalisation.running_mean)
    weights = weights * (output_scales * gains)[:, None, None, None]
    return Layer(weights.half().float().numpy(), biases.half().float().numpy(), stride, rectified)


def _set_bias_only(normalisation: nn.BatchNorm1d | nn.BatchNorm2d, layer: Layer) -> None:
    normalisation.reset_parameters()
    normalisation.bias.copy_(torch.tensor(layer.biases))
