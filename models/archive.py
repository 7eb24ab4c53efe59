"""The container format of a model file: a zip of NumPy arrays and a JSON manifest, without pickles."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.errors import InvalidModelError
from facespace.core.limits import MAX_CLUSTERS, MAX_COMPONENTS
from facespace.models.model import Lineage, Source

FORMAT_VERSION = 4
MAX_EXPANDED_BYTES = 256 << 20
MAX_PATCH_SIDE_PX = 256  # applies to network inputs and aligned face crops
# zipfile does not limit the output size when it decompresses any other method.
ALLOWED_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_MANIFEST_FILENAME = "manifest.json"
_MAX_MANIFEST_BYTES = 1 << 20
_MAX_ENTRIES = 1000
_MAX_SAMPLE_COUNT = 10**9
_MAX_ARRAY_MAGNITUDE = 1e12
_CENTRAL_DIRECTORY_SIGNATURE = b"PK\x01\x02"

type Arrays = Mapping[str, NDArray[Any]]
_BlockCount = Annotated[int, Field(ge=0, le=16)]


class _ManifestEntry(BaseModel):
    """Base class of the manifest's JSON objects.

    A field's alias is its JSON key. The model ID is a hash of the JSON, so a key must never change.
    """

    model_config = ConfigDict(allow_inf_nan=False, extra="forbid", validate_by_name=True, serialize_by_alias=True)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse `text`. Only the JSON keys are accepted, not the Python field names."""
        return cls.model_validate_json(text, by_name=False)


class StageEntry(_ManifestEntry):
    """The scalar parameters of one locator stage."""

    strides: list[Annotated[int, Field(ge=1, le=4)]] = Field(min_length=1, max_length=16)
    face_px: float = Field(ge=8, le=64)
    threshold: float
    # The defaults are the values of formats 1 and 2. Only the filter bank uses `angle_count` and `scale_step`.
    log_intensity: bool = Field(False, alias="logarithmic")
    angle_count: Literal[12, 16] = Field(16, alias="angles")
    scale_step: float = Field(2**0.5, ge=1.2, le=2)


class EigenfaceStatistics(_ManifestEntry):
    total_variance: float = Field(gt=0, lt=1e15)
    sample_count: int = Field(ge=2, le=_MAX_SAMPLE_COUNT, alias="count")

    @classmethod
    def from_eigenfaces(cls, eigenfaces: Eigenfaces) -> Self:
        return cls(total_variance=eigenfaces.total_variance, sample_count=eigenfaces.sample_count)


class MatcherEntry(_ManifestEntry):
    """The structure of the matcher's network, and the scalars of its thresholds."""

    block_counts: list[_BlockCount] = Field(min_length=1, max_length=4)  # of each stage
    tail_scale: float = Field(gt=0, le=10)


class LandmarksEntry(_ManifestEntry):
    """The number of residual blocks in each of the two stages of each landmark network."""

    sparse: list[_BlockCount] = Field(min_length=2, max_length=2)
    dense: list[_BlockCount] = Field(min_length=2, max_length=2)


class Manifest(_ManifestEntry):
    format: int
    sources: list[Source]
    bank: StageEntry
    coarse: StageEntry
    fine: StageEntry
    detail: StageEntry | None = None  # absent in format 1, where the fine estimator also predicts the landmarks
    # Formats 1 to 3 have these two in place of the arrays `calibration/`. Formats 1 and 2 have the default cues.
    calibration: tuple[Annotated[float, Field(gt=0)], float] | None = None  # gain and offset
    cue_weights: list[float] = Field([1.0, 0.0, -3.0, 0.0], min_length=4, max_length=4, alias="cues")
    likelihood: EigenfaceStatistics
    eigenfaces: EigenfaceStatistics
    cluster_sizes: list[Annotated[int, Field(ge=1, le=_MAX_SAMPLE_COUNT)]] = Field(
        [], max_length=MAX_CLUSTERS, alias="clusters"
    )
    impostor_std: float | None = Field(None, gt=0, le=1, alias="matcher_spread")  # formats 1 to 3 only
    matcher: MatcherEntry | None = None  # from format 4
    landmarks: LandmarksEntry | None = None  # from format 4
    wide: StageEntry | None = None  # from format 4
    prefilter: StageEntry | None = None  # from format 4
    gate_thresholds: list[float] = []  # from format 4
    predecessor_ids: list[Annotated[str, Field(pattern="^[0-9a-f]{16}$")]] = []  # from format 4
    lineage: Lineage | None = None


