"""The policy for switching, retaining and deleting model versions and matchers."""

import logging

from sqlalchemy import Connection

from facespace.app.errors import RequestError
from facespace.app.limits import BUILTIN_MATCHER
from facespace.app.storage import jobs, matchers, templates, versions
from facespace.app.storage.database import read_state_row
from facespace.app.storage.literals import Origin
from facespace.models.sface import SFaceWeights
from facespace.models.version import Version

MAX_UNPINNED_VERSIONS = 20  # Beyond this count, the least recently activated unpinned versions are deleted.
_logger = logging.getLogger("facespace")


def register_startup_model(connection: Connection, version: Version, origin: Origin) -> None:
    """Store the model that the service was started with, if it differs from the previous startup model.

    A model with `origin` "file" was configured explicitly, so it is always activated. The default model is activated
    only if the admin has not activated or trained another version.
    """
    previous_state = read_state_row(connection)
    if previous_state.startup_model_id == version.id:
        return
    versions.add_external_version(connection, version, origin)
    versions.set_startup_model(connection, version.id)
    if previous_state.active in (previous_state.startup_model_id, version.id):
        if origin == "file":
            select_version(connection, version.id)
        else:
            request_activation(connection, version.id)
    elif origin == "file":
        versions.pin_versions(connection, [previous_state.active])
        select_version(connection, version.id)
        _logger.warning("model %s replaces %s, which stays stored", version.id, previous_state.active)
    else:
        _logger.warning(
            "model %s stays active; to switch to the default model %s, activate it and retrain",
            previous_state.active,
            version.id,
        )


def register_startup_matcher(connection: Connection, sface: SFaceWeights | None) -> None:
    """Store the matcher that the service was started with, and request its activation. None is the built-in matcher."""
    previous_state = read_state_row(connection)
    embedding_space = sface.embedding_space_id if sface else None
    pending_model_ids = [job.options["model"] for job in jobs.list_active_jobs(connection) if job.kind == "reencode"]
    versions.set_startup_matcher(connection, embedding_space)
    matchers.delete_unused_matchers(connection)
    if sface:
        matchers.insert_weights(connection, sface)
    is_reconfigured = previous_state.startup_matcher != embedding_space
    if is_reconfigured or (previous_state.matcher != embedding_space and not pending_model_ids):
        job_id = request_activation(connection, pending_model_ids[0] if pending_model_ids else None)
        if job_id:
            _logger.warning(
                "matcher %s serves until job %d has re-encoded the gallery for %s",
                previous_state.matcher or BUILTIN_MATCHER,
                job_id,
                embedding_space or BUILTIN_MATCHER,
            )


def needs_reencoding(connection: Connection, model_id: str | None) -> bool:
    """Return whether `model_id` and the startup matcher select a new embedding space that has missing templates.

    If `model_id` is None, the active model is used.
    """
    state_row = read_state_row(connection)
    target_record = versions.get_record(connection, model_id or state_row.active)
    active_record = versions.find_version(connection, state_row.active or "")
    target_space = state_row.startup_matcher or (target_record.has_matcher and target_record.locator_id)
    changes_space = target_space and active_record and target_space != (state_row.matcher or active_record.locator_id)
    return bool(changes_space and templates.list_faces_without_template(connection, target_space, 1))


def select_version(connection: Connection, model_id: str) -> int | None:
    """Call `request_activation` for an explicit admin choice, and cancel earlier retrains, which would override it."""
    jobs.cancel_jobs(connection, "retrain")
    return request_activation(connection, model_id)


def request_activation(connection: Connection, model_id: str | None) -> int | None:
    """Activate `model_id` and return None, or return the id of a job that re-encodes the gallery and then activates it.

    Any earlier request that is still pending is cancelled.
    """
    jobs.cancel_jobs(connection, "reencode")
    if needs_reencoding(connection, model_id):
        return jobs.insert_job(connection, "reencode", {"model": model_id})
    apply_activation(connection, model_id)
    return None


def apply_activation(connection: Connection, model_id: str | None) -> None:
    """Activate the startup matcher and, unless `model_id` is None, that version."""
    versions.activate_startup_matcher(connection)
    if model_id:
        versions.activate_version(connection, model_id)


def add_trained_version(connection: Connection, version: Version, origin: Origin, *, learnt_erased_faces: bool) -> None:
    """Store and activate the result of an update or retrain, and evict versions beyond `MAX_UNPINNED_VERSIONS`."""
    if not versions.find_version(connection, version.id):
        lineage = version.model.lineage
        assert lineage  # Only a base model has no lineage, and it is already stored.
        versions.insert_version(
            connection, version, origin, lineage.base_id, lineage.last_face_sequence, learnt_erased_faces, pinned=False
        )
    versions.activate_version(connection, version.id)
    versions.delete_versions(connection, versions.list_evictable_ids(connection, MAX_UNPINNED_VERSIONS))


def delete_unused_version(connection: Connection, model_id: str) -> None:
    """Delete `model_id`. Raise if it is the active model, the startup model or the base of another version."""
    record = versions.get_record(connection, model_id)
    if not record.in_use:
        versions.delete_versions(connection, [model_id])
        return
    if record.active:
        reason = "it is active; activate another first"
    elif model_id == read_state_row(connection).startup_model_id:
        reason = "the service was started with it"
    else:
        derived_ids = versions.list_derived_ids(connection, model_id)
        reason = f"retraining needs it for {versions.format_model_ids(derived_ids)}; delete those first"
    raise RequestError("model_in_use", f"the model cannot be deleted: {reason}")
