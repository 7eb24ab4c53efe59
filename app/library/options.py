"""The options of each operation. These classes define the query parameters, Python keywords and CLI flags."""

import binascii
import contextlib
import numbers
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from facespace.app.errors import make_validation_error
from facespace.app.library.collection_id import CollectionOption
from facespace.app.library.repeatable import REPEATABLE
from facespace.app.limits import (
    DEFAULT_IDENTIFY_FALSE_MATCH_RATE,
    DEFAULT_MARGIN,
    DEFAULT_REDACT_CONFIDENCE,
    DEFAULT_THUMBNAIL_PX,
    DEFAULT_VERIFY_FALSE_MATCH_RATE,
    MAX_CROP_PX,
    MAX_MARGIN,
)
from facespace.core.errors import InvalidCodeError
from facespace.core.limits import (
    DEFAULT_COMPONENTS,
    DEFAULT_CONFIDENCE,
    MAX_CODE_BYTES,
    MIN_CODE_BYTES,
    MIN_FACE_LIMIT_PX,
)

_MAX_COEFFICIENT = 1e6  # far above any coefficient of an 8-bit face crop
_MAX_COORDINATE = 1e9  # in pixels
_BASE64_TRANSLATION = str.maketrans("-_", "+/", " \t\r\n=")  # to the standard alphabet, without whitespace or padding

OutputFormat = Literal["jpeg", "png", "webp", "tiff"]
FalseMatchRate = Annotated[float, Field(ge=1e-9, le=0.5)]
_SideLength = Annotated[int, Field(ge=1, le=MAX_CROP_PX)]
_HeadHeight = Annotated[float, Field(ge=0.1, le=1)]
_MinFace = Annotated[float, Field(ge=MIN_FACE_LIMIT_PX, le=1e6)]
_Coefficient = Annotated[float, Field(strict=True, ge=-_MAX_COEFFICIENT, le=_MAX_COEFFICIENT)]


