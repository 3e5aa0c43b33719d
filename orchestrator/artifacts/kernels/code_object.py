"""AMD's code objects, which Hygon's are too, and the ELF images of other vendors whose compilers derive from clang."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.elf import Elf, Section, Symbol
from orchestrator.artifacts.formats.reading import FormatError, fields, take
from orchestrator.artifacts.kernels.pieces import ImagePiece, Program
from orchestrator.artifacts.kernels.spans import Spans
from orchestrator.artifacts.verdicts import Resources

_METADATA_NOTE = 32
_STT_OLD_KERNEL = 10
_CONTENT_TYPES = (1, elf.SHT_NOBITS, 14, 15)
_LAUNCH_KEYS = (
    ".agpr_count",
    ".cluster_dims",
    ".private_segment_fixed_size",
    ".reqd_workgroup_size",
    ".sgpr_count",
    ".wavefront_size",
)
# Code forms an address with s_getpc_b64, then s_add_u32 and s_addc_u32 of the distance. Waits may stand between them.
_GET_PC = re.compile(
    rb"\x00[\x1c\x1f\x47][\x80-\xff]\xbe(?:....){0,3}?.\xff.\x80(....)(?:....){0,2}?(.[\x80\xc1].\x82|.\xff.\x82....)",
    re.DOTALL,
)
# s_nop and s_code_end.
_PADDING = (b"\0\0\x80\xbf", b"\0\0\x9f\xbf", bytes(4))


def read_code_object(binary: Elf) -> Program:
    is_amd = binary.machine == elf.EM_AMDGPU
    sections = [section for section in binary.sections if section.is_loaded and section.type in _CONTENT_TYPES]
    contents = {section: bytearray(binary.content(section)) for section in sections}
    links = [
        link
        for section, content in contents.items()
        if section.is_code and is_amd and not binary.is_relocatable
        for link in _take_distances(section.address, content)
    ]
    held: defaultdict[int, list[Symbol]] = defaultdict(list)
    for symbol in binary.all_symbols:
        if symbol.size and symbol.type not in (elf.STT_SECTION, elf.STT_FILE):
            held[symbol.section].append(symbol)
    relocations = list(_relocations(binary))
    marks = {target for _, target in links}
    marks.update(row.addend for row, symbol in relocations if symbol is None)
    marks.update(symbol.address + row.addend for row, symbol in relocations if symbol and symbol.section > 0)
    spans = Spans(binary)
    for section in sorted(sections, key=lambda section: section.address):
        spans.cut(section, bytes(contents[section]), held[section.number], marks)
    for site, target in links:
        _link(spans, site, 0, spans.at(target) or (ImagePiece(b"", "variable"), target - site))
    for row, named in relocations:
        found = spans.target(named, row.addend) if named else spans.at(row.addend)
        _link(spans, row.address, row.type, found or (ImagePiece(b"", "variable"), row.addend))
    for piece in spans.pieces:
        if piece.kind == "function" and piece.is_label:
            piece.body = _without_padding(piece.body)
    if not is_amd:
        visible = {symbol.name for symbol in binary.all_symbols if symbol.binding}
        for piece in (piece for piece in spans.pieces if piece.kind == "function" and piece.name in visible):
            piece.kind = "kernel"
        return Program(spans.pieces, is_understood=False)
    return _with_kernels(binary, spans.pieces)


def _take_distances(address: int, code: bytearray) -> list[tuple[int, int]]:
    """Where each address is formed and where it leads. The distance is blanked in `code`."""
    links = []
    for match in list(_GET_PC.finditer(bytes(code))):
        if match.start() % 4 == 0:
            distance = int.from_bytes(match[1], "little", signed=True)
            links.append((address + match.start(), address + match.start() + 4 + distance))
            code[match.start(1) : match.end(1)] = bytes(4)
            # The upper half only repeats the distance's sign.
            at, is_back = match.start(2), distance < 0
            if len(match[2]) == 4 and code[at + 1] == (0xC1 if is_back else 0x80):
                code[at + 1] = 0x80
            elif match[2][4:] == b"\xff" * 4 * is_back + bytes(4) * (not is_back):
                code[at + 4 : at + 8] = bytes(4)
    return links


def _relocations(binary: Elf) -> Iterator[tuple[elf.Relocation, Symbol | None]]:
    for table in binary.sections:
        if table.type in (elf.SHT_REL, elf.SHT_RELA) and (table.is_loaded or binary.section(table.info).is_loaded):
            yield from binary.relocations_with_symbols(table)


def _link(spans: Spans, site: int, how: int, target: tuple[ImagePiece, int]) -> None:
    if user := spans.at(site):
        user[0].uses.append(((user[1], how, target[1]), target[0]))


def _without_padding(code: bytes) -> bytes:
    start, end = 0, len(code)
    while end >= 4 and code[end - 4 : end] in _PADDING:
        end -= 4
    while start < end and code[start : start + 4] in _PADDING:
        start += 4
    return code[:end] if start < end else b""


def _with_kernels(binary: Elf, pieces: list[ImagePiece]) -> Program:
    """A kernel is a function with a descriptor, `NAME.kd`, which is taken into it."""
    metadata = _metadata(binary)
    described = {each.get(".symbol"): each for each in _dictionaries(metadata.get("amdhsa.kernels"))}
    descriptors = {piece.name: piece for piece in pieces if piece.name.endswith(b".kd")}
    old_kernels = {symbol.name for symbol in binary.all_symbols if symbol.type == _STT_OLD_KERNEL}
    for piece in (piece for piece in pieces if piece.kind == "function"):
        if piece.name in old_kernels:
            piece.kind = "kernel"
        elif descriptor := descriptors.pop(piece.name + b".kd", None):
            _describe(piece, descriptor.body, described.get(descriptor.name.decode(errors="replace"), {}))
            descriptor.body, descriptor.uses = b"", [(None, piece)]
    taken = {piece.name + b".kd" for piece in pieces if piece.kind == "kernel"}
    kept = [piece for piece in pieces if piece.name not in taken]
    if formats := metadata.get("amdhsa.printf"):
        kept.append(ImagePiece(b"", "variable", body=repr(formats).encode(), is_label=True))
    return Program(kept, is_understood=bool(metadata) or not taken)


def _describe(kernel: ImagePiece, descriptor: bytes, facts: dict[Any, Any]) -> None:
    def number(key: str) -> int | None:
        return value if type(value := facts.get(key)) is int else None

    arguments = _dictionaries(facts.get(".args"))
    spills = number(".vgpr_spill_count"), number(".sgpr_spill_count")
    kernel.kind = "kernel"
    kernel.parameters = repr([[each.get(key) for key in (".offset", ".size", ".value_kind")] for each in arguments])
    # Bytes 16 to 23 are the distance to the code.
    kernel.launch = descriptor[:16], descriptor[24:], repr([facts.get(key) or 0 for key in _LAUNCH_KEYS])
    kernel.usage = Resources(
        size_bytes=kernel.size_bytes,
        registers=number(".vgpr_count"),
        stack_bytes=None if facts.get(".uses_dynamic_stack") else number(".private_segment_fixed_size"),
        spills=None if spills == (None, None) else sum(filter(None, spills)),
        shared_bytes=number(".group_segment_fixed_size"),
        max_threads=number(".max_flat_workgroup_size"),
    )


def _dictionaries(value: object) -> list[dict[Any, Any]]:
    """Those of a list whose `.symbol`, if they have one, is text."""
    items = value if isinstance(value, list) else []
    return [item for item in items if isinstance(item, dict) and isinstance(item.get(".symbol", ""), str)]


def _metadata(binary: Elf) -> dict[Any, Any]:
    """Empty before code object version 3. Objects that were linked as they are have a note each."""
    import msgpack  # type: ignore[import-untyped]

    merged: dict[Any, Any] = {}
    for section in (section for section in binary.sections if section.type == elf.SHT_NOTE):
        for content in _metadata_notes(binary, section):
            try:
                note = msgpack.unpackb(content, unicode_errors="replace")
            except (ValueError, TypeError, msgpack.UnpackException):
                note = None
            if not isinstance(note, dict):
                raise FormatError("has damaged metadata about its kernels")
            kernels = _dictionaries(merged.get("amdhsa.kernels")) + _dictionaries(note.get("amdhsa.kernels"))
            merged |= note | {"amdhsa.kernels": kernels}
    return merged


def _metadata_notes(binary: Elf, section: Section) -> Iterator[bytes]:
    content, at = binary.content(section), 0
    while at < len(content):
        name_size, size, kind = fields("<III", content, at, "a note")
        at += struct.calcsize("<III") + name_size + -name_size % 4
        if kind == _METADATA_NOTE:
            yield take(content, at, size, "a note")
        at += size + -size % 4
