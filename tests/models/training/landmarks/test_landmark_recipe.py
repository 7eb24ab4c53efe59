"""Training of the landmark networks, on two faces with synthetic labels."""

import dataclasses

import numpy as np
import pytest
from click.testing import CliRunner

pytest.importorskip("torch", reason="needs the `train` extra")

from facespace.app.cli import main
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.landmarks.patches import CELL_PX, SPARSE_SPEC
from facespace.core.limits import DENSE_POINT_COLUMNS
from facespace.models.model_file import read_model
from facespace.models.training.embedding.resnet import Architecture
from facespace.models.training.labels import read_labels
from facespace.models.training.landmarks import hands, recipe, samples
from facespace.models.training.landmarks.trainer import Trainer
from tests.helpers import ASTRONAUT_LANDMARKS, AnnotatedImage
from tests.support.landmarks import make_shape

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _shrink_recipe(monkeypatch):
    monkeypatch.setattr(hands, "_SPRITE_COUNT", 8)
    monkeypatch.setattr(recipe, "_BATCH_SIZE", 8)
    monkeypatch.setattr(recipe, "_RANGE_SAMPLE_SIZE", 32)
    for name in ("SPARSE", "DENSE"):
        config = getattr(recipe, name)
        architecture = Architecture(16, ((16, 0), (32, 1)))
        monkeypatch.setattr(recipe, name, dataclasses.replace(config, architecture=architecture, step_count=150))
    yield
    hands._render_sprites.cache_clear()


@pytest.fixture
def head(astronaut):
    return AnnotatedImage(astronaut.convert("L"), ASTRONAUT_LANDMARKS).crop_head()


@pytest.fixture
def points(head):
    return head.centre + head.scale * np.exp(-1j * np.radians(head.angle)) * make_shape()


@pytest.fixture
def directory(tmp_path, head, points):
    head.image.save(tmp_path / "a.png")
    cells = ",".join(f"{value:.2f}" for value in points.view(float))
    rows = [f"file,covered,{','.join(DENSE_POINT_COLUMNS)}", *[f"a.png,,{cells}"] * 20, f"a.png,other,{cells}"]
    (tmp_path / "labels.csv").write_text("\n".join([*rows, "a.png,mouth"]))
    return tmp_path


def run_training(directory, output, *arguments):
    arguments = ("train", "--init", "shipped", "--landmarks", directory, "--output", output, *arguments)
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_trained_networks_locate_the_labelled_points_in_the_engine(directory, model, head, points):
    result = run_training(directory, directory / "model.npz")
    assert result.exit_code == 0, result.output
    trained_model = read_model(directory / "model.npz")
    assert model.id in trained_model.predecessor_ids
    assert [source.name for source in trained_model.sources if source.role == "landmarks"] == [directory.name]
    landmarker = trained_model.locator.landmarker
    pyramid = Pyramid.from_images([np.asarray(head.image)])
    # The pose is 0.07 face squares off, so a network that ignored its input would have that error.
    poses = np.array([[head.centre + head.scale * (0.05 - 0.05j), head.scale * np.exp(-1j * np.radians(head.angle))]])
    sparse_points, _ = landmarker.sparse.predict(pyramid, poses)
    assert abs(sparse_points - points[SPARSE_SPEC.points]).mean() < 0.04 * head.scale
    assert abs(landmarker.locate_dense_landmarks(pyramid, poses) - points).mean() < 0.04 * head.scale


def test_interrupted_training_resumes_and_writes_an_identical_model(directory, monkeypatch):
    arguments = ("--effort", 0.02)  # 3 steps for each network
    assert run_training(directory, directory / "expected.npz", *arguments).exit_code == 0
    run_step = Trainer.run_step
    progresses = []

    def run_step_or_interrupt(trainer, batch, progress):
        progresses.append(progress)
        if len(progresses) == 5:
            raise KeyboardInterrupt
        return run_step(trainer, batch, progress)

    monkeypatch.setattr(Trainer, "run_step", run_step_or_interrupt)
    monkeypatch.setattr("facespace.models.training.loop._CHECKPOINT_INTERVAL_S", 0)
    assert run_training(directory, directory / "resumed.npz", *arguments).exit_code != 0
    assert run_training(directory, directory / "resumed.npz", *arguments).exit_code == 0
    assert progresses == [0.25, 0.5, 0.75, 0.25, 0.5, 0.5, 0.75]
    assert (directory / "resumed.npz").read_bytes() == (directory / "expected.npz").read_bytes()


def test_too_few_faces_with_points_are_rejected(directory):
    labels_path = directory / "labels.csv"
    labels_path.write_text("\n".join(labels_path.read_text().split("\n")[:4]))
    assert "3 faces in --landmarks" in run_training(directory, directory / "model.npz").output


def test_dense_labels_imply_the_named_landmarks(directory, points):
    *_, label, _ = read_labels(directory)
    assert label.landmarks == pytest.approx([*points[[96, 97, 54]], points[[76, 82]].mean()], abs=0.01)
    assert label.mouth_corners == pytest.approx(points[[76, 82]], abs=0.01)
    assert (label.occluded_region, label.has_other_occlusion) == ("", True)


def test_batch_points_follow_the_distorted_pixels(monkeypatch):
    monkeypatch.setattr(samples, "_OCCLUDED_FRACTION", 0)
    monkeypatch.setattr(samples, "_HAND_FRACTION", 0)
    points = 70 + 60j + 60 * np.exp(0.4j) * make_shape()
    rows, columns = np.indices((130, 150)) + 0.5
    image = np.uint8(120 * np.exp(-(abs(columns + 1j * rows - points[76]) ** 2) / 8))
    poses = np.array([[70 + 60j, 60 * np.exp(0.4j)]])
    face = samples.Samples(
        Pyramid.from_images([image]), poses, points[None], np.ones(1, bool), np.zeros((1, 2)), np.ones(1)
    )
    batch = samples.draw_batch(face, SPARSE_SPEC, 8, 1, np.random.default_rng(0))
    axis = (np.arange(48) - 23.5) / CELL_PX
    for index, patch in enumerate(batch.inputs[:, 0]):
        column = SPARSE_SPEC.points.tolist().index(76 if index % 2 else 82)  # every other patch is flipped
        centroid = np.average(axis + 1j * axis[:, None], weights=(patch - 1).clip(0))
        assert centroid == pytest.approx(batch.points[index, :, column] @ [1, 1j], abs=0.05)
