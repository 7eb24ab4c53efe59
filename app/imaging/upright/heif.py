"""Rotates a HEIC or AVIF file by setting its `irot` property. The compressed pixels are copied."""

import struct
from collections.abc import Iterable

from facespace.app.imaging.boxes import (
    Associations,
    Box,
    Location,
    Reader,
    iterate_associations,
    iterate_references,
    parse_item_types,
    parse_locations,
)
from facespace.app.imaging.upright import tags
from facespace.app.imaging.upright.errors import make_loss_error

# The top-level boxes that contain no file offsets, other than those in `iloc`. `mpvd` is a motion photo's video.
_MOVABLE_BOX_NAMES = (b"ftyp", b"meta", b"mdat", b"free", b"skip", b"mpvd")
_COMPANION_REFERENCE_TYPES = (b"thmb", b"auxl")  # From a thumbnail, and from an alpha, depth or gain map.
_ORIENTATION_BY_MIRROR_AXIS = (4, 2)  # The EXIF orientations of a vertical and a horizontal flip.


def rotate_heif(content: bytes, rotation: int) -> bytes:
    """Return the HEIC or AVIF file `content` rotated clockwise by `rotation` degrees."""
    file_boxes = _index_by_name(Reader(content, 0, len(content)).read_boxes())
    meta_boxes = _index_by_name(file_boxes[b"meta"].open_payload(4).read_boxes())
    boxes = file_boxes | meta_boxes | _index_by_name(meta_boxes[b"iprp"].open_payload().read_boxes())
    item_types = parse_item_types(boxes[b"iinf"])
    if b"tmap" in item_types.values():  # Writers disagree on how a rotation applies to this derived item.
        raise make_loss_error("its HDR gain map")
    properties = boxes[b"ipco"].open_payload().read_boxes()
    associations = dict(iterate_associations(boxes[b"ipma"], properties))
    items = [associations[item_id] for item_id in _list_displayed_item_ids(boxes)]
    primary_properties = _index_by_name(box for _, box in items[0].entries if box)
    irot = primary_properties.get(b"irot")
    imir = primary_properties.get(b"imir")

    # `irot` counts anticlockwise quarter turns. It applies before `imir`, which reverses its direction.
    quarter_turn_count = (rotation if imir else -rotation) // 90
    result = bytearray(content)
    for item in items:
        for _, box in item.entries:
            if box and box.name == b"irot":
                result[box.payload_start] = (content[box.payload_start] + quarter_turn_count) % 4
    angle = 90 * (result[irot.payload_start] if irot else quarter_turn_count)
    if imir:
        orientation = tags.rotate_orientation(_ORIENTATION_BY_MIRROR_AXIS[content[imir.payload_start] & 1], angle)
    else:
        orientation = tags.rotate_orientation(1, -angle)
    locations = parse_locations(boxes[b"iloc"])
    for item_id, location in locations.items():
        _update_metadata_item(result, item_types[item_id], location, orientation)
    if not irot:
        if unknown_names := [name.decode("latin-1") for name in file_boxes if name not in _MOVABLE_BOX_NAMES]:
            raise make_loss_error(f"the data in its boxes {unknown_names}, such as a motion video")
        _insert_rotation_property(result, boxes, items, len(properties) + 1, quarter_turn_count, locations.values())
    return bytes(result)


def _index_by_name(boxes: Iterable[Box]) -> dict[bytes, Box]:
    return {box.name: box for box in boxes}


def _list_displayed_item_ids(boxes: dict[bytes, Box]) -> list[int]:
    """Return the id of the primary item, followed by those of the items that must rotate with it."""
    reader = boxes[b"pitm"].open_payload()
    primary_id = reader.read_integer(4 if reader.read_version()[0] else 2)
    references = list(iterate_references(boxes[b"iref"])) if b"iref" in boxes else []
    item_ids = [primary_id]
    for item_id in item_ids:  # The loop also visits the appended items, because a thumbnail can have an alpha map.
        for reference_type, source_id, target_id in references:
            if reference_type in _COMPANION_REFERENCE_TYPES and target_id == item_id and source_id not in item_ids:
                item_ids.append(source_id)
    return item_ids


def _update_metadata_item(content: bytearray, item_type: bytes, location: Location, orientation: int) -> None:
    """Set the orientation that an EXIF or XMP item has, if any. It is informative, but some programs apply it."""
    if item_type not in (b"Exif", b"mime") or len(location.extents) != 1:
        return
    offset, length = location.extents[0]
    start = location.base_offset.value + offset.value
    end = start + length
    if item_type == b"Exif":
        start += 4 + int.from_bytes(content[start : start + 4])  # The item starts with the offset of its TIFF header.
        payload = tags.set_orientation(bytes(content[start:end]), orientation)
    else:
        payload = tags.set_xmp_orientation(bytes(content[start:end]), orientation)
    if len(payload) == end - start:
        content[start:end] = payload


def _insert_rotation_property(
    content: bytearray,
    boxes: dict[bytes, Box],
    items: list[Associations],
    property_index: int,
    quarter_turn_count: int,
    locations: Iterable[Location],
) -> None:
    """Append an `irot` property, associate it with each of `items` that has none, and update the sizes and offsets."""
    property_bytes = struct.pack(">I4sB", 9, b"irot", quarter_turn_count % 4)
    insertions = [(boxes[b"ipco"].end, property_bytes)]
    for item in items:
        offsets_by_name = {box.name: offset for offset, box in item.entries if box}
        if b"irot" not in offsets_by_name:
            essential_bit = 1 << 8 * item.entry_size - 1
            if property_index >= essential_bit:
                raise make_loss_error("one of its properties, because their table is full")
            end = item.entry_count.offset + 1 + item.entry_count.value * item.entry_size
            entry = (essential_bit | property_index).to_bytes(item.entry_size)
            insertions.append((offsets_by_name.get(b"imir", end), entry))
            item.entry_count.write(content, item.entry_count.value + 1)
    growth = sum(len(inserted_bytes) for _, inserted_bytes in insertions)
    size_changes = {b"meta": growth, b"iprp": growth, b"ipco": len(property_bytes)}
    size_changes[b"ipma"] = growth - len(property_bytes)
    fields = [(boxes[name].size, size_change) for name, size_change in size_changes.items() if boxes[name].size.value]
    meta_end = boxes[b"meta"].end
    for base_offset, extents in locations:
        if base_offset.value >= meta_end:
            fields.append((base_offset, growth))
        else:
            fields += [(offset, growth) for offset, _ in extents if base_offset.value + offset.value >= meta_end]
    for field, change in fields:
        field.write(content, field.value + change)
    for offset, inserted_bytes in sorted(insertions, reverse=True):
        content[offset:offset] = inserted_bytes
