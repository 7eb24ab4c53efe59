"""Training of the locator's networks by gradient descent, on a GPU if there is one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn
from torch.nn import functional

from facespace.core.arrays import Float32Array, Float64Array, QuantisedArray
from facespace.core.network.network import QUANTISATION_SCALE, ZERO_POINT, Layer, Network
from facespace.models.training.loop import Stateful, iter_checkpointed_steps, select_device
from facespace.models.training.muon import Muon, step_optimisers

_PEAK_LEARNING_RATE = 1e-2
_FINE_TUNING_LEARNING_RATE = 1e-3  # the peak after `load_weights`
_WARMUP_FRACTION = 0.03
_WEIGHT_DECAY = 0.04
_MOMENTUM = 0.95
_ADAM_RATE_RATIO = 0.4
_THREAD_COUNT = 2
_COMPUTE_DTYPE = torch.bfloat16 if torch.ops.mkldnn._is_mkldnn_bf16_supported() else torch.float32
_SMOOTH_L1_BETA = 0.05  # the loss is quadratic below this error and linear above it, which tolerates label noise


@dataclass(frozen=True)
class Batch:
    """Patches with their targets and the weights of the two losses, each of shape (n, output_count)."""

    patches: QuantisedArray
    targets: Float64Array
    regression_weights: Float64Array
    classification_weights: Float64Array


type BatchSampler = Callable[[np.random.Generator], Batch]


def get_layer_specs(network: Network) -> tuple[tuple[int, int, int], ...]:
    """Return the kernel size, stride and output channels of each layer of `network`."""
    return tuple((layer.weights.shape[1], layer.stride, len(layer.weights)) for layer in network.layers)


class Trainer(nn.Module):
    """A convolutional ReLU network with a linear head, and its optimisers.

    `layer_specs` has the kernel size, stride and output channels of each layer. The head maps all `head_positions`
    positions of the last feature map to `output_count` outputs. The learning rate schedule spans `total_steps`.
    """

    def __init__(
        self,
        layer_specs: Sequence[tuple[int, int, int]],
        head_positions: int,
        output_count: int,
        total_steps: int,
        seed: int,
    ) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.seed = seed
        self.layer_specs = layer_specs
        self.total_steps = total_steps
        self.completed_steps = 0
        self.peak_learning_rate = _PEAK_LEARNING_RATE
        channel_counts = [1, *(output_channels for _, _, output_channels in layer_specs)]
        weight_shapes = [
            (output_channels, kernel_size * kernel_size * input_channels)
            for (kernel_size, _, output_channels), input_channels in zip(layer_specs, channel_counts, strict=False)
        ]
        self.layer_weights = nn.ParameterList(torch.randn(shape) / shape[1] ** 0.5 for shape in weight_shapes)
        self.batch_norms = [nn.BatchNorm2d(channel_count) for channel_count in channel_counts[1:]]
        self.batch_norm_modules = nn.ModuleList(self.batch_norms)
        self.head = nn.Linear(head_positions * channel_counts[-1], output_count)
        nn.init.zeros_(self.head.weight)
        self.device = select_device()
        self.to(self.device)
        create_muon = partial(Muon, weight_decay=_WEIGHT_DECAY, momentum=_MOMENTUM, scale_like_adam=True)
        adam = torch.optim.Adam([*self.batch_norm_modules.parameters(), *self.head.parameters()], fused=True)
        # The relative learning rate of each thread's optimisers. The last layer is about half of the work.
        self._rates_by_thread: tuple[dict[torch.optim.Optimizer, float], ...] = (
            {create_muon(self.layer_weights[-1:]): 1},
            {create_muon(self.layer_weights[:-1]): 1, adam: _ADAM_RATE_RATIO},
        )

    def forward(self, patches: QuantisedArray, update_statistics: bool) -> torch.Tensor:
        """Return the outputs for `patches`. `update_statistics` updates the running batch normalisation statistics.

        A layer with one input channel or one output position uses a matrix product, which is several times faster
        than conv2d in those cases.
        """
        kernel_size, stride, _ = self.layer_specs[0]
        windows = sliding_window_view(patches, (kernel_size, kernel_size), (1, 2))[:, ::stride, ::stride]
        window_rows = np.ascontiguousarray(windows.view(f"V{kernel_size}"))  # copies each window row as one element
        activations = torch.from_numpy(window_rows.view(np.uint8)).flatten(3).to(self.device, _COMPUTE_DTYPE)
        activations = activations.sub_(ZERO_POINT).div_(QUANTISATION_SCALE).permute(0, 3, 1, 2)
        for index, (layer_spec, norm) in enumerate(zip(self.layer_specs, self.batch_norms, strict=True)):
            kernel_size, stride, output_channels = layer_spec
            weights = self.layer_weights[index].to(_COMPUTE_DTYPE)
            channels_last = activations.permute(0, 2, 3, 1)
            if index == 0:
                activations = functional.linear(channels_last, weights).permute(0, 3, 1, 2)
            elif channels_last.shape[1] == kernel_size:
                activations = functional.linear(channels_last.flatten(1), weights)[..., None, None]
            else:
                kernels = weights.view(output_channels, kernel_size, kernel_size, -1).permute(0, 3, 1, 2)
                activations = functional.conv2d(activations, kernels, stride=stride)
            running_mean = norm.running_mean if update_statistics else None
            running_variance = norm.running_var if update_statistics else None
            activations = functional.batch_norm(
                activations, running_mean, running_variance, norm.weight, norm.bias, training=True, momentum=0.02
            ).relu_()
        outputs: torch.Tensor = self.head(activations.permute(0, 2, 3, 1).flatten(1).float())
        return outputs

    def run_steps(self, step_count: int, sample_batch: BatchSampler, checkpoint_path: Path, description: str) -> None:
        """Run the next `step_count` steps of the schedule (linear warm-up, then linear decay), or resume them.

        Each step sums the gradients of two batches from `sample_batch`, each processed on its own thread, because
        these small layers gain little from PyTorch's intra-op threads. The thread count is fixed so that the result
        does not depend on the CPU count.
        """
        torch.set_num_threads(1)
        # Freeing a block of this size raises glibc's mmap threshold, so it stops unmapping memory after every step.
        np.empty(31 << 20, np.uint8)

        def compute_thread_gradients(step: int, thread_index: int) -> tuple[torch.Tensor, ...]:
            batch = sample_batch(np.random.default_rng([self.seed, step, thread_index]))
            return self._compute_gradients(batch, update_statistics=thread_index == 0)

        steps = range(self.completed_steps + 1, self.completed_steps + 1 + step_count)
        objects: list[Stateful] = [self, *chain(*self._rates_by_thread)]
        # Each call has its own file, because the caller mines negatives with the weights at the end of each.
        checkpoint_path = checkpoint_path.with_suffix(f".{steps[-1]}.pt")
        description = f"{description}, to step {steps[-1]} of {self.total_steps}"
        with ThreadPoolExecutor(_THREAD_COUNT) as executor:
            for step in iter_checkpointed_steps(steps, objects, checkpoint_path, description):
                gradients = executor.map(partial(compute_thread_gradients, step), range(_THREAD_COUNT))
                for parameter, first_gradient, second_gradient in zip(self.parameters(), *gradients, strict=True):
                    parameter.grad = first_gradient + second_gradient
                progress = step / (self.total_steps + 1)
                learning_rate = self.peak_learning_rate * min(progress / _WARMUP_FRACTION, 1 - progress)
                list(executor.map(partial(step_optimisers, rate_factor=learning_rate), self._rates_by_thread))
        self.completed_steps += step_count

    def _compute_gradients(self, batch: Batch, update_statistics: bool) -> tuple[torch.Tensor, ...]:
        targets, regression_weights, classification_weights = (
            torch.from_numpy(values).to(self.device, torch.float32)
            for values in (batch.targets, batch.regression_weights, batch.classification_weights)
        )
        outputs = self(batch.patches, update_statistics)
        regression_losses = functional.smooth_l1_loss(outputs, targets, reduction="none", beta=_SMOOTH_L1_BETA)
        classification_losses = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        losses = regression_weights * regression_losses + classification_weights * classification_losses
        return torch.autograd.grad(losses.sum() / len(targets), list(self.parameters()))

    @torch.no_grad()
    def load_weights(
        self, network: Network, filters: Float32Array, offsets: Float32Array, patches: QuantisedArray
    ) -> None:
        """Start from `network` and its head, with a lower learning rate. This is the inverse of the two exports.

        Batch normalisation is folded into `network`, so its statistics are measured again on `patches`.
        """
        activations = (torch.tensor(patches)[:, None].float() - ZERO_POINT) / QUANTISATION_SCALE
        for layer, parameter, norm in zip(network.layers, self.layer_weights, self.batch_norms, strict=True):
            weights = torch.tensor(layer.weights).float()
            biases = torch.tensor(layer.biases).float()
            responses = functional.conv2d(activations, weights.permute(0, 3, 1, 2), stride=layer.stride)
            # Muon's step size is absolute, so each channel gets the unit norm of a random initialisation.
            gains = weights.flatten(1).norm(dim=1).clamp(min=1e-12)
            variance, mean = torch.var_mean(responses, (0, 2, 3), correction=0)
            parameter.copy_(weights.flatten(1) / gains[:, None])
            state = {
                "weight": (variance + norm.eps * gains**2).sqrt(),
                "bias": biases + mean,
                "running_mean": mean / gains,
                "running_var": variance / gains**2,
            }
            norm.load_state_dict(norm.state_dict() | state)
            activations = (responses + biases[:, None, None]).relu()
        self.head.load_state_dict({"weight": torch.tensor(filters.T), "bias": torch.tensor(offsets)})
        self.peak_learning_rate = _FINE_TUNING_LEARNING_RATE

    def export_network(self) -> Network:
        """Return the convolutional layers for inference, with batch normalisation folded into their weights."""
        layers = []
        for (kernel_size, stride, output_channels), parameter, norm in zip(
            self.layer_specs, self.layer_weights, self.batch_norms, strict=True
        ):
            state = {name: values.numpy(force=True) for name, values in norm.state_dict().items()}
            gain = state["weight"] / np.sqrt(state["running_var"] + norm.eps)
            weights = parameter.numpy(force=True) * gain[:, None]
            weights = weights.reshape(output_channels, kernel_size, kernel_size, -1)
            # Rounding to float16 halves the file size. Inference quantises the weights to 8 bits in any case.
            weights = weights.astype(np.float16).astype(np.float32)
            layers.append(Layer(weights, state["bias"] - gain * state["running_mean"], stride))
        return Network(tuple(layers))

    def export_head(self) -> tuple[Float32Array, Float32Array]:
        """Return the head's filters (feature_count, output_count) and offsets (output_count,)."""
        return self.head.weight.numpy(force=True).T.copy(), self.head.bias.numpy(force=True).copy()
