"""Synthetic discriminant functions (SDFs): the thesis's filter designs, all solved by `solve_sdf`.

A stack of images has shape (n, *plane, channels), and correlation over the plane is circular. Raw pixels have one
channel. The thesis's weight matrices are diagonal in the frequency domain. Here they are expressed in the spatial
domain, so that one solver handles both them and dense covariances, and they couple the channels at each frequency.
"""

from typing import assert_never

import numpy as np

from facespace.core.arrays import Float32Array, Float64Array
from facespace.core.sdf.names import Design

_RELATIVE_RIDGE = 1e-3  # fraction of the mean variance; keeps W invertible in directions where no image varies
_LOCATING_RIDGE = 0.1  # weights the examples 10 times the design criterion; at 1, MACE misses more faces in clutter


def solve_sdf(
    images: Float32Array | Float64Array, targets: Float64Array, weight: Float64Array | None = None, *, ridge: float = 0
) -> Float64Array:
    """Return the filters (size, k) of minimum energy whose responses to `images` (n, size) are `targets` (n, k).

    This is thesis 5.5.10, h = W⁻¹X (XᵀW⁻¹X)⁻¹ v. W is the symmetric positive definite `weight` (size, size) that
    defines the energy, by default the identity. `ridge` is added to the diagonal of XᵀW⁻¹X, which relaxes the
    constraints to a least-squares fit. If `ridge` is 0, the images must be linearly independent.
    """
    image_count, image_size = images.shape
    rows = images.astype(np.float64)
    if image_count > image_size:  # the primal system is smaller than the dual one, and has the same solution
        penalty = ridge * (np.eye(image_size) if weight is None else weight)
        return np.asarray(np.linalg.solve(rows.T @ rows + penalty, rows.T @ targets), np.float64)
    whitened = rows.T if weight is None else np.linalg.solve(weight, rows.T)
    return np.asarray(whitened @ np.linalg.solve(rows @ whitened + ridge * np.eye(image_count), targets), np.float64)


def design_filter(
    design: Design,
    images: Float32Array | Float64Array,
    targets: Float64Array,
    *,
    noise: Float64Array | None = None,
    ridge: float = 0,
    diagonal_loading: float = _RELATIVE_RIDGE,
    peak_width: float = 1,
) -> Float64Array:
    """Return the filter (*plane, channels) of `design` whose responses to `images` at lag 0 are `targets` (n).

    MACH constrains only the mean image, to the mean target. An image with a target of 0 is a negative example, and is
    excluded from the weight matrix and from that mean.

    - `noise` is a covariance (size, size), by default zero.
    - `ridge` trades the constraints against the design criterion. At 1 they have equal weight.
    - `diagonal_loading` is the fraction of the weight matrix's mean diagonal that is added at every frequency.
    - `peak_width` is the standard deviation, in plane positions, of MSE-SDF's desired Gaussian response.
    """
    positives = images[targets != 0]
    mean_target = targets[targets != 0].mean()
    mean_image = positives.mean(axis=0, dtype=np.float64)
    image_size = mean_image.size
    rows = images.reshape(len(images), -1)
    weight = _build_weight_matrix(design, positives, np.zeros((image_size, image_size)) if noise is None else noise)
    mean_diagonal = np.trace(weight) / image_size
    # A zero weight matrix is replaced by the identity, which yields the classic SDF.
    weight = weight + (diagonal_loading * mean_diagonal if mean_diagonal else 1) * np.eye(image_size)
    if design == "mach":  # thesis 5.6.3, h ∝ S⁻¹a, scaled by a constraint rather than to unit norm
        return solve_sdf(mean_image.reshape(1, -1), np.array([[mean_target]]), weight).reshape(mean_image.shape)
    # Thesis 5.5.6 is the filter B⁻¹p that best fits the desired response, plus a MACE filter for the residual targets.
    base_filter = np.zeros(image_size)
    if design == "mse-sdf":
        base_filter = np.linalg.solve(weight, mean_target * _correlate_with_gaussian(mean_image, peak_width))
    ridge *= float(np.square(rows).sum(dtype=np.float64) / np.trace(weight))
    correction = solve_sdf(rows, (targets - rows @ base_filter)[:, None], weight, ridge=ridge)[:, 0]
    return (base_filter + correction).reshape(mean_image.shape)


