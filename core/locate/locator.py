"""The face detection pipeline: correlation peaks, pose estimation, classification and refinement."""

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from facespace.core.arrays import ComplexArray, Float64Array, IndexArray
from facespace.core.errors import Option, SearchTooLargeError
from facespace.core.face import Face, sort_faces
from facespace.core.geometry.pose import Pose
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.kernels.checkpoint import Checkpoint, export_checkpoint, skip_checkpoint
from facespace.core.landmarks.landmarker import Landmarker
from facespace.core.limits import DEFAULT_CONFIDENCE, HIGH_CONFIDENCE
from facespace.core.locate.candidates import Candidates
from facespace.core.locate.cascade import POSES_PER_CHECKPOINT, CascadeState, PackedEstimators, run_cascade
from facespace.core.locate.confidence import FEATURES, GATES, Calibration, StepEstimators, list_step_estimators
from facespace.core.locate.context import measure_misalignment
from facespace.core.locate.estimators import OCCLUSION, PITCH, YAW, Estimates, Estimator, find_large_deltas
from facespace.core.locate.filter_bank import FilterBank, Peaks
from facespace.core.locate.likelihood import Likelihood
from facespace.core.locate.orientation import propose_x_axis
from facespace.core.quality.metrics import measure_sharpness
from facespace.core.sigmoid import to_probabilities

# The cost of a search is image area / min_face**2. Its running time is proportional to the cost.
MAX_SEARCH_COST = 100_000
_DEFAULT_SEARCH_COST = 4096
_DEFAULT_MIN_FACE_PX = 20

# Tolerances on `min_face` and `max_angle`, so that estimation error does not discard a face at either limit.
_SCALE_TOLERANCE_RATIO = 0.8
_ANGLE_TOLERANCE_DEG = 5.0

# The threshold decreases per unit of `SearchPass.depth`.
_DEEP_BANK_OFFSET = 0.5  # in the unit of a peak's margin
_DEEP_GATE_OFFSET = 2.0  # in log odds
_MIXED_DEPTH = 1.5  # of the pass for an image whose faces have different rolls, to which most filters are insensitive
_MIN_PORTRAIT_SCALE_RATIO = 0.2  # scale of a portrait's face, relative to sqrt(image area)

_MAX_CENTRE_OFFSET_RATIO = 0.2  # horizontal offset of the pose centre from the box centre, relative to the box width
_MIN_REFINEMENT_SCALE_PX = 20  # smaller faces have too little detail for landmark and likelihood refinement
_CONVERGENCE_THRESHOLD = 0.07  # Euclidean norm of a pose delta
_BATCH_SIZE = 64  # faces per refinement batch, which bounds memory use on images with many faces


@dataclass(frozen=True)
class SearchParameters:
    """The parameters of a search. The field names are stored in job options, so they must not change."""

    min_face: float | None = None  # pixels
    max_angle: float = 180  # degrees
    max_faces: int | None = None
    min_confidence: float = DEFAULT_CONFIDENCE
    exhaustive: bool = False  # selects `core.locate.exhaustive.search` instead of the filter bank

    def resolve_min_face(self, width: int, height: int) -> float:
        """Return `min_face`, or its default for an image of `width` x `height` pixels.

        Raise `SearchTooLargeError` if the cost of the search would exceed `MAX_SEARCH_COST`.
        """
        area = width * height
        min_face = self.min_face or max(_DEFAULT_MIN_FACE_PX, math.ceil(math.sqrt(area / _DEFAULT_SEARCH_COST)))
        if min_face < (limit := compute_min_face_limit(width, height)):
            required_min_face = math.ceil(limit)
            raise SearchTooLargeError(
                t"an image of {width}x{height} px is too large to search for faces of {min_face:g} px; "
                t"use {Option('min_face', required_min_face)} or more"
            )
        return min_face

    def resolve_min_scale(self, width: int, height: int) -> float:
        """Return the smallest estimated scale that counts as `resolve_min_face`."""
        return _SCALE_TOLERANCE_RATIO * self.resolve_min_face(width, height)