@dataclass(frozen=True)
class Archive:
    manifest: Manifest
    arrays: Arrays

    @classmethod
    def from_bytes(cls, *zip_contents: bytes) -> Self:
        """Parse one zip file, or several that together contain the entries of one model.

        Raises `InvalidModelError` for any malformed input.
        """
        try:
            entries = {name: entry for content in zip_contents for name, entry in _read_entries(content).items()}
            manifest_json = entries[_MANIFEST_FILENAME]
            require_valid(
                len(manifest_json) <= _MAX_MANIFEST_BYTES,
                f"{_MANIFEST_FILENAME} has {len(manifest_json)} bytes; the limit is {_MAX_MANIFEST_BYTES}",
            )
            format_version = json.loads(manifest_json)["format"]
            if format_version not in range(1, FORMAT_VERSION + 1):
                raise InvalidModelError(
                    f"the model is in format {int(format_version)}, but this release reads formats 1 to "
                    f"{FORMAT_VERSION}; upgrade facespace"
                )
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(entry), allow_pickle=False)
                for name, entry in entries.items()
                if name.endswith(".npy")
            }
            manifest = Manifest.from_json(manifest_json)
        except InvalidModelError:
            raise
        except ValidationError as error:
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"]))
            raise _make_invalid_model_error(f"{field_path}: {first_error['msg']}") from error
        except Exception as error:  # zipfile, json and NumPy raise many unrelated exception types on corrupt input
            raise _make_invalid_model_error("the file is corrupt or has another format") from error
        _validate_sources(manifest.sources)
        if manifest.lineage:
            _validate_lineage(manifest.lineage)
        for name, values in arrays.items():
            require_valid(
                values.dtype.kind == "f" or values.dtype == np.int8,
                f"array {name} has dtype {values.dtype}; expected a floating-point type or int8",
            )
        return cls(manifest, arrays)

    def to_bytes(self) -> bytes:
        """Serialise the archive. The output is deterministic."""
        return write_zip(self.arrays, self.manifest)

    def select_arrays(self, *, encoding: bool) -> Arrays:
        """Return the arrays that training on a gallery modifies if `encoding` is true, and the others if not."""
        return {name: values for name, values in self.arrays.items() if name.startswith("eigenfaces/") == encoding}

    @cached_property
    def locator_id(self) -> str:
        """A hash of the locator and the matcher, which training on a gallery does not modify."""
        gallery_fields = {"eigenfaces", "cluster_sizes", "sources", "predecessor_ids", "lineage"}
        return Archive(self.manifest, self.select_arrays(encoding=False)).compute_id(excluded_fields=gallery_fields)

    def compute_id(self, *, excluded_fields: set[str] | None = None) -> str:
        """Hash the arrays and the manifest, omitting the `Manifest` attributes named in `excluded_fields`."""
        fields = self.manifest.model_dump(exclude_unset=True, exclude=excluded_fields)
        digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode())
        for name, values in sorted(self.arrays.items()):
            digest.update(f"{name}{values.dtype.str}{values.shape}".encode())
            digest.update(values.ravel().data)
        return digest.hexdigest()[:16]


