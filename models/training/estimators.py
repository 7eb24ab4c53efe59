"""Training of stage 2: learn a feature space and a face score, then design interpolating filters in that space."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit

from facespace.core.arrays import Float64Array
from facespace.core.locate.context import measure_misalignment
from facespace.core.locate.estimators import (
    BOX,
    LANDMARK_COORDINATES,
    OCCLUSION,
    OUTPUT_COUNT,
    PITCH,
    POSE_DELTA,
    SCORE,
    YAW,
    Estimator,
)
from facespace.core.network.normalise import normalise_patches
from facespace.core.sdf.design import design_interpolating_filters
from facespace.models.training.dataset import Dataset
from facespace.models.training.faces import EYES, MOUTH, NOSE, Faces
from facespace.models.training.negatives import (
    FALSE_POSITIVE_DELTA,
    CandidateSearch,
    Negatives,
    mine_annotated_images,
    mine_around_faces,
    mix_pools,
    sample_random_negatives,
)
from facespace.models.training.patches import PatchSampler
from facespace.models.training.trainer import Batch, BatchSampler, Trainer, get_layer_specs

_DESIGN_FACE_COUNT = 100_000  # at a `step_multiplier` of 1
_DESIGN_BATCH_SIZE = 1000


def _build_output_vector(
    *, delta: float, landmarks: float, box: float, angles: float, score: float, occlusion: float
) -> Float64Array:
    """Expand one value per group of outputs to a vector of length OUTPUT_COUNT."""
    values = np.empty(OUTPUT_COUNT)
    values[POSE_DELTA] = delta
    values[LANDMARK_COORDINATES] = landmarks
    values[BOX] = box
    values[[YAW, PITCH]] = angles
    values[SCORE] = score
    values[OCCLUSION] = occlusion
    return values


# These factors scale the targets to a standard deviation near 1 during network training.
_TARGET_SCALES = _build_output_vector(delta=8, landmarks=8, box=8, angles=3, score=1, occlusion=1)
_IS_CLASSIFICATION = _build_output_vector(delta=0, landmarks=0, box=0, angles=0, score=1, occlusion=1)


@dataclass(frozen=True)
class StageConfig:
    name: str
    layer_specs: tuple[tuple[int, int, int], ...]  # kernel size, stride and output channels of each layer
    sampler: PatchSampler
    pose_error_std: tuple[float, float, float, float]  # typical pose delta from a candidate to its face
    loss_weights: Float64Array  # one per output
    label_weight_exponent: float
    step_count: int
    faces_per_batch: int


@dataclass(frozen=True)
class CascadeStageConfig(StageConfig):
    """The configuration of an estimator that also classifies candidates as face or background."""

    searches_per_image: int  # negative mining passes per fully annotated image, each at different scales
    mining_iterations: int  # hard examples are reselected before each training iteration after the first
    pass_rate: float  # fraction of the negatives that score above the threshold


PREFILTER = CascadeStageConfig(
    name="stage 2, prefilter",
    layer_specs=((4, 2, 16), (3, 2, 32), (3, 1, 32), (3, 1, 96)),
    sampler=PatchSampler(
        side=24, face_px=13.5, normalise=normalise_patches, augmentation_probability=0.25, blur_probability=0.08
    ),
    pose_error_std=(0.14, 0.14, 0.28, 0.28),
    # The cascade reads only the score. The pose delta is an auxiliary target.
    loss_weights=_build_output_vector(delta=0.15, landmarks=0, box=0, angles=0, score=1, occlusion=0),
    label_weight_exponent=0.3,
    step_count=18_000,
    searches_per_image=1,
    mining_iterations=6,
    faces_per_batch=256,
    pass_rate=0.15,
)
COARSE = CascadeStageConfig(
    name="stage 2, coarse",
    layer_specs=((4, 2, 16), (3, 2, 32), (3, 1, 64), (2, 1, 64), (3, 1, 128)),
    sampler=PatchSampler(
        side=28, face_px=17.5, normalise=normalise_patches, augmentation_probability=0.35, blur_probability=0.08
    ),
    pose_error_std=(0.14, 0.14, 0.28, 0.28),
    loss_weights=_build_output_vector(delta=0.2, landmarks=0.02, box=0.05, angles=0.05, score=1, occlusion=0),
    label_weight_exponent=0.3,
    step_count=26_000,
    searches_per_image=1,
    mining_iterations=6,
    faces_per_batch=96,
    pass_rate=0.2,
)
FINE = CascadeStageConfig(
    name="stage 2, fine",
    layer_specs=((4, 2, 16), (3, 2, 48), (3, 1, 64), (3, 2, 128), (2, 1, 160), (3, 1, 192)),
    sampler=PatchSampler(
        side=48, face_px=29, normalise=normalise_patches, augmentation_probability=0.5, blur_probability=0.12
    ),
    pose_error_std=(0.11, 0.11, 0.23, 0.2),
    loss_weights=_build_output_vector(delta=0.12, landmarks=0.03, box=0.15, angles=0.12, score=1, occlusion=0.1),
    label_weight_exponent=0.3,
    step_count=30_000,
    searches_per_image=3,
    mining_iterations=12,
    faces_per_batch=64,
    pass_rate=0.05,
)
WIDE = CascadeStageConfig(
    name="stage 2, wide",
    layer_specs=((4, 2, 16), (3, 2, 32), (3, 1, 48), (3, 2, 96), (2, 1, 128), (3, 1, 192)),
    sampler=PatchSampler(
        side=48, face_px=18, normalise=normalise_patches, augmentation_probability=0.4, blur_probability=0.15
    ),
    pose_error_std=(0.11, 0.11, 0.21, 0.2),
    loss_weights=_build_output_vector(delta=0.08, landmarks=0, box=0.25, angles=0.02, score=1, occlusion=0),
    label_weight_exponent=0.3,
    step_count=14_000,
    searches_per_image=1,
    mining_iterations=7,
    faces_per_batch=64,
    pass_rate=0.05,
)
DETAIL = StageConfig(
    name="stage 2, detail",
    layer_specs=((4, 2, 16), (3, 2, 48), (3, 1, 64), (3, 2, 96), (3, 1, 160)),
    sampler=PatchSampler(
        side=40,
        face_px=42,
        normalise=normalise_patches,
        augmentation_probability=0.4,
        blur_probability=0.06,
        side_lighting_probability=0.2,
    ),
    pose_error_std=(0.04, 0.04, 0.09, 0.08),
    loss_weights=_build_output_vector(delta=1, landmarks=1, box=0, angles=0.5, score=0, occlusion=1),
    label_weight_exponent=0.6,
    step_count=24_000,
    faces_per_batch=64,
)


def mine_negatives(
    config: CascadeStageConfig, find_candidates: CandidateSearch, dataset: Dataset, rng: np.random.Generator
) -> Negatives:
    """Return the false positives of `find_candidates` on `dataset`, mixed with 1% random negatives."""
    search_count = config.searches_per_image * len(dataset.annotated_indices)
    background_negatives = mine_annotated_images(find_candidates, dataset, search_count, rng)
    near_face_negatives = mine_around_faces(find_candidates, dataset, config.searches_per_image * 5000, rng)
    # Sample upright negatives more often, because the detector's prior favours upright poses.
    misalignments = np.array(list(map(measure_misalignment, background_negatives.poses[:, 1].tolist())))
    background_negatives = background_negatives.scale_weights(1.25 - misalignments)
    random_negatives = sample_random_negatives(dataset, 5000, rng)
    return mix_pools((0.92, background_negatives), (0.07, near_face_negatives), (0.01, random_negatives))


def train_cascade_stage(
    config: CascadeStageConfig,
    faces: Faces,
    negatives: Negatives,
    step_multiplier: float,
    rng: np.random.Generator,
    initial: Estimator | None,
    checkpoint_path: Path,
) -> Estimator:
    """Train an estimator on `faces` and `negatives`. Its filters are the trained network's output layer."""
    steps_per_iteration = int(np.ceil(step_multiplier * config.step_count / config.mining_iterations))
    total_steps = steps_per_iteration * config.mining_iterations
    trainer = _create_trainer(config, total_steps, initial, partial(_sample_batch, config, faces, negatives), rng)
    face_pool = faces
    negative_pool = negatives
    for _ in range(config.mining_iterations):
        if trainer.completed_steps:
            estimator = _export_estimator(config, trainer)
            face_pool = _upweight_hard_faces(estimator, faces)
            negative_count = 2 * steps_per_iteration * config.faces_per_batch
            negative_pool = _upweight_hard_negatives(estimator, negatives, negative_count, rng)
        sample_batch = partial(_sample_batch, config, face_pool, negative_pool)
        trainer.run_steps(steps_per_iteration, sample_batch, checkpoint_path, config.name)
    estimator = _export_estimator(config, trainer)
    sample = negatives.sample(min(len(negatives), 50_000), rng)
    scores = estimator.estimate(sample.pyramid, sample.poses, image_indices=sample.image_indices).scores
    return dataclasses.replace(estimator, threshold=float(np.quantile(scores, 1 - config.pass_rate)))


