"""Random distortions of batches of grey face patches, computed on the training device.

Patches are (n, 1, side, side), from 0 to 255. Lengths are in face squares, from the centre of the face square.
The degradations also accept (n, k, side, side), and then apply the same lamp, occluder or crop to the k faces of a row.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from facespace.core.match.embedding import INPUT_CENTRE_Y, INPUT_PX, INPUT_SPAN
from facespace.core.match.face_crops import CROP_PX, CROP_SCALE
from facespace.models.training.shading import render_shading

MARGIN_PX = 4  # around a stored training patch, for the random shifts
STORED_PX = INPUT_PX + 2 * MARGIN_PX

_PIXEL = INPUT_SPAN / INPUT_PX
_LAMP_COUNT = 256
_EYE_X = 0.2
_EYE_Y = -0.17


def crop_margins(stored_patches: Tensor) -> Tensor:
    """Return the network's view (n, 1, INPUT_PX, INPUT_PX) of `stored_patches`, as floats."""
    return stored_patches[..., MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX].float()


class Augmenter:
    """Draws from PyTorch's global random generator."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        axis = (torch.arange(INPUT_PX, device=device) - (INPUT_PX - 1) / 2) * _PIXEL
        self._x = axis[None, :]
        self._y = axis[:, None] + INPUT_CENTRE_Y
        self._squared_distances = ((axis[:, None] - axis) / _PIXEL) ** 2
        self._inner_face = ((self._x.abs() < 0.36) & (self._y > -0.36) & (self._y < 0.45)).float()
        self._shadings = _render_shadings().to(device)

    def jitter(self, stored_patches: Tensor) -> Tensor:
        """Resample patches of STORED_PX to INPUT_PX with small alignment errors, and mirror half of them."""
        count = len(stored_patches)
        errors = torch.randn(count, 2, 3, device=self._device)
        identity = torch.eye(2, 3, device=self._device)
        transforms = identity * (1 + self._normal(count, 0.03)[:, 0]) + 0.025 * errors
        transforms[:, 0] *= self._uniform(count, -1, 1)[:, 0, 0].sign()
        shape = [count, 1, INPUT_PX, INPUT_PX]
        grid = functional.affine_grid(transforms * (INPUT_PX / STORED_PX), shape, align_corners=False)
        patches = functional.grid_sample(stored_patches.float(), grid, "bicubic", "border", align_corners=False)
        return patches.clamp_(0, 255)

    def degrade(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return degraded copies of `patches`, and the occluded fraction (n,) of each inner face."""
        patches = patches.clone()
        self._apply_to_random_rows(self.add_glasses, patches, 0.25)
        rows = self._draw_rows(len(patches), 0.2)
        occluded_fractions = patches.new_zeros(len(patches))
        patches[rows], occluded_fractions[rows] = self.occlude(patches[rows])
        self._apply_to_random_rows(self.relight, patches, 0.3)
        self._apply_to_random_rows(self.crop_tightly, patches, 0.15)
        self._apply_to_random_rows(self.crop_to_circle, patches, 0.04)
        self._apply_to_random_rows(self._sharpen, patches, 0.2)
        self._apply_to_random_rows(self.blur, patches, 0.2)
        gammas = self._normal(len(patches), 0.2).exp()
        patches = 255 * (patches.clamp(0, 255) / 255) ** gammas * self._uniform(len(patches), 0.7, 1.2)
        patches += torch.randn_like(patches) * self._uniform(len(patches), 0, 1.7) ** 3
        return patches.clamp_(0, 255).round_(), occluded_fractions

    def degrade_lighting(self, patches: Tensor) -> Tensor:
        """Return relit copies of `patches`. Some are also cropped tightly, which leaves only the shaded features."""
        patches = self.relight(patches).clamp_(0, 255)
        self._apply_to_random_rows(self.crop_tightly, patches, 0.4)
        return patches

    def blend(self, patches: Tensor) -> Tensor:
        """Mix each face with its predecessor by weights that vary down the face, which makes a new identity."""
        count = len(patches)
        waves = torch.sin(self._uniform(count, 3, 10) * self._y + self._uniform(count, 0, math.tau))
        weights = torch.sigmoid(self._uniform(count, 0, 4) * waves + self._normal(count, 0.4))
        brightness = patches[..., 16:-16, 16:-16].mean((2, 3), keepdim=True) + 1
        others = (patches / brightness).roll(1, 0) * brightness
        return torch.lerp(patches, others, weights).clamp_(0, 255)

    def relight(self, patches: Tensor) -> Tensor:
        """Apply a random lamp, fill light, camera response and noise, and to some patches a hard-edged shadow."""
        count = len(patches)
        light = self._shadings[torch.randint(_LAMP_COUNT, (count,), device=self._device)]
        angles = self._normal(count, 0.6) + math.pi * self._bernoulli(count, 0.5)
        distances = self._x * angles.cos() + self._y * angles.sin() + self._normal(count, 0.1)
        distances = distances + self._normal(count, 0.5) * self._y**2
        shadows = (0.5 + distances / self._uniform(count, 0.02, 0.2)).clamp(0, 1)
        shadowed_light = (light + self._uniform(count, 0, 1)).clamp(max=1) * shadows
        light = torch.where(self._bernoulli(count, 0.3), shadowed_light, light)
        gains = (light + self._uniform(count, 0.1, 0.55) ** 2) ** self._uniform(count, 0.5, 1.1)
        return patches * gains + torch.randn_like(patches) * self._uniform(count, 0.3, 2)

    def occlude(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Paste one or two random occluders on each patch. Return the patches and their occluded fractions (n,)."""
        opacities, levels = self.draw_occluders(patches)
        second_opacities = opacities.roll(1, 0) * self._bernoulli(len(patches), 0.3)
        levels = torch.where(second_opacities > opacities, levels.roll(1, 0), levels)
        return self.paste_occluders(patches, torch.maximum(opacities, second_opacities), levels)

    def draw_occluders(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the opacities and grey levels of random stickers, masks and sunglasses, one per row of `patches`.

        Some are cut out of other faces among `patches`.
        """
        count = len(patches)
        sticker = self._draw_superellipses(
            self._x - self._normal(count, 0.2),
            self._y - self._normal(count, 0.22),
            self._uniform(count, 0.3, 0.72) ** 2,
            self._uniform(count, 0.3, 0.72) ** 2,
        )
        mask = self._draw_superellipses(
            self._x - self._normal(count, 0.04),
            self._y - self._uniform(count, 0.25, 0.38),
            self._uniform(count, 0.2, 0.5),
            self._uniform(count, 0.14, 0.36),
        )
        sunglasses = self._draw_superellipses(
            (self._x - self._normal(count, 0.02)).abs() - _EYE_X,
            self._y - _EYE_Y - self._normal(count, 0.02),
            self._uniform(count, 0.14, 0.28),
            self._uniform(count, 0.07, 0.16),
        )
        choices = self._uniform(count, 0, 1)
        opacities = torch.where(choices < 0.6, sticker, torch.where(choices < 0.82, mask, sunglasses))
        pattern = functional.interpolate(torch.randn_like(patches[:, :1, :12, :12]), INPUT_PX, mode="bicubic")
        pattern = torch.tanh(pattern * self._uniform(count, 0.2, 4)) * self._uniform(count, 0, 11) ** 2
        levels = self._uniform(count, -30, 285) + pattern
        other_faces = patches[:, :1].roll(1, 0)
        other_faces = torch.where(self._bernoulli(count, 0.5), other_faces, other_faces.roll(9, 2).transpose(2, 3))
        levels = torch.where(self._bernoulli(count, 0.3), other_faces, levels.clamp(0, 255))
        return opacities, torch.where(choices > 0.9, 0.15 * levels, levels)  # most sunglasses are dark

    def paste_occluders(self, patches: Tensor, opacities: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """Return `patches` behind the occluders of `draw_occluders`, and their occluded fractions (n,)."""
        fractions = (opacities * self._inner_face).sum((1, 2, 3)) / self._inner_face.sum()
        return torch.lerp(patches, levels, opacities), fractions

    def add_glasses(self, patches: Tensor) -> Tensor:
        """Draw the rims and bridge of clear glasses."""
        count = len(patches)
        x = (self._x - self._normal(count, 0.015)).abs()
        y = self._y - _EYE_Y - self._uniform(count, 0, 0.07)
        widths = self._uniform(count, 0.14, 0.19)
        heights = widths * self._uniform(count, 0.5, 0.95)
        radii = self._compute_superellipse_radii(x - _EYE_X, y, widths, heights)
        rim_distances = (radii - 1).abs() * (widths * heights).sqrt()
        bridge_distances = torch.where((radii > 1) & (x < 0.45), (y + 0.4 * heights).abs(), 1)
        depths = self._uniform(count, 0.06, 0.13) ** 2 - torch.minimum(rim_distances, bridge_distances)
        opacities = (depths / _PIXEL + 0.5).clamp(0, 1) * self._uniform(count, 0.4, 1)
        tinted = patches * (1 + self._uniform(count, -0.2, 0.25) * (radii < 1))
        return torch.lerp(tinted, (255 * self._uniform(count, 0.1, 1) ** 2).expand_as(tinted), opacities)

    def crop_tightly(self, patches: Tensor) -> Tensor:
        """Repeat an inner row or column outward on each side, as sampling does past the edge of a tight image."""
        count = len(patches)
        positions = torch.arange(INPUT_PX, device=self._device)
        insets = self._uniform(count, 0, 12)
        for axis, indexes in ((2, positions[:, None]), (3, positions[None, :])):
            first = (insets + self._uniform(count, -2, 5)).long()
            last = INPUT_PX - 1 - (insets + self._uniform(count, -5, 5)).long()
            patches = patches.gather(axis, indexes.clamp(first, last).expand_as(patches))
        return patches

    def crop_to_circle(self, patches: Tensor) -> Tensor:
        """Replace what lies outside a circle by a plain background, as in an avatar."""
        count = len(patches)
        radii = torch.hypot(self._x - self._normal(count, 0.05), self._y - self._normal(count, 0.06))
        opacities = (0.5 + (radii - self._uniform(count, 0.42, 0.7)) / _PIXEL).clamp(0, 1)
        return torch.lerp(patches, self._uniform(count, -100, 400).clamp(0, 255).expand_as(patches), opacities)

    def blur(self, patches: Tensor) -> Tensor:
        """Apply a Gaussian blur with a standard deviation of 0.4 to 2 px."""
        return self._smooth(patches, self._uniform(len(patches), 0.63, 1.41) ** 2)

    def _sharpen(self, patches: Tensor) -> Tensor:
        count = len(patches)
        details = patches - self._smooth(patches, self._uniform(count, 0.6, 2))
        return patches + self._uniform(count, 0.2, 1) * details

    def _smooth(self, patches: Tensor, deviations_px: Tensor) -> Tensor:
        weights = torch.softmax(-0.5 * self._squared_distances / deviations_px**2, dim=-1)
        return weights @ patches @ weights.mT

    def _draw_superellipses(self, x: Tensor, y: Tensor, half_widths: Tensor, half_heights: Tensor) -> Tensor:
        radii = self._compute_superellipse_radii(x, y, half_widths, half_heights)
        return (0.5 + (1 - radii) * (half_widths * half_heights).sqrt() / _PIXEL).clamp(0, 1)

    def _compute_superellipse_radii(self, x: Tensor, y: Tensor, half_widths: Tensor, half_heights: Tensor) -> Tensor:
        exponents = self._uniform(len(x), 1.3, 2.4) ** 2
        return ((x / half_widths).abs() ** exponents + (y / half_heights).abs() ** exponents) ** (1 / exponents)

    def _apply_to_random_rows(self, distort: Callable[[Tensor], Tensor], patches: Tensor, fraction: float) -> None:
        rows = self._draw_rows(len(patches), fraction)
        patches[rows] = distort(patches[rows])

    def _draw_rows(self, count: int, fraction: float) -> Tensor:
        """The number of rows is fixed, so that the host never has to wait for the device."""
        return torch.rand(count, device=self._device).argsort()[: math.ceil(fraction * count)]

    def _uniform(self, count: int, low: float, high: float) -> Tensor:
        return torch.empty(count, 1, 1, 1, device=self._device).uniform_(low, high)

    def _normal(self, count: int, deviation: float) -> Tensor:
        return torch.empty(count, 1, 1, 1, device=self._device).normal_(0, deviation)

    def _bernoulli(self, count: int, probability: float) -> Tensor:
        return self._uniform(count, 0, 1) < probability


@cache
def _render_shadings() -> Tensor:
    """Return the shading maps (_LAMP_COUNT, 1, INPUT_PX, INPUT_PX) of fixed random lamp directions and reliefs."""
    lamps = np.random.default_rng(0).uniform((-1.8, -0.8, 0.8), (1.8, 1.3, 1.8), (_LAMP_COUNT, 3))
    offsets = (np.arange(INPUT_PX) - (INPUT_PX - 1) / 2) * _PIXEL
    rows, columns = ((CROP_PX * (0.5 + (offsets + shift) / CROP_SCALE)).astype(int) for shift in (INPUT_CENTRE_Y, 0))
    return torch.tensor(np.array([render_shading(*lamp)[np.ix_(rows, columns)] for lamp in lamps]))[:, None]