def compute_min_face_limit(width: int, height: int) -> float:
    """Return the `min_face` at which the search of an image of `width` x `height` pixels costs `MAX_SEARCH_COST`."""
    return math.sqrt(width * height / MAX_SEARCH_COST)


@dataclass(frozen=True)
class SearchPass:
    """The parameters of one run of the filter bank and the cascade over an image."""

    x_axis: complex = 1 + 0j  # unit vector along the top edge of the faces to which the pass is most sensitive
    depth: float = 0  # lowers the threshold of every stage; a deep pass has 1 or more


UPRIGHT_PASS = SearchPass()
_NO_TRACE = np.empty((0, len(GATES), len(FEATURES)))

type PeakSource = Callable[[SearchPass], Peaks]


@dataclass(frozen=True)
class Locator:
    bank: FilterBank
    coarse: Estimator
    fine: Estimator
    detail: Estimator  # takes only the centre of the face as input, at a higher resolution
    likelihood: Likelihood
    calibration: Calibration
    landmarker: Landmarker | None = None
    wide: Estimator | None = None  # also sees the hair, the shoulders and the surroundings; absent in formats 1 to 3
    prefilter: Estimator | None = None  # a small estimator that rejects most peaks; likewise absent

    def locate(
        self, pyramid: Pyramid, search: SearchParameters, checkpoint: Checkpoint = skip_checkpoint
    ) -> list[Face]:
        """Return the faces in the first image of `pyramid`, in the order of `sort_faces`.

        `checkpoint` is called between batches of candidates.
        """
        return self.verify_peaks(pyramid, partial(self.find_peaks, pyramid, search), search, checkpoint)

    def find_peaks(self, pyramid: Pyramid, search: SearchParameters, search_pass: SearchPass = UPRIGHT_PASS) -> Peaks:
        """Run the filter bank for `search_pass`. The margins are relative to the threshold of a default pass."""
        min_face = search.resolve_min_face(*pyramid.get_size())
        threshold_offset = _DEEP_BANK_OFFSET * search_pass.depth
        poses, margins = self.bank.find_peaks(pyramid, min_face, search.max_angle, threshold_offset, search_pass.x_axis)
        return poses, margins - threshold_offset

    def verify_peaks(
        self, pyramid: Pyramid, find_peaks: PeakSource, search: SearchParameters, checkpoint: Checkpoint
    ) -> list[Face]:
        """Classify and refine the peaks from `find_peaks`, and return the faces in the order of `sort_faces`."""
        width, height = pyramid.get_size()
        candidates = self._run_passes(pyramid, find_peaks, search, checkpoint)
        estimates = candidates.estimates
        confidences = [round(confidence, 4) for confidence in candidates.confidences.tolist()]
        large_indices: list[int] = []
        small_indices: list[int] = []
        for index, (_, scale_rotation) in enumerate(estimates.poses.tolist()):
            if confidences[index] >= search.min_confidence:
                (large_indices if abs(scale_rotation) >= _MIN_REFINEMENT_SCALE_PX else small_indices).append(index)
        faces: list[Face] = []
        for indices, refine in ((large_indices, True), (small_indices, False)):
            for batch in itertools.batched(indices, _BATCH_SIZE, strict=False):
                checkpoint()
                batch_confidences = [confidences[index] for index in batch]
                faces += self.build_faces(pyramid, estimates.take(np.array(batch)), batch_confidences, refine=refine)
        min_scale = search.resolve_min_scale(width, height)
        max_angle = search.max_angle + _ANGLE_TOLERANCE_DEG
        faces_in_range = [face for face in faces if face.pose.scale >= min_scale and abs(face.pose.angle) <= max_angle]
        return sort_faces(faces_in_range, width, height)[: search.max_faces]

    def _run_passes(
        self, pyramid: Pyramid, find_peaks: PeakSource, search: SearchParameters, checkpoint: Checkpoint
    ) -> Candidates:
        """Return the candidates of an upright pass and of up to two further passes.

        A rotated pass runs if the image appears rotated, and a deep pass if a small face has yet another roll.
        Otherwise a deep pass runs only for a `min_confidence` below `DEFAULT_CONFIDENCE`, and supplies exactly the
        candidates below that value. So `min_confidence` is a filter on one fixed list of faces.
        """

        def run_pass(search_pass: SearchPass) -> Candidates:
            estimates = self.estimate_candidates(pyramid, find_peaks(search_pass), search, checkpoint, search_pass)
            return Candidates(estimates, self.compute_confidences(pyramid, estimates, search_pass.x_axis))

        x_axis = UPRIGHT_PASS.x_axis
        candidates = run_pass(UPRIGHT_PASS)
        compute_confidences = partial(self.compute_confidences, pyramid, candidates.estimates)
        if proposed_axis := propose_x_axis(candidates, compute_confidences, search.max_angle):
            rotated = Candidates(candidates.estimates, compute_confidences(proposed_axis))
            if not _is_portrait(pyramid, rotated):
                checkpoint()
                rotated = run_pass(SearchPass(proposed_axis))
            # Most images are upright, so one low-confidence face is not sufficient evidence of a rotation.
            if rotated.select_default().confidences.sum() >= HIGH_CONFIDENCE:
                x_axis = proposed_axis
                candidates = candidates.merge(rotated)
        if _has_small_unaligned_face(pyramid, candidates, x_axis):
            checkpoint()
            return candidates.merge(run_pass(SearchPass(x_axis, _MIXED_DEPTH)))
        if search.min_confidence < DEFAULT_CONFIDENCE:
            checkpoint()
            return candidates.select_default().extend(run_pass(SearchPass(x_axis, depth=1)).cap_confidences())
        return candidates

    def estimate_candidates(
        self,
        pyramid: Pyramid,
        peaks: Peaks,
        search: SearchParameters,
        checkpoint: Checkpoint = skip_checkpoint,
        search_pass: SearchPass = UPRIGHT_PASS,
    ) -> Estimates:
        """Run the cascade on `peaks` and return the estimates that survive non-maximum suppression."""
        indices, state = self.trace_candidates(pyramid, peaks, search, search_pass, _NO_TRACE, checkpoint)
        return Estimates(state.patch_poses, state.outputs, state.poses).take(indices)

    def trace_candidates(
        self,
        pyramid: Pyramid,
        peaks: Peaks,
        search: SearchParameters,
        search_pass: SearchPass,
        trace: Float64Array,
        checkpoint: Checkpoint = skip_checkpoint,
    ) -> tuple[IndexArray, CascadeState]:
        """Call `run_cascade`, which defines `trace` and the result."""
        calibration = self.calibration
        thresholds = calibration.gate_thresholds - _DEEP_GATE_OFFSET * search_pass.depth
        # The cascade calls no checkpoint for a single batch, and exporting one would slow down small images.
        has_several_batches = len(peaks[0]) > POSES_PER_CHECKPOINT
        with export_checkpoint(checkpoint) if has_several_batches else contextlib.nullcontext(0) as checkpoint_address:
            return run_cascade(
                (pyramid.pixels, pyramid.octaves),
                *peaks,
                self._packed_estimators,
                (calibration.gate_weights, thresholds, calibration.confidence_weights),
                (pyramid.get_area(), search_pass.x_axis),
                float(search.max_angle),
                checkpoint_address,
                trace,
            )

    @property
    def step_estimators(self) -> StepEstimators:
        return list_step_estimators(self.prefilter, self.coarse, self.wide, self.fine)

    @cached_property
    def _packed_estimators(self) -> PackedEstimators:
        estimators = self.step_estimators
        return tuple((estimator or self.fine).packed for estimator in estimators), tuple(map(bool, estimators))

    def compute_confidences(self, pyramid: Pyramid, estimates: Estimates, x_axis: complex = 1) -> Float64Array:
        """Return the calibrated probability that each of `estimates` is a face, given the image's `x_axis`."""
        frame = (pyramid.get_area(), complex(x_axis))
        return self.calibration.compute_confidences(estimates.poses, estimates.scores, frame)

    def build_faces(
        self, pyramid: Pyramid, estimates: Estimates, confidences: list[float], *, refine: bool
    ) -> list[Face]:
        """Return the faces of the fine estimator's `estimates`. `refine` adds the detail and likelihood stages."""
        detail_estimates = self.refine_landmarks(pyramid, estimates.poses) if refine else estimates
        poses = self.likelihood.refine(pyramid, detail_estimates.poses) if refine else estimates.poses
        sharpnesses = measure_sharpness(pyramid, poses)
        columns = (
            poses,
            detail_estimates.landmarks,
            estimates.boxes,
            estimates.outputs,
            detail_estimates.outputs,
            to_probabilities(detail_estimates.outputs[:, OCCLUSION]),
            sharpnesses,
        )
        faces = []
        for confidence, pose, landmarks, box, fine_outputs, detail_outputs, occlusion, sharpness in zip(
            confidences, *(column.tolist() for column in columns), strict=True
        ):
            centre, scale_rotation = pose
            box_centre, box_size = box
            centre = _clamp_centre_to_box(centre, scale_rotation, box_centre, box_size.real)
            yaw = _to_clamped_degrees((fine_outputs[YAW] + detail_outputs[YAW]) / 2)
            pitch = _to_clamped_degrees((fine_outputs[PITCH] + detail_outputs[PITCH]) / 2)
            faces.append(
                Face(
                    Pose.from_complex(centre, scale_rotation),
                    tuple(landmarks),
                    box_centre,
                    box_size,
                    yaw=yaw,
                    pitch=pitch if self.fine.predicts_pitch else None,
                    occlusion=tuple(occlusion),
                    confidence=confidence,
                    sharpness=sharpness,
                )
            )
        return self.landmarker.refine_faces(pyramid, faces) if self.landmarker else faces

    def refine_landmarks(self, pyramid: Pyramid, poses: ComplexArray) -> Estimates:
        """Run the detail estimator on `poses` (n, 2).

        Faces whose pose delta exceeds `_CONVERGENCE_THRESHOLD` get a second iteration. This happens when a shadow has
        biased the fine estimator. Pitch and occlusion always come from the first iteration, which predicts them better.
        """
        estimates = self.detail.estimate(pyramid, poses.copy(), average_flip=True)
        if indices := find_large_deltas(estimates.outputs, _CONVERGENCE_THRESHOLD):
            second_estimates = self.detail.estimate(pyramid, estimates.poses[indices], average_flip=True)
            estimates.patch_poses[indices] = second_estimates.patch_poses
            estimates.poses[indices] = second_estimates.poses
            estimates.outputs[indices, :PITCH] = second_estimates.outputs[:, :PITCH]
        return estimates


