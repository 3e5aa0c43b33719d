"""Tar files: ustar, GNU and pax."""

import re
from functools import partial

from orchestrator.artifacts.formats.members import Archive, Member, file_kind
from orchestrator.artifacts.formats.reading import Budget, Data, FormatError, check_span, take, text

_BLOCK = 512
_KINDS = {b"1": "hard link", b"2": "link", b"3": "character device", b"4": "block device", b"5": "folder", b"6": "pipe"}
_PAX_RECORD = re.compile(rb"([0-9]{1,12}) ([^=\n]{1,256})=")
_PAX_TIMES = (b"mtime", b"atime", b"ctime", b"LIBARCHIVE.creationtime")
_PAX_OWNER = (b"uid", b"gid", b"uname", b"gname")
_MAX_EXTENSION_BYTES = 1 << 20


def read_tar(data: Data, budget: Budget) -> Archive:
    members = []
    comments = []
    extension: dict[bytes, bytes] = {}
    spare = bytearray()
    position = 0
    # Counting is far quicker than reading, so that too many members are refused at once.
    for _ in range(_count_headers(data, budget)):
        header = take(data, position, _BLOCK, "a header")
        if _number(header[148:156]) != sum(header[:148]) + 8 * ord(" ") + sum(header[156:]):
            raise FormatError(f"has a damaged header at offset {position:#x}")
        start, size = position + _BLOCK, _number(header[124:136])
        check_span(data, start, size, "a member")
        position = start + size + -size % _BLOCK
        spare += take(data, start + size, -size % _BLOCK, "a member's padding").rstrip(b"\0")
        flag = header[156:157]
        if flag not in b"xgLK":
            members.append(_member(header, extension, bytes(spare), partial(take, data, start, size, "a member")))
            extension = {}
            spare.clear()
            continue
        if size > _MAX_EXTENSION_BYTES:
            raise FormatError("has an extended header of more than 1 MiB")
        body = data[start : start + size]
        spare += header[500:].rstrip(b"\0")
        if flag in b"LK":
            extension[b"path" if flag == b"L" else b"linkpath"] = body.rstrip(b"\0")
            continue
        records = _pax_records(body, budget)
        if flag == b"g":
            # `git archive` puts the commit's id here.
            comments.append(records.pop(b"comment", b""))
            spare += body if records else b""
        else:
            extension |= records
    tail = data[position:]
    rest = [(position, stray) for stray in (bytes(spare), b"".join(extension.values()), tail.rstrip(b"\0")) if stray]
    metadata: dict[str, object] = {"comment": comments}
    if len(tail) % _BLOCK:
        rest.append((len(data), bytes(len(tail) % _BLOCK)))
    return Archive(format="tar", members=members, metadata=metadata, rest=rest)


def _count_headers(data: Data, budget: Budget) -> int:
    count = position = 0
    while data[position : position + _BLOCK].strip(b"\0"):
        size = _number(data[position + 124 : position + 136])
        position += _BLOCK + size + -size % _BLOCK
        count += 1
        budget.spend_members()
    return count


def _member(header: bytes, extension: dict[bytes, bytes], spare: bytes, read: "partial[bytes]") -> Member:
    is_gnu = header[257:265] == b"ustar  \0"
    name, link, prefix = (field.rstrip(b"\0") for field in (header[:100], header[157:257], header[345:500]))
    gnu_times = b""
    if is_gnu:
        gnu_times, spare, prefix = prefix[:24], spare + prefix[24:], b""
    name = extension.pop(b"path", prefix + b"/" + name if prefix else name)
    flag, mode = header[156:157], _number(header[100:108])
    if flag == b"S" or b"size" in extension:
        raise FormatError("has a sparse member, or one of more than 8 GiB")
    kind = file_kind(mode) if flag in b"0\0" else _KINDS.get(flag, f"member of type {text(flag)}")
    if link := extension.pop(b"linkpath", link):
        kind += f" to {text(link)}"
    mtime = (header[136:148], gnu_times, [extension.pop(key, None) for key in _PAX_TIMES])
    owner = (header[108:124], header[265:329], [extension.pop(key, None) for key in _PAX_OWNER])
    devices = (_number(header[329:337]), _number(header[337:345]))
    unknown = repr((devices, sorted(extension.items()))).encode() if extension or any(devices) else b""
    return Member(
        name=text(name.rstrip(b"/") if flag == b"5" else name),
        read=read,
        kind=kind,
        mtime=mtime,
        metadata={"permissions": mode, "owner": owner, "archiver": header[257:265]},
        rest=spare + unknown + header[500:].rstrip(b"\0"),
    )


def _number(raw: bytes) -> int:
    if raw[:1] == b"\x80":
        return int.from_bytes(raw[1:])
    digits = raw.strip(b" \0")
    if digits.strip(b"01234567"):
        raise FormatError("has a damaged header")
    return int(digits or b"0", 8)


def _pax_records(body: bytes, budget: Budget) -> dict[bytes, bytes]:
    records: dict[bytes, bytes] = {}
    position = 0
    while position < len(body):
        match = _PAX_RECORD.match(body, position)
        position += int(match[1]) if match else 0
        if not match or position <= match.end() or body[position - 1 : position] != b"\n":
            raise FormatError("has a damaged pax header")
        records[match[2]] = body[match.end() : position - 1]
        budget.spend_members(len(records) > 16)
    return records
