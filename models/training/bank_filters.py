"""Training examples for stage 1, and the design of its filters in a trained feature space. PyTorch is not needed."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array, QuantisedArray
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.estimators import POSE_DELTA
from facespace.core.locate.filter_bank import DELTA_GAIN, FILTER_COUNT, FilterBank
from facespace.core.network.network import Layer, Network
from facespace.core.network.normalise import LOCAL_MARGIN, normalise_local_contrast
from facespace.core.sdf.design import design_interpolating_filters, design_locating_filter
from facespace.core.sdf.names import Design
from facespace.models.training.dataset import Dataset
from facespace.models.training.faces import Faces
from facespace.models.training.negatives import Negatives, mine_annotated_images, mine_around_faces, mix_pools
from facespace.models.training.patches import PatchSampler

ANGLE_COUNT = 12
SCALE_STEP = 2 ** (2 / 3)
DELTA_FILTERS = slice(ANGLE_COUNT, ANGLE_COUNT + 3)  # the interpolating filters for x, y and log scale
FILTER_SIDE = 2  # in feature-map positions
DESIGN_BATCH_COUNT = 800  # at a `step_multiplier` of 1
BANK_SAMPLER = PatchSampler(
    side=24 + 2 * LOCAL_MARGIN,
    face_px=10.2,
    normalise=normalise_local_contrast,
    augmentation_probability=0.3,
    blur_probability=0.05,
)
_FEATURE_STRIDE_PX = 4
_FACES_PER_BATCH = 144
_UPRIGHT_PROBABILITY = 0.3  # probability that a patch retains the image's orientation; others are rotated at random
_DESIGN_ITERATIONS = 6
_PEAK_DENSITY = 0.5  # target number of peaks per `min_face`**2 pixels in the fully annotated images
_MAX_THRESHOLD_IMAGES = 600


@dataclass(frozen=True)
class BankExamples:
    """A batch of patches, with each filter's target response and loss weight, both of shape (n, FILTER_COUNT)."""

    patches: QuantisedArray
    targets: Float64Array
    weights: Float64Array


def sample_bank_examples(faces: Faces, negatives: Negatives, rng: np.random.Generator) -> BankExamples:
    """Sample equally many `faces` and `negatives`, at any angle and within one stride and one scale step."""
    face_count = _FACES_PER_BATCH
    face_sample = faces.sample(face_count, rng)
    negative_sample = negatives.sample(face_count, rng)
    pose_errors = rng.uniform(-1, 1, (2 * face_count, 4)) * [1, 1, np.log(SCALE_STEP) / 2 + 0.08, np.pi]
    pose_errors[face_count:, :3] /= 2
    is_upright = rng.random(2 * face_count) < _UPRIGHT_PROBABILITY
    rolls = np.angle(np.r_[face_sample.poses, negative_sample.poses][is_upright, 1])
    pose_errors[is_upright, 3] = pose_errors[is_upright, 3] / 20 - rolls
    shifts = pose_errors[:, :2].copy().view(np.complex128) * np.exp(pose_errors[:, 2:3] + 1j * pose_errors[:, 3:])
    pose_errors[:, :2] = (0.55 * _FEATURE_STRIDE_PX / BANK_SAMPLER.face_px * shifts).view(np.float64)
    examples = BANK_SAMPLER.extract_examples(face_sample, negative_sample, pose_errors, rng)

    deltas = examples.targets[:face_count, POSE_DELTA]
    # Compute the circular distance from each face's angle to each filter's angle, in units of the angle spacing.
    angle_offsets = deltas[:, 3:] * ANGLE_COUNT / (2 * np.pi) - np.arange(ANGLE_COUNT)
    angle_distances = abs((angle_offsets + ANGLE_COUNT / 2) % ANGLE_COUNT - ANGLE_COUNT / 2)
    targets = np.zeros((2 * face_count, FILTER_COUNT))
    targets[:face_count, :ANGLE_COUNT] = angle_distances <= 0.5
    targets[:face_count, DELTA_FILTERS] = DELTA_GAIN * deltas[:, :3]
    weights = np.zeros_like(targets)
    weights[:face_count, :ANGLE_COUNT] = np.select([angle_distances <= 0.5, angle_distances < 1.5], [2, 0], 0.25)
    weights[face_count:, :ANGLE_COUNT] = 0.5
    weights[:face_count, DELTA_FILTERS] = 0.3 * examples.label_weights[:face_count, :3] ** 0.25
    return BankExamples(examples.patches, targets, weights)