def train_detail_stage(
    config: StageConfig,
    faces: Faces,
    step_multiplier: float,
    rng: np.random.Generator,
    initial: Estimator | None,
    checkpoint_path: Path,
) -> Estimator:
    """Train an estimator on `faces` only, favouring human-labelled landmarks. Its score and box are untrained."""
    total_steps = int(np.ceil(step_multiplier * config.step_count))
    has_attribute_label = (faces.label_weights[:, [PITCH, *range(OCCLUSION.start, OCCLUSION.stop)]] == 1).any(axis=1)
    faces = faces.scale_weights(0.01 + faces.label_weights[:, EYES.start] ** 0.8 + 0.4 * has_attribute_label)
    sample_batch = partial(_sample_batch, config, faces, None)
    trainer = _create_trainer(config, total_steps, initial, sample_batch, rng)
    trainer.run_steps(total_steps, sample_batch, checkpoint_path, config.name)
    return _export_estimator(config, trainer)


def _create_trainer(
    config: StageConfig,
    total_steps: int,
    initial: Estimator | None,
    sample_batch: BatchSampler,
    rng: np.random.Generator,
) -> Trainer:
    """Return a trainer that starts from the weights of `initial` if it has the architecture of `config`."""
    trainer = Trainer(config.layer_specs, 1, OUTPUT_COUNT, total_steps, seed=int(rng.integers(2**31)))
    if initial and initial.log_intensity and get_layer_specs(initial.network) == config.layer_specs:
        filters, offsets = (
            (values * _TARGET_SCALES).astype(np.float32) for values in (initial.filters, initial.offsets)
        )
        patches = np.concatenate([sample_batch(rng).patches for _ in range(8)])
        trainer.load_weights(initial.network, filters, offsets, patches)
    return trainer


