"""End-to-end tests of `facespace train` on a small dataset of two faces that are rotated, scaled and mirrored."""

import dataclasses
import itertools
import re
import shutil
from unittest import mock

import numpy as np
import pytest
import skimage.data
from click.testing import CliRunner
from PIL import Image

from facespace.app.cli import main
from facespace.app.imaging.decode import read_grey_image
from facespace.core.geometry.pose import LANDMARKS, compute_pose_deltas
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import SearchParameters
from facespace.core.sdf.names import DESIGNS
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.training import bank_filters
from facespace.models.training.dataset import load_dataset
from facespace.models.training.negatives import sample_random_negatives
from tests.helpers import ASTRONAUT_LANDMARKS, HOPPER_LANDMARKS, AnnotatedImage

pytest.importorskip("torch")
pytestmark = pytest.mark.slow

BACKGROUND_NAMES = ["brick", "coffee", "grass", "gravel", "page", "rocket", "text", "coins"]
# Values of --effort. The first runs every stage, but is too small to train a working locator.
MINIMAL_STEP_MULTIPLIER = 0.0002
SUFFICIENT_STEP_MULTIPLIER = 0.012


@pytest.fixture(scope="module")
def head_images(astronaut, hopper):
    crops = [
        AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head(),
        AnnotatedImage(hopper, HOPPER_LANDMARKS).crop_head(),
    ]
    return [crop.rescale(70 / crop.scale) for crop in crops]


@pytest.fixture(scope="module")
def dataset_root(tmp_path_factory, head_images):
    root = tmp_path_factory.mktemp("training")
    rng = np.random.default_rng(0)
    csv_rows = {"faces": ["file," + ",".join(f"{name}_x,{name}_y" for name in LANDMARKS)], "backgrounds": ["file"]}
    for name in csv_rows:
        (root / name).mkdir()
    for index in range(24):
        face = head_images[index % 2].rotate(rng.uniform(-180, 180)).rescale(rng.uniform(0.6, 1))
        face = face.mirror() if index % 4 > 1 else face
        face.image.save(root / f"faces/{index}.jpg", quality=90)
        coordinates = ",".join(f"{landmark.real:.2f},{landmark.imag:.2f}" for landmark in face.landmarks)
        csv_rows["faces"].append(f"{index}.jpg,{coordinates}")
        background = getattr(skimage.data, BACKGROUND_NAMES[index % 8])()
        left = index // 8 * 120
        Image.fromarray(background[40:168, left : left + 128]).save(root / f"backgrounds/{index}.png")
        csv_rows["backgrounds"].append(f"{index}.png")
    for name, rows in csv_rows.items():
        (root / name / "labels.csv").write_text("\n".join(rows))
    return root


def run_training(
    root, output_path, *extra_args, step_multiplier=MINIMAL_STEP_MULTIPLIER, faces="faces", backgrounds="backgrounds"
):
    args = ["--faces", root / faces, "--backgrounds", root / backgrounds]
    args += ["--output", output_path, "--effort", step_multiplier]
    return CliRunner().invoke(main, ["train", *map(str, args), *extra_args], catch_exceptions=False)


def assert_command_failed(result, expected_message):
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert expected_message in result.stderr.splitlines()[-1]


def assert_detects_faces(locator, head_images):
    for head_image, angle in zip(head_images, (25, -140), strict=True):
        ground_truth = head_image.rotate(angle)
        pyramid = Pyramid.from_images([np.asarray(ground_truth.image.convert("L"))])
        faces = locator.locate(pyramid, SearchParameters(min_face=40))
        pose = max(faces, key=lambda face: face.confidence).pose
        ground_truth.assert_pose(pose.centre, pose.scale, pose.angle)


@pytest.fixture(scope="module")
def training_run(dataset_root, tmp_path_factory):
    """The model path and the command result of one successful training run."""
    model_path = tmp_path_factory.mktemp("trained") / "model.npz"
    result = run_training(dataset_root, model_path, "--components", "12", step_multiplier=SUFFICIENT_STEP_MULTIPLIER)
    assert result.exit_code == 0, result.output
    return model_path, result


def test_trained_model_detects_training_faces(training_run, head_images):
    model_path, result = training_run
    model = read_model(model_path)
    assert model.id in result.stdout
    assert model.eigenfaces.component_count == 12
    assert [(source.role, source.photos) for source in model.sources] == [
        ("faces", 24),
        ("backgrounds", 24),
        ("encoding", 24),
    ]
    assert_detects_faces(model.locator, head_images)