def _build_weight_matrix(design: Design, images: Float32Array | Float64Array, noise: Float64Array) -> Float64Array:
    match design:
        case "sdf":  # thesis 5.2.2
            return np.eye(len(noise))
        case "mvsdf":  # C of thesis 5.5.2
            return noise
        case "mace" | "mse-sdf":  # B of thesis 5.5.4 and 5.5.6
            return compute_correlation_energy(images)
        case "minace":  # T of thesis 5.5.9, with the noise added: the printed minus makes T indefinite
            return compute_correlation_energy(images) + noise
        case "optimal-mse-sdf":  # S of thesis 5.5.7
            return compute_correlation_energy(images - images.mean(axis=0))
        case "mach":  # S plus noise: MACH has no per-image constraints, so only `noise` models the clutter
            return compute_correlation_energy(images - images.mean(axis=0)) + noise
        case _:
            assert_never(design)


def compute_correlation_energy(images: Float32Array | Float64Array) -> Float64Array:
    """Return the matrix B (size, size) for which hᵀBh is the mean squared response of h, over `images` and all lags."""
    plane_shape = images.shape[1:-1]
    plane_axes = tuple(range(len(plane_shape)))
    spectra = np.fft.fftn(np.moveaxis(images, 0, -1), axes=plane_axes)
    power = (spectra @ spectra.conj().swapaxes(-1, -2)).astype(np.complex128) / (len(images) * np.prod(plane_shape))
    autocorrelation = np.fft.ifftn(power, axes=plane_axes).real
    positions = np.indices(plane_shape).reshape(len(plane_shape), -1)
    lags = tuple(positions[:, :, None] - positions[:, None])
    return np.asarray(autocorrelation[lags].swapaxes(1, 2).reshape(images[0].size, -1))


def compute_correlation_planes(images: Float32Array | Float64Array, kernel: Float64Array) -> Float64Array:
    """Return the responses (n, *plane) of the filter `kernel` (*plane, channels) to `images`, with lag 0 first.

    A target shifted by +5 peaks at lag +5. In thesis 5.2 it peaks at -5.
    """
    plane_axes = tuple(range(-kernel.ndim, -1))
    cross_spectra = np.fft.fftn(images, axes=plane_axes) * np.fft.fftn(kernel, axes=plane_axes).conj()
    return np.asarray(np.fft.ifftn(cross_spectra, axes=plane_axes).real.sum(axis=-1), np.float64)


def _correlate_with_gaussian(mean_image: Float64Array, peak_width: float) -> Float64Array:
    """Return p of thesis 5.5.5: `mean_image` correlated with a Gaussian of height 1.

    It is normalised in the same way as the result of `compute_correlation_energy`.
    """
    lags = np.meshgrid(*(np.fft.fftfreq(side, 1 / side) for side in mean_image.shape[:-1]), indexing="ij")
    gaussian = np.exp(-np.square(lags).sum(axis=0) / (2 * peak_width**2))
    channels = compute_correlation_planes(np.moveaxis(mean_image, -1, 0)[..., None], gaussian[..., None])
    return np.asarray(np.moveaxis(channels, 0, -1).ravel() / gaussian.size)


def design_locating_filter(design: Design, faces: Float32Array, clutter: Float32Array) -> tuple[Float64Array, float]:
    """Return a filter (*plane, channels) and an offset whose responses approximate +1 on `faces` and -1 on `clutter`.

    There are more images than filter weights, so the constraints are relaxed by a ridge. Images are centred on the
    mean of `clutter`, and the noise is the pooled within-class covariance.
    """
    is_face = np.repeat([1.0, 0.0], [len(faces), len(clutter)])
    deviations = np.concatenate([group - group.mean(axis=0) for group in (faces, clutter)]).reshape(len(is_face), -1)
    noise = (deviations.T @ deviations).astype(np.float64) / len(deviations)
    images = np.concatenate([faces, clutter])
    kernel = design_filter(design, images - clutter.mean(axis=0), is_face, noise=noise, ridge=_LOCATING_RIDGE)
    # A least-squares gain and offset make the peaks of different filters comparable.
    gain, offset = np.polyfit(images.reshape(len(images), -1) @ kernel.ravel(), 2 * is_face - 1, 1)
    return gain * kernel, float(offset)


def design_interpolating_filters(
    images: Float32Array, distortions: Float64Array, label_weights: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return filters (size, k) and offsets (k) whose responses estimate an image's distortion (thesis 5.7).

    `images` (n, size) show faces at the known `distortions` (n, k). `label_weights` (n) weights the images in the fit.
    """
    mean_image = np.average(images, 0, label_weights)
    mean_distortion = np.average(distortions, 0, label_weights)
    sqrt_weights = np.sqrt(label_weights)[:, None]
    deviations = (images - mean_image) * sqrt_weights
    ridge = _RELATIVE_RIDGE * float(np.sum(deviations**2)) / images.shape[1]
    filters = solve_sdf(deviations, (distortions - mean_distortion) * sqrt_weights, ridge=ridge)
    return filters, mean_distortion - mean_image @ filters
