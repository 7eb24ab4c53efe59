"""Persistence of people, faces, model versions and jobs in SQLite or PostgreSQL.

Functions that take a `connection` expect an open transaction.
"""
