"""The operations that compute a result from a model, an image and options.

The operations that render an output image from an input image are in image_operations.py.
"""

import base64
import itertools
from collections.abc import Callable

import numpy as np
from PIL import Image

from facespace.app.errors import RequestError
from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.detection import DetectionResult
from facespace.app.library.options import DecodeRequest, EncodeOptions, LandmarkOptions, SearchOptions, VerifyOptions
from facespace.app.library.results import (
    Box,
    EmbeddedFace,
    EmbedReply,
    EncodedFace,
    EncodeReply,
    ImageInfo,
    Landmarks,
    LocatedFace,
    LocateReply,
    ModelReply,
    Point,
    Quality,
    Size,
    Source,
    VerifyReply,
)
from facespace.app.library.templates import FaceSelection, extract_templates
from facespace.app.limits import BUILTIN_MATCHER
from facespace.app.timing import check_cancelled
from facespace.core.arrays import Float32Array, Float64Array, UInt8Array
from facespace.core.eigen.clusters import project_to_nearest_cluster
from facespace.core.eigen.codec import read_model_prefix
from facespace.core.errors import FacespaceError, InvalidCoefficientsError, Option
from facespace.core.face import MOUTH_CORNER_NAMES, Face
from facespace.core.geometry.pose import LANDMARKS
from facespace.core.landmarks.landmarker import Landmarker
from facespace.core.limits import DEFAULT_COMPONENTS
from facespace.core.locate.locator import SearchParameters
from facespace.core.match.matcher import Matcher, compute_similarities, to_embeddings
from facespace.core.quality.issues import find_quality_issues
from facespace.core.quality.metrics import Exposure
from facespace.models.model import Model

_PROJECTION_BATCH_SIZE = 256  # faces per projection, which bounds its floating-point copies of the crops


def locate_faces(model: Model, source_image: SourceImage, options: LandmarkOptions) -> LocateReply:
    """Return the pose, landmarks and quality of each face in `source_image`."""
    detection = detect_faces(model, source_image, options)
    return LocateReply(model=model.id, image=describe_image(detection), faces=describe_faces(detection))


def encode_faces(model: Model, source_image: SourceImage, options: EncodeOptions) -> EncodeReply:
    """Locate the faces in `source_image`, and project each aligned crop onto the eigenfaces of `model`."""
    component_count = resolve_component_count(model, options)
    detection = detect_faces(model, source_image, options)
    crops = detection.extract_aligned_crops(detection.faces, model.eigenfaces.side)
    located_faces = describe_faces(detection)
    faces = []
    for start in range(0, len(crops), _PROJECTION_BATCH_SIZE):
        batch = slice(start, start + _PROJECTION_BATCH_SIZE)
        projections = model.eigenfaces.project(crops[batch], component_count)
        for face, crop, coefficients, residual in zip(located_faces[batch], crops[batch], *projections, strict=True):
            faces.append(_build_encoded_face(model, options, face, crop, coefficients, float(residual)))
    return EncodeReply(model=model.id, image=describe_image(detection), faces=faces)


def decode_face(model: Model, request: DecodeRequest) -> Image.Image:
    """Reconstruct an aligned greyscale crop from the code or the coefficients in `request`."""
    if request.code is not None:
        code = request.get_code_bytes()
        codec = model.find_codec(read_model_prefix(code)) or model.codec
        return render_aligned_crop(model, codec.decode(code))
    coefficients = np.array(request.coefficients, np.float32)
    if request.cluster is not None and len(coefficients):
        cluster_count = len(model.clusters)
        if request.cluster >= cluster_count:
            detail = f"`cluster` is {request.cluster}, but the model has {cluster_count} clusters, indexed from 0"
            raise RequestError("no_such_cluster", detail)
        coefficients = model.clusters[request.cluster].to_global(coefficients)
    return render_aligned_crop(model, model.eigenfaces.reconstruct(coefficients))


def embed_faces(model: Model, source_image: SourceImage, options: LandmarkOptions) -> EmbedReply:
    """Locate the faces in `source_image`, and compute a unit-length embedding of each."""
    require_matcher(model)
    extracted = extract_templates(model, source_image, build_search(options))
    located_faces = describe_faces(add_dense_landmarks(model, extracted.detection, options))
    faces = [
        EmbeddedFace(**vars(face), embedding=_round_vector(embedding, 7))
        for face, embedding in zip(located_faces, to_embeddings(extracted.templates), strict=True)
    ]
    return EmbedReply(model=model.id, image=describe_image(extracted.detection), faces=faces, space=model.space_id)


