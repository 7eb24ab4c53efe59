"""Alembic's entry point. `Database.migrate` passes it a connection that holds the write lock."""

from alembic import context

from facespace.app.storage.name_refresh import refresh_names

connection = context.config.attributes["connection"]
context.configure(connection=connection)
context.run_migrations()
refresh_names(connection)
