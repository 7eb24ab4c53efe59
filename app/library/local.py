"""The implementation of `FaceAPI` that runs a model in the calling process."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from facespace.app.errors import RequestError
from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.render import encode_image
from facespace.app.library import image_operations, operations, redaction
from facespace.app.library.images import to_image_source
from facespace.app.library.interface import FaceAPI, ImageFile, ImageLike
from facespace.app.library.matchers import load_sface_weights
from facespace.app.library.options import DecodeRequest, LocateOptions, RedactOptions, VerifyOptions
from facespace.app.library.results import ModelReply, RedactReply, Result, VerifyReply
from facespace.app.limits import BUILTIN_MATCHER
from facespace.core.eigen.codec import read_model_prefix
from facespace.models.model import Model
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.sface import replace_matcher

# Both tables are keyed by the operation's route name.
_RESULT_OPERATIONS: dict[str, Callable[[Model, SourceImage, Any], Result]] = {
    "locate": operations.locate_faces,
    "encode": operations.encode_faces,
    "embed": operations.embed_faces,
}
_IMAGE_OPERATIONS: dict[str, Callable[[Model, SourceImage, Any], Image.Image]] = {
    "align": image_operations.align_face,
    "crop": image_operations.crop_face,
    "thumbnail": image_operations.make_thumbnail,
    "redact": redaction.redact_faces,
    "annotate": image_operations.annotate_faces,
}


def load(
    path: str | os.PathLike[str] | None = None, *, matcher: str | os.PathLike[str] = BUILTIN_MATCHER
) -> LocalModel:
    """Load the model file at `path`, or the bundled model. The first use on a machine compiles the engine.

    `matcher` selects the matcher for `verify` and `embed`: "eigen" for the model's built-in one, "sface" to download
    and cache SFace, or the path of an SFace file.
    """
    model = read_model(DEFAULT_MODEL_PATH if path is None else Path(path))
    return LocalModel(replace_matcher(model, load_sface_weights(matcher)))


class LocalModel(FaceAPI):
    """A model that runs in this process. Create one with `load`."""

    def __init__(self, model: Model) -> None:
        self.id = model.id
        self._model = model

    def __repr__(self) -> str:
        return f"<facespace model {self.id}>"

    def describe(self) -> ModelReply:
        return operations.describe_model(self._model)

    def _run_operation(self, operation: str, result_type: type[Any], image: ImageLike, options: LocateOptions) -> Any:
        model = self._get_model(options.model)
        return _RESULT_OPERATIONS[operation](model, SourceImage(to_image_source(image)), options)

    def describe_regions(self, image: ImageLike, options: RedactOptions) -> RedactReply:
        return redaction.find_regions(self._get_model(options.model), SourceImage(to_image_source(image)), options)

    def _render_image(self, operation: str, image: ImageLike, options: LocateOptions) -> Image.Image:
        model = self._get_model(options.model)
        return _IMAGE_OPERATIONS[operation](model, SourceImage(to_image_source(image)), options)

    def render_to_file(self, operation: str, image: ImageLike, options: LocateOptions, output_format: str) -> ImageFile:
        output_image = self._render_image(operation, image, options)
        info = {str(name): value for name, value in output_image.info.items()}
        return encode_image(output_image, output_format), info

    def _verify_pair(self, images: dict[str, ImageLike], options: VerifyOptions) -> VerifyReply:
        model = self._get_model(options.model)
        return operations.verify_pair(model, lambda name: SourceImage(to_image_source(images[name])), options)

    def _decode_face(self, request: DecodeRequest) -> Image.Image:
        if request.code is not None and not self._model.find_codec(read_model_prefix(request.get_code_bytes())):
            detail = f"`code` was not encoded by the loaded model {self.id}; load the model that encoded it"
            raise RequestError("unknown_model", detail)
        is_predecessor = request.model in self._model.predecessor_ids
        return operations.decode_face(self._get_model(None if is_predecessor else request.model), request)

    def _get_encoding_model_id(self) -> str:
        return self.id

    def _get_model(self, model_id: str | None) -> Model:
        """Return the loaded model, after checking that `model_id` is its id or None."""
        if model_id not in (None, self.id):
            detail = f"`model` is not the id of the loaded model {self.id}; omit `model`, or load that model's file"
            raise RequestError("unknown_model", detail)
        return self._model
