"""Erasure of faces, of the import results that refer to them and, on request, of the models trained on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, true

from facespace.app.errors import RequestError
from facespace.app.storage import gallery, jobs, schema, templates, tombstones, versions
from facespace.app.storage.database import Record, secure_delete_rows
from facespace.app.storage.literals import ErasurePolicy
from facespace.app.storage.schema import faces, image_ids, pixels, results
from facespace.app.storage.scope import Scope
from facespace.core.errors import Option
from facespace.models.model_file import DEFAULT_MODEL_PATH
from facespace.models.version import Version


@dataclass(frozen=True)
class ErasureResult:
    """The outcome of an erasure. The field names are those of the JSON response."""

    person: str | None
    faces: int  # Number of faces erased.
    models: Sequence[str]  # Ids of the models that were trained on the erased faces.
    job: int | None = None  # Id of the retrain job, if the policy is "purge".


def erase_face(scope: Scope, face_id: int, policy: ErasurePolicy | None) -> ErasureResult:
    """Erase `face_id`, and its person if no other face remains. `policy` is required if a model was trained on it."""
    return _erase_listed_faces(scope, [gallery.get_face(scope, face_id)], policy)


def erase_image(scope: Scope, image_id: str, policy: ErasurePolicy | None) -> ErasureResult:
    """Erase the faces of `image_id`, and each person who has no other face.

    The image need not have a face: an import may have rejected it, or may not have reached it yet.
    """
    has_unfinished_import = tombstones.exclude_image_id(scope, image_id)
    face_rows = gallery.get_image_faces(scope, image_id)
    if not (face_rows or has_unfinished_import or scope.count_rows(results, results.c.file == image_id)):
        raise RequestError("unknown_face", "the gallery has no face with that `image_id`")
    erasure = _erase_listed_faces(scope, face_rows, policy)
    scope.secure_delete_rows(results, results.c.file == image_id)
    return erasure


def erase_person(scope: Scope, person: str, policy: ErasurePolicy | None) -> ErasureResult:
    """Erase `person` and their faces.

    They need not be enrolled: an import may have rejected all their images, or may not have reached them yet.
    """
    has_unfinished_import = tombstones.exclude_person(scope, person)
    person_id = gallery.find_person_id(scope, person)
    face_filter = faces.c.person_id.in_([person_id] if person_id else [])
    face_ids = scope.build_query(faces, faces.c.id).where(face_filter)
    person_image_ids = scope.build_query(image_ids, image_ids.c.image_id).where(image_ids.c.face_id.in_(face_ids))
    result_filter = results.c.face_id.in_(face_ids) | results.c.file.in_(person_image_ids)
    result_count = scope.secure_delete_rows(results, (results.c.person == person) | result_filter)
    if not (person_id or result_count or has_unfinished_import):
        raise gallery.make_unknown_person_error()
    erasure = _erase_faces(scope, person, face_filter, policy)
    gallery.delete_person_if_empty(scope, person_id)
    return erasure


def erase_collection(scope: Scope, policy: ErasurePolicy | None) -> ErasureResult:
    """Erase the collection with its faces, people, keys and jobs.

    The default collection is emptied instead, and retains the jobs that manage the service's models.
    """
    jobs.delete_gallery_jobs(scope)
    erasure = _erase_faces(scope, None, true(), policy)
    scope.delete_rows(schema.person_metadata)
    scope.secure_delete_rows(schema.people, true())
    scope.delete_rows(schema.collection_keys)
    if not scope.is_default:
        scope.delete_rows(schema.changes)
        secure_delete_rows(scope.connection, schema.collections, schema.collections.c.id == scope.collection_id)
    return erasure


def _erase_listed_faces(scope: Scope, face_rows: Sequence[Record], policy: ErasurePolicy | None) -> ErasureResult:
    """Erase `face_rows`, which are from one image, their import results, and each person who has no other face."""
    face_ids = [face.id for face in face_rows]
    names_by_id = {face.person_id: face.person for face in face_rows}
    only_person = face_rows[0].person if len(names_by_id) == 1 else None
    erasure = _erase_faces(scope, only_person, faces.c.id.in_(face_ids), policy)
    result_filter = results.c.face_id.in_(face_ids) | results.c.file.in_({face.image_id for face in face_rows} - {None})
    for person_id, person in names_by_id.items():
        if gallery.delete_person_if_empty(scope, person_id):
            tombstones.exclude_person(scope, person)
            result_filter |= results.c.person == person
    scope.secure_delete_rows(results, result_filter)
    return erasure


def _erase_faces(
    scope: Scope, person: str | None, face_filter: ColumnElement[bool], policy: ErasurePolicy | None
) -> ErasureResult:
    # Models are trained only on the default collection.
    model_ids, job_id = _apply_models_policy(scope, face_filter, policy) if scope.is_default else ((), None)
    tombstones.exclude_images(scope, face_filter)
    templates.record_face_changes(scope, face_filter)
    face_ids = scope.build_query(faces, faces.c.id).where(face_filter)
    scope.secure_delete_rows(image_ids, image_ids.c.face_id.in_(face_ids))
    for table in (pixels, schema.templates):
        scope.delete_rows(table, table.c.face_id.in_(face_ids))
    return ErasureResult(person, scope.delete_rows(faces, face_filter), model_ids, job_id)


def _apply_models_policy(
    scope: Scope, face_filter: ColumnElement[bool], policy: ErasurePolicy | None
) -> tuple[Sequence[str], int | None]:
    """Purge or flag the models trained on the faces that match `face_filter`. Return their ids, and a purge's job."""
    connection = scope.connection
    min_face_id = scope.build_query(faces, func.min(faces.c.id)).where(face_filter).scalar_subquery()
    trained_on_faces = schema.versions.c.last_face >= min_face_id
    model_ids = versions.list_version_ids(connection, trained_on_faces)
    if model_ids and policy is None:
        raise RequestError(
            "learnt_by_models",
            t"these models were trained on the faces to be erased: {versions.format_model_ids(model_ids)}. "
            t"Add {Option('models', 'purge')} to delete them too, after which their codes stop decoding, "
            t"or {Option('models', 'keep')} to leave them",
        )
    if policy == "purge":
        return model_ids, _purge_models(connection, model_ids)
    connection.execute(schema.versions.update().where(trained_on_faces).values(learnt_erased_faces=True))
    return model_ids, None


