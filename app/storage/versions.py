"""Queries for model versions. gallery/activation.py decides which one is active."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, Connection, exists, inspect, select

from facespace.app.errors import RequestError
from facespace.app.storage import schema, training_faces
from facespace.app.storage.database import Record, allocate_sequence_number, read_state_row
from facespace.app.storage.literals import Origin
from facespace.app.storage.schema import parts, state, versions

if TYPE_CHECKING:
    from facespace.models.version import Version

_MODEL_ID_PATTERN = re.compile(r"[0-9a-f]{16}")
_IS_ACTIVE = exists().where(state.c.active == versions.c.id)
_DERIVED_VERSIONS = versions.alias()
_IS_IN_USE = (
    _IS_ACTIVE
    | exists().where(state.c.startup_model_id == versions.c.id)
    | exists().where(_DERIVED_VERSIONS.c.base == versions.c.id, _DERIVED_VERSIONS.c.id != versions.c.id)
)
_VERSIONS_QUERY = select(versions, _IS_ACTIVE.label("active"), _IS_IN_USE.label("in_use"))


def find_version(connection: Connection, model_id: str) -> Record | None:
    if not _MODEL_ID_PATTERN.fullmatch(model_id):
        return None
    return connection.execute(_VERSIONS_QUERY.where(versions.c.id == model_id)).first()


def get_record(connection: Connection, model_id: str) -> Record:
    if record := find_version(connection, model_id):
        return record
    raise RequestError("unknown_model", "this service has no model with that id; GET /v1/model names the active one")


def get_active_version(connection: Connection) -> Record:
    return connection.execute(_VERSIONS_QUERY.where(_IS_ACTIVE)).one()


def get_active_id(connection: Connection) -> str | None:
    """Return the id of the active model, or None if there is none or the database has never been migrated."""
    return connection.scalar(select(state.c.active)) if inspect(connection).has_table(state.name) else None


def list_version_statuses(connection: Connection, model_ids: Collection[str]) -> Sequence[Record]:
    """Return (id, kept, active) for the active version and for each of `model_ids` that exists."""
    query = select(versions.c.id, versions.c.kept, _IS_ACTIVE.label("active"))
    return connection.execute(query.where(_IS_ACTIVE | versions.c.id.in_(model_ids))).all()


def list_versions(connection: Connection, before_sequence: int, limit: int) -> Sequence[Record]:
    """Return up to `limit` versions that were inserted before `before_sequence`, newest first."""
    query = _VERSIONS_QUERY.where(versions.c.number < before_sequence).order_by(versions.c.number.desc())
    return connection.execute(query.limit(limit)).all()


def list_version_ids(connection: Connection, condition: ColumnElement[bool]) -> Sequence[str]:
    """Return the ids of the versions that match `condition`, newest first."""
    return connection.scalars(select(versions.c.id).where(condition).order_by(versions.c.number.desc())).all()


def load_version(connection: Connection, model_id: str, cached: Iterable[Version] = ()) -> Version:
    """Deserialise `model_id`. If a version in `cached` has the same locator, the two share it."""
    from facespace.models.version import Version  # Imported lazily, because it loads Numba.

    part_ids = (model_id, get_record(connection, model_id).locator_id)
    contents = connection.scalars(select(parts.c.content).where(parts.c.id.in_(part_ids)))
    return Version.parse(*contents, loaded_versions=cached)


def add_external_version(connection: Connection, version: Version, origin: Origin) -> bool:
    """Store and pin a model that was loaded from a file. Return False if it was already stored.

    If the model was exported from this gallery, its lineage determines which faces it counts as trained on.
    """
    if find_version(connection, version.id):
        pin_versions(connection, [version.id])
        return False
    base_id = version.id
    last_face_id = 0
    learnt_erased_faces = False
    lineage = version.model.lineage
    gallery_id = read_state_row(connection).gallery
    if lineage and lineage.gallery == gallery_id:
        last_face_id = min(lineage.last_face_sequence, allocate_sequence_number(connection))
        remaining_face_count = training_faces.count_faces_between(connection, 0, last_face_id)
        learnt_erased_faces = remaining_face_count < version.model.count_gallery_faces(gallery_id)
        if parent_record := find_version(connection, lineage.base_id):
            base_id = parent_record.base
    insert_version(connection, version, origin, base_id, last_face_id, learnt_erased_faces, pinned=True)
    return True


def list_evictable_ids(connection: Connection, retained_count: int) -> Sequence[str]:
    """Return the ids of the unpinned versions, except the `retained_count` most recently activated."""
    query = select(versions.c.id).where(~versions.c.kept).order_by(versions.c.activation_sequence.desc())
    return connection.scalars(query.offset(retained_count)).all()


def list_derived_ids(connection: Connection, base_id: str) -> Sequence[str]:
    return list_version_ids(connection, (versions.c.base == base_id) & (versions.c.id != base_id))


def set_startup_model(connection: Connection, model_id: str) -> None:
    connection.execute(state.update().values(startup_model_id=model_id))


def set_startup_matcher(connection: Connection, embedding_space: str | None) -> None:
    connection.execute(state.update().values(startup_matcher=embedding_space))


def activate_startup_matcher(connection: Connection) -> None:
    connection.execute(state.update().values(matcher=state.c.startup_matcher))


def activate_version(connection: Connection, model_id: str) -> None:
    sequence_number = allocate_sequence_number(connection)
    connection.execute(versions.update().where(versions.c.id == model_id).values(activation_sequence=sequence_number))
    connection.execute(state.update().values(active=model_id))


def pin_versions(connection: Connection, model_ids: Collection[str]) -> None:
    connection.execute(versions.update().where(versions.c.id.in_(model_ids)).values(kept=True))


def delete_versions(connection: Connection, model_ids: Sequence[str]) -> None:
    """Delete `model_ids`, and each locator that no remaining version uses, together with its templates."""
    for model_id in model_ids:
        locator_id = connection.execute(select(versions.c.locator_id).where(versions.c.id == model_id)).scalar_one()
        connection.execute(versions.delete().where(versions.c.id == model_id))
        is_locator_shared = connection.scalar(select(versions.c.id).where(versions.c.locator_id == locator_id).limit(1))
        part_ids = [model_id] if is_locator_shared else [model_id, locator_id]
        connection.execute(parts.delete().where(parts.c.id.in_(part_ids)))
        if not is_locator_shared:
            connection.execute(schema.templates.delete().where(schema.templates.c.space == locator_id))


def format_model_ids(model_ids: Sequence[str], limit: int = 50) -> str:
    return ", ".join(model_ids[:limit]) + (f" and {len(model_ids) - limit} more" if len(model_ids) > limit else "")


def insert_version(
    connection: Connection,
    version: Version,
    origin: Origin,
    base_id: str,
    last_face_id: int,
    learnt_erased_faces: bool,
    *,
    pinned: bool,
) -> None:
    """Store `version`, which derives from `base_id` and was trained on the faces with id <= `last_face_id`."""
    if not connection.scalar(select(parts.c.id).where(parts.c.id == version.locator_id)):
        connection.execute(parts.insert(), {"id": version.locator_id, "content": version.serialise_locator()})
    connection.execute(parts.insert(), {"id": version.id, "content": version.serialise_encoding()})
    model = version.model
    eigenfaces = model.eigenfaces
    clustering = model.lineage.clustering if model.lineage else None
    sequence_number = allocate_sequence_number(connection)
    fields = {
        "id": version.id,
        "locator_id": version.locator_id,
        "number": sequence_number,
        "activation_sequence": sequence_number,
        "origin": origin,
        "base": base_id,
        "last_face": last_face_id,
        "faces": model.count_gallery_faces(read_state_row(connection).gallery),
        "source": "gallery" if model.lineage and not model.lineage.includes_base else "all",
        "components": eigenfaces.component_count,
        "max_components": version.max_components,
        "variance_explained": eigenfaces.compute_explained_variance(eigenfaces.component_count),
        "drift": model.drift,
        "has_matcher": model.matcher is not None,
        "clusters": len(model.clusters),
        "clustering": dataclasses.asdict(clustering) if clustering else None,
        "kept": pinned,
        "learnt_erased_faces": learnt_erased_faces,
    }
    connection.execute(versions.insert(), fields)
