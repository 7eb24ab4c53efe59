"""The interface that `LocalModel` and `Client` both implement."""

import functools
import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO, Concatenate, cast

from facespace.app.library.options import (
    AlignOptions,
    CropOptions,
    DecodeRequest,
    EncodeOptions,
    LandmarkOptions,
    LocateOptions,
    Options,
    RedactOptions,
    ThumbnailOptions,
    VerifyOptions,
)
from facespace.app.library.results import (
    EmbeddedFace,
    EmbedReply,
    EncodedFace,
    EncodeReply,
    Faces,
    LocatedFace,
    LocateReply,
    ModelReply,
    RedactedRegion,
    RedactReply,
    Result,
    VerifyReply,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray
    from PIL.Image import Image

# Aliases are evaluated lazily, so `inspect.signature` works on the methods without importing NumPy or Pillow.
type PillowImage = Image
type ImageLike = str | os.PathLike[str] | bytes | BinaryIO | Image | NDArray[Any]
type CodeOrCoefficients = str | ArrayLike
type ImageFile = tuple[bytes, dict[str, str]]  # the encoded file, and the output image's `info`


def accept_options[**Keywords, OptionsT: Options, ReturnT](
    options_class: Callable[Keywords, OptionsT],
) -> Callable[
    [Callable[[Any, ImageLike, OptionsT], ReturnT]], Callable[Concatenate[Any, ImageLike, Keywords], ReturnT]
]:
    """Replace a method's `options` parameter with one keyword parameter per field of `options_class`.

    Editors, type checkers and `help` all show the keywords.
    """

    def decorate_method(method: Callable[[Any, ImageLike, OptionsT], ReturnT]) -> Any:
        schema = cast(type[OptionsT], options_class)

        @functools.wraps(method)
        def call_with_keywords(self: Any, image: ImageLike, **keywords: Any) -> ReturnT:
            return method(self, image, schema.from_keywords(keywords))

        signature = inspect.signature(method)
        positional_parameters = list(signature.parameters.values())[:-1]
        keyword_parameters = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
            for name, field in schema.model_fields.items()
        ]
        public_signature = signature.replace(parameters=positional_parameters + keyword_parameters)
        vars(call_with_keywords)["__signature__"] = public_signature
        return call_with_keywords

    return decorate_method


