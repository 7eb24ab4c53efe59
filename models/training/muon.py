"""The Muon optimiser of Jordan and others (2024), which needs fewer samples than SGD or Adam.

`torch.optim.Muon` rejects convolution kernels, and computes in bfloat16, which is slow on most CPUs.
"""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

_ADAM_STEP_RMS = 0.2
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalised updates, for parameters with two dimensions or more.

    With `scale_like_adam`, an update has the root mean square of a typical AdamW step, whatever the matrix's shape.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        *,
        weight_decay: float,
        momentum: float = 0.93,
        scale_like_adam: bool = False,
    ) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay, "momentum": momentum})
        self._scale_like_adam = scale_like_adam

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                average = self.state[parameter].setdefault("average_gradient", torch.zeros_like(parameter))
                average.lerp_(parameter.grad, 1 - group["momentum"])
                update = orthogonalise(parameter.grad.lerp(average, group["momentum"]).flatten(1))
                gain = _ADAM_STEP_RMS * max(update.shape) ** 0.5 if self._scale_like_adam else 1
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update.reshape(parameter.shape), alpha=gain * group["lr"])


def step_optimisers(peak_rates: Mapping[torch.optim.Optimizer, float], rate_factor: float) -> None:
    """Step each optimiser in `peak_rates`, at its peak learning rate times `rate_factor`."""
    for optimiser, peak_rate in peak_rates.items():
        optimiser.param_groups[0]["lr"] = rate_factor * peak_rate
        optimiser.step()


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values moved close to 1, by Newton-Schulz iteration on its Gram matrix."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T  # which has the smaller Gram matrix
    matrix = matrix / (torch.linalg.norm(matrix) + 1e-9)
    gram = matrix @ matrix.T
    identity = torch.eye(len(matrix), device=matrix.device)
    transform = identity
    constant, linear, quadratic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        factor = constant * identity + linear * gram + quadratic * gram @ gram
        transform = factor @ transform
        gram = factor @ gram @ factor
    return transform @ matrix