def verify_pair(model: Model, open_image: Callable[[str], SourceImage], options: VerifyOptions) -> VerifyReply:
    """Decide whether `open_image("image")` and `open_image("other")` show the same person."""
    matcher = require_matcher(model)
    templates = []
    selections = {"image": FaceSelection(options.face), "other": FaceSelection(options.other_face, "other_face")}
    for field_name, selection in selections.items():
        try:
            # No reference to the first image may remain, because the memory reservation covers one image at a time.
            templates.append(
                extract_templates(model, open_image(field_name), build_search(options), selection).templates
            )
        except FacespaceError as error:
            raise RequestError(error.code, t"in `{field_name}`: {error}") from None
    similarity = compute_similarities(*templates).item()
    threshold = matcher.compute_threshold(options.false_match_rate, np.concatenate(templates))
    return VerifyReply(
        model=model.id,
        same_person=similarity >= threshold,
        similarity=round(similarity, 4),
        threshold=round(threshold, 4),
    )


def describe_model(model: Model) -> ModelReply:
    """Return the id, dimensions, matcher and training sources of `model`."""
    eigenfaces = model.eigenfaces
    matcher = model.matcher
    return ModelReply(
        id=model.id,
        window=Size(width=eigenfaces.side, height=eigenfaces.side),
        components=eigenfaces.component_count,
        variance_explained=round(eigenfaces.compute_explained_variance(eigenfaces.component_count), 5),
        clusters=[cluster.sample_count for cluster in model.clusters],
        matches=matcher is not None,
        matcher=(BUILTIN_MATCHER if matcher.is_builtin else "sface") if matcher else None,
        space=model.space_id if matcher else None,
        dimensions=matcher.dimensions if matcher else None,
        dense_landmarks=model.locator.landmarker is not None,
        learnt_from=[Source.model_validate(source, from_attributes=True) for source in model.sources],
    )


def build_search(options: SearchOptions) -> SearchParameters:
    """Convert the request's `options` to the locator's parameters."""
    is_exhaustive = options.search == "exhaustive"
    min_confidence = options.get_locate_confidence()
    return SearchParameters(
        options.min_face, options.max_angle, options.max_faces, min_confidence, exhaustive=is_exhaustive
    )


def detect_faces(model: Model, source_image: SourceImage, options: SearchOptions) -> DetectionResult:
    """Run the locator of `model` on `source_image`."""
    detection = DetectionResult.from_image(source_image, model.locator, build_search(options))
    return add_dense_landmarks(model, detection, options)


def add_dense_landmarks(model: Model, detection: DetectionResult, options: SearchOptions) -> DetectionResult:
    """Return `detection` with the dense landmarks of its faces, if `options` request them."""
    if not requests_dense_landmarks(options):
        return detection
    return detection.add_dense_landmarks(require_landmarker(model, "dense_landmarks"))


def requests_dense_landmarks(options: SearchOptions) -> bool:
    return isinstance(options, LandmarkOptions) and options.dense_landmarks


def describe_image(detection: DetectionResult) -> ImageInfo:
    """Return the `image` field of a response for `detection`."""
    decoded_image = detection.decoded_image
    page_count = detection.source_image.page_count
    return ImageInfo(
        width=decoded_image.width,
        height=decoded_image.height,
        rotation=detection.rotation,
        min_face=detection.min_face,
        pages=page_count if page_count > 1 else None,
    )


def describe_faces(detection: DetectionResult) -> list[LocatedFace]:
    """Return the faces of a `locate` response for `detection`, which other operations extend."""
    decoded_image = detection.decoded_image
    return [
        _build_located_face(face, exposure, decoded_image.width, decoded_image.height)
        for face, exposure in zip(detection.faces, detection.measure_exposures(), strict=True)
    ]


