"""Find faces at any angle, and encode them as eigenface coefficients.

    faces = facespace.load().locate("photo.jpg")
    faces = facespace.Client("http://localhost:8000").locate("photo.jpg")

Exported names are imported on first use, so `Client` does not import Numba and `load` does not import httpx.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_EXPORTS_BY_MODULE = {
    "app.client.client": ["Client"],
    "app.library.interface": ["FaceAPI"],
    "app.library.local": ["LocalModel", "load"],
    "app.library.results": [
        "EmbeddedFace",
        "EncodedFace",
        "Faces",
        "LocatedFace",
        "ModelReply",
        "NamedFace",
        "RedactedRegion",
        "VerifyReply",
    ],
    "core.errors": ["FacespaceError"],
}

if TYPE_CHECKING:
    from facespace.app.client.client import Client as Client
    from facespace.app.library.interface import FaceAPI as FaceAPI
    from facespace.app.library.local import LocalModel as LocalModel
    from facespace.app.library.local import load as load
    from facespace.app.library.results import EmbeddedFace as EmbeddedFace
    from facespace.app.library.results import EncodedFace as EncodedFace
    from facespace.app.library.results import Faces as Faces
    from facespace.app.library.results import LocatedFace as LocatedFace
    from facespace.app.library.results import ModelReply as ModelReply
    from facespace.app.library.results import NamedFace as NamedFace
    from facespace.app.library.results import RedactedRegion as RedactedRegion
    from facespace.app.library.results import VerifyReply as VerifyReply
    from facespace.core.errors import FacespaceError as FacespaceError
else:
    __all__ = [name for names in _EXPORTS_BY_MODULE.values() for name in names]

    def __getattr__(name: str) -> object:
        for module_name, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module_name}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
