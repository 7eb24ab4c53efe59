"""Thesis 7.3.1: the seven filter designs on real images, on raw pixels and on the default model's feature channels.

Every filter is designed on DATA/train and evaluated on DATA/dev.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

from benchmarks.thesis.plotting import save_figure
from facespace.app.evaluation.detections import read_labels_by_image
from facespace.app.evaluation.recall import compute_recall, drop_small_matches, match_box
from facespace.app.imaging.decode import read_grey_image
from facespace.core.arrays import ComplexArray, Float32Array, Float64Array, IndexArray
from facespace.core.geometry.pose import apply_pose_deltas
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.filter_bank import FilterBank
from facespace.core.locate.locator import Locator, SearchParameters
from facespace.core.network.network import QUANTISATION_SCALE
from facespace.core.network.normalise import (
    LOCAL_MARGIN,
    apply_log_transform,
    normalise_local_contrast,
    normalise_patches,
)
from facespace.core.sdf.design import compute_correlation_planes, design_filter, design_locating_filter
from facespace.core.sdf.names import DESIGNS, Design
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.training.bank_filters import (
    DESIGN_BATCH_COUNT,
    BankExamples,
    build_bank,
    design_filters,
    mine_bank_negatives,
    sample_bank_examples,
)
from facespace.models.training.dataset import Dataset, load_dataset
from facespace.models.training.labels import Label
from facespace.models.training.negatives import sample_random_negatives

_SEARCH_RADIUS_PX = 8  # 0.7 of a face's side, as in the thesis's images
_POSITION_TOLERANCE = 0.35  # of a face's side: the thesis's 35 px, if a face spans half of its 200 px images
_SMALL_SAMPLE_SIZE = 10  # faces in the thesis's training set, excluding their mean
_SMALL_SAMPLE_TRIALS = 5
_LARGE_SAMPLE_SIZE = 4000  # faces, and as many negatives
_TRAIN_DIRECTORY_NAMES = ("mtfl", "web", "events", "fairface", "yaw")
_DEV_DIRECTORY_NAMES = ("web", "bioid", "wild")
_FEATURE_SPACES = ("raw pixels", "channels")

type ResultTable = Mapping[Design, Sequence[float]]
type LabelledImages = list[tuple[Pyramid, list[Label]]]


def run_experiment(data_directory: Path, output_directory: Path) -> None:
    locator = read_model(DEFAULT_MODEL_PATH).locator
    train_set = _load_split(data_directory / "train", _TRAIN_DIRECTORY_NAMES)
    dev_set = _load_split(data_directory / "dev", _DEV_DIRECTORY_NAMES)
    pixel_results, channel_results = (
        _evaluate_single_filters(feature_space, locator.bank, train_set, dev_set) for feature_space in _FEATURE_SPACES
    )
    hit_rates = {design: [*pixel_results[design], *channel_results[design]] for design in DESIGNS}
    click.echo(f"% of {dev_set.faces.has_landmarks.sum()} faces near the highest peak, by space and training images.")
    click.echo("Thesis: 60 for optimal MSE-SDF on raw pixels from 11 images, MACH alike, MACE poor.")
    training_sizes = (_SMALL_SAMPLE_SIZE + 1, 2 * _LARGE_SAMPLE_SIZE)
    columns = [f"{feature_space}, {size}" for feature_space in _FEATURE_SPACES for size in training_sizes]
    _print_table(columns, hit_rates)
    click.echo("\nThe default model with its bank redesigned, at equal peak counts on background images.")
    _print_table(
        ["peaks per image", "% of patches", "% of wild", "% of groups", "false positives"],
        _evaluate_banks(locator, train_set, dev_set, data_directory),
    )

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.grouped_bar(
        np.array(list(hit_rates.values())),
        tick_labels=DESIGNS,
        labels=[f"{column} images" for column in columns],
        colors=["#fdbe85", "#d94701", "#9ecae1", "#08519c"],
    )
    axes.plot(DESIGNS.index("optimal-mse-sdf") - 0.27, 60, "ko", label="thesis")
    axes.set(ylabel="% of faces near the highest peak", ylim=(0, 100))
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, output_directory / "designs.svg")


def _load_split(directory: Path, face_directory_names: Sequence[str]) -> Dataset:
    return load_dataset([directory / name for name in face_directory_names], [directory / "empty"], read_grey_image)


def _load_labelled_images(directory: Path) -> LabelledImages:
    return [
        (Pyramid.from_images([read_grey_image(path)]), labels)
        for path, labels in read_labels_by_image(directory).items()
    ]


def _sample_examples(dataset: Dataset, bank: FilterBank, rng: np.random.Generator) -> list[BankExamples]:
    negatives = mine_bank_negatives(bank, dataset, sample_random_negatives(dataset, 100_000, rng), rng)
    return [sample_bank_examples(dataset.faces, negatives, rng) for _ in range(DESIGN_BATCH_COUNT)]


def _print_table(columns: Sequence[str], table: ResultTable) -> None:
    click.echo(f"{'design':16}" + "".join(f"{column:>18}" for column in columns))
    for design, row in table.items():
        click.echo(f"{design:16}" + "".join(f"{round(value, 1):18}" for value in row))


def _extract_features(
    feature_space: str,
    bank: FilterBank,
    pyramid: Pyramid,
    poses: ComplexArray,
    image_indices: IndexArray,
    margin_px: int = 0,
) -> Float32Array:
    """Return a filter's inputs (n, rows, columns, channels) at `poses`, extended by `margin_px` on each edge."""
    side = bank.correlator.receptive_field + 2 * margin_px
    if feature_space == "raw pixels":
        patches = pyramid.extract_patches(poses, (side, side), bank.face_px, image_indices=image_indices)
        pixels = normalise_patches(patches)[..., None] / np.float32(QUANTISATION_SCALE)
        # Zero-mean images yield filters that are invariant to local brightness.
        return np.asarray(pixels - pixels.mean(axis=(1, 2), keepdims=True))
    side += 2 * LOCAL_MARGIN
    patches = pyramid.extract_patches(poses, (side, side), bank.face_px, image_indices=image_indices)
    apply_log_transform(patches)
    channels = bank.network.forward(normalise_local_contrast(patches))
    return np.asarray(channels / np.float32(QUANTISATION_SCALE), np.float32)