def resolve_component_count(model: Model, options: EncodeOptions) -> int:
    """Return the number of coefficients to compute per face. Raise an error if `model` cannot satisfy `options`."""
    if options.cluster and not model.clusters:
        raise RequestError(
            "no_clusters", t"the model has no clusters; omit {Option('cluster')}, or retrain with {Option('clusters')}"
        )
    max_count = model.eigenfaces.component_count
    if (options.components or 0) > max_count:
        raise InvalidCoefficientsError(f"the model supports 1 to {max_count} components, not {options.components}")
    return options.components or min(DEFAULT_COMPONENTS, max_count)


def require_matcher(model: Model) -> Matcher:
    """Return the matcher of `model`, or raise `RequestError` if it has none."""
    if not model.matcher:
        detail = "the model was trained without `--people`, so it cannot match faces; use one that can, or SFace"
        raise RequestError("model_cannot_match", detail)
    return model.matcher


def require_landmarker(model: Model, option_name: str) -> Landmarker:
    """Return the landmark networks of `model`, which `option_name` needs, or raise `RequestError` if it has none."""
    if not model.locator.landmarker:
        detail = t"the model has no landmark networks; omit {Option(option_name)}, or use a model that has them"
        raise RequestError("no_landmarks", detail)
    return model.locator.landmarker


def render_aligned_crop(model: Model, pixels: UInt8Array | Float32Array) -> Image.Image:
    """Convert `pixels`, of shape (side, side), to a greyscale output image, clipping them to 0..255."""
    return set_image_info(model, Image.fromarray(np.rint(pixels.clip(0, 255)).astype(np.uint8)))


def set_image_info(model: Model, image: Image.Image, **info: str) -> Image.Image:
    """Replace the metadata of `image` with the id of `model` and `info`, and return `image`."""
    image.info = {"model": model.id}
    image.info.update(info.items())
    return image


def _build_located_face(face: Face, exposure: Exposure, image_width: int, image_height: int) -> LocatedFace:
    pose = face.pose
    angle = round(pose.angle, 3)
    x, y, width, height = face.compute_bounding_box(image_width, image_height)
    points = [Point(x=round(point.real, 2), y=round(point.imag, 2)) for point in face.named_landmarks]
    point_names = (*LANDMARKS, *MOUTH_CORNER_NAMES)
    issues = find_quality_issues(face, exposure, image_width, image_height)
    return LocatedFace(
        x=round(pose.x, 2),
        y=round(pose.y, 2),
        scale=round(pose.scale, 2),
        angle=180.0 if angle == -180 else angle,
        yaw=round(face.yaw, 1),
        pitch=None if face.pitch is None else round(face.pitch, 1),
        confidence=face.confidence,
        box=Box(x=x, y=y, width=width, height=height),
        landmarks=Landmarks(**dict(itertools.zip_longest(point_names, points))),
        quality=Quality(
            good=not issues,
            flaws=issues,
            sharpness=round(face.sharpness, 3),
            brightness=round(exposure.brightness, 3),
            eye_openness=face.eye_openness and round(face.eye_openness, 3),
            mouth_openness=face.mouth_openness and round(face.mouth_openness, 3),
        ),
        dense_landmarks=_round_points(face.dense_landmarks) if face.dense_landmarks else None,
    )


def _build_encoded_face(
    model: Model,
    options: EncodeOptions,
    face: LocatedFace,
    crop: UInt8Array,
    coefficients: Float32Array,
    residual: float,
) -> EncodedFace:
    check_cancelled()
    code = base64.b64encode(model.codec.encode(crop, options.code_bytes)).decode() if options.code_bytes else None
    cluster_index = None
    cluster_coefficients = None
    if options.cluster:
        cluster_index, projection = project_to_nearest_cluster(model.eigenfaces, model.clusters, crop)
        cluster_coefficients = _round_vector(projection[: len(coefficients)], 2)
    return EncodedFace(
        **vars(face),
        coefficients=_round_vector(coefficients, 2),
        residual=round(residual, 2),
        code=code,
        cluster=cluster_index,
        cluster_coefficients=cluster_coefficients,
    )


def _round_points(points: tuple[complex, ...]) -> list[list[float]]:
    pairs: list[list[float]] = np.array(points).view(float).reshape(-1, 2).round(2).tolist()
    return pairs


def _round_vector(values: Float32Array, decimals: int) -> Float64Array:
    return values.astype(float).round(decimals)