def write_zip(arrays: Arrays, manifest: Manifest | None = None) -> bytes:
    """Return an uncompressed zip file of `manifest`, if provided, and one .npy entry for each of `arrays`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        if manifest:
            manifest_json = manifest.model_dump_json(indent=1, exclude_unset=True)
            archive.writestr(zipfile.ZipInfo(_MANIFEST_FILENAME), manifest_json)
        for name, values in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as entry:
                np.save(entry, values, allow_pickle=False)
    return buffer.getvalue()


def has_overlapping_entries(entries: Iterable[zipfile.ZipInfo], zip_bytes: int) -> bool:
    """Return whether the compressed sizes of `entries` sum to more than the file size `zip_bytes`.

    Reading all entries of such a file can take time quadratic in its size.
    """
    return sum(entry.compress_size for entry in entries) > zip_bytes


def read_array(arrays: Arrays, name: str, *shape: int | None, dtype: type = np.float32) -> NDArray[Any]:
    """Return `arrays[name]` as a read-only array of `dtype`, after checking that it is finite and has `shape`.

    None in `shape` matches any positive length.
    """
    require_valid(name in arrays, f"array {name} is missing")
    values = arrays[name]
    has_expected_shape = values.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, values.shape, strict=True)
    )
    require_valid(has_expected_shape and values.size, f"array {name} has shape {values.shape}; expected {shape}")
    with np.errstate(all="ignore"):
        values = np.ascontiguousarray(values, dtype)
        require_valid(
            values.min() > -_MAX_ARRAY_MAGNITUDE and values.max() < _MAX_ARRAY_MAGNITUDE,
            f"array {name} has values that are not finite or not below {_MAX_ARRAY_MAGNITUDE:g} in magnitude",
        )
    values.flags.writeable = False
    return values


def require_valid(condition: object, reason: str) -> None:
    """Raise `InvalidModelError` with `reason` if `condition` is false."""
    if not condition:
        raise _make_invalid_model_error(reason)


def _make_invalid_model_error(reason: str) -> InvalidModelError:
    return InvalidModelError(f"this is not a valid facespace model: {reason}")


def _read_entries(content: bytes) -> dict[str, bytes]:
    # Count the entries before zipfile allocates an object for each one.
    entry_count = content.count(_CENTRAL_DIRECTORY_SIGNATURE)
    require_valid(entry_count <= _MAX_ENTRIES, f"the zip has {entry_count} entries; the limit is {_MAX_ENTRIES}")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = archive.infolist()
        require_valid(
            sum(entry.file_size for entry in entries) <= MAX_EXPANDED_BYTES,
            f"the zip expands to over {MAX_EXPANDED_BYTES >> 20} MB",
        )
        require_valid(not has_overlapping_entries(entries, len(content)), "the zip entries overlap")
        for entry in entries:
            require_valid(
                entry.compress_type in ALLOWED_COMPRESSIONS,
                f"the zip uses compression method {entry.compress_type}; expected stored or deflated",
            )
        return {entry.filename: archive.open(entry).read(entry.file_size + 1) for entry in entries}


def _validate_sources(sources: list[Source]) -> None:
    require_valid(
        all(source.photos >= 0 for source in sources) and sum(source.photos for source in sources) <= _MAX_SAMPLE_COUNT,
        f"the `photos` counts in sources must be non-negative and sum to at most {_MAX_SAMPLE_COUNT}",
    )


def _validate_lineage(lineage: Lineage) -> None:
    require_valid(
        0 <= lineage.last_face_sequence < 1 << 53,
        f"lineage.last_face is {lineage.last_face_sequence}; expected 0 to 2**53 - 1",
    )
    require_valid(
        1 <= lineage.max_components <= MAX_COMPONENTS,
        f"lineage.most_components is {lineage.max_components}; expected 1 to {MAX_COMPONENTS}",
    )
    require_valid(
        lineage.fit_residual_energy >= 0,
        f"lineage.missed_when_fitted is {lineage.fit_residual_energy}; expected at least 0",
    )
    if lineage.clustering:
        min_size = lineage.clustering.least_size
        require_valid(min_size >= 2, f"lineage.clustering.least_size is {min_size}; expected at least 2")
    require_valid(lineage.base_id.isalnum(), f"lineage.base is {lineage.base_id!r:.40}; expected an alphanumeric ID")