def _export_estimator(config: StageConfig, trainer: Trainer) -> Estimator:
    filters, offsets = ((values / _TARGET_SCALES).astype(np.float32) for values in trainer.export_head())
    network = trainer.export_network()
    return Estimator(network, filters, offsets, config.sampler.face_px, threshold=0, log_intensity=True)


def _upweight_hard_faces(estimator: Estimator, faces: Faces) -> Faces:
    """Increase the sampling weights of low-scoring `faces`. Most faces are classified correctly early in training."""
    scores = estimator.estimate(faces.pyramid, faces.poses, image_indices=faces.image_indices).scores
    return faces.scale_weights(0.3 + expit(3 - scores))


def _upweight_hard_negatives(
    estimator: Estimator, negatives: Negatives, sample_count: int, rng: np.random.Generator
) -> Negatives:
    """Score about `sample_count` of `negatives`, and increase the sampling weights of the high-scoring ones.

    These are added twice: at their original poses and at the poses that `estimator` predicts for them.
    """
    sample = negatives.take(rng.random(len(negatives)) * len(negatives) < sample_count) or negatives
    estimates = estimator.estimate(sample.pyramid, sample.poses, image_indices=sample.image_indices)
    hard_negatives = sample.scale_weights(expit(estimates.scores + 1) + 1e-9)
    refined_negatives = dataclasses.replace(hard_negatives, poses=estimates.poses)
    return mix_pools((0.2, negatives), (0.5, hard_negatives), (0.3, refined_negatives))


