"""Pascal VOC's format: one XML file per image."""

from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from facespace.models.training.formats.annotation import (
    IMAGE_SUFFIXES,
    AnnotatedObject,
    ImageAnnotation,
    list_files,
    parse_numbers,
    report_errors,
)

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(paths: list[Path]) -> list[ImageAnnotation]:
    """Read the XML files `paths`, which are in one directory. The images are there or in a sibling directory."""
    directory = paths[0].absolute().parent
    image_paths = {
        path.stem: path
        for parent, pattern in ((directory.parent, "images/*"), (directory.parent, "JPEGImages/*"), (directory, "*"))
        for path in list_files(parent, pattern)
        if path.suffix.lower() in IMAGE_SUFFIXES
    }
    return [_read_image_annotation(path, image_paths) for path in paths]


def _read_image_annotation(path: Path, image_paths: dict[str, Path]) -> ImageAnnotation:
    """Read the XML file `path`. `image_paths` has the available images by their stem."""
    with report_errors(path):
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            raise ValueError(f"the root element is <{root.tag}>; expected Pascal VOC's <annotation>")
        # <filename> is stale in a dataset whose files were renamed, so the XML file's own name takes precedence.
        stated_stem = PureWindowsPath(root.findtext("filename", "").strip()).stem
        width, height = parse_numbers(root.findtext(f"size/{tag}") or "0" for tag in ("width", "height"))
        return ImageAnnotation(
            image_paths.get(path.stem) or image_paths.get(stated_stem),
            [_parse_object(element) for element in root.iterfind("object")],
            (width, height) if width else None,
        )


def _parse_object(element: ElementTree.Element) -> AnnotatedObject:
    texts = [element.findtext(f"bndbox/{tag}", "") for tag in _BOX_TAGS]
    if not all(texts):
        raise ValueError(f"an <object> has no <bndbox> with {', '.join(_BOX_TAGS)}")
    left, top, right, bottom = parse_numbers(texts)
    # The bounds are inclusive, and the first pixel is (1, 1).
    return AnnotatedObject(
        complex(left - 1, top - 1), complex(right, bottom), class_name=element.findtext("name", "").strip()
    )
