"""Static libraries and other ar archives, such as Debian packages."""

import re
from functools import partial

from orchestrator.artifacts.formats.members import Archive, Member
from orchestrator.artifacts.formats.reading import Budget, Data, FormatError, check_span, fields, take, text

_HEADER = re.compile(rb"(.{16})([0-9 ]{12})([0-9 ]{12})([0-7 ]{8})(?=[0-9]+ *`)([0-9 ]{10})`\n", re.DOTALL)
_INDEX_WIDTHS = {b"/": "I", b"/SYM64/": "Q"}
_LONG_NAMES = b"//"
_MAX_NAME_BYTES = 4096


def read_ar(data: Data, budget: Budget) -> Archive:
    headers = []
    position = 8
    while header := _HEADER.match(data, position):
        budget.spend_members()
        headers.append(header)
        position = header.end() + int(header[5]) + int(header[5]) % 2
    if position < len(data):
        raise FormatError(f"has a damaged header at offset {position:#x}")
    members: dict[int, Member] = {}
    tables: dict[bytes, bytes] = {}
    table_stamps = []
    rest = []
    for header in headers:
        name, start, size = header[1].rstrip(b" "), header.end(), int(header[5])
        check_span(data, start, size + size % 2, "a member")
        padding = data[start + size : start + size + size % 2].strip(b"\n")
        if name in (*_INDEX_WIDTHS, _LONG_NAMES) and name not in tables:
            tables[name] = data[start : start + size]
            table_stamps.append(header.group(2, 3, 4))
            rest += [(start + size, padding)] if padding else []
            continue
        if name.startswith(b"#1/") and name[3:].isdigit() and int(name[3:]) <= size:
            length = int(name[3:])
            name, start, size = data[start : start + length].rstrip(b"\0"), start + length, size - length
        elif name.startswith(b"/") and name[1:].isdigit():
            offset = int(name[1:])
            name = tables.get(_LONG_NAMES, b"")[offset : offset + _MAX_NAME_BYTES].partition(b"\n")[0]
            budget.spend_bytes(packed=0, unpacked=len(name))
        members[header.start()] = Member(
            name=text(name.removesuffix(b"/")),
            read=partial(take, data, start, size, "a member"),
            mtime=header[2],
            metadata={"owner": header[3], "permissions": header[4]},
            rest=padding,
        )
    names = {member.name for member in members.values()}
    for line in tables.pop(_LONG_NAMES, b"").split(b"\n"):
        if line and text(line.removesuffix(b"/")) not in names:
            rest.append((8, line))
    index = [pair for name, table in tables.items() for pair in _read_index(table, _INDEX_WIDTHS[name], members)]
    return Archive(
        format="ar", members=list(members.values()), metadata={"index header": table_stamps}, rest=rest, index=index
    )


def _read_index(table: bytes, width: str, members: dict[int, Member]) -> list[tuple[bytes, str]]:
    size = 4 if width == "I" else 8
    (count,) = fields(f">{width}", table, 0, "the symbol index")
    check_span(table, size, size * count, "the symbol index")
    offsets = fields(f">{count}{width}", table, size, "the symbol index")
    *symbols, padding = table[size * (count + 1) :].split(b"\0", count)
    if len(symbols) != count or padding.strip(b"\0") or not members.keys() >= set(offsets):
        raise FormatError("has a damaged symbol index")
    return [(symbol, members[offset].name) for symbol, offset in zip(symbols, offsets, strict=True)]
