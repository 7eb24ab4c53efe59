"""Stored SFace weights. Every worker and replica loads its matcher from here, regardless of its startup settings."""

import numpy as np
from sqlalchemy import Connection, inspect, select

from facespace.app.storage.database import read_state_row
from facespace.app.storage.schema import matchers, templates
from facespace.core.match.sface import DIMENSIONS
from facespace.models.sface import SFaceWeights


def load_weights(
    connection: Connection, embedding_space: str | None, cached: SFaceWeights | None = None
) -> SFaceWeights | None:
    """Return the weights of `embedding_space`, reusing `cached` if it matches. None denotes the built-in matcher."""
    if embedding_space is None:
        return None
    if cached and cached.embedding_space_id == embedding_space:
        return cached
    row = connection.execute(select(matchers).where(matchers.c.space == embedding_space)).one()
    return SFaceWeights(embedding_space, row.graph, np.frombuffer(row.cohort, "<f4").reshape(-1, DIMENSIONS))


def load_active_weights(connection: Connection) -> SFaceWeights | None:
    """Return the active SFace weights, or None if the built-in matcher is active or the database is not migrated."""
    if not inspect(connection).has_table(matchers.name):
        return None
    return load_weights(connection, read_state_row(connection).matcher)


def insert_weights(connection: Connection, weights: SFaceWeights) -> None:
    """Store `weights` unless their embedding space is already stored."""
    embedding_space = weights.embedding_space_id
    if not connection.scalar(select(matchers.c.space).where(matchers.c.space == embedding_space)):
        cohort = weights.cohort.astype("<f4").tobytes()
        connection.execute(matchers.insert(), {"space": embedding_space, "cohort": cohort, "graph": weights.graph})


def delete_unused_matchers(connection: Connection) -> None:
    """Delete the weights and templates of every matcher except the active one and the startup one."""
    state_row = read_state_row(connection)
    stored_spaces = set(connection.scalars(select(matchers.c.space)))
    for embedding_space in stored_spaces - {state_row.matcher, state_row.startup_matcher}:
        connection.execute(templates.delete().where(templates.c.space == embedding_space))
        connection.execute(matchers.delete().where(matchers.c.space == embedding_space))
