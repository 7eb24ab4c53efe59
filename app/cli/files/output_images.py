"""Names and writes the output images of a batch."""

import os
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from PIL import Image

from facespace.app.cli.files.inputs import STDIN_PATH, InputFile
from facespace.app.cli.files.originals import OriginalsGuard
from facespace.app.cli.files.outputs import FileWriter, JsonObject
from facespace.app.errors import RequestError
from facespace.app.imaging import render
from facespace.app.imaging.decode import SourceImage, configure_pillow
from facespace.app.library.crops import render_face_crop
from facespace.app.library.options import CropOptions
from facespace.core.face import Face
from facespace.core.geometry.pose import LANDMARKS, Pose
from facespace.models.atomic_write import write_atomically

_MAX_STEM_BYTES = 220  # File systems limit a name to 255 bytes, including the suffixes.


def get_format_suffix(image_format: str) -> str:
    """Return the file extension for `image_format`, including the dot."""
    return f".{image_format.replace('jpeg', 'jpg')}"


class OutputImageWriter:
    """Writes output images under unique names that are derived from the input files."""

    def __init__(self, inputs: list[InputFile], file_writer: FileWriter, originals_guard: OriginalsGuard) -> None:
        self._stems = list(_generate_unique_stems(inputs))
        self._file_writer = file_writer
        self._originals_guard = originals_guard
        configure_pillow()

    def save_image(self, input_index: int, directory: Path, tag: str, image: Image.Image, image_format: str) -> str:
        """Encode `image` in `image_format`, write it with `tag` before the extension, and return its path."""
        suffix = tag + get_format_suffix(image_format)
        return self.write_bytes(input_index, directory, suffix, render.encode_image(image, image_format))

    def write_bytes(
        self, input_index: int, directory: Path, suffix: str, content: bytes, source_stat: os.stat_result | None = None
    ) -> str:
        """Write `content` to `directory`, named with the stem of input `input_index` and `suffix`. Return the path.

        The file gets the permissions and the modification time of `source_stat`, if that is not None.
        """
        path = directory / f"{self._stems[input_index]}{suffix}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file_writer.check_writable(path)
            self._originals_guard.check_replaceable(path)
            self._originals_guard.record_output(path, content)
            permissions = stat.S_IMODE(source_stat.st_mode) if source_stat else None
            # A new image can be rendered again after a power failure, so only a replacement waits for the disk.
            write_atomically(path, content, permissions=permissions, durable=path.exists())
            if source_stat:
                os.utime(path, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))
        except OSError as error:
            raise RequestError("unwritable_output", f"{path} cannot be written: {error.strerror}") from error
        return str(path)


@dataclass
class FaceImageRenderer:
    """Renders annotated images and face crops locally from a response, without running the detector again."""

    image_writer: OutputImageWriter
    annotation_directory: Path | None
    crop_directory: Path | None
    image_format: str
    crop_options: CropOptions

    def write_images(self, input_index: int, content: bytes, record: JsonObject) -> None:
        """Write the output images of input `input_index`, and add their paths to `record` and to its faces."""
        face_records = record["faces"]
        faces = [_parse_face(face_record) for face_record in face_records]
        source_image = SourceImage(content, cache_frames=bool(self.crop_directory) and len(faces) > 1)
        if self.annotation_directory:
            names = [face_record.get("person") for face_record in face_records]
            image = render.draw_annotations(source_image, faces, names)
            record["annotated"] = self.image_writer.save_image(
                input_index, self.annotation_directory, ".annotated", image, self.image_format
            )
        if self.crop_directory:
            for face_index, face in enumerate(faces):
                image = render_face_crop(source_image, face, self.crop_options)
                face_records[face_index]["crop"] = self.image_writer.save_image(
                    input_index, self.crop_directory, f".face{face_index}", image, self.image_format
                )


def _parse_face(face_record: JsonObject) -> Face:
    """Return a face with the pose and the landmarks of `face_record`. The output images depend on no other field."""
    pose = Pose(face_record["x"], face_record["y"], face_record["scale"], face_record["angle"])
    points = tuple(complex(point["x"], point["y"]) for point in face_record["landmarks"].values() if point)
    return replace(
        Face.from_frontal_pose(pose),
        landmarks=points[: len(LANDMARKS)],
        mouth_corners=points[len(LANDMARKS) :] or None,
        dense_landmarks=tuple(complex(x, y) for x, y in face_record.get("dense_landmarks", ())) or None,
    )


def _generate_unique_stems(inputs: list[InputFile]) -> Iterator[str]:
    """Yield the relative path of each input without its extension.

    A stem that would collide with an earlier one on a case-insensitive file system gets the suffix `~N`.
    """
    use_counts = Counter[str]()
    for input_file in inputs:
        path = PurePath("stdin" if input_file.path == STDIN_PATH else input_file.relative_path)
        truncated_stem = os.fsencode(path.stem)[:_MAX_STEM_BYTES].decode(errors="ignore")
        base_stem = str(path.parent / (truncated_stem or "photo"))
        stem = base_stem
        while use_counts[_normalise_name(stem)]:
            use_counts[_normalise_name(base_stem)] += 1
            stem = f"{base_stem}~{use_counts[_normalise_name(base_stem)]}"
        use_counts[_normalise_name(stem)] += 1
        yield stem


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