@pytest.mark.parametrize("design", DESIGNS)
def test_every_filter_design_detects_training_faces(design, dataset_root, training_run, head_images):
    model_path, _ = training_run
    locator = read_model(model_path).locator
    rng = np.random.default_rng(0)
    dataset = load_dataset([dataset_root / "faces"], [dataset_root / "backgrounds"], read_grey_image)
    random_negatives = sample_random_negatives(dataset, 5000, rng)
    negatives = bank_filters.mine_bank_negatives(locator.bank, dataset, random_negatives, rng)
    batches = (bank_filters.sample_bank_examples(dataset.faces, negatives, rng) for _ in range(8))
    filters, offsets = bank_filters.design_filters(design, locator.bank, batches)
    bank = bank_filters.build_bank(locator.bank.network, filters, offsets, dataset)
    assert_detects_faces(dataclasses.replace(locator, bank=bank), head_images)


def test_filter_option_selects_bank_design(dataset_root, tmp_path):
    with mock.patch.object(bank_filters, "design_locating_filter", wraps=bank_filters.design_locating_filter) as spy:
        run_training(dataset_root, tmp_path / "model.npz", "--filter", "Optimal-MSE-SDF")
    assert {call.args[0] for call in spy.call_args_list} == {"optimal-mse-sdf"}


def test_unknown_filter_error_lists_valid_designs(dataset_root, tmp_path):
    result = run_training(dataset_root, tmp_path / "model.npz", "--filter", "gabor")
    assert result.exit_code == 2
    assert all(design in result.stderr for design in DESIGNS)


def test_training_reports_linearity_of_each_pose_filter(training_run):
    _, result = training_run
    matches = re.findall(r"stage 2, (\w+) +(\w+) +within .* gain (\S+) .*linear", result.stderr, re.IGNORECASE)
    expected = list(itertools.product(("coarse", "fine", "detail"), ("x", "y", "scale", "angle")))
    assert [(stage, parameter) for stage, parameter, _ in matches] == expected
    assert all(0.2 < float(gain) < 1.5 for *_, gain in matches)


@pytest.mark.parametrize("option", ["--components", "--clusters"])
def test_count_above_model_limit_is_rejected_before_training(option, dataset_root, tmp_path):
    result = run_training(dataset_root, tmp_path / "model.npz", option, "100000")
    assert result.exit_code == 2
    assert f"{option}: 100000 is more than" in result.stderr


def test_model_is_not_written_if_locator_detects_no_faces(dataset_root, tmp_path):
    assert_command_failed(run_training(dataset_root, tmp_path / "model.npz"), "--effort")
    assert not (tmp_path / "model.npz").exists()


def test_interrupted_run_resumes_and_writes_identical_model(dataset_root, training_run, tmp_path, monkeypatch):
    from facespace.models.training import loop, trainer
    from facespace.models.training.estimators import FINE

    expected_model_path, _ = training_run
    output_path = tmp_path / "model.npz"
    args = ("--overwrite", "--components", "12")
    output_path.write_bytes(b"existing model")
    assert_command_failed(run_training(dataset_root, output_path), "--overwrite")

    def iter_steps_or_interrupt(*arguments):
        """Interrupt the fine estimator within its second mining iteration."""
        step_indices, *_, description = arguments
        for step in loop.iter_checkpointed_steps(*arguments):
            if description.startswith(FINE.name) and step == len(step_indices) + 1:
                monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_S", 0)
            if description.startswith(FINE.name) and step == len(step_indices) + 3:
                monkeypatch.undo()
                raise KeyboardInterrupt
            yield step

    with mock.patch.object(trainer, "iter_checkpointed_steps", iter_steps_or_interrupt):
        result = run_training(dataset_root, output_path, *args, step_multiplier=SUFFICIENT_STEP_MULTIPLIER)
    assert result.exit_code == 130
    assert output_path.read_bytes() == b"existing model"
    result = run_training(dataset_root, output_path, *args, step_multiplier=SUFFICIENT_STEP_MULTIPLIER)
    assert re.findall(r"(\w+): loaded from checkpoint", result.stderr) == ["bank", "coarse"]
    assert re.findall(r"resuming after (\d+) steps", result.stderr)[1:] == ["2"]
    assert output_path.read_bytes() == expected_model_path.read_bytes()
    assert list(tmp_path.iterdir()) == [output_path]


def test_random_negatives_exclude_only_labelled_faces(dataset_root):
    dataset = load_dataset([], [dataset_root / "faces", dataset_root / "backgrounds"], read_grey_image)
    assert len(dataset.faces) == 24
    assert len(dataset.annotated_indices) == 48
    negatives = sample_random_negatives(dataset, 20_000, np.random.default_rng(0))
    face_image_negatives = negatives.take(negatives.image_indices < 24)
    deltas = compute_pose_deltas(dataset.faces.poses[face_image_negatives.image_indices], face_image_negatives.poses)
    assert len(set(face_image_negatives.image_indices)) == 24
    assert not (abs(deltas) < [0.3, 0.3, 0.5, 1]).all(axis=1).any()


