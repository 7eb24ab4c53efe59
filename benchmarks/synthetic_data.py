"""Synthetic images and galleries for the benchmarks that require large inputs."""

import functools
import io
import itertools

import numpy as np
import skimage.data
from PIL import Image

from facespace.app.gallery import enrolment
from facespace.app.imaging import render
from facespace.app.storage import jobs, schema
from facespace.app.storage.database import allocate_sequence_number
from facespace.core.match.face_crops import CROP_PX
from facespace.models.model_file import DEFAULT_MODEL_PATH
from facespace.models.version import Version
from testbed.synthetic_collections import FACES_PER_PERSON, make_random_templates

_BATCH_SIZE = 5000
_DISTINCT_CROP_COUNT = 4096  # The faces reuse these aligned crops cyclically.
_FACES_PER_IMPORT = 100_000


def generate_face_images():
    """Yield an infinite sequence of JPEG files of one face, each with a distinct digest."""
    head = Image.fromarray(skimage.data.astronaut()).crop((110, 0, 340, 230))
    for index in itertools.count():
        buffer = io.BytesIO()
        head.rotate(index % 200 / 10).save(buffer, "JPEG", quality=90, comment=str(index))
        yield buffer.getvalue()


def populate_gallery(database, count, rng):
    with database.begin_write() as connection:
        add_faces(connection, count, rng)


def add_faces(connection, count, rng):
    """Insert `count` faces, with the rows that completed imports create.

    To save disk space, the stored crops are blank and the `filler` column is empty.
    """
    version, aligned_crops = _sample_aligned_crops()
    blank_png = render.encode_image(Image.new("L", (CROP_PX, CROP_PX)), "png")
    pixel_columns = {"alignment_id": enrolment.get_alignment_id(version), "filler": b"", "crop": blank_png}
    for inserted_count in range(0, count, _BATCH_SIZE):
        if inserted_count % _FACES_PER_IMPORT == 0:
            job_id = jobs.insert_job(connection, "import", {"zip": "deleted.zip"}, state="done", progress=1)
        first_id = allocate_sequence_number(connection)
        face_ids = range(first_id, first_id + min(_BATCH_SIZE, count - inserted_count))
        connection.execute(schema.state.update().values(sequence_number=face_ids[-1]))
        person_ids = {face_id: face_id - (face_id - first_id) % FACES_PER_PERSON for face_id in face_ids}
        names = {person_id: f"person {rng.bytes(6).hex()}" for person_id in face_ids[::FACES_PER_PERSON]}
        templates = make_random_templates(rng, len(face_ids), version.model.matcher.template_length)
        rows_by_table = {
            schema.people: [{"id": person_id, "name": name} for person_id, name in names.items()],
            schema.faces: [
                {
                    "id": face_id,
                    "person_id": person_id,
                    "image_digest": face_id.to_bytes(32),
                    "x": 0,
                    "y": 0,
                    "scale": 96,
                }
                for face_id, person_id in person_ids.items()
            ],
            schema.pixels: [
                {"face_id": face_id, "aligned": aligned_crops[face_id % _DISTINCT_CROP_COUNT], **pixel_columns}
                for face_id in face_ids
            ],
            schema.templates: [
                {"face_id": face_id, "space": version.locator_id, "template": template.tobytes()}
                for face_id, template in zip(face_ids, templates, strict=True)
            ],
            schema.changes: [{"face_id": face_id, "number": face_id} for face_id in face_ids],
            schema.results: [
                {
                    "job_id": job_id,
                    "position": inserted_count % _FACES_PER_IMPORT + face_id - first_id,
                    "file": f"{names[person_id]}/{face_id}.jpg",
                    "person": names[person_id],
                    "outcome": "enrolled",
                    "face_id": face_id,
                }
                for face_id, person_id in person_ids.items()
            ],
        }
        for table, rows in rows_by_table.items():
            connection.execute(table.insert(), rows)


@functools.cache
def _sample_aligned_crops():
    """Return the default model version, and noisy aligned crops sampled from its eigenface distribution, as bytes."""
    version = Version.parse(DEFAULT_MODEL_PATH.read_bytes())
    rng = np.random.default_rng(0)
    eigenfaces = version.model.eigenfaces
    coefficients = rng.normal(size=(_DISTINCT_CROP_COUNT, eigenfaces.component_count)) * np.sqrt(eigenfaces.variances)
    samples = coefficients.astype(np.float32) @ eigenfaces.basis
    aligned_crops = eigenfaces.mean.ravel() + samples + rng.integers(-12, 13, samples.shape, np.int8)
    return version, [crop.tobytes() for crop in aligned_crops.clip(0, 255).astype(np.uint8)]
