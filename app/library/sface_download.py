"""Download SFace into the Hugging Face cache, and verify its hash.

The download runs in a subprocess, because the hub library leaves threads running, and the service forks afterwards.
"""

import hashlib
import subprocess
import sys
from pathlib import Path

from facespace.core.errors import MatcherUnavailableError
from facespace.models.sface import import_optional_module

SFACE_REPOSITORY = "opencv/face_recognition_sface"
SFACE_FILENAME = "face_recognition_sface_2021dec.onnx"
SFACE_REVISION = "3d7082438a6e4551e840c9b2bb60b71e8da4b524"
SFACE_SHA256 = "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79"


def fetch_sface() -> bytes:
    """Return the ONNX file. It is downloaded only if the cache has no copy whose hash is `SFACE_SHA256`."""
    if content := _read_verified_copy():
        return content
    download = subprocess.run([sys.executable, "-P", "-m", __name__], stdout=subprocess.PIPE, text=True)
    if content := _read_verified_copy():
        return content
    cause = download.stdout.strip() if download.returncode else f"its SHA-256 is not {SFACE_SHA256}"
    raise MatcherUnavailableError(
        f"SFace could not be fetched from {SFACE_REPOSITORY} on the Hugging Face hub ({cause}); "
        f"download {SFACE_FILENAME} manually, and pass its path as the matcher"
    )


def _read_verified_copy() -> bytes | None:
    hub = import_optional_module("huggingface_hub")
    path = hub.try_to_load_from_cache(SFACE_REPOSITORY, SFACE_FILENAME, revision=SFACE_REVISION)
    content = Path(path).read_bytes() if isinstance(path, str) else b""
    return content if hashlib.sha256(content).hexdigest() == SFACE_SHA256 else None


def _download_to_cache() -> None:
    """Replace the cached copy. On failure, print the cause and exit with status 1."""
    hub = import_optional_module("huggingface_hub")
    try:
        hub.hf_hub_download(SFACE_REPOSITORY, SFACE_FILENAME, revision=SFACE_REVISION, force_download=True)
    except Exception as error:  # The hub library, its HTTP client and the file system raise unrelated types.
        print(str(error.__cause__ or error).strip().partition("\n")[0])
        sys.exit(1)


if __name__ == "__main__":
    _download_to_cache()
