"""The exhaustive search (thesis 4), which evaluates the likelihood at every position, scale and angle."""

import math
from collections.abc import Iterator

import numpy as np
import scipy

from facespace.core.arrays import ComplexArray, Float64Array
from facespace.core.errors import Option, SearchTooLargeError
from facespace.core.face import Face
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.kernels.checkpoint import Checkpoint, skip_checkpoint
from facespace.core.locate.exhaustive.background import BackgroundModel
from facespace.core.locate.exhaustive.distances import Templates, Tile
from facespace.core.locate.filter_bank import MAX_FACE_RATIO, Peaks
from facespace.core.locate.locator import Locator, SearchParameters, SearchPass
from facespace.core.locate.nms import suppress_overlaps

ANGLE_STEP = 15.0  # degrees
SCALE_STEP = 2 ** (1 / 4)
# The cost of an exhaustive search is (image area / min_face**2) * (angle count + _OVERHEAD_ANGLES).
MAX_SEARCH_COST = 40_000

# The default `min_face` is larger than that of the filter bank, which would exceed MAX_SEARCH_COST.
_DEFAULT_AREA_RATIO = 720  # image area / min_face**2
_DEFAULT_MIN_FACE_PX = 24
_OVERHEAD_ANGLES = 2  # extracting a tile and computing its window energies costs as much as this many angles
# Replaces rho of thesis 4.2.5, which assumes independent residual pixels and so overweights the residual 100-fold.
_RESIDUAL_VARIANCE = 15.0
_FACE_DISTANCE_EXPONENT = 1.4  # faces fit their Gaussian model more closely than background fits its model
_MIN_CANDIDATES = 8
_CANDIDATE_DENSITY = 0.5  # candidates per min_face**2 of image area; sufficient for densely packed faces
_PEAKS_PER_CANDIDATE = 8  # one face produces peaks at several adjacent scales and angles
_NEIGHBOUR_FOOTPRINT = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])


def locate_exhaustively(
    locator: Locator, pyramid: Pyramid, search: SearchParameters, checkpoint: Checkpoint = skip_checkpoint
) -> list[Face]:
    """Return the faces in the first image of `pyramid`, in the order of `sort_faces`."""
    return verify_poses(
        locator, pyramid, find_candidate_poses(locator, pyramid, search, checkpoint), search, checkpoint
    )


def verify_poses(
    locator: Locator,
    pyramid: Pyramid,
    poses: ComplexArray,
    search: SearchParameters,
    checkpoint: Checkpoint = skip_checkpoint,
) -> list[Face]:
    """Classify and refine the candidate `poses` (n, 2), and return at most `search.max_faces` faces.

    The cascade runs twice. Otherwise a poorly initialised candidate that has not converged could suppress one that has.
    """

    def find_peaks(search_pass: SearchPass) -> Peaks:
        peaks = (poses, np.ones(len(poses)))
        converged_poses = locator.estimate_candidates(pyramid, peaks, search, checkpoint, search_pass).poses
        return converged_poses, np.ones(len(converged_poses))

    return locator.verify_peaks(pyramid, find_peaks, search, checkpoint)


