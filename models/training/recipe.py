"""The training pipeline of a complete model."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits

from facespace.core.errors import InvalidTrainingDataError
from facespace.core.locate.locator import Locator
from facespace.core.match.network_matcher import NetworkMatcher
from facespace.core.sdf.names import DEFAULT_DESIGN, Design
from facespace.models.model import Model, Role, Source
from facespace.models.model_file import serialise_model
from facespace.models.training.checkpoints import Checkpoints, compute_run_id, iter_dataset_arrays
from facespace.models.training.dataset import ImageReader, load_dataset
from facespace.models.training.eigenspaces import fit_encoding
from facespace.models.training.embedding.people import People, count_people, load_people, read_people_labels
from facespace.models.training.embedding.recipe import MIN_PEOPLE_FROM_SCRATCH, fine_tune_matcher, train_matcher
from facespace.models.training.formats.reader import read_dataset_labels
from facespace.models.training.labels import read_labels
from facespace.models.training.landmarks.dataset import load_samples, read_landmark_labels
from facespace.models.training.landmarks.recipe import train_landmarker
from facespace.models.training.parts import PARTS, Part
from facespace.models.training.stages import LocatorTraining

_MIN_IMAGE_COUNT = 20
_MIN_PEOPLE_TO_FINE_TUNE = 10


@dataclass(frozen=True)
class TrainingDirectories:
    """The dataset directories for each `Role`. The field names match the options of `facespace train`."""

    faces: Sequence[Path]
    scenes: Sequence[Path]  # fully annotated: every face is labelled
    backgrounds: Sequence[Path]
    encoding: Sequence[Path]
    people: Sequence[Path]  # if empty, the model has the initial model's matcher, or none
    landmarks: Sequence[Path] = ()  # likewise for the landmark networks


@dataclass(frozen=True)
class TrainingOptions:
    component_count: int
    cluster_count: int
    step_multiplier: float
    seed: int
    design: Design = DEFAULT_DESIGN
    # Supplies the parts that are not trained, and the initial weights of the locator and the matcher.
    initial_model: Model | None = None
    parts: Collection[Part] = PARTS  # to train on `faces` and `scenes`; all of them unless there is an `initial_model`


def train_model(
    directories: TrainingDirectories, read_image: ImageReader, checkpoint_directory: Path, options: TrainingOptions
) -> bytes:
    """Train a model on `directories`, and return the content of its model file.

    On a CPU, the output is deterministic for the same images, options and CPU type. Progress is saved in
    `checkpoint_directory`, from which a later run with the same inputs resumes.
    """
    initial_model = options.initial_model
    parts = set(options.parts) if directories.faces or directories.scenes else set()
    trains_locator = bool(parts - {"encoding"})
    encoding_model = None if "encoding" in parts else initial_model
    retained_roles = {"faces", "scenes", "backgrounds", *(("encoding", "gallery") if encoding_model else ())}
    sources = [source for source in initial_model.sources if source.role in retained_roles] if initial_model else []
    if parts:
        sources += [
            source
            for source in _validate_locator_directories(directories, read_image)
            if source not in sources and (not encoding_model if source.role == "encoding" else trains_locator)
        ]
    if directories.people:
        sources += _validate_people_directories(directories.people, initial_model)
    elif initial_model:
        sources += _get_matcher_sources(initial_model)
    landmark_labels = read_landmark_labels(directories.landmarks) if directories.landmarks else []
    if landmark_labels:
        sources += [_describe_source(directory, "landmarks") for directory in directories.landmarks]
    elif initial_model:
        sources += [source for source in initial_model.sources if source.role == "landmarks"]
    if initial_model and not trains_locator:
        locator = initial_model.locator
    else:
        locator = _train_locator(directories, read_image, checkpoint_directory, options)
    if encoding_model:
        eigenfaces = encoding_model.eigenfaces
        clusters = encoding_model.clusters
    else:
        with threadpool_limits(1, "blas"):
            faces = load_dataset(directories.encoding, [], read_image).faces
            eigenfaces, clusters = fit_encoding(locator, faces, options.component_count, options.cluster_count)
    landmarker = initial_model.locator.landmarker if initial_model else None
    if landmark_labels:
        samples = load_samples(dataclasses.replace(locator, landmarker=None), landmark_labels, read_image)
        run_id = compute_run_id(
            (samples.poses, samples.points, samples.occlusions), options.step_multiplier, options.seed
        )
        checkpoints = Checkpoints(checkpoint_directory, run_id)
        landmarker = train_landmarker(samples, checkpoints, step_multiplier=options.step_multiplier, seed=options.seed)
    locator = dataclasses.replace(locator, landmarker=landmarker)
    matcher = initial_model.matcher if initial_model else None
    if directories.people:
        people = load_people(locator, read_people_labels(directories.people), read_image)
        with threadpool_limits(1, "blas"):
            matcher = _train_or_fine_tune_matcher(people, checkpoint_directory, options)
    predecessor_ids = (encoding_model.id, *encoding_model.predecessor_ids) if encoding_model else ()
    return serialise_model(
        locator, eigenfaces, sources, matcher=matcher, clusters=clusters, predecessor_ids=predecessor_ids
    )


def _train_locator(
    directories: TrainingDirectories, read_image: ImageReader, checkpoint_directory: Path, options: TrainingOptions
) -> Locator:
    annotated_directories = [*directories.scenes, *directories.backgrounds]
    dataset = load_dataset(directories.faces, annotated_directories, read_image, add_diagrams=True)
    initial_model = options.initial_model
    run_options = (options.step_multiplier, options.seed, options.design, sorted(options.parts))
    run_id = compute_run_id(iter_dataset_arrays(dataset), *run_options, initial_model and initial_model.id)
    training = LocatorTraining(
        *dataset.split_validation(),
        checkpoints=Checkpoints(checkpoint_directory, run_id),
        step_multiplier=options.step_multiplier,
        seed=options.seed,
        design=options.design,
        initial=initial_model.locator if initial_model else None,
        parts=options.parts,
    )
    with threadpool_limits(1, "blas"):  # makes the summation order independent of the CPU count
        return training.train_locator()


def _train_or_fine_tune_matcher(people: People, checkpoint_directory: Path, options: TrainingOptions) -> NetworkMatcher:
    step_multiplier = options.step_multiplier
    base = _get_network_matcher(options.initial_model)
    arrays = (people.patches, people.identities, people.is_held_out)
    run_id = compute_run_id(arrays, step_multiplier, options.seed, base and base.space_name)
    checkpoints = Checkpoints(checkpoint_directory, run_id)
    if base:
        return fine_tune_matcher(base, people, checkpoints, step_multiplier=step_multiplier, seed=options.seed)
    return train_matcher(people, checkpoints, step_multiplier=step_multiplier, seed=options.seed)


def _get_matcher_sources(model: Model) -> list[Source]:
    return [source for source in model.sources if source.role == "people"]


def _get_network_matcher(model: Model | None) -> NetworkMatcher | None:
    return model.matcher if model and isinstance(model.matcher, NetworkMatcher) else None


def _validate_locator_directories(directories: TrainingDirectories, read_image: ImageReader) -> list[Source]:
    """Validate all labels, so that errors are reported before training starts, and return the sources."""
    sources = []
    directories_by_role: dict[Role, Sequence[Path]] = {
        "faces": directories.faces,
        "scenes": directories.scenes,
        "backgrounds": directories.backgrounds,
        "encoding": directories.encoding,
    }
    for role, role_directories in directories_by_role.items():
        for directory in role_directories:
            labels = read_dataset_labels(directory, read_image)
            has_faces = any(label.landmarks or label.box or label.occluded_region for label in labels)
            if role == "backgrounds" and has_faces:
                raise InvalidTrainingDataError(
                    f"{directory} is passed as --backgrounds, but it contains faces; use --scenes"
                )
            if role != "backgrounds" and not has_faces:
                raise InvalidTrainingDataError(
                    f"{directory} is used as --{role}, but no row has right_eye_x, ... or box_x1, ..."
                )
            sources.append(Source(directory.resolve().name, role, len({label.image_path for label in labels})))
    for roles in (("faces", "scenes"), ("backgrounds", "scenes"), ("encoding",)):
        image_count = sum(source.photos for source in sources if source.role in roles)
        if image_count < _MIN_IMAGE_COUNT:
            raise InvalidTrainingDataError(
                f"found {image_count} images for {' or '.join(roles)}; training needs at least {_MIN_IMAGE_COUNT}"
            )
    return sources


def _validate_people_directories(directories: Sequence[Path], initial_model: Model | None) -> list[Source]:
    """Check that `directories` name enough people, and return the sources of the matcher."""
    person_count = count_people(read_people_labels(directories))
    if person_count < _MIN_PEOPLE_TO_FINE_TUNE:
        raise InvalidTrainingDataError(
            f"{person_count} people have two images or more; a matcher needs at least {_MIN_PEOPLE_TO_FINE_TUNE}, "
            "named in the `person` column"
        )
    sources = []
    if initial_model and _get_network_matcher(initial_model):
        sources = _get_matcher_sources(initial_model)
    elif person_count < MIN_PEOPLE_FROM_SCRATCH:
        raise InvalidTrainingDataError(
            f"{person_count} people have two images or more, but training a matcher from scratch needs at least "
            f"{MIN_PEOPLE_FROM_SCRATCH}; add --init with a model in format 4 to adapt its matcher, or use "
            "--init without --people to retain any model's matcher"
        )
    return sources + [_describe_source(directory, "people") for directory in directories]


def _describe_source(directory: Path, role: Role) -> Source:
    return Source(directory.resolve().name, role, len({label.image_path for label in read_labels(directory)}))