class FaceAPI(ABC):
    """The face operations. Instances are thread-safe, and raise `FacespaceError` with the service's error `code`.

    An `image` is a path, the bytes of a file, an open binary file, a Pillow image, or an array: greyscale, RGB or RGBA,
    as 8-bit or 16-bit integers or as floats from 0 to 1. Each method has the options, result fields and values of the
    route with the same name.
    """

    @accept_options(LandmarkOptions)
    def locate(self, image: ImageLike, options: LandmarkOptions) -> Faces[LocatedFace]:
        """Return the position, scale, roll, yaw and landmarks of each face in `image`. The list may be empty."""
        return Faces(self._run_operation("locate", LocateReply, image, options))

    @accept_options(EncodeOptions)
    def encode(self, image: ImageLike, options: EncodeOptions) -> Faces[EncodedFace]:
        """Locate the faces in `image`, and add their eigenface `coefficients` and, with `code_bytes`, their `code`."""
        return Faces(self._run_operation("encode", EncodeReply, image, options))

    @accept_options(LandmarkOptions)
    def embed(self, image: ImageLike, options: LandmarkOptions) -> Faces[EmbeddedFace]:
        """Locate the faces in `image`, and add a unit-length `embedding` to each.

        The dot product of two embeddings is their similarity, provided that their lists have the same `space`.
        """
        return Faces(self._run_operation("embed", EmbedReply, image, options))

    @accept_options(AlignOptions)
    def align(self, image: ImageLike, options: AlignOptions) -> PillowImage:
        """Return the aligned greyscale crop that `encode` projects, for the face at index `face` in `image`."""
        return self._render_image("align", image, options)

    @accept_options(CropOptions)
    def crop(self, image: ImageLike, options: CropOptions) -> PillowImage:
        """Return an upright, centred colour crop of the face at index `face` in `image`.

        `info["padding"]` is the fraction of the crop that lies outside `image`.
        """
        return self._render_image("crop", image, options)

    @accept_options(ThumbnailOptions)
    def thumbnail(self, image: ImageLike, options: ThumbnailOptions) -> PillowImage:
        """Crop and resize `image` to `width` x `height` around its heads, without rotation or padding."""
        return self._render_image("thumbnail", image, options)

    @accept_options(RedactOptions)
    def redact(self, image: ImageLike, options: RedactOptions) -> PillowImage:
        """Return `image` at full resolution with every head redacted.

        `info["regions"]` is the number of hidden regions, and `info["faces"]` of those that `locate` reports as faces.
        """
        return self._render_image("redact", image, options)

    @accept_options(RedactOptions)
    def find_regions(self, image: ImageLike, options: RedactOptions) -> list[RedactedRegion]:
        """Return the regions that `redact` hides, as its route does with `format=json`. `region` accepts the list."""
        return self.describe_regions(image, options).regions

    @accept_options(LandmarkOptions)
    def annotate(self, image: ImageLike, options: LandmarkOptions) -> PillowImage:
        """Return a copy of `image` with the square and the landmarks of each face drawn on it."""
        return self._render_image("annotate", image, options)

    def verify(self, image: ImageLike, other: ImageLike, **options: Any) -> VerifyReply:
        """Decide whether `image` and `other` show the same person."""
        return self._verify_pair({"image": image, "other": other}, VerifyOptions.from_keywords(options))

    def decode(
        self, encoded: CodeOrCoefficients, *, model: str | None = None, cluster: int | None = None
    ) -> PillowImage:
        """Reconstruct the aligned crop from `encoded`: a face's `code`, its `coefficients`, or a prefix of those.

        For coefficients, `model` is the id of the model that produced them, and `cluster` their cluster index, if any.
        A code identifies both itself, so they must be omitted with one.
        """
        import numpy as np

        if isinstance(encoded, str):
            return self._decode_face(DecodeRequest.from_keywords({"code": encoded, "model": model, "cluster": cluster}))
        fields = {
            "coefficients": np.asarray(encoded).tolist(),
            "model": model or self._get_encoding_model_id(),
            "cluster": cluster,
        }
        return self._decode_face(DecodeRequest.from_keywords(fields))

    @abstractmethod
    def describe(self) -> ModelReply:
        """Return the id, dimensions and training sources of the model, or of the service's active model."""

    @abstractmethod
    def _run_operation[ResultT: Result](
        self, operation: str, result_type: type[ResultT], image: ImageLike, options: LocateOptions
    ) -> ResultT: ...

    @abstractmethod
    def describe_regions(self, image: ImageLike, options: RedactOptions) -> RedactReply:
        """Return the response of `redact` with `format=json`. The CLI calls this with its validated `options`."""

    @abstractmethod
    def _render_image(self, operation: str, image: ImageLike, options: LocateOptions) -> PillowImage: ...

    @abstractmethod
    def render_to_file(self, operation: str, image: ImageLike, options: LocateOptions, output_format: str) -> ImageFile:
        """Run the rendering `operation` on `image`, and return a file in `output_format` with its `info`.

        The CLI calls this to avoid the lossless transfer that a `Client` uses for the other methods.
        """

    @abstractmethod
    def _verify_pair(self, images: dict[str, ImageLike], options: VerifyOptions) -> VerifyReply: ...

    @abstractmethod
    def _decode_face(self, request: DecodeRequest) -> PillowImage: ...

    @abstractmethod
    def _get_encoding_model_id(self) -> str:
        """Return the model id that `decode` uses for coefficients when the caller omits `model`."""
