"""Distances from face space at every position of an image, computed by FFT correlation (thesis 4.3).

Each sliding window is preprocessed as in `likelihood.linearise_crops`: smoothed, tapered towards its border, and
normalised to zero mean and unit variance. All steps except the variance normalisation are linear, so they are folded
into the correlation kernels. Two additional correlations compute the variance.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from facespace.core.arrays import Float32Array, Float64Array
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.kernels.jit import kernel

COMPONENT_COUNT = 32  # with the 10 components of thesis 4.2, background scores higher than side-lit faces

_NOISE_STD = 1.0  # grey levels; limits the gain applied to low-contrast windows
_FFT_SIZES = (36, 40, 48, 54, 60, 64, 72, 80, 90, 96, 100, 108, 120, 128)  # larger tiles do not fit the CPU cache
_TILES_PER_BATCH = 64  # the tiles of a batch share the kernel spectra; this limit bounds memory use

type _RealArray = NDArray[np.floating[Any]]
type _SpectrumArray = NDArray[np.complexfloating[Any, Any]]


@dataclass(frozen=True)
class Tile:
    """The distance maps for a grid of windows with the same scale and angle.

    The window at [row, column] is centred on corner + step * (column + 1j * row), in image pixels.
    """

    corner: complex
    step: float
    scale_rotation: complex
    coefficients: Float32Array  # (templates, rows, columns); the mean face is not subtracted
    in_space_distances: Float32Array  # squared Mahalanobis distance from the mean, within face space
    residual_distances: Float32Array  # squared distance from face space (thesis 3.2.3)

    def compute_distances(self, residual_variance: float) -> Float32Array:
        """Return the distances of thesis 4.2.6. `residual_variance` (rho) is the variance per discarded component."""
        return self.in_space_distances + self.residual_distances * np.float32(1 / residual_variance)


@dataclass(frozen=True)
class Templates:
    """The leading eigenfaces, followed by the component of the mean face that is orthogonal to them."""

    basis: Float32Array  # (n, side, side), orthonormal
    mean_coefficients: Float32Array  # (n,): the mean face projected onto `basis`
    precisions: Float32Array  # (n - 1,): the reciprocal of each eigenface's variance
    taper: Float64Array  # (side, side)

    @classmethod
    def from_eigenfaces(cls, eigenfaces: Eigenfaces) -> Templates:
        side = eigenfaces.side
        mean = eigenfaces.mean.ravel()
        basis = np.ascontiguousarray(np.linalg.qr(np.vstack([eigenfaces.basis[:COMPONENT_COUNT], mean]).T).Q.T)
        precisions = (1 / eigenfaces.variances[:COMPONENT_COUNT]).astype(np.float32)
        offsets = (2 * np.arange(side) + 1) / side - 1
        taper = np.clip(1.15 - offsets[:, None] ** 2 - offsets**2, 0, 1)
        return cls(basis.reshape(-1, side, side), basis @ mean, precisions, taper)

    def compute_kernels(self, rotation: complex = 1 + 0j) -> Float32Array:
        """Return the kernels (n, side, side) that compute a window's coefficients before variance normalisation.

        `rotation` is the roll of the window, as a unit complex number. `scipy.ndimage.rotate` is not used because it
        rotates one template at a time, which makes a search 20 to 30% slower.
        """
        grid = np.arange(len(self.taper)) - (len(self.taper) - 1) / 2
        source_points = (grid + 1j * grid[:, None]).reshape(-1, 1) * rotation.conjugate()
        rotated_basis = np.vecdot(
            _compute_catmull_rom_weights(source_points.imag - grid) @ self.basis,
            _compute_catmull_rom_weights(source_points.real - grid),
        )
        kernels = rotated_basis.reshape(self.basis.shape) * self.taper
        mean_weights = self.taper**2 / np.square(self.taper).sum()
        # Making each kernel sum to zero is equivalent to subtracting the window's weighted mean.
        return np.asarray(kernels - kernels.sum(axis=(1, 2), keepdims=True) * mean_weights, np.float32)

    def scan(self, pyramid: Pyramid, scales: Iterable[float], angles: Float64Array) -> Iterator[Tile]:
        """Yield tiles that cover the image at each of `scales` (pixels) and `angles` (degrees).

        The stride is one window pixel. The kernels are rotated instead of the image, so the spectrum and the window
        energies of a tile are computed once for all angles.
        """
        side = len(self.taper)
        kernels_by_rotation = {
            rotation: self.compute_kernels(rotation) for rotation in np.exp(-1j * np.radians(angles)).tolist()
        }
        width, height = pyramid.get_size()
        for scale in scales:
            step = scale / side
            column_count, corner_xs = _compute_tiling(width, step, side)
            row_count, corner_ys = _compute_tiling(height, step, side)
            shape = (row_count + side - 1, column_count + side - 1)
            centre_offset = step * complex(column_count - 1, row_count - 1) / 2
            corners = (complex(x, y) for y in corner_ys for x in corner_xs)
            for batch in itertools.batched(corners, _TILES_PER_BATCH, strict=False):
                images = [_extract_tile_image(pyramid, corner + centre_offset, step, shape) for corner in batch]
                spectra = [scipy.fft.rfft2(image) for image in images]
                energies = _compute_window_energies(images, self.taper)
                for rotation, kernels in kernels_by_rotation.items():
                    kernel_spectra = _compute_kernel_spectra(kernels, shape)
                    for corner, spectrum, energy in zip(batch, spectra, energies, strict=True):
                        responses = _correlate_spectra(spectrum, kernel_spectra, shape, side)
                        distance_maps = _compute_distance_maps(
                            responses, energy, self.mean_coefficients, self.precisions, side * side
                        )
                        yield Tile(corner, step, scale * rotation, responses[..., side - 1 :], *distance_maps)


def _compute_tiling(length: int, step: float, side: int) -> tuple[int, Float64Array]:
    """Divide an image axis of `length` pixels into equal tiles of an efficient FFT size.

    Return the number of windows per tile, and the centre coordinate of the first window of each tile.
    """
    window_count = math.ceil(length / step)
    tile_sizes = [fft_size - side + 1 for fft_size in _FFT_SIZES if fft_size > side] or [side + 1]
    tile_count = math.ceil(window_count / tile_sizes[-1])
    tile_size = next(size for size in tile_sizes if tile_count * size >= window_count)
    return tile_size, length / 2 + step * (tile_size * np.arange(tile_count) - (tile_count * tile_size - 1) / 2)


def _extract_tile_image(pyramid: Pyramid, centre: complex, step: float, shape: tuple[int, int]) -> Float32Array:
    """Sample a tile at twice the resolution, and downsample it with an anti-aliasing filter.

    The mean is subtracted to reduce rounding error.
    """
    source_shape = (2 * shape[0] + 2, 2 * shape[1] + 2)
    image = pyramid.extract_patches(np.array([[centre, step]]), source_shape, 2)[0].astype(np.float32)
    image = image[:-2:2] + 3 * (image[1:-1:2] + image[2::2]) + image[3::2]
    image = image[:, :-2:2] + 3 * (image[:, 1:-1:2] + image[:, 2::2]) + image[:, 3::2]
    return np.asarray((image - image.mean()) / 64)


def _compute_kernel_spectra(kernels: _RealArray, shape: tuple[int, int]) -> _SpectrumArray:
    """Return the spectra of the flipped `kernels`. Convolution with them is thesis A.2.5, up to a shift."""
    return np.asarray(scipy.fft.rfft2(kernels[..., ::-1, ::-1], shape))


def _correlate_spectra(
    spectra: _SpectrumArray, kernel_spectra: _SpectrumArray, shape: tuple[int, int], side: int
) -> _RealArray:
    """Return the correlations, without the first `side - 1` rows, which are invalid because of circular wraparound.

    The first `side - 1` columns are also invalid, and the caller must discard them.
    """
    rows = scipy.fft.ifft(spectra * kernel_spectra, axis=-2, overwrite_x=True)[..., side - 1 :, :]
    return np.asarray(scipy.fft.irfft(rows, shape[1]))


def _compute_window_energies(images: Sequence[Float32Array], taper: Float64Array) -> list[Float32Array]:
    """Return, for each of `images`, the sum of squared deviations from the mean in every tapered window.

    Double precision is used because the subtraction is subject to catastrophic cancellation.
    """
    shape = images[0].shape
    side = len(taper)
    weights = taper**2
    weight_spectrum = _compute_kernel_spectra(weights, shape)
    energies = []
    for image in images:
        spectra = scipy.fft.rfft2(np.stack([image, np.square(image, dtype=np.float64)]))
        sums, square_sums = _correlate_spectra(spectra, weight_spectrum, shape, side)[..., side - 1 :]
        energies.append(np.maximum(square_sums - sums**2 / weights.sum(), 0).astype(np.float32))
    return energies


def _compute_catmull_rom_weights(offsets: Float64Array) -> Float32Array:
    """Return the interpolation weight of a sample at each of `offsets`, in pixels."""
    x = abs(offsets).astype(np.float32)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))


@kernel
def _compute_distance_maps(
    responses: Float32Array,
    energies: Float32Array,
    mean_coefficients: Float32Array,
    precisions: Float32Array,
    window_area: int,
) -> tuple[Float32Array, Float32Array]:
    """Return `Tile.in_space_distances` and `Tile.residual_distances`.

    The valid (last) columns of `responses` are variance-normalised in place. A NumPy implementation makes a search
    11 to 14% slower.
    """
    row_count, column_count = energies.shape
    in_space_distances = np.zeros_like(energies)
    residual_distances = np.empty_like(energies)
    gains = np.empty(column_count, np.float32)
    inverse_area = np.float32(1 / window_area)
    noise_variance = np.float32(_NOISE_STD**2)
    zero = np.float32(0)
    for row in range(row_count):
        energy = energies[row]
        in_space = in_space_distances[row]
        residual = residual_distances[row]
        for x in range(column_count):
            gains[x] = np.float32(1) / np.sqrt(energy[x] * inverse_area + noise_variance)
            residual[x] = energy[x] * gains[x] * gains[x]
        for component in range(len(precisions)):
            coefficients = responses[component, row][-column_count:]
            mean = mean_coefficients[component]
            precision = precisions[component]
            for x in range(column_count):
                coefficients[x] *= gains[x]
                residual[x] -= coefficients[x] * coefficients[x]
                in_space[x] += precision * (coefficients[x] - mean) * (coefficients[x] - mean)
        coefficients = responses[-1, row][-column_count:]
        mean = mean_coefficients[-1]
        for x in range(column_count):
            coefficients[x] *= gains[x]
            # Rounding error can make the residual negative.
            residual[x] = max(residual[x] + mean * (mean - coefficients[x] - coefficients[x]), zero)
    return in_space_distances, residual_distances