class Options(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, frozen=True)

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Validate `keywords` as options. Unknown names are rejected, as in a Python function call."""
        try:
            return cls.model_validate(keywords, extra="forbid")
        except ValidationError as error:
            raise make_validation_error(error.errors()) from None


class SearchOptions(Options):
    min_face: _MinFace | None = Field(
        default=None,
        description="Side in pixels of the smallest face to detect. Default: sqrt(image area) / 64, at least 20.",
    )
    max_angle: float = Field(default=180, ge=0, le=180, description="Maximum absolute roll to search, in degrees.")
    max_faces: int | None = Field(default=None, ge=1, description="Maximum number of faces to return. Default: all.")
    min_confidence: float = Field(
        default=DEFAULT_CONFIDENCE,
        ge=0,
        le=1,
        description="Confidence threshold. Lower values detect more faces and more false positives.",
    )
    search: Literal["fast", "exhaustive"] = Field(
        default="fast",
        description="`exhaustive` evaluates a grid of poses instead of the filter bank, and is far slower.",
    )

    def get_locate_confidence(self) -> float:
        """Return the `min_confidence` of the `locate` request that detects the same faces."""
        return self.min_confidence


class LocateOptions(SearchOptions):
    model: str | None = Field(default=None, description="Id of the model to use. Default: the active model.")


class LandmarkOptions(LocateOptions):
    dense_landmarks: bool = Field(default=False, description="Add each face's 98 landmarks, in WFLW's order.")


class EncodeOptions(LandmarkOptions):
    components: int | None = Field(
        default=None,
        ge=1,
        description=f"Coefficients per face. Default: {DEFAULT_COMPONENTS}, or the model's maximum if that is lower.",
    )
    code_bytes: int | None = Field(
        default=None,
        ge=MIN_CODE_BYTES,
        le=MAX_CODE_BYTES,
        description="Add each face's `code`, of at most this many bytes.",
    )
    cluster: bool = Field(default=False, description="Add each face's `cluster` and its `cluster_coefficients`.")


class AlignOptions(LocateOptions):
    face: int = Field(default=0, ge=0, description="Index into the faces from `locate`; 0 is the main face.")


class CropOptions(AlignOptions):
    width: _SideLength | None = Field(default=None, description="Default: `height`, or the size in the input image.")
    height: _SideLength | None = Field(default=None, description="Default: `width`, or the size in the input image.")
    margin: float | None = Field(
        default=None,
        ge=0,
        le=MAX_MARGIN,
        description=f"Margin on each side, as a fraction of the face square. Default: {DEFAULT_MARGIN}.",
    )
    head_height: _HeadHeight | None = Field(
        default=None, description="Fraction of the height that the head fills, from crown to chin. Replaces `margin`."
    )
    eye_line: float | None = Field(
        default=None, ge=0, le=1, description="Fraction of the height above the eyes. Default: centred."
    )
    template: Literal["arcface"] | None = Field(
        default=None,
        description="`arcface` aligns the five landmarks as ArcFace-style recognisers expect, in 112x112 by default.",
    )

    @model_validator(mode="after")
    def _check_framing_options(self) -> Self:
        if self.head_height and self.margin is not None:
            raise ValueError("specify `margin` or `head_height`, not both")
        if self.template and any(value is not None for value in (self.margin, self.head_height, self.eye_line)):
            raise ValueError("`template` sets the framing; omit `margin`, `head_height` and `eye_line`")
        if self.template and self.width and self.height and self.width != self.height:
            raise ValueError("`template` needs a square crop; omit `height`")
        return self


class ThumbnailOptions(LocateOptions):
    width: _SideLength | None = Field(default=None, description=f"Default: `height`, or {DEFAULT_THUMBNAIL_PX}.")
    height: _SideLength | None = Field(default=None, description="Default: `width`.")
    head_height: _HeadHeight | None = Field(
        default=None,
        description="Zoom in until the main head fills this fraction of the height. Default: the largest crop.",
    )


def _parse_rectangle(value: object) -> object:
    """Convert the text "x,y,width,height", or an object or a mapping with those fields, to a sequence."""
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, Mapping):
        return [value.get(name) for name in ("x", "y", "width", "height")]
    if isinstance(value, str) and value.count(",") != 3:
        raise ValueError("expected x,y,width,height")
    return value.split(",") if isinstance(value, str) else value


def _wrap_single_rectangle(value: object) -> object:
    return [value] if isinstance(value, list | tuple) and value and isinstance(value[0], numbers.Real) else value


_Coordinate = Annotated[float, Field(ge=-_MAX_COORDINATE, le=_MAX_COORDINATE)]
_Extent = Annotated[float, Field(gt=0, le=_MAX_COORDINATE)]
Rectangle = Annotated[
    tuple[_Coordinate, _Coordinate, _Extent, _Extent],
    BeforeValidator(_parse_rectangle),
    PlainSerializer(lambda rectangle: ",".join(map(str, rectangle))),
    WithJsonSchema({"type": "string", "examples": ["10,20,90,120"]}),
]


class RedactOptions(LocateOptions):
    min_face: _MinFace | None = Field(
        default=None, description=f"Side in pixels of the smallest face to detect. Default: {MIN_FACE_LIMIT_PX}."
    )
    min_confidence: float | None = Field(  # type: ignore[assignment]
        default=None,
        ge=0,
        le=1,
        description="Confidence threshold, at every size. Lower values redact more faces and more background. "
        f"Default: {DEFAULT_REDACT_CONFIDENCE}.",
    )
    style: Literal["pixelate", "blur", "fill"] = Field(
        default="pixelate", description="Redaction style. `fill` is solid black."
    )
    margin: float = Field(
        default=0.08,
        ge=0,
        le=MAX_MARGIN,
        description="Margin to redact on each side, as a fraction of the head's size.",
    )
    keep: Annotated[Sequence[NonNegativeInt], REPEATABLE] = Field(
        default=(), description="Index into the faces from `locate` of a face to keep visible. Repeatable."
    )
    region: Annotated[Sequence[Rectangle], REPEATABLE, BeforeValidator(_wrap_single_rectangle)] = Field(
        default=(), description="A rectangle to hide as well, as x,y,width,height in pixels. Repeatable."
    )
    detect: bool = Field(default=True, description="Whether to hide the detected heads, and not only each `region`.")

    def get_locate_confidence(self) -> float:
        return DEFAULT_CONFIDENCE if self.min_confidence is None else self.min_confidence


class IdentifyOptions(LandmarkOptions):
    false_match_rate: FalseMatchRate = Field(
        default=DEFAULT_IDENTIFY_FALSE_MATCH_RATE,
        description="Acceptable fraction of non-enrolled faces that are identified, at any gallery size.",
    )
    collection: CollectionOption = None


class PairOptions(SearchOptions):
    false_match_rate: FalseMatchRate = Field(
        default=DEFAULT_VERIFY_FALSE_MATCH_RATE,
        description="Acceptable fraction of pairs of different people that match.",
    )
    face: int | None = Field(
        default=None, ge=0, description="Index into the faces in `image`. Default: the clearly largest face."
    )


class VerifyOptions(PairOptions, LocateOptions):
    other_face: int | None = Field(
        default=None, ge=0, description="Index into the faces in `other`. Default: the clearly largest face."
    )


class DecodeRequest(Options):
    """The face to reconstruct: either `code`, or `coefficients` and `model`."""

    code: str | None = Field(default=None, max_length=4 * MAX_CODE_BYTES, description="A face's `code` from `encode`.")
    coefficients: list[_Coefficient] | None = Field(
        default=None, description="A face's coefficients from `encode`, or a prefix of them."
    )
    model: str | None = Field(default=None, description="The `model` of the response that contained `coefficients`.")
    cluster: int | None = Field(
        default=None,
        ge=0,
        strict=True,
        description="The face's `cluster`, if `coefficients` are its `cluster_coefficients`.",
    )

    @model_validator(mode="after")
    def _check_code_or_coefficients(self) -> Self:
        if (self.code is None) == (self.coefficients is None) or (self.code is None and self.model is None):
            raise ValueError("send either `code`, or `coefficients` and `model`")
        if self.code is not None and (self.model is not None or self.cluster is not None):
            raise ValueError("a `code` identifies its own model and cluster; omit `model` and `cluster`")
        return self

    def get_code_bytes(self) -> bytes:
        """Return `code` decoded from base64, or raise `InvalidCodeError`."""
        try:
            return decode_base64(self.code or "")
        except ValueError:
            raise InvalidCodeError("`code` must be base64, as returned by `encode`") from None


def decode_base64(text: str) -> bytes:
    """Decode standard or URL-safe base64 `text`, with optional padding and whitespace, or raise `ValueError`."""
    with contextlib.suppress(ValueError):  # Standard padded base64 is decoded without copying `text`.
        return binascii.a2b_base64(text, strict_mode=True)
    text = text.translate(_BASE64_TRANSLATION)
    text += "=" * (-len(text) % 4)
    return binascii.a2b_base64(text, strict_mode=True)
