"""Sentinel person ids of a template index. Real person ids are positive."""

NO_PERSON = 0  # the face is erased
UNLABELLED = -1  # the face is enrolled without a person
