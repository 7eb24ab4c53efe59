"""Training of the matcher, on synthetic identities and with small networks."""

import dataclasses

import numpy as np
import pytest
import scipy
from click.testing import CliRunner
from PIL import Image

pytest.importorskip("torch", reason="needs the `train` extra")

from facespace.app.cli import main
from facespace.core.match.matcher import compute_similarities, quantise_templates
from facespace.models.model_file import read_model, serialise_model
from facespace.models.training import checkpoints
from facespace.models.training.embedding import recipe
from facespace.models.training.embedding.augment import MARGIN_PX, STORED_PX
from facespace.models.training.embedding.people import People
from facespace.models.training.embedding.resnet import Architecture
from facespace.models.training.embedding.trainer import Trainer
from tests.helpers import ASTRONAUT_LANDMARKS, HOPPER_LANDMARKS, AnnotatedImage
from tests.support.matchers import make_network_matcher

pytestmark = pytest.mark.slow


def make_patches(person_count, images_per_person, seed):
    """Return stored patches and identities. An identity is a smooth symmetric pattern, and each image adds noise."""
    rng = np.random.default_rng(seed)
    patterns = scipy.ndimage.gaussian_filter(rng.normal(size=(person_count, STORED_PX, STORED_PX)), 4, axes=(1, 2))
    patches = np.repeat(128 + 300 * (patterns + patterns[..., ::-1]), images_per_person, axis=0)
    patches += rng.normal(0, 8, patches.shape)
    return patches.clip(0, 255).astype(np.uint8), np.arange(person_count).repeat(images_per_person)


def compute_templates(matcher, stored_patches):
    patches = stored_patches[:, MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX].astype(np.float32)
    descriptions = matcher.embedder.describe_patches(patches)
    return quantise_templates(descriptions.embeddings, matcher.thresholds.compute_nuisance_levels(descriptions))


@pytest.fixture
def people_directory(tmp_path, astronaut, hopper):
    """Twelve synthetic identities with three images each. An identity is one of two faces times a random texture."""
    directory = tmp_path / "team"
    directory.mkdir()
    rng = np.random.default_rng(0)
    head_images = [
        AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head().image,
        AnnotatedImage(hopper, HOPPER_LANDMARKS).crop_head().image,
    ]
    rows = ["file,person"]
    for person in range(12):
        texture = np.asarray(Image.fromarray(rng.uniform(0.75, 1, (32, 32))).resize((128, 128)))
        pixels = np.asarray(head_images[person % 2].convert("L").resize((128, 128))) * texture
        for index in range(3):
            Image.fromarray(pixels.astype(np.uint8)).rotate(5 * index).save(directory / f"{person}-{index}.png")
            rows.append(f"{person}-{index}.png,{person:02}")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory


def run_training(*arguments):
    return CliRunner().invoke(main, ["train", *map(str, arguments)])


@pytest.mark.parametrize("has_gpu", [False, True], ids=["labels only", "distilled"])
def test_matcher_from_scratch_accepts_unseen_people_and_keeps_false_match_rate(tmp_path, monkeypatch, has_gpu):
    monkeypatch.setattr(recipe, "_has_gpu", lambda: has_gpu)
    monkeypatch.setattr(recipe, "TEACHER", Architecture(16, ((16, 0), (32, 0), (32, 1)), 48))
    monkeypatch.setattr(recipe, "STUDENT", Architecture(16, ((16, 0), (32, 0), (32, 0)), 48))
    for name in ("_TEACHER_SCHEDULE", "_STUDENT_SCHEDULE", "_CPU_SCHEDULE"):
        monkeypatch.setattr(recipe, name, dataclasses.replace(getattr(recipe, name), epoch_count=80, batch_size=64))
    patches, identities = make_patches(600, 2, seed=0)
    people = People(patches, identities, is_held_out=identities >= 300)

    matcher = recipe.train_matcher(people, checkpoints.Checkpoints(tmp_path, "run"), step_multiplier=0.2, seed=0)

    templates = compute_templates(matcher, make_patches(100, 2, seed=1)[0])
    thresholds = [[matcher.compute_threshold(0.01, np.array([a, b])) for b in templates[1::2]] for a in templates[::2]]
    is_match = compute_similarities(templates[::2], templates[1::2]) >= thresholds
    assert is_match.diagonal().mean() > 0.9
    assert is_match[~np.eye(100, dtype=bool)].mean() <= 0.01


def test_interrupted_fine_tuning_resumes_within_stage_and_writes_identical_model(
    model, people_directory, tmp_path, monkeypatch
):
    base_path = tmp_path / "base.npz"
    base_path.write_bytes(serialise_model(model.locator, model.eigenfaces, (), matcher=make_network_matcher()))
    arguments = ("--people", people_directory, "--init", base_path, "--output")
    assert run_training(*arguments, tmp_path / "uninterrupted.npz").exit_code == 0

    run_step = Trainer.run_step
    step_indices = []

    def run_step_or_interrupt(trainer, step_index):
        step_indices.append(step_index)
        if len(step_indices) == 4:
            raise KeyboardInterrupt
        return run_step(trainer, step_index)

    monkeypatch.setattr(Trainer, "run_step", run_step_or_interrupt)
    monkeypatch.setattr("facespace.models.training.loop._CHECKPOINT_INTERVAL_S", 0)
    assert run_training(*arguments, tmp_path / "resumed.npz").exit_code != 0
    assert run_training(*arguments, tmp_path / "resumed.npz").exit_code == 0

    assert step_indices == [0, 1, 2, 3, 3, 4, 5]
    assert (tmp_path / "resumed.npz").read_bytes() == (tmp_path / "uninterrupted.npz").read_bytes()
    trained_model = read_model(tmp_path / "resumed.npz")
    assert [dataclasses.astuple(source) for source in trained_model.sources] == [("team", "people", 36)]
    np.testing.assert_array_equal(trained_model.eigenfaces.basis, model.eigenfaces.basis)
    patches, _ = make_patches(5, 1, seed=0)
    templates = [compute_templates(item.matcher, patches) for item in (trained_model, read_model(base_path))]
    assert compute_similarities(*templates).diagonal().min() > 0.9


def test_few_people_need_a_named_model_to_start_from(people_directory, tmp_path):
    rows = [f"{person}-{index}.png,{person},32,26,96,100" for person in range(12) for index in range(3)]
    (people_directory / "labels.csv").write_text("\n".join(["file,person,box_x1,box_y1,box_x2,box_y2", *rows]))
    result = run_training("--scenes", people_directory, "--people", people_directory, "--output", tmp_path / "m.npz")
    assert result.exit_code == 1
    assert "12 people have two images or more" in result.output
    assert "--init" in result.output


def test_directory_without_person_labels_is_rejected(people_directory, tmp_path):
    (people_directory / "labels.csv").write_text("file\n0-0.png")
    result = run_training("--people", people_directory, "--init", "shipped", "--output", tmp_path / "m.npz")
    assert result.exit_code == 1
    assert "`person` column" in result.output


def test_checkpoint_key_changes_with_recipe_source(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SOURCE_DIRECTORIES", [tmp_path])
    run_ids = []
    for step_count in (100, 100, 200):
        (tmp_path / "recipe.py").write_text(f"STEP_COUNT = {step_count}")
        run_ids.append(checkpoints.compute_run_id([np.zeros(3)], "option"))
    assert run_ids[0] == run_ids[1] != run_ids[2]
