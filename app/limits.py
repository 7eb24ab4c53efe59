"""Limits and defaults that several packages share. The engine's limits are in core/limits.py."""

MAX_IMAGE_BYTES = 64 << 20
MAX_PIXELS = 250_000_000
MAX_DECODE_BYTES = 800 << 20  # Memory limit for the decoded pixels of one image.
MAX_BATCH_IMAGES = 256
MAX_ZIP_BYTES = 20 << 30
MAX_OPTION_VALUES = 5000  # of one repeatable option
MAX_PAGE_ITEMS = 1000
SERVER_KEEP_ALIVE_S = 5  # The server closes a connection that is idle for this long.
MAX_CROP_PX = 4096
# Crop margins, as multiples of the side of the face square.
DEFAULT_MARGIN = 0.25
MAX_MARGIN = 2
DEFAULT_THUMBNAIL_PX = 256
DEFAULT_REDACT_CONFIDENCE = 0.03  # for the faces that `redact` hides in addition to those of `locate`
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".avifs", ".gif", ".ico"),
    *(".heic", ".heics", ".heif", ".heifs", ".hif", ".tif", ".tiff", ".bmp", ".pnm", ".pbm", ".pgm", ".ppm", ".pfm"),
    *(".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
)
_SYSTEM_NAMES = ("__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini")
DEFAULT_IDENTIFY_FALSE_MATCH_RATE = 0.005
DEFAULT_VERIFY_FALSE_MATCH_RATE = 0.001
MAX_CLIENT_FALSE_MATCH_RATE = 0.01  # Highest `false_match_rate` that `identify` accepts with the client key.
BUILTIN_MATCHER = "eigen"  # The default matcher, which is part of the model file.


def is_system_name(name: str) -> bool:
    """Return whether `name`, one component of a path, is a hidden or system file or directory, which is never input."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES
