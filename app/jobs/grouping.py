"""The grouping job, which adds a collection's unlabelled faces to existing groups or to new ones.

It never moves a face or merges two groups, so the groups' ids and an admin's corrections remain.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import batched

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from facespace.app.gallery import reencoding
from facespace.app.library.operations import require_matcher
from facespace.app.storage import groups, matchers, versions
from facespace.app.storage.database import Database, Record, allocate_sequence_numbers
from facespace.app.storage.jobs import JobRun
from facespace.core.arrays import IndexArray
from facespace.core.match.grouping import NO_GROUP, group_faces
from facespace.core.match.matcher import Matcher

_GROUPS_PER_TRANSACTION = 500


def group_collection(database: Database, run: JobRun) -> None:
    """Group the faces that the collection of `run` contains now, and finish the job."""

    def report_progress(fraction: float) -> None:
        with database.begin_write() as connection:
            run.update_job(connection, progress=fraction)

    matcher, faces, templates_by_id = _load_faces(database, run)
    # A face that is stored under several image ids is clustered once. A copy that has a group represents the others.
    originals = {_get_position(face): face for face in sorted(faces, key=lambda face: face.group_id is not None)}
    is_clustered = [face.group_id is not None or originals[_get_position(face)] is face for face in faces]
    clustered = [face for face, is_included in zip(faces, is_clustered, strict=True) if is_included]
    templates = np.frombuffer(b"".join(templates_by_id[face.id] for face in clustered), np.int8)
    labels = group_faces(
        matcher,
        templates.reshape(-1, matcher.template_length),
        _compute_image_indices(faces)[is_clustered],
        np.array([face.group_id or NO_GROUP for face in clustered], np.int64),
        report_progress,
    )
    labels_by_position = dict(zip(map(_get_position, clustered), labels.tolist(), strict=True))
    face_ids_by_label: dict[int, list[int]] = {}
    for face in faces:
        if face.group_id is None and (label := labels_by_position[_get_position(face)]) != NO_GROUP:
            face_ids_by_label.setdefault(label, []).append(face.id)
    _store_groups(database, run, face_ids_by_label)
    with database.begin_write() as connection:
        run.finish_job(connection)


def _load_faces(database: Database, run: JobRun) -> tuple[Matcher, list[Record], dict[int, bytes]]:
    """Return the active matcher, the faces to group, and their templates by face id."""
    with database.begin_read() as connection:
        # The base version has the same matcher as the active one, and no purge can delete it.
        version = versions.load_version(connection, versions.get_active_version(connection).base)
        version = version.replace_matcher(matchers.load_active_weights(connection))
        matcher = require_matcher(version.model)
        batches = groups.stream_faces_to_group(run.open_scope(connection), matcher.space_name)
        faces = [face for batch in batches for face in batch]
    templates_by_id = {face.id: face.template for face in faces if face.template}
    for face_ids in batched((face.id for face in faces if not face.template), reencoding.BATCH_SIZE, strict=False):
        templates_by_id |= reencoding.reencode_faces(database, version, face_ids)
    return matcher, [face for face in faces if face.id in templates_by_id], templates_by_id


def _get_position(face: Record) -> tuple[bytes, float, float]:
    return face.image_digest, face.x, face.y


def _compute_image_indices(faces: Sequence[Record]) -> IndexArray:
    """Return an index (n,) that is equal for the `faces` that share a file or an image id."""
    keys = [key for face in faces for key in (face.image_digest, face.image_id or face.image_digest)]
    digest_nodes, id_nodes = _encode_keys(keys).reshape(-1, 2).T
    graph = coo_array((np.ones(len(faces)), (digest_nodes, id_nodes)), shape=(len(keys), len(keys)))
    return np.asarray(connected_components(graph, directed=False)[1][digest_nodes], np.int64)


def _encode_keys(keys: Iterable[Hashable]) -> IndexArray:
    """Return an integer for each of `keys`, counting from 0, that is equal for equal keys."""
    indices_by_key: dict[Hashable, int] = {}
    return np.array([indices_by_key.setdefault(key, len(indices_by_key)) for key in keys], np.int64)


def _store_groups(database: Database, run: JobRun, face_ids_by_label: dict[int, list[int]]) -> None:
    """Store the output of `group_faces`. A positive label is an existing group's id, and a negative one is new."""
    for labels in batched(face_ids_by_label, _GROUPS_PER_TRANSACTION, strict=False):
        with database.begin_write() as connection:
            scope = run.open_scope(connection)
            new_labels = [label for label in labels if label < 0]
            group_ids = dict(zip(new_labels, allocate_sequence_numbers(connection, len(new_labels)), strict=True))
            # An admin may have merged or dissolved a group while the job ran.
            group_ids |= {group_id: group_id for group_id in groups.find_existing_groups(scope, labels)}
            groups.add_faces(
                scope, {face_id: group_ids[label] for label in group_ids for face_id in face_ids_by_label[label]}
            )
