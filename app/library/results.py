"""The result of each operation. These classes define the JSON responses, the Python objects and the CSV columns.

Their names, descriptions and examples are published in the OpenAPI document.
"""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from facespace.core.limits import QualityIssue, Rotation


def _to_float_array(values: Any) -> Any:
    import numpy as np  # Imported lazily, so that a client that only calls `locate` never loads NumPy.

    return np.asarray(values, np.float64)


def _is_none(value: object) -> bool:
    return value is None


if TYPE_CHECKING:
    from facespace.core.arrays import Float64Array as Vector
else:
    Vector = Annotated[
        Any,
        PlainValidator(_to_float_array, json_schema_input_type=list[float]),
        PlainSerializer(lambda array: array.tolist(), return_type=list[float]),
    ]

EXAMPLE_MODEL_ID = "184736def76391cd"
ModelId = Annotated[str, Field(description="Id of the model that handled the request.", examples=[EXAMPLE_MODEL_ID])]


class Result(BaseModel):
    model_config = ConfigDict(frozen=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as in the JSON response, which omits optional fields that were not requested."""
        return self.model_dump(exclude_unset=True)

    def __eq__(self, other: object) -> bool:
        """Compare by value, including array fields."""
        return type(other) is type(self) and self.to_dict() == other.to_dict()


class Point(Result):
    x: float
    y: float


class Landmarks(Result):
    """Landmark positions. Left and right are the subject's, so on an upright face `right_eye` has the smaller x."""

    right_eye: Point = Field(examples=[{"x": 203.69, "y": 100.98}])
    left_eye: Point = Field(examples=[{"x": 247.24, "y": 103.84}])
    nose: Point = Field(examples=[{"x": 223.96, "y": 128.44}])
    mouth: Point = Field(examples=[{"x": 222.61, "y": 144.52}])
    mouth_right: Point | None = Field(
        default=None,
        description="A corner of the mouth. Null if the model has no landmark networks.",
        examples=[{"x": 201.9, "y": 139.6}],
    )
    mouth_left: Point | None = Field(default=None, description="The other corner.", examples=[{"x": 244.5, "y": 142.1}])


class Size(Result):
    width: int
    height: int


class ImageInfo(Size):
    """Properties of the input image as displayed, after EXIF orientation is applied."""

    rotation: Rotation | None = Field(
        description="Degrees anticlockwise from upright, estimated from the faces. Null if they are inconclusive."
    )
    min_face: float = Field(description="The smallest face `scale` that was searched.")
    pages: int | None = Field(
        default=None,
        exclude_if=_is_none,
        description="Number of pages or frames, if the file has more than one. Only the first is searched.",
    )


class Box(Result):
    """The axis-aligned bounding box of the face, from hairline to chin and cheek to cheek, clipped to the image."""

    x: int
    y: int
    width: int
    height: int


class Quality(Result):
    good: bool = Field(description="Whether `flaws` is empty.")
    flaws: list[QualityIssue] = Field(
        description="Quality issues that make the face unsuitable to encode, enrol or print.", examples=[[]]
    )
    sharpness: float = Field(
        description="About 1 in a typical image; defocus and motion blur reduce it.", examples=[0.897]
    )
    brightness: float = Field(description="Intensity of the face's highlights, from 0 to 1.", examples=[0.893])
    eye_openness: float | None = Field(
        default=None,
        description="Gap between the lids over the width of the more open eye. "
        "Null if the face is small, the eyes are covered, or the model has no landmark networks.",
        examples=[0.31],
    )
    mouth_openness: float | None = Field(
        default=None, description="Gap between the inner lips over their width. Null likewise.", examples=[0.18]
    )


class LocatedFace(Result):
    x: float = Field(description="Centre of the face square, in pixels from the left edge.", examples=[225.2])
    y: float = Field(description="Centre of the face square, in pixels from the top edge.", examples=[118.58])
    scale: float = Field(description="Side of the face square: about 2.5 eye distances, if frontal.", examples=[109.32])
    angle: float = Field(description="Roll in degrees, anticlockwise as displayed, in (-180, 180].", examples=[-4.133])
    yaw: float = Field(
        description="Yaw in degrees; positive when the face points left in its upright crop.", examples=[0.3]
    )
    pitch: float | None = Field(
        description="Pitch in degrees; positive when the face points up. Null if the model was trained without pitch.",
        examples=[-5.5],
    )
    confidence: float = Field(description="The probability that this is a face.", examples=[1.0])
    box: Box = Field(examples=[{"x": 180, "y": 64, "width": 90, "height": 109}])
    landmarks: Landmarks
    quality: Quality
    dense_landmarks: list[list[float]] | None = Field(
        default=None,
        exclude_if=_is_none,
        description="With `dense_landmarks`: 98 [x, y] pairs in WFLW's order.",
        examples=[[[178.1, 103.4], [177.9, 109.6]]],
    )


class EncodedFace(LocatedFace):
    coefficients: Vector = Field(
        description="Eigenface coefficients in grey levels, by descending variance. They reconstruct the face, "
        "and are valid only with the same `model`.",
        examples=[[3037.19, 543.89, -1127.47, -1801.93]],
    )
    residual: float = Field(
        description="Euclidean norm of the reconstruction error, in grey levels.", examples=[2924.87]
    )
    code: str | None = Field(
        default=None,
        exclude_if=_is_none,
        description="With `code_bytes`: the compressed aligned crop in base64, for `decode`.",
    )
    cluster: int | None = Field(
        default=None,
        exclude_if=_is_none,
        description="With `cluster`: index of the cluster whose eigenfaces fit the face best.",
    )
    cluster_coefficients: Vector | None = Field(
        default=None, exclude_if=_is_none, description="With `cluster`: coefficients in that cluster's eigenfaces."
    )


class EmbeddedFace(LocatedFace):
    embedding: Vector = Field(
        description="A unit vector. Its dot product with another of the same `space` is their `similarity`.",
        examples=[[0.103125, -0.046875, 0.021875]],
    )


class Candidate(Result):
    person: str
    similarity: float


class NamedFace(LocatedFace):
    person: str | None = Field(
        description="Name of the enrolled person, or null if unidentified.", examples=["Eileen Collins"]
    )
    metadata: dict[str, Any] | None = Field(
        default=None, exclude_if=_is_none, description="The person's metadata, if they have any."
    )
    similarity: float | None = Field(
        description="The nearest person's score, from -1 to 1: the cosine similarity if they have one enrolled face, "
        "and otherwise a soft maximum of the cosines to blends of their faces. Null if no one is enrolled."
    )
    threshold: float = Field(description="Minimum similarity for a match, which depends on the face and the gallery.")
    candidates: list[Candidate] | None = Field(
        default=None, exclude_if=_is_none, description="The most similar people; returned only with the admin key."
    )


class FacesReply[FaceT: LocatedFace](Result):
    model: ModelId
    image: ImageInfo = Field(examples=[{"width": 512, "height": 512, "min_face": 20, "rotation": 0}])
    faces: list[FaceT] = Field(
        description="High-confidence faces by size, then the rest by confidence. The first is the main face."
    )


class LocateReply(FacesReply[LocatedFace]):
    pass


class EncodeReply(FacesReply[EncodedFace]):
    pass


class EmbedReply(FacesReply[EmbeddedFace]):
    space: str = Field(
        description="Id of the embedding space. Only embeddings of the same space are comparable.",
        examples=["sface-0ba9fbfa01b5270c"],
    )


class IdentifyReply(FacesReply[NamedFace]):
    pass


class Faces[FaceT: LocatedFace](list[FaceT]):
    """The faces in an image, with the main face first. The other response fields are attributes of the list."""

    model: str
    image: ImageInfo
    space: str  # set only by `embed`

    def __init__(self, response: FacesReply[FaceT]) -> None:
        super().__init__(response.faces)
        vars(self).update(response)
        self._response = response

    def to_dict(self) -> dict[str, Any]:
        """Return the complete JSON response, with the faces that are currently in the list."""
        return self._response.model_copy(update={"faces": list(self)}).to_dict()


class VerifyReply(Result):
    model: ModelId
    same_person: bool
    similarity: float = Field(
        description="Cosine similarity, from -1 to 1; about 0 on average for different people.", examples=[0.81]
    )
    threshold: float = Field(description="Minimum similarity for a match.", examples=[0.4715])


class RedactedRegion(Box):
    """The axis-aligned bounding box of a hidden region, clipped to the image."""

    confidence: float = Field(description="The probability that this is a face; 1 for a `region` of the request.")


class RedactReply(Result):
    regions: list[RedactedRegion] = Field(
        description="The hidden faces of `locate` in its order, further faces by confidence, then each `region`."
    )


class Source(Result):
    name: str
    role: str = Field(
        description="`faces`, `scenes` and `backgrounds` trained the locator, `people` the matcher, "
        "`landmarks` the landmark networks, `encoding` and `gallery` the eigenfaces."
    )
    photos: int


class ModelReply(Result):
    id: ModelId
    window: Size = Field(examples=[{"width": 64, "height": 64}])
    components: int = Field(examples=[384])
    variance_explained: float = Field(
        description="Fraction of the training faces' variance that all components explain."
    )
    clusters: list[int] = Field(description="Number of training samples in each cluster.")
    matches: bool = Field(description="Whether the model supports `identify` and `verify`.")
    matcher: str | None = Field(default=None, description="The matcher: `eigen` (built in) or `sface`.")
    space: str | None = Field(default=None, description="Id of the embedding space of `embed`.")
    dimensions: int | None = Field(default=None, description="Number of dimensions of an embedding.")
    dense_landmarks: bool = Field(
        default=False, description="Whether the model has the networks for mouth corners, openness and 98 points."
    )
    learnt_from: list[Source]