def _evaluate_single_filters(feature_space: str, bank: FilterBank, train_set: Dataset, dev_set: Dataset) -> ResultTable:
    """Return each design's hit rate for upright faces of known size, in percent.

    The first column is for a filter trained as in the thesis, and the second for one trained as in the product.
    """
    rng = np.random.default_rng(0)
    extract_features = partial(_extract_features, feature_space, bank)
    train_faces = train_set.faces.take(train_set.faces.has_landmarks).sample(_LARGE_SAMPLE_SIZE, rng)
    dev_faces = dev_set.faces.take(dev_set.faces.has_landmarks)
    negatives = sample_random_negatives(train_set, _LARGE_SAMPLE_SIZE, rng)
    faces = extract_features(train_faces.pyramid, train_faces.poses, train_faces.image_indices)
    clutter = extract_features(negatives.pyramid, negatives.poses, negatives.image_indices)
    shifts = rng.uniform(-1, 1, (len(dev_faces), 4)) * [_POSITION_TOLERANCE, _POSITION_TOLERANCE, 0, 0]
    shifted_poses = apply_pose_deltas(dev_faces.poses, shifts)
    search_regions = extract_features(dev_faces.pyramid, shifted_poses, dev_faces.image_indices, _SEARCH_RADIUS_PX)

    def compute_hit_rate(kernel: Float64Array) -> float:
        padding = search_regions.shape[1] - len(kernel)
        planes = compute_correlation_planes(search_regions, np.pad(kernel, ((0, padding), (0, padding), (0, 0))))
        peak_indices = planes[:, : padding + 1, : padding + 1].reshape(len(search_regions), -1).argmax(axis=1)
        y, x = (2 * np.array(divmod(peak_indices, padding + 1)) / padding - 1) * _SEARCH_RADIUS_PX
        errors = np.hypot(x / bank.face_px + shifts[:, 0], y / bank.face_px + shifts[:, 1])
        return 100 * float(np.mean(errors < _POSITION_TOLERANCE))

    noise = np.cov(clutter.reshape(len(clutter), -1).T)
    centred_faces = faces - clutter.mean(axis=0)
    small_samples = [
        np.concatenate([centred_faces.mean(axis=0)[None], rng.choice(centred_faces, _SMALL_SAMPLE_SIZE, replace=False)])
        for _ in range(_SMALL_SAMPLE_TRIALS)
    ]
    table = {}
    for design in DESIGNS:
        kernels = [design_filter(design, sample, np.ones(len(sample)), noise=noise) for sample in small_samples]
        table[design] = [
            float(np.mean([compute_hit_rate(kernel) for kernel in kernels])),
            compute_hit_rate(design_locating_filter(design, faces, clutter)[0]),
        ]
    return table


def _evaluate_banks(locator: Locator, train_set: Dataset, dev_set: Dataset, data_directory: Path) -> ResultTable:
    """Redesign the filter bank of `locator` with each design, and evaluate the complete locator."""
    rng = np.random.default_rng(0)
    train_examples = _sample_examples(train_set, locator.bank, rng)
    dev_examples = _sample_examples(dev_set, locator.bank, rng)
    wild_images = _load_labelled_images(data_directory / "dev/wild")
    group_images = _load_labelled_images(data_directory / "dev/groups")
    background_images = _load_labelled_images(data_directory / "dev/empty")
    table = {}
    for design in DESIGNS:
        bank = build_bank(locator.bank.network, *design_filters(design, locator.bank, train_examples), dev_set)
        redesigned_locator = dataclasses.replace(locator, bank=bank)
        table[design] = [
            float(np.mean([len(bank.find_peaks(pyramid, 24)[1]) for pyramid, _ in background_images])),
            _compute_patch_recall(bank, dev_examples),
            _compute_face_recall(redesigned_locator, wild_images, min_width_px=32),
            _compute_face_recall(redesigned_locator, group_images),
            sum(len(redesigned_locator.locate(pyramid, SearchParameters())) for pyramid, _ in background_images),
        ]
    return table


def _compute_face_recall(locator: Locator, images: LabelledImages, min_width_px: int = 0) -> float:
    """Return the percentage of labelled faces that `locator` detects, ignoring those narrower than `min_width_px`."""
    matches = []
    for pyramid, labels in images:
        faces = [vars(face.pose) for face in locator.locate(pyramid, SearchParameters())]
        matches += [match_box(label, faces, complex(*pyramid.get_size())) for label in labels]
    return 100 * compute_recall(drop_small_matches(matches, min_width_px)).value


def _compute_patch_recall(bank: FilterBank, examples: list[BankExamples]) -> float:
    """Return the percentage of face patches whose response exceeds that of 99% of their filter's hard negatives."""
    batches = [
        (bank.correlator.extract_features(batch.patches), batch.targets > 0, batch.weights > 0) for batch in examples
    ]
    responses, is_face, has_weight = (
        np.concatenate(arrays)[:, : bank.angle_count] for arrays in zip(*batches, strict=True)
    )
    thresholds = np.nanquantile(np.where(has_weight & ~is_face, responses, np.nan), 0.99, axis=0)
    return 100 * float(np.mean((responses > thresholds)[is_face]))
