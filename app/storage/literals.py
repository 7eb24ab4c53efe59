"""The values of the enumerated columns and options. Clients import them without loading SQLAlchemy."""

from typing import Literal

DEFAULT_COLLECTION = "default"

# These are not `type` statements, because pydantic would then add named schemas to the OpenAPI document.
Origin = Literal["shipped", "file", "import", "update", "retrain"]
TrainingSource = Literal["all", "gallery"]
ErasurePolicy = Literal["keep", "purge"]
JobKind = Literal["retrain", "import", "reencode", "group"]
JobState = Literal["queued", "running", "done", "failed", "cancelled"]
KeyRole = Literal["client", "admin"]
Outcome = Literal["enrolled", "duplicate", "skipped", "refused"]