def _purge_models(connection: Connection, model_ids: Sequence[str]) -> int:
    """Delete `model_ids`, and return the id of the job that retrains the active model.

    If the active model is not among them, the job is created in the state "done".
    """
    active_record = versions.get_active_version(connection)
    versions.delete_versions(connection, model_ids)
    jobs.requeue_retrain_jobs(connection)  # A running retrain process has the erased face in memory.
    if active_record.id not in model_ids:
        return jobs.insert_job(connection, "retrain", {}, state="done", progress=1, model=active_record.id)
    versions.activate_version(connection, _select_fallback_version(connection, active_record))
    options = {
        "source": active_record.source,
        "components": active_record.max_components,
        "until": active_record.last_face,
        "clustering": active_record.clustering,
    }
    return jobs.insert_job(connection, "retrain", options)


def _select_fallback_version(connection: Connection, purged_record: Record) -> str:
    """Return the id of the newest version that was trained on no erased face, or else of the default model.

    The version must share the base of `purged_record`, so that a model that was only imported is not activated.
    """
    has_same_base = schema.versions.c.base == purged_record.base
    if candidate_ids := versions.list_version_ids(connection, ~schema.versions.c.learnt_erased_faces & has_same_base):
        return candidate_ids[0]
    default_version = Version.parse(DEFAULT_MODEL_PATH.read_bytes())
    versions.add_external_version(connection, default_version, "shipped")
    return default_version.id
