"""Brightness and contrast normalisation of patches, with output in the fixed-point input format of a `Network`."""

import numpy as np

from facespace.core.arrays import Float32Array, QuantisedArray
from facespace.core.kernels.jit import copy_bytes, kernel
from facespace.core.network.network import QUANTISATION_SCALE, ZERO_POINT

LOCAL_MARGIN = 4  # pixels that `normalise_local_contrast` removes from each edge
_NOISE_STD = 2.0  # grey levels; limits the gain applied to low-contrast regions
_LOG_OFFSET = 40.0  # grey levels added before the logarithm, so that noise in dark regions is not amplified
_MID_GREY_BITS = int(np.float32(128).view(np.int32))


@kernel
def apply_log_transform(patches: Float32Array) -> None:
    """Replace the intensities in `patches` by their logarithm, in place, scaled to a slope of 1 at mid-grey.

    This preserves the contrast of a dark face against a bright background. The logarithm is the piecewise linear
    approximation obtained by reinterpreting the bits of a float as an integer.
    """
    pixels = patches.reshape(-1)
    for i in range(len(pixels)):
        bits = np.float32(pixels[i] + np.float32(_LOG_OFFSET)).view(np.int32)
        pixels[i] = np.float32(np.int32(bits - _MID_GREY_BITS)) * np.float32(128 / 2**23)


@kernel
def normalise_patches(patches: Float32Array) -> QuantisedArray:
    """Return `patches` (n, side, side) normalised to zero mean and unit variance, and quantised.

    Both statistics are weighted towards the centre of the patch, where the face is.
    """
    patch_count, side, _ = patches.shape
    weights = np.empty(side * side, np.float32)
    for row in range(side):
        row_weights = weights[row * side :]
        for column in range(side):
            row_weights[column] = np.int32((row + 1) * (side - row)) * np.int32((column + 1) * (side - column))
    weight_sum = np.float32(0)
    for i in range(len(weights)):
        weights[i] *= weights[i]
        weight_sum += weights[i]
    normalised = np.empty(patches.shape, np.uint8)
    for index in range(patch_count):
        patch = patches[index].reshape(-1)
        output = normalised[index].reshape(-1)
        mean = variance = np.float32(0)
        for i in range(len(weights)):
            mean += weights[i] * patch[i]
        mean /= weight_sum
        for i in range(len(weights)):
            variance += weights[i] * (patch[i] - mean) * (patch[i] - mean)
        gain = np.float32(QUANTISATION_SCALE / np.sqrt(variance / weight_sum + _NOISE_STD**2))
        for i in range(len(weights)):
            output[i] = _round_to_uint8((patch[i] - mean) * gain)
    return normalised


@kernel
def normalise_local_contrast(images: Float32Array) -> QuantisedArray:
    """Normalise each pixel of `images` (n, height, width) by the mean and variance of its 9x9 neighbourhood.

    The result is quantised, and is smaller by `LOCAL_MARGIN` pixels at each edge.

    Rows are processed in flattened bands, so that the vectorised loops are long and their buffers fit the L1 cache.
    Sums that wrap around the end of a row are never copied to the result.
    """
    image_count, height, width = images.shape
    border = 2 * LOCAL_MARGIN
    normalised = np.empty((image_count, height - border, width - border), np.uint8)
    band_height = 1 + 1024 // width
    # Sums of the values and of their squares over 9 rows (`column_*`), and over 9 rows by 3 columns (`block_*`).
    column_sums = np.empty((band_height + 1) * width, np.float32)
    column_squares = np.empty((band_height + 1) * width, np.float32)
    block_sums = np.zeros(band_height * width + border, np.float32)
    block_squares = np.zeros(band_height * width + border, np.float32)
    band_output = np.empty(band_height * width, np.uint8)
    inverse_area = np.float32(1 / 81)
    noise_variance = np.float32(_NOISE_STD**2)
    for index in range(image_count):
        image = images[index].reshape(-1)
        for top in range(0, height - border, band_height):
            row_count = min(band_height, height - border - top)
            pixel_count = np.uint64(row_count * width)
            band = image[top * width :]
            for i in range(pixel_count):
                value_sum = square_sum = np.float32(0)
                for row in range(border + 1):
                    value = band[i + np.uint64(row * width)]
                    value_sum = value_sum + value
                    square_sum = square_sum + value * value
                column_sums[i] = value_sum
                column_squares[i] = square_sum
            # Unsigned indices let Numba omit its check for negative indices.
            one = np.uint64(1)
            two = np.uint64(2)
            three = np.uint64(3)
            six = np.uint64(6)
            for i in range(pixel_count - two):
                block_sums[i] = column_sums[i] + column_sums[i + one] + column_sums[i + two]
                block_squares[i] = column_squares[i] + column_squares[i + one] + column_squares[i + two]
            centre_pixels = band[LOCAL_MARGIN * (width + 1) :]
            for i in range(pixel_count):
                mean = (block_sums[i] + block_sums[i + three] + block_sums[i + six]) * inverse_area
                mean_square = (block_squares[i] + block_squares[i + three] + block_squares[i + six]) * inverse_area
                band_output[i] = _round_to_uint8(
                    np.float32(QUANTISATION_SCALE)
                    * (centre_pixels[i] - mean)
                    / np.sqrt(abs(mean_square - mean * mean) + noise_variance)
                )
            for row in range(row_count):
                copy_bytes(normalised[index, top + row], band_output[row * width :])
    return normalised


@kernel
def _round_to_uint8(value: np.float32) -> np.uint8:
    """Return `value + ZERO_POINT`, rounded and clamped to [0, 255]."""
    return np.uint8(np.int32(min(max(value + np.float32(ZERO_POINT + 0.5), np.float32(0)), np.float32(255))))


@kernel
def halve_patches(patches: Float32Array) -> Float32Array:
    """Return the means of the 2x2 blocks of `patches` (n, side, side)."""
    side = patches.shape[1] // 2
    means = np.empty((len(patches), side, side), np.float32)
    for index in range(len(patches)):
        for row in range(side):
            top = patches[index, 2 * row]
            bottom = patches[index, 2 * row + 1]
            for column in range(side):
                block_sum = top[2 * column] + top[2 * column + 1] + bottom[2 * column] + bottom[2 * column + 1]
                means[index, row, column] = np.float32(0.25) * block_sum
    return means
