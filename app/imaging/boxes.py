"""Parse the boxes of a HEIC, AVIF or JP2 file (ISO/IEC 14496-12), and the items of the first two (23008-12)."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


class Field(NamedTuple):
    """A big-endian unsigned integer of `size` bytes at `offset` in the file."""

    offset: int
    size: int
    value: int

    def write(self, content: bytearray, value: int) -> None:
        content[self.offset : self.offset + self.size] = value.to_bytes(self.size)


@dataclass
class Reader:
    """A cursor over the bytes of the file `content` from `offset` to `end`."""

    content: bytes
    offset: int
    end: int

    def read_field(self, size: int) -> Field:
        start = self.offset
        self.offset += size
        if self.offset > self.end:
            raise ValueError(f"the field at offset {start} exceeds its box")
        return Field(start, size, int.from_bytes(self.content[start : self.offset]))

    def read_integer(self, size: int) -> int:
        return self.read_field(size).value

    def read_version(self) -> tuple[int, int]:
        """Return the version and the flags with which a full box starts."""
        return self.read_integer(1), self.read_integer(3)

    def read_boxes(self) -> list[Box]:
        return list(self.iterate_boxes())

    def find_box(self, name: bytes) -> Box:
        """Return the next box called `name`, or raise `ValueError` if there is none."""
        for box in self.iterate_boxes():
            if box.name == name:
                return box
        raise ValueError(f"the box {name!r} is missing")

    def iterate_boxes(self) -> Iterator[Box]:
        while self.offset + 8 <= self.end:
            start = self.offset
            size = self.read_field(4)
            name = self.read_integer(4).to_bytes(4)
            if size.value == 1:
                size = self.read_field(8)
            end = min(max(start + size.value, self.offset), self.end) if size.value else self.end
            yield Box(name, self.content, size, self.offset, end)
            self.offset = end


class Box(NamedTuple):
    name: bytes
    content: bytes  # The complete file.
    size: Field
    payload_start: int
    end: int

    @property
    def payload(self) -> bytes:
        return self.content[self.payload_start : self.end]

    def open_payload(self, skipped_bytes: int = 0) -> Reader:
        return Reader(self.content, self.payload_start + skipped_bytes, self.end)


class Associations(NamedTuple):
    """The properties of one item, in the order in which they apply."""

    entry_count: Field
    entries: list[tuple[int, Box | None]]  # (offset of the entry, property)
    entry_size: int


class Location(NamedTuple):
    """The position of one item's data. Each extent starts at `base_offset` plus its own offset."""

    base_offset: Field
    extents: list[tuple[Field, int]]  # (offset, length)


def find_box(content: bytes, name: bytes) -> Box:
    """Return the first top-level box called `name` in the file `content`, or raise `ValueError` if there is none."""
    return Reader(content, 0, len(content)).find_box(name)


def read_primary_properties(content: bytes) -> list[Box]:
    """Return the properties of the primary image in a HEIC or AVIF file. An image sequence may have none."""
    with contextlib.suppress(ValueError, IndexError):
        meta = find_box(content, b"meta")
        primary_id = int.from_bytes(meta.open_payload(4).find_box(b"pitm").payload[4:])
        iprp = meta.open_payload(4).find_box(b"iprp")
        properties = iprp.open_payload().find_box(b"ipco").open_payload().read_boxes()
        for item_id, associations in iterate_associations(iprp.open_payload().find_box(b"ipma"), properties):
            if item_id == primary_id:
                return [box for _, box in associations.entries if box]
    return []


def parse_item_types(iinf: Box) -> dict[int, bytes]:
    """Return the type of each item, by item id."""
    reader = iinf.open_payload()
    reader.read_integer(4 if reader.read_version()[0] else 2)  # entry count
    item_types = {}
    for box in reader.read_boxes():
        entry = box.open_payload()
        item_id = entry.read_integer(4 if entry.read_version()[0] > 2 else 2)
        entry.read_integer(2)  # protection index
        item_types[item_id] = entry.read_integer(4).to_bytes(4)
    return item_types


def iterate_references(iref: Box) -> Iterator[tuple[bytes, int, int]]:
    """Yield the (type, source item id, target item id) of each reference."""
    reader = iref.open_payload()
    id_size = 4 if reader.read_version()[0] else 2
    for box in reader.read_boxes():
        entry = box.open_payload()
        source_id = entry.read_integer(id_size)
        for _ in range(entry.read_integer(2)):
            yield box.name, source_id, entry.read_integer(id_size)


def iterate_associations(ipma: Box, properties: list[Box]) -> Iterator[tuple[int, Associations]]:
    """Yield the id of each item, and its associations with `properties`."""
    reader = ipma.open_payload()
    version, flags = reader.read_version()
    entry_size = 2 if flags & 1 else 1
    index_mask = (1 << 8 * entry_size - 1) - 1  # The highest bit marks an essential property.
    indexed_properties = [None, *properties]
    for _ in range(reader.read_integer(4)):
        item_id = reader.read_integer(4 if version else 2)
        count = reader.read_field(1)
        fields = [reader.read_field(entry_size) for _ in range(count.value)]
        entries = [(field.offset, indexed_properties[field.value & index_mask]) for field in fields]
        yield item_id, Associations(count, entries, entry_size)


def parse_locations(iloc: Box) -> dict[int, Location]:
    """Return the location of each item whose data is addressed by file offset, by item id."""
    reader = iloc.open_payload()
    version, _ = reader.read_version()
    offset_size, length_size = divmod(reader.read_integer(1), 16)
    base_offset_size, index_size = divmod(reader.read_integer(1), 16)
    id_size = 4 if version > 1 else 2
    locations = {}
    for _ in range(reader.read_integer(id_size)):
        item_id = reader.read_integer(id_size)
        construction_method = reader.read_integer(2 if version else 0) & 0xF
        if reader.read_integer(2):
            raise ValueError(f"item {item_id} refers to data in another file")
        location = Location(reader.read_field(base_offset_size), [])
        for _ in range(reader.read_integer(2)):
            reader.read_integer(index_size if version else 0)
            location.extents.append((reader.read_field(offset_size), reader.read_integer(length_size)))
        if not construction_method:
            locations[item_id] = location
    return locations