def mine_bank_negatives(
    bank: FilterBank, dataset: Dataset, random_negatives: Negatives, rng: np.random.Generator
) -> Negatives:
    """Return `random_negatives` mixed with the false positives of `bank` on `dataset` at a reduced threshold."""

    def find_candidates(pyramid: Pyramid, min_face: float) -> ComplexArray:
        return bank.find_peaks(pyramid, min_face, threshold_offset=0.1)[0]

    background_negatives = mine_annotated_images(find_candidates, dataset, len(dataset.annotated_indices) // 2, rng)
    near_face_negatives = mine_around_faces(find_candidates, dataset, 4000, rng)
    return mix_pools((0.25, random_negatives), (0.65, background_negatives), (0.1, near_face_negatives))


def design_filters(
    design: Design, bank: FilterBank, batches: Iterable[BankExamples]
) -> tuple[Float32Array, Float32Array]:
    """Return filters (feature_count, FILTER_COUNT) of the type `design`, and their offsets, for `bank`'s features.

    Each locating filter starts as the filter in `bank`, and is redesigned iteratively from the examples in `batches`
    whose margin is below 1. Easy examples would dominate a filter that is designed from all examples.
    """
    batch_arrays = [(bank.network.extract_features(batch.patches), batch.targets, batch.weights) for batch in batches]
    features, targets, weights = map(np.concatenate, zip(*batch_arrays, strict=True))
    filters = bank.filters.weights.reshape(FILTER_COUNT, -1).T.copy()
    offsets = bank.filters.biases.copy()
    for index in tqdm(range(ANGLE_COUNT), "stage 1, filters", unit="filter"):
        is_face = targets[:, index] > 0
        face_features = features[is_face]
        negative_features = features[~is_face & (weights[:, index] > 0)]
        for _ in range(_DESIGN_ITERATIONS):
            hard_faces, hard_negatives = (
                _select_hard_examples(class_features, sign * (class_features @ filters[:, index] + offsets[index]))
                for class_features, sign in ((face_features, 1), (negative_features, -1))
            )
            kernel, offsets[index] = design_locating_filter(design, hard_faces, hard_negatives)
            filters[:, index] = kernel.ravel()
    filters[:, DELTA_FILTERS], offsets[DELTA_FILTERS] = design_interpolating_filters(
        features, targets[:, DELTA_FILTERS], weights[:, DELTA_FILTERS.start]
    )
    return filters, offsets


def _select_hard_examples(features: Float32Array, margins: Float32Array) -> Float32Array:
    """Return the rows of `features` whose margin is at most 1, reshaped to feature maps.

    The limit is raised until there are as many rows as feature dimensions, so that their covariance is meaningful.
    """
    min_fraction = min(1, features.shape[1] / len(features))
    selected: Float32Array = features[margins <= max(1, np.quantile(margins, min_fraction))]
    return selected.reshape(len(selected), FILTER_SIDE, FILTER_SIDE, -1)


def build_bank(network: Network, filters: Float32Array, offsets: Float32Array, dataset: Dataset) -> FilterBank:
    """Return a bank whose threshold yields `_PEAK_DENSITY` peaks on the fully annotated images of `dataset`."""
    layer = Layer(filters.T.reshape(FILTER_COUNT, FILTER_SIDE, FILTER_SIDE, -1), offsets, stride=1, rectified=False)
    bank = FilterBank(network, layer, BANK_SAMPLER.face_px, -100, ANGLE_COUNT, SCALE_STEP, log_intensity=True)
    min_face = 32
    image_indices = dataset.annotated_indices[:: 1 + len(dataset.annotated_indices) // _MAX_THRESHOLD_IMAGES]
    pyramid = Pyramid(dataset.faces.pyramid.pixels, dataset.faces.pyramid.octaves[image_indices])
    margins = np.concatenate(
        [bank.find_peaks(pyramid.select_image(index), min_face)[1] for index in range(len(image_indices))]
    )
    target_peak_count = _PEAK_DENSITY * pyramid.octaves[:, 0, 1:].prod(axis=1).sum() / min_face**2
    threshold_increase = float(np.quantile(margins, max(0, 1 - target_peak_count / len(margins))))
    return dataclasses.replace(bank, threshold=bank.threshold + threshold_increase)
