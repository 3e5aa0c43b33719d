"""Zip files and wheels."""

import stat
import struct
import zlib
from functools import partial
from typing import NamedTuple

from orchestrator.artifacts.formats.compression import unpack_exactly
from orchestrator.artifacts.formats.members import Archive, Member, file_kind
from orchestrator.artifacts.formats.reading import (
    Budget,
    Data,
    FormatError,
    check_span,
    fields,
    outside,
    take,
    text,
)

_METHODS = {0: "stored", 8: "deflate", 12: "bzip2", 93: "zstd"}
_ENCRYPTED, _HAS_DESCRIPTOR = 0x1, 0x8
_ZIP64_EXTRA = 0x0001
_TIME_EXTRAS = {0x000A, 0x5455, 0x5855}
_OWNER_EXTRAS = {0x7855, 0x7875}
_WIDE = 0xFFFFFFFF


class _Central(NamedTuple):
    magic: bytes
    made_by: int
    version: int
    flags: int
    method: int
    time: int
    crc: int
    packed_size: int
    size: int
    name_length: int
    extra_length: int
    comment_length: int
    disk: int
    internal: int
    external: int
    offset: int


def read_zip(data: Data, budget: Budget) -> Archive:
    count, position, spans, metadata = _read_end(data)
    budget.spend_members(count)
    members = []
    for _ in range(count):
        member, span, next_position = _read_member(data, position, budget)
        members.append((span, member))
        spans += [span, (position, next_position)]
        position = next_position
    rest = outside(data, spans, 0, len(data))
    if sum(end - start for start, end in spans) + sum(len(stretch) for _, stretch in rest) != len(data):
        raise FormatError("has members that overlap")
    metadata["layout"] = sorted(range(count), key=lambda index: members[index][0]) == list(range(count))
    return Archive(format="zip", members=[member for _, member in members], metadata=metadata, rest=rest)


def _read_end(data: Data) -> tuple[int, int, list[tuple[int, int]], dict[str, object]]:
    """The member count, the central directory's offset, the spans of the end records, and their metadata."""
    end = data.rfind(b"PK\5\6", max(0, len(data) - 22 - 0xFFFF))
    disks, here, count, size, start, comment_length = fields("<4xIHHIIH", data, end, "the end record")
    metadata: dict[str, object] = {"comment": take(data, end + 22, comment_length, "the comment")}
    spans = [(end, end + 22 + comment_length)]
    sound = disks == 0 and here == count
    if end >= 20 and data[end - 20 : end - 16] == b"PK\6\7":
        disk, wide_end, disk_count = fields("<4xIQI", data, end - 20, "the zip64 locator")
        magic, length, versions, disks, here, *wide = fields("<4sQIQQQQQ", data, wide_end, "the zip64 end record")
        sound &= (magic, length, disk, disk_count, disks, here) == (b"PK\6\6", 44, 0, 1, 0, wide[0])
        sound &= count in (wide[0], 0xFFFF) and size in (wide[1], _WIDE) and start in (wide[2], _WIDE)
        count, size, start = wide
        metadata["zip64"] = versions
        spans += [(end - 20, end), (wide_end, wide_end + 56)]
    if not sound or start + size != spans[-1][0]:
        raise FormatError("has a damaged end record, or spans several disks")
    return count, start, spans, metadata


