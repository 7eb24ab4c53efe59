"""Resolve the `matcher` option: the built-in matcher, SFace from OpenCV's Hugging Face repository, or an SFace file."""

import os
from pathlib import Path

import numpy as np

from facespace.app.imaging.decode import read_grey_image
from facespace.app.library.sface_download import fetch_sface
from facespace.app.limits import BUILTIN_MATCHER
from facespace.core.errors import MatcherUnavailableError
from facespace.core.match.sface import SIDE_PX
from facespace.models.sface import MEAN_FACES_PATH, SFaceWeights


def load_sface_weights(matcher: str | os.PathLike[str]) -> SFaceWeights | None:
    """Return the weights for `matcher` ("sface" or a path), or None if it names the built-in matcher.

    If SFace is unavailable, this raises `MatcherUnavailableError`, and never falls back to the built-in matcher.
    """
    if matcher == BUILTIN_MATCHER:
        return None
    content = fetch_sface() if matcher == "sface" else _read_matcher_file(Path(matcher))
    return SFaceWeights.parse(content, np.reshape(read_grey_image(MEAN_FACES_PATH), (-1, SIDE_PX, SIDE_PX)))


def _read_matcher_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        hint = f"the matcher must be {BUILTIN_MATCHER}, sface, or the path of an SFace file"
        raise MatcherUnavailableError(f"{path} cannot be read: {error.strerror}; {hint}") from error
