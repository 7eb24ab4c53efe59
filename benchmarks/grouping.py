"""Measures the pairwise precision and recall of grouping, and the time and memory of a large grouping job.

    python -m benchmarks.grouping [--lfw IMAGES] [--crops CACHE] [--faces 100000] [--model FILE] [--matcher NAME]

IMAGES is LFW's directory of people. Those with ten images or more are grouped, each image by its central face. CACHE is
an .npz file of their crops, which is written if it does not exist. `--faces` runs the job on an SQLite gallery of
synthetic templates: a third are of people who appear once, and the others of people with up to thousands of faces.
"""

import resource
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.protocols import crop_central_face
from benchmarks.tables import print_row, start_table
from facespace.app.jobs.grouping import group_collection
from facespace.app.library.matchers import load_sface_weights
from facespace.app.limits import BUILTIN_MATCHER
from facespace.app.storage import jobs, schema, versions
from facespace.app.storage.database import Database
from facespace.app.storage.scope import Scope
from facespace.core.match.face_crops import FaceCrops
from facespace.core.match.grouping import NO_GROUP, group_faces
from facespace.core.match.matcher import normalise_rows, quantise_templates
from facespace.models.model_file import DEFAULT_MODEL_PATH
from facespace.models.version import Version

MIN_IMAGES_PER_PERSON = 10
SYNTHETIC_SIMILARITY = 0.7  # of two faces of one person
SYNTHETIC_NUISANCE_LEVEL = 0.3
INSERT_BATCH_SIZE = 5000


def count_pairs(*label_arrays):
    """Count the pairs of indices at which all `label_arrays` are equal."""
    sizes = np.unique(np.column_stack(label_arrays), axis=0, return_counts=True)[1]
    return int((sizes * (sizes - 1) // 2).sum())


def compute_precision_and_recall(labels, people):
    person_indices = np.unique(people, return_inverse=True)[1]
    is_grouped = labels != NO_GROUP
    true_pair_count = count_pairs(labels[is_grouped], person_indices[is_grouped])
    precision = true_pair_count / max(count_pairs(labels[is_grouped]), 1)
    return f"{precision:.4f}", f"{true_pair_count / count_pairs(person_indices):.4f}"


def crop_lfw_faces(locator, image_directory):
    """Return the fields of `FaceCrops`, and `people`, as arrays."""
    people_paths = (sorted(directory.glob("*.jpg")) for directory in sorted(image_directory.iterdir()))
    paths = [path for paths in people_paths if len(paths) >= MIN_IMAGES_PER_PERSON for path in paths]
    crops_by_path = {path: crops for path in paths if (crops := crop_central_face(locator, path))}
    fields = ("crops", "landmarks", "yaws")
    arrays = {name: np.concatenate([getattr(crops, name) for crops in crops_by_path.values()]) for name in fields}
    return arrays | {"people": np.array([path.parent.name for path in crops_by_path])}


def report_accuracy(matcher, arrays):
    people = arrays["people"]
    templates = matcher.compute_templates(FaceCrops(arrays["crops"], arrays["landmarks"], arrays["yaws"]))
    labels = group_faces(matcher, templates, np.arange(len(people)), np.full(len(people), NO_GROUP))
    start_table("Grouping LFW", "Faces", "People", "Groups", "Pairwise precision", "Pairwise recall")
    print_row(
        len(people), len(set(people)), len(set(labels) - {NO_GROUP}), *compute_precision_and_recall(labels, people)
    )


def insert_synthetic_faces(database, matcher, face_count):
    """Insert unlabelled faces with ids from 1, three to an image, and return the person index of each."""
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(10, 10 + face_count // 20)  # Zipf's law
    people = rng.choice(len(weights), face_count, p=weights / weights.sum())
    people[::3] = len(weights) + np.arange(len(people[::3]))
    # Each image shows a person at most once, so the faces that repeat a person are given to new people.
    is_repeat = (np.arange(face_count) % 3 == 2) & (people == np.roll(people, 1))
    people[is_repeat] = people.max() + 1 + np.arange(is_repeat.sum())
    centres = normalise_rows(rng.standard_normal((people.max() + 1, matcher.dimensions), np.float32))
    for face_ids in np.array_split(np.arange(1, face_count + 1), 1 + face_count // INSERT_BATCH_SIZE):
        noise = normalise_rows(rng.standard_normal((len(face_ids), matcher.dimensions), np.float32))
        signal = centres[people[face_ids - 1]]
        embeddings = normalise_rows(SYNTHETIC_SIMILARITY**0.5 * signal + (1 - SYNTHETIC_SIMILARITY) ** 0.5 * noise)
        templates = quantise_templates(embeddings, np.full(len(face_ids), SYNTHETIC_NUISANCE_LEVEL))
        face_rows = [
            {"id": face_id, "image_digest": ((face_id - 1) // 3).to_bytes(32), "x": face_id % 3, "y": 0, "scale": 1}
            for face_id in face_ids.tolist()
        ]
        template_rows = [
            {"face_id": face_id, "space": matcher.space_name, "template": template.tobytes()}
            for face_id, template in zip(face_ids.tolist(), templates, strict=True)
        ]
        with database.begin_write() as connection:
            connection.execute(schema.faces.insert(), face_rows)
            connection.execute(schema.templates.insert(), template_rows)
    return people


def report_job(version, face_count):
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Database.from_sqlite_file(Path(directory, "db"))) as database,
    ):
        database.migrate()
        people = insert_synthetic_faces(database, version.model.matcher, face_count)
        with database.begin_write() as connection:
            versions.add_external_version(connection, version, "file")
            versions.activate_version(connection, version.id)
            run = jobs.claim_job(connection, jobs.submit_job(Scope.for_default(connection), "group", {}))
        start_time = time.process_time()
        group_collection(database, run)
        duration_s = time.process_time() - start_time
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        with database.begin_read() as connection:
            rows = connection.execute(schema.faces.select().order_by(schema.faces.c.id))
            labels = np.array([row.group_id or NO_GROUP for row in rows])
    start_table("Grouping job", "Faces", "CPU time, s", "Peak memory, MB", "Pairwise precision", "Pairwise recall")
    print_row(face_count, duration_s, peak_mb, *compute_precision_and_recall(labels, people))


@click.command(help=__doc__)
@click.option("--lfw", "image_directory", type=Path)
@click.option("--crops", "cache_path", type=Path)
@click.option("--faces", "face_count", type=int)
@click.option("--model", "model_path", type=Path, default=DEFAULT_MODEL_PATH)
@click.option("--matcher", "matcher_name", default=BUILTIN_MATCHER, help="The matcher for LFW.")
@threadpool_limits.wrap(limits=1)
def main(image_directory, cache_path, face_count, model_path, matcher_name):
    version = Version.parse(model_path.read_bytes())
    if face_count:  # This runs first, because peak memory is measured for the whole process.
        report_job(version, face_count)
    matcher = version.replace_matcher(load_sface_weights(matcher_name)).model.matcher
    if cache_path and cache_path.exists():
        report_accuracy(matcher, np.load(cache_path))
    elif image_directory:
        arrays = crop_lfw_faces(version.model.locator, image_directory)
        if cache_path:
            np.savez(cache_path, **arrays)
        report_accuracy(matcher, arrays)


if __name__ == "__main__":
    main()