def _sample_pose_errors(config: StageConfig, count: int, rng: np.random.Generator) -> Float64Array:
    """Sample pose errors (count, 4) over a wide range of magnitudes.

    Small errors are needed because an estimator is also applied to its own output. An estimator that is trained on
    small errors only barely corrects a large one.
    """
    return rng.normal(0, config.pose_error_std, (count, 4)) * rng.uniform(0.25, 1.35, (count, 1))


def _sample_batch(config: StageConfig, faces: Faces, negatives: Negatives | None, rng: np.random.Generator) -> Batch:
    face_count = config.faces_per_batch
    pose_errors = _sample_pose_errors(config, face_count, rng)
    negative_sample = None
    if negatives:
        negative_sample = negatives.sample(face_count, rng)
        pose_errors = np.vstack([pose_errors, rng.normal(0, config.pose_error_std, (face_count, 4)) / 2])
    examples = config.sampler.extract_examples(faces.sample(face_count, rng), negative_sample, pose_errors, rng)
    # Reduce the target score as the pose error grows, so that the more accurate of two candidates scores higher.
    relative_errors = np.linalg.norm(pose_errors[:face_count] / FALSE_POSITIVE_DELTA, axis=1)
    examples.targets[:face_count, SCORE] = np.interp(relative_errors, (0.5, 1.1), (1, 0))
    weights = config.loss_weights * examples.label_weights**config.label_weight_exponent
    return Batch(
        examples.patches,
        examples.targets * _TARGET_SCALES,
        regression_weights=weights * (1 - _IS_CLASSIFICATION),
        classification_weights=weights * _IS_CLASSIFICATION,
    )


def design_regression_filters(
    config: StageConfig, estimator: Estimator, faces: Faces, step_multiplier: float, rng: np.random.Generator
) -> Estimator:
    """Return `estimator` with interpolating filters designed on `faces`. Its classification outputs are unchanged."""
    sampler = dataclasses.replace(config.sampler, augmentation_probability=config.sampler.augmentation_probability / 2)
    batch_arrays = []
    for _ in range(int(np.ceil(step_multiplier * _DESIGN_FACE_COUNT / _DESIGN_BATCH_SIZE))):
        face_sample = faces.sample(_DESIGN_BATCH_SIZE, rng)
        pose_errors = _sample_pose_errors(config, _DESIGN_BATCH_SIZE, rng)
        examples = sampler.extract_examples(face_sample, None, pose_errors, rng)
        batch_features = estimator.network.extract_features(examples.patches)
        batch_arrays.append((batch_features, examples.targets, examples.label_weights**config.label_weight_exponent))
    features, targets, label_weights = map(np.concatenate, zip(*batch_arrays, strict=True))
    filters = estimator.filters.copy()
    offsets = estimator.offsets.copy()
    for outputs in (POSE_DELTA, EYES, NOSE, MOUTH, BOX, slice(YAW, YAW + 1), slice(PITCH, PITCH + 1)):
        weights = label_weights[:, outputs.start]
        if not weights.any():
            # Unlabelled outputs have the targets of a frontal face, which are the best available estimate.
            weights = np.ones(len(features))
        residuals = np.linalg.norm(features @ filters[:, outputs] + offsets[outputs] - targets[:, outputs], axis=1)
        # Downweight large residuals, so that incorrect labels do not bias the fit.
        robust_weights = 1 / np.maximum(residuals / np.median(residuals[weights > 0]), 1)
        filters[:, outputs], offsets[outputs] = design_interpolating_filters(
            features, targets[:, outputs], weights * robust_weights
        )
    return dataclasses.replace(estimator, filters=filters, offsets=offsets)
