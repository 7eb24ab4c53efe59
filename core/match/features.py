"""Local face descriptors: histograms of gradients and of binary codes, in small regions around the landmarks.

Trained matchers depend on every constant in this module, so a change requires a new model format.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from facespace.core.arrays import ComplexArray, Float32Array
from facespace.core.match.face_crops import FaceCrops
from facespace.core.match.occlusion import INPUT_SPAN

_EYE, _BROWS, _NOSE, _MOUTH, _CENTRE = range(5)
# Each anchor is a linear combination of the four landmarks.
_ANCHOR_WEIGHTS = np.array([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]])
# The anchor, offset and side of each region on the right half of the face. Lengths are in units of the face's scale.
_REGION_LAYOUT = (
    (_EYE, 0, 0.2),
    (_EYE, 0, 0.3),
    (_EYE, -0.12j, 0.28),
    (_EYE, -0.03j, 0.45),
    (_EYE, -0.2 + 0.2j, 0.45),
    (_BROWS, -0.03j, 0.28),
    (_BROWS, -0.12 - 0.3j, 0.5),
    (_NOSE, 0, 0.28),
    (_NOSE, -0.15 + 0.03j, 0.36),
    (_MOUTH, 0, 0.28),
    (_MOUTH, -0.15, 0.28),
    (_MOUTH, -0.08 + 0.12j, 0.42),
    (_CENTRE, -0.12, 0.8),
)
_REGION_ANCHORS, _REGION_OFFSETS, _REGION_SIDES = map(np.array, zip(*_REGION_LAYOUT, strict=True))
# The 5x5 points at which a region samples the occlusion map, relative to its centre and in units of its side.
_OCCLUSION_SAMPLE_GRID = (np.arange(-2, 3) + 1j * np.arange(-2, 3)[:, None]).ravel() / 4.4

_PATCH_PX = 24
_LOG_OFFSET = 8  # grey levels added before the logarithm, to limit the amplification of noise in shadows

_GRADIENT_CELLS_PER_SIDE = 6
_ORIENTATION_CHANNELS = 12
_CURVATURE_CHANNELS = 8
_GRADIENT_SATURATION = 0.5  # in log intensity; the response to stronger edges, such as those of shadows, saturates
_CURVATURE_WEIGHT = 0.5

_CODE_FREQUENCIES = ((0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2))  # (vertical, horizontal); one bit per pair
_CODE_WINDOW_PX = 5
_CODE_CELLS_PER_SIDE = 4
_CODE_COUNT = 2 ** len(_CODE_FREQUENCIES)
_CODE_BIT_THRESHOLD = 1e-3  # positive, so that rounding noise does not determine the code of a uniform area
_CODE_WEIGHT = 0.132  # equalises the variance of the code histograms and the gradient histograms

REGION_COUNT = len(_REGION_LAYOUT)
# Matchers in model formats 1 and 2 use only this prefix of a region's descriptor.
GRADIENTS_LENGTH = _GRADIENT_CELLS_PER_SIDE**2 * (_ORIENTATION_CHANNELS + _CURVATURE_CHANNELS)
REGION_LENGTH = GRADIENTS_LENGTH + _CODE_CELLS_PER_SIDE**2 * _CODE_COUNT


def compute_descriptors(face_crops: FaceCrops) -> Float32Array:
    """Return the descriptors (n, 2, REGION_COUNT, REGION_LENGTH) of `face_crops`.

    Axis 1 holds the right half of the face and then the mirrored left half.
    """
    centres = _compute_region_centres(face_crops.landmarks).reshape(len(face_crops), -1)
    patches = face_crops.extract_patches(centres, np.tile(_REGION_SIDES, 2), _PATCH_PX, border=1)
    patches[:, REGION_COUNT:] = patches[:, REGION_COUNT:, :, ::-1]
    log_patches = np.log(patches.reshape(-1, *patches.shape[2:]) + _LOG_OFFSET)
    histograms = np.hstack([_compute_gradient_histograms(log_patches), _compute_code_histograms(log_patches)])
    return histograms.reshape(-1, 2, REGION_COUNT, REGION_LENGTH)


def compute_region_occlusion(face_crops: FaceCrops, occlusion_maps: Float32Array) -> Float32Array:
    """Return the mean of `occlusion_maps` (n, side, side) over each region, with shape (n, 2, REGION_COUNT)."""
    points = _compute_region_centres(face_crops.landmarks)[..., None] + _REGION_SIDES[:, None] * _OCCLUSION_SAMPLE_GRID
    map_side = occlusion_maps.shape[1]
    rows, columns = (
        np.clip(map_side * (coordinates / INPUT_SPAN + 0.5), 0, map_side - 1).astype(int)
        for coordinates in (points.imag, points.real)
    )
    return np.asarray(occlusion_maps[np.arange(len(points))[:, None, None, None], rows, columns].mean(axis=-1))


def _compute_region_centres(landmarks: ComplexArray) -> ComplexArray:
    """Return the region centres (n, 2, REGION_COUNT) for `landmarks` (n, 4)."""
    right_centres = (landmarks @ _ANCHOR_WEIGHTS.T)[:, _REGION_ANCHORS] + _REGION_OFFSETS
    left_centres = (landmarks[:, [1, 0, 2, 3]] @ _ANCHOR_WEIGHTS.T)[:, _REGION_ANCHORS] - _REGION_OFFSETS.conj()
    return np.stack([right_centres, left_centres], axis=1)


def _build_channel_weights() -> Float32Array:
    """Return the matrix (channels, 7) that maps a pixel's derivatives to its channels, before rectification.

    The derivatives are the x gradient, the y gradient, the gradient magnitude and four curvatures.
    """
    bin_cosine = np.cos(2 * np.pi / _ORIENTATION_CHANNELS)
    angles = 2 * np.pi * np.arange(_ORIENTATION_CHANNELS) / _ORIENTATION_CHANNELS
    orientation_weights = np.stack([np.cos(angles), np.sin(angles), np.full(_ORIENTATION_CHANNELS, -bin_cosine)], 1)
    weights = np.zeros((_ORIENTATION_CHANNELS + _CURVATURE_CHANNELS, 7), np.float32)
    weights[:_ORIENTATION_CHANNELS, :3] = orientation_weights / (1 - bin_cosine)
    weights[_ORIENTATION_CHANNELS:, 3:] = _CURVATURE_WEIGHT * np.concatenate([np.eye(4), -np.eye(4)]) * [1, 1, 0.5, 0.5]
    return weights


def _build_pooling_weights() -> Float32Array:
    """Return the linear interpolation weights (cells, pixels) that pool one axis of a patch into cells."""
    cell_coordinates = (np.arange(_PATCH_PX) + 0.5) * _GRADIENT_CELLS_PER_SIDE / _PATCH_PX - 0.5
    distances = abs(cell_coordinates - np.arange(_GRADIENT_CELLS_PER_SIDE)[:, None])
    return np.asarray(np.maximum(1 - distances, 0), np.float32)


def _build_code_filters() -> Float32Array:
    """Return one flattened 2-D cosine filter for each entry of `_CODE_FREQUENCIES`."""
    phases = np.pi * np.arange(3)[:, None] * (np.arange(_CODE_WINDOW_PX) + 0.5) / _CODE_WINDOW_PX
    cosines = np.cos(phases).astype(np.float32)
    return np.array(
        [np.outer(cosines[vertical], cosines[horizontal]).ravel() for vertical, horizontal in _CODE_FREQUENCIES]
    )


_CHANNEL_WEIGHTS = _build_channel_weights()
_POOLING_WEIGHTS = _build_pooling_weights()
_CODE_FILTERS = _build_code_filters()


def _compute_gradient_histograms(log_patches: Float32Array) -> Float32Array:
    """Return the histograms (n, GRADIENTS_LENGTH) of `log_patches`, which have a border of 1 pixel.

    Illumination is additive in log intensity, so the finite differences remove its smooth component. Each cell is
    then normalised for contrast.
    """

    def shift_patches(dy: int, dx: int) -> Float32Array:
        return log_patches[:, 1 + dy : 1 + dy + _PATCH_PX, 1 + dx : 1 + dx + _PATCH_PX]

    grad_x = shift_patches(0, 1) - shift_patches(0, -1)
    grad_y = shift_patches(1, 0) - shift_patches(-1, 0)
    magnitude = np.sqrt(grad_x * grad_x + grad_y * grad_y)
    doubled_centre = 2 * shift_patches(0, 0)
    curvatures = [
        shift_patches(dy, dx) + shift_patches(-dy, -dx) - doubled_centre for dy, dx in ((0, 1), (1, 0), (1, 1), (1, -1))
    ]
    derivatives = np.stack([grad_x, grad_y, magnitude, *curvatures]) / (magnitude + _GRADIENT_SATURATION)
    channels = _CHANNEL_WEIGHTS @ derivatives.reshape(len(derivatives), -1)
    pooled_rows = np.maximum(channels, 0, out=channels).reshape(-1, _PATCH_PX) @ _POOLING_WEIGHTS.T
    cells = _POOLING_WEIGHTS @ pooled_rows.reshape(-1, _PATCH_PX, _GRADIENT_CELLS_PER_SIDE)
    cells = cells.reshape(len(_CHANNEL_WEIGHTS), len(log_patches), -1)
    energy = cells.sum(axis=0)
    cells /= energy + 0.5 * energy.mean(axis=1, keepdims=True) + 1e-3
    return np.asarray(np.sqrt(cells)).transpose(1, 0, 2).reshape(len(log_patches), -1)


def _compute_code_histograms(log_patches: Float32Array) -> Float32Array:
    """Return the local phase quantisation histograms (n, REGION_LENGTH - GRADIENTS_LENGTH) of `log_patches`.

    A pixel's code holds the signs of a few low frequencies around it, which are robust to blur and illumination.
    """
    patch_count = len(log_patches)
    windows = sliding_window_view(log_patches, (_CODE_WINDOW_PX, _CODE_WINDOW_PX), (1, 2))
    bits = _CODE_FILTERS @ windows.transpose(3, 4, 0, 1, 2).reshape(_CODE_WINDOW_PX**2, -1) > _CODE_BIT_THRESHOLD
    codes = (2 ** np.arange(len(bits), dtype=np.float32) @ bits).astype(int).reshape(windows.shape[:3])
    code_map_side = windows.shape[1]
    cell_coordinates = np.arange(code_map_side) * _CODE_CELLS_PER_SIDE // code_map_side
    cell_rows = np.arange(patch_count)[:, None, None] * _CODE_CELLS_PER_SIDE + cell_coordinates[:, None]
    cell_indices = cell_rows * _CODE_CELLS_PER_SIDE + cell_coordinates
    bin_count = patch_count * _CODE_CELLS_PER_SIDE**2 * _CODE_COUNT
    counts = np.bincount((_CODE_COUNT * cell_indices + codes).ravel(), minlength=bin_count)
    return np.asarray(_CODE_WEIGHT * np.sqrt(counts, dtype=np.float32).reshape(patch_count, -1))
