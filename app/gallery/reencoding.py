"""Computation of the gallery's templates in a new embedding space, before a model or matcher is activated."""

from collections.abc import Sequence

from facespace.app.gallery import activation, enrolment
from facespace.app.storage import matchers, templates, versions
from facespace.app.storage.database import Database, read_state_row
from facespace.app.storage.jobs import JobRun
from facespace.models.version import Version

BATCH_SIZE = 128  # Also the maximum number of faces that a request re-encodes without starting a job.


def reencode_faces(database: Database, version: Version, face_ids: Sequence[int]) -> dict[int, bytes]:
    """Compute, store and return the templates of `face_ids` under `version`. Erased faces are skipped."""
    assert version.model.matcher
    with database.begin_read() as connection:
        crops = templates.get_crops(connection, face_ids)
    templates_by_id = {face_id: enrolment.compute_crop_template(crop, version) for face_id, crop in crops.items()}
    with database.begin_write() as connection:
        if versions.find_version(connection, version.id):
            templates.insert_templates(connection, version.model.matcher.space_name, templates_by_id)
    return templates_by_id


def reencode_small_gallery(database: Database, version: Version) -> None:
    """Compute the missing templates for the built-in matcher of `version`, if there are at most `BATCH_SIZE`."""
    with database.begin_read() as connection:
        if read_state_row(connection).startup_matcher or not activation.needs_reencoding(connection, version.id):
            return
        face_ids = templates.list_faces_without_template(connection, version.locator_id, BATCH_SIZE + 1)
    if 0 < len(face_ids) <= BATCH_SIZE:
        reencode_faces(database, version, face_ids)


def reencode_and_activate(database: Database, run: JobRun, model: str | None) -> None:
    """Run a re-encode job, and then activate the startup matcher and, unless it is None, the model with id `model`.

    Faces that are enrolled during the job have larger ids, so they are re-encoded too. `model` is the job's stored
    option, so its name must not change.
    """
    with database.begin_read() as connection:
        sface = matchers.load_weights(connection, read_state_row(connection).startup_matcher)
        model_id = model or versions.get_active_version(connection).base
        version = versions.load_version(connection, model_id).replace_matcher(sface)
        embedding_space = sface.embedding_space_id if sface else version.locator_id
        total_count = templates.count_faces_without_template(connection, embedding_space)
    processed_count = 0
    last_face_id = 0
    while True:
        with database.begin_write() as connection:
            versions.get_record(connection, version.id)  # This raises if the version has been deleted.
            face_ids = templates.list_faces_without_template(connection, embedding_space, BATCH_SIZE, last_face_id)
            if not face_ids:
                run.finish_job(connection, model)
                activation.apply_activation(connection, model)
                return
            run.update_job(connection, progress=processed_count / max(total_count, processed_count + len(face_ids)))
        reencode_faces(database, version, face_ids)
        processed_count += len(face_ids)
        last_face_id = face_ids[-1]