def _read_member(data: Data, position: int, budget: Budget) -> tuple[Member, tuple[int, int], int]:
    """The member listed at `position`, the span of its local record, and the position of the next."""
    entry = _Central(*fields("<4sHHHHIIIIHHHHHII", data, position, "the central directory"))
    if entry.magic != b"PK\1\2" or entry.disk:
        raise FormatError("has a damaged central directory")
    name = take(data, position + 46, entry.name_length, "a name")
    position += 46 + entry.name_length
    extras = _split_extras(take(data, position, entry.extra_length, "an extra field"))
    comment = take(data, position + entry.extra_length, entry.comment_length, "a comment")
    size, packed_size, offset = _widen([entry.size, entry.packed_size, entry.offset], extras)
    entry = entry._replace(size=size, packed_size=packed_size, offset=offset)
    start, end, local_extras, version, time = _read_local(data, entry, name)
    extras += local_extras
    mode = entry.external >> 16
    member = Member(
        name=text(name),
        read=partial(_read_content, data, start, entry, budget),
        kind="folder" if name.endswith(b"/") else "link" if stat.S_ISLNK(mode) else file_kind(mode),
        mtime=(entry.time, time, [extra for extra in extras if extra[0] in _TIME_EXTRAS]),
        metadata={
            "permissions": entry.external,
            "owner": [extra for extra in extras if extra[0] in _OWNER_EXTRAS],
            "archiver": (entry.made_by, entry.version, version, entry.flags, entry.internal),
            "compression": entry.method,
            "comment": comment,
        },
        rest=b"".join(
            b"%d:%b" % extra for extra in extras if extra[0] not in {_ZIP64_EXTRA, *_TIME_EXTRAS, *_OWNER_EXTRAS}
        ),
    )
    return member, (offset, end), position + entry.extra_length + entry.comment_length


def _read_local(data: Data, entry: _Central, name: bytes) -> tuple[int, int, list[tuple[int, bytes]], int, int]:
    """Check the local record against the central one. Gives the content's start, the record's end, and what is new."""
    magic, version, flags, method, time, crc, packed_size, size, name_length, extra_length = fields(
        "<4sHHHIIIIHH", data, entry.offset, "a local header"
    )
    local_name = take(data, entry.offset + 30, name_length, "a name")
    extras = _split_extras(take(data, entry.offset + 30 + name_length, extra_length, "an extra field"))
    start = entry.offset + 30 + name_length + extra_length
    check_span(data, start, entry.packed_size, text(name))
    end = start + entry.packed_size
    sound = (magic, flags, method, local_name) == (b"PK\3\4", entry.flags, entry.method, name)
    stated = zip((crc, *_widen([size, packed_size], extras)), (entry.crc, entry.size, entry.packed_size), strict=True)
    sound &= all(local == central or (local == 0 and flags & _HAS_DESCRIPTOR) for local, central in stated)
    if flags & _HAS_DESCRIPTOR:
        end += 4 * (data[end : end + 4] == b"PK\7\x08")
        wide = max(entry.size, entry.packed_size) >= _WIDE or any(kind == _ZIP64_EXTRA for kind, _ in extras)
        layout = "<IQQ" if wide else "<III"
        sound &= fields(layout, data, end, "a data descriptor") == (entry.crc, entry.packed_size, entry.size)
        end += struct.calcsize(layout)
    if not sound:
        raise FormatError(f"has two headers for {text(name)} that disagree")
    return start, end, extras, version, time


def _split_extras(raw: bytes) -> list[tuple[int, bytes]]:
    """(kind, value) pairs. Bytes too few to be a field, as alignment tools leave them, get the kind -1."""
    extras, position = [], 0
    while position + 4 <= len(raw):
        kind, length = struct.unpack_from("<HH", raw, position)
        extras.append((kind, take(raw, position + 4, length, "an extra field")))
        position += 4 + length
    return [*extras, (-1, raw[position:])] if position < len(raw) else extras


def _widen(values: list[int], extras: list[tuple[int, bytes]]) -> list[int]:
    """Replace each value that overflowed with its zip64 form. What that field holds beyond them joins `extras`."""
    raw = b"".join(value for kind, value in extras if kind == _ZIP64_EXTRA)
    wide = list(fields(f"<{values.count(_WIDE)}Q", raw, 0, "a zip64 size"))
    spare = raw[8 * len(wide) :]
    values = [wide.pop(0) if value == _WIDE else value for value in values]
    if spare and spare != struct.pack("<QQ", *values[:2]):
        extras.append((-1, spare))
    return values


def _read_content(data: Data, start: int, entry: _Central, budget: Budget) -> Data:
    method = _METHODS.get(entry.method)
    if method is None or entry.flags & _ENCRYPTED:
        raise FormatError("is encrypted, or compressed by a method that is not read")
    end = start + entry.packed_size
    content = data[start:end] if method == "stored" else unpack_exactly(method, data, start, end, entry.size, budget)
    if (zlib.crc32(content), len(content)) != (entry.crc, entry.size):
        raise FormatError("does not match its checksum")
    return content