def check_search_cost(search: SearchParameters, width: int, height: int) -> float:
    """Return `search.min_face`, or its default for an image of `width` x `height` pixels.

    Raise `SearchTooLargeError` if the cost of the exhaustive search would exceed `MAX_SEARCH_COST`.
    """
    min_face = search.min_face or max(_DEFAULT_MIN_FACE_PX, math.ceil(math.sqrt(width * height / _DEFAULT_AREA_RATIO)))
    # Subtracting 1 ensures that an accepted image is still accepted after its size is halved and rounded up.
    area = (width - 1) * (height - 1)
    angle_count = len(list_search_angles(search.max_angle))
    if area * (angle_count + _OVERHEAD_ANGLES) > MAX_SEARCH_COST * min_face**2:
        required_min_face = math.ceil(math.sqrt(area * (angle_count + _OVERHEAD_ANGLES) / MAX_SEARCH_COST))
        hint = t"{Option('min_face', required_min_face)} or more"
        max_angle_count = math.floor(MAX_SEARCH_COST * min_face**2 / area) - _OVERHEAD_ANGLES
        if max_angle_count >= 1:
            max_angle = math.floor(ANGLE_STEP * ((max_angle_count - 1) // 2 + 0.5))
            hint += t", {Option('max_angle', max_angle)} or less"
        raise SearchTooLargeError(
            t"an image of {width}x{height} px is too large to search exhaustively for faces of {min_face:g} px; use "
            + hint
            + t", or {Option('search', 'fast')}"
        )
    return min_face


def find_candidate_poses(
    locator: Locator, pyramid: Pyramid, search: SearchParameters, checkpoint: Checkpoint = skip_checkpoint
) -> ComplexArray:
    """Return the poses (n, 2) of the likelihood peaks that survive non-maximum suppression.

    They are ordered by descending face-to-background likelihood ratio. The limit on n increases with the image area.
    """
    width, height = pyramid.get_size()
    min_face = check_search_cost(search, width, height)
    angles = list_search_angles(search.max_angle)
    max_candidates = _MIN_CANDIDATES + int(_CANDIDATE_DENSITY * width * height / min_face**2)
    templates = Templates.from_eigenfaces(locator.likelihood.eigenfaces)
    max_peaks = _PEAKS_PER_CANDIDATE * max_candidates
    background = BackgroundModel.from_kernels(templates.compute_kernels(), templates.taper)
    poses = np.empty((0, 2), np.complex128)
    scores = np.empty(0)
    for tile in templates.scan(pyramid, iter_search_scales(min_face, width, height), angles):
        checkpoint()
        tile_poses, tile_scores = _find_tile_peaks(tile, background)
        x = tile_poses[:, 0].real
        y = tile_poses[:, 0].imag
        is_inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
        poses = np.concatenate([poses, tile_poses[is_inside]])
        scores = np.concatenate([scores, tile_scores[is_inside]])
        if len(scores) > max_peaks:
            top_indices = np.argpartition(-scores, max_peaks)[:max_peaks]
            poses = poses[top_indices]
            scores = scores[top_indices]
    return poses[suppress_overlaps(poses, scores, 0.0, np.inf)[:max_candidates]]


def list_search_angles(max_angle: float) -> Float64Array:
    """Return the multiples of `ANGLE_STEP` that cover [-`max_angle`, `max_angle`] degrees to within half a step."""
    step_count = math.ceil(max_angle / ANGLE_STEP - 0.5)
    angles = np.linspace(-step_count * ANGLE_STEP, step_count * ANGLE_STEP, 2 * step_count + 1)
    return angles[: round(360 / ANGLE_STEP)]


def iter_search_scales(min_face: float, width: int, height: int) -> Iterator[float]:
    """Yield the geometric centre of each scale interval, from `min_face` to a face that fills the image."""
    while min_face <= MAX_FACE_RATIO * min(width, height):
        yield min_face * math.sqrt(SCALE_STEP)
        min_face *= SCALE_STEP


def _find_tile_peaks(tile: Tile, background: BackgroundModel) -> tuple[ComplexArray, Float64Array]:
    """Return the poses of the local likelihood maxima in `tile`, and their face-to-background likelihood ratios.

    The face likelihood alone is highest in uniform regions, which are close to any mean. Natural images require the
    variance of each Gaussian to be a free parameter, which makes its likelihood a power of the distance.
    """
    distances = tile.compute_distances(_RESIDUAL_VARIANCE)
    neighbour_minima = scipy.ndimage.minimum_filter(
        distances, footprint=_NEIGHBOUR_FOOTPRINT, mode="constant", cval=np.inf
    )
    rows, columns = np.nonzero(distances < neighbour_minima)
    poses = np.stack([tile.corner + tile.step * (columns + 1j * rows), np.full(len(rows), tile.scale_rotation)], axis=1)
    face_distances = (distances[rows, columns].astype(np.float64) + 1e-3) ** _FACE_DISTANCE_EXPONENT
    return poses, background.compute_distances(tile.coefficients[:, rows, columns]) / face_distances