def test_training_runs_with_only_scenes_option(dataset_root, tmp_path):
    args = ["--scenes", dataset_root / "faces", "--output", tmp_path / "model.npz", "--effort", MINIMAL_STEP_MULTIPLIER]
    assert "stage 2, detail" in CliRunner().invoke(main, ["train", *map(str, args)]).stderr


def test_training_reports_validation_metrics_after_each_stage(training_run):
    _, result = training_run
    matches = re.findall(r"validation, (\w+): detected (\d) of 1 faces; (\d+) false positives in 3", result.stderr)
    assert [stage for stage, *_ in matches] == ["bank", "coarse", "fine", "locator"]
    assert matches[-1][1] == "1"
    assert int(matches[0][2]) > int(matches[-1][2])


@pytest.mark.parametrize("part", ["bank", "prefilter", "wide", "calibration"])
def test_part_is_fine_tuned_from_initial_model_and_others_are_retained(part, dataset_root, head_images, tmp_path):
    """`MINIMAL_STEP_MULTIPLIER` cannot train a working stage from random weights."""
    result = run_training(dataset_root, tmp_path / "model.npz", "--init", "shipped", "--part", part)
    assert result.exit_code == 0, result.output
    model = read_model(tmp_path / "model.npz")
    initial_model = read_model(DEFAULT_MODEL_PATH)
    for name in ("bank", "prefilter", "coarse", "wide", "fine", "detail"):
        stage, initial_stage = (getattr(locator, name) for locator in (model.locator, initial_model.locator))
        is_retained = np.array_equal(stage.network.layers[0].weights, initial_stage.network.layers[0].weights)
        assert is_retained == (stage.threshold == initial_stage.threshold) == (name != part)
    assert np.array_equal(model.eigenfaces.basis, initial_model.eigenfaces.basis)
    assert set(initial_model.sources) < set(model.sources)
    assert_detects_faces(model.locator, head_images)


def test_part_option_requires_initial_model(dataset_root, tmp_path):
    result = run_training(dataset_root, tmp_path / "model.npz", "--part", "fine")
    assert result.exit_code == 2
    assert "--part requires --init" in result.stderr


def test_diagrams_are_added_as_annotated_images_without_faces(dataset_root):
    dataset = load_dataset([dataset_root / "faces"], [dataset_root / "backgrounds"], read_grey_image, add_diagrams=True)
    assert dataset.annotated_indices.tolist() == list(range(24, 50))
    assert dataset.faces.image_indices.max() == 23
    assert np.ptp(dataset.faces.pyramid.get_octave(0, 49)) > 50


def truncate_to_five_rows(path):
    path.write_text("\n".join(path.read_text().splitlines()[:6]))


@pytest.mark.parametrize(
    ("relative_path", "corrupt_file", "expected_message"),
    [
        ("faces/labels.csv", lambda path: path.unlink(), "has no labels.csv"),
        ("faces/labels.csv", truncate_to_five_rows, "5 images for faces"),
        ("backgrounds/labels.csv", truncate_to_five_rows, "5 images for backgrounds"),
        ("faces/3.jpg", lambda path: path.unlink(), "line 5: image file '3.jpg' does not exist"),
        ("faces/3.jpg", lambda path: path.write_bytes(path.read_bytes()[:900]), "3.jpg: the image file is truncated"),
        ("backgrounds/7.png", lambda path: path.write_text("hello"), "7.png: this is not a JPEG"),
    ],
)
def test_invalid_dataset_prints_error_and_writes_no_model(
    dataset_root, tmp_path, relative_path, corrupt_file, expected_message
):
    root = shutil.copytree(dataset_root, tmp_path / "copy")
    corrupt_file(root / relative_path)
    assert_command_failed(run_training(root, tmp_path / "model.npz"), expected_message)
    assert list(tmp_path.iterdir()) == [root]


def test_directories_with_swapped_roles_are_rejected(dataset_root, tmp_path):
    assert_command_failed(run_training(dataset_root, tmp_path / "model.npz", backgrounds="faces"), "contains faces")
    assert_command_failed(run_training(dataset_root, tmp_path / "model.npz", faces="backgrounds"), "no row has")


def test_unwritable_output_is_rejected_before_training(dataset_root, tmp_path):
    assert_command_failed(run_training(dataset_root, tmp_path / "missing/model.npz"), "is not a writable directory")