def _is_portrait(pyramid: Pyramid, candidates: Candidates) -> bool:
    """Return whether `candidates` has a high-confidence face that is so large that others are unlikely to be missed."""
    min_scale = _compute_min_portrait_scale(pyramid)
    return any(abs(scale_rotation) > min_scale for scale_rotation in candidates.list_confident_scale_rotations())


def _has_small_unaligned_face(pyramid: Pyramid, candidates: Candidates, x_axis: complex) -> bool:
    """Return whether a high-confidence face is small and over 45 degrees from `x_axis`, so others may be missed."""
    return any(
        measure_misalignment(scale_rotation / x_axis) > 0.5
        and abs(scale_rotation) < _compute_min_portrait_scale(pyramid)
        for scale_rotation in candidates.list_confident_scale_rotations()
    )


def _compute_min_portrait_scale(pyramid: Pyramid) -> float:
    return _MIN_PORTRAIT_SCALE_RATIO * math.sqrt(pyramid.get_area())


def _clamp_centre_to_box(centre: complex, scale_rotation: complex, box_centre: complex, box_width: float) -> complex:
    """Limit the offset of `centre` from `box_centre` along the face's x axis.

    In a profile view the eyes and mouth are at the edge of the face, so half of a square centred on them would be
    background.
    """
    x_axis = scale_rotation / abs(scale_rotation)
    offset = ((centre - box_centre) / x_axis).real
    max_offset = _MAX_CENTRE_OFFSET_RATIO * box_width
    return centre - x_axis * (offset - min(max(offset, -max_offset), max_offset))


def _to_clamped_degrees(radians: float) -> float:
    return min(max(math.degrees(radians), -90.0), 90.0)
