"""ELF files of any class, byte order and machine: libraries, programs, objects and device images.

Tables are unpacked with `struct`, since a library can hold a million rows and a fatbin thousands of files.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from orchestrator.artifacts.formats.reading import Data, FormatError, check_span, fields, text

MAGIC = b"\x7fELF"
ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
EM_386, EM_X86_64, EM_AARCH64, EM_CUDA, EM_AMDGPU, EM_METAX = 3, 62, 183, 190, 224, 253
SHT_NULL, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH, SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_REL = 0, *range(2, 10)
SHT_DYNSYM, SHT_GROUP, SHT_SYMTAB_SHNDX, SHT_RELR = 11, 17, 18, 19
SHT_GNU_HASH, SHT_GNU_VERDEF, SHT_GNU_VERNEED, SHT_GNU_VERSYM = 0x6FFFFFF6, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
# sm_100 and later cubins hold a second copy of their tables, with types of their own.
SHT_MERCURY_RELA, SHT_MERCURY_SYMTAB = 0x70000082, 0x70000085
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_INFO_LINK, SHF_TLS, SHF_COMPRESSED = 0x1, 0x2, 0x4, 0x40, 0x400, 0x800
STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE, STT_TLS, STT_IFUNC = 1, 2, 3, 4, 6, 10
DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH = 1, 14, 15, 29
PT_LOAD, PT_DYNAMIC = 1, 2
UNDEFINED, ABSOLUTE = 0, 0xFFF1 - 0x10000
_FIRST_RESERVED_INDEX, _EXTENDED_INDEX = 0xFF00, 0xFFFF
_HIDDEN_VISIBILITIES = (1, 2)
_MAX_SEGMENTS = 256
_SYMBOL_TABLE_TYPES = (SHT_SYMTAB, SHT_DYNSYM, SHT_MERCURY_SYMTAB)
_SINGLE_TYPES = {*_SYMBOL_TABLE_TYPES, SHT_DYNAMIC, SHT_HASH, SHT_GNU_HASH, SHT_GNU_VERSYM}
_MAX_SINGLE_SECTIONS = 16
_SECTION_SPACING = 1 << 40
# Global, local, shared and reserved shared memory, which take no room in a cubin.
CUDA_NOBITS_TYPES = (SHT_NOBITS, 0x70000007, 0x70000009, 0x7000000A, 0x70000015)
# Makes a named tuple in half the time that its own constructor takes.
_new = tuple.__new__


class Section(NamedTuple):
    number: int
    name: bytes
    type: int
    flags: int
    address: int
    """Where sections have no addresses yet, each is given one far from the others."""
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int
    stated_address: int

    @property
    def stored_size(self) -> int:
        return 0 if self.type in (SHT_NULL, SHT_NOBITS) else self.size

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & SHF_ALLOC)

    @property
    def is_code(self) -> bool:
        return bool(self.flags & SHF_EXECINSTR)


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    align: int


class Symbol(NamedTuple):
    name: bytes
    address: int
    size: int
    type: int
    binding: int
    other: int
    section: int
    """A section's number, UNDEFINED, or negative for the reserved ones, such as ABSOLUTE."""


class Relocation(NamedTuple):
    address: int
    type: int
    symbol: int
    addend: int


class Elf:
    """Every table is read when first asked for, and raises FormatError if it is damaged."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.identity = data[:16]
        if self.identity[4:5] not in (b"\1", b"\2") or self.identity[5:6] not in (b"\1", b"\2"):
            raise FormatError("has a damaged ELF header")
        self.word_size = 4 * data[4]
        self.order = "<" if data[5] == 1 else ">"
        self.word = "Q" if self.word_size == 8 else "I"
        layout = f"{self.order}HHI3{self.word}I6H"
        header = fields(layout, data, 16, "the ELF header")
        self.type, self.machine, self.version, self.entry, segments_at, sections_at, self.flags = header[:7]
        self.header_rest = (header[7], header[8], header[10], None if header[9] else segments_at)
        # A cubin calls itself executable, but is laid out like an object.
        self.is_relocatable: bool = self.type == ET_REL or self.machine == EM_CUDA
        self.table_spans = [(0, 16 + struct.calcsize(layout))]
        self.segments = self._read_segments(segments_at, header[9])
        self.sections, self.names_section = self._read_sections(sections_at, header[11], header[12])
        self._first_of_type = {section.type: section for section in reversed(self.sections)}
        if sum(section.type in _SINGLE_TYPES for section in self.sections) > _MAX_SINGLE_SECTIONS:
            raise FormatError("has more symbol and dynamic tables than any linker makes")
        self._symbols: dict[int, list[Symbol]] = {}

    def content(self, section: Section) -> bytes:
        return self.data[section.offset : section.offset + section.stored_size]

    def section(self, number: int) -> Section:
        if not 0 <= number < len(self.sections):
            raise FormatError(f"refers to section {number}, which it lacks")
        return self.sections[number]

    def first(self, section_type: int) -> Section | None:
        return self._first_of_type.get(section_type)

    def rows(self, section: Section, layout: str) -> Iterator[tuple[Any, ...]]:
        if section.stored_size % struct.calcsize(self.order + layout):
            raise FormatError(f"has a {text(section.name)} section that ends in the middle of a row")
        return struct.iter_unpack(self.order + layout, self.content(section))

    def symbols(self, table: Section | None) -> list[Symbol]:
        if table is None:
            return []
        if table.number not in self._symbols:
            self._symbols[table.number] = self._read_symbols(table)
        return self._symbols[table.number]

    @cached_property
    def all_symbols(self) -> list[Symbol]:
        """The full table, or the dynamic one if the file is stripped."""
        return self.symbols(self.first(SHT_SYMTAB) or self.first(SHT_DYNSYM))

    @property
    def visible_table(self) -> Section | None:
        return self.first(SHT_SYMTAB if self.is_relocatable else SHT_DYNSYM)

    @cached_property
    def visible_symbols(self) -> list[Symbol]:
        """What other files can use or must supply."""
        return [symbol for symbol in self.symbols(self.visible_table) if symbol.binding and symbol.name]

    @cached_property
    def exports(self) -> set[bytes]:
        return {
            symbol.name
            for symbol in self.visible_symbols
            if symbol.section != UNDEFINED and symbol.other & 3 not in _HIDDEN_VISIBILITIES
        }

    @cached_property
    def undefined(self) -> set[bytes]:
        return {symbol.name for symbol in self.visible_symbols if symbol.section == UNDEFINED}

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        section = self.first(SHT_DYNAMIC)
        if section is None and any(segment.type == PT_DYNAMIC for segment in self.segments):
            raise FormatError("has a dynamic segment but no section for it")
        return list(self.rows(section, 2 * self.word)) if section else []

    def dynamic_strings(self, *tags: int) -> list[str]:
        offsets = [value for tag, value in self.dynamic if tag in tags]
        section = self.first(SHT_DYNAMIC)
        return [text(name) for name in _strings(self.content(self.section(section.link)), offsets)] if section else []

    def relocations(self, section: Section, *, within: range = range(1 << 64)) -> list[Relocation]:
        base = self.section(section.info).address if self.is_relocatable else 0
        shift = 32 if self.word_size == 8 else 8
        rows = self.rows(section, 2 * self.word + ("" if section.type == SHT_REL else self.word.lower()))
        return [
            Relocation(base + row[0], row[1] & ((1 << shift) - 1), row[1] >> shift, sum(row[2:]))
            for row in rows
            if row[0] in within
        ]

    def relocations_with_symbols(self, section: Section) -> list[tuple[Relocation, Symbol | None]]:
        """In the order of their addresses."""
        table = self.section(section.link) if section.link else None
        # The nvlink of CUDA 12.0 to 12.2 links them to another section.
        if table and self.machine == EM_CUDA and table.type not in _SYMBOL_TABLE_TYPES:
            table = self.first(SHT_SYMTAB)
        symbols = self.symbols(table)
        rows = sorted(self.relocations(section), key=lambda row: row.address)
        if any(row.symbol >= max(len(symbols), 1) for row in rows):
            raise FormatError("has a relocation for a symbol that it lacks")
        return [(row, symbols[row.symbol] if row.symbol else None) for row in rows]

    def _table(self, layout: str, offset: int, count: int, what: str) -> list[tuple[Any, ...]]:
        if not count:
            return []
        size = count * struct.calcsize(self.order + layout)
        check_span(self.data, offset, size, what)
        self.table_spans.append((offset, offset + size))
        return list(struct.iter_unpack(self.order + layout, self.data[offset : offset + size]))

    def _read_segments(self, offset: int, count: int) -> list[Segment]:
        if count > _MAX_SEGMENTS:
            raise FormatError(f"has more than {_MAX_SEGMENTS} segments")
        if self.word_size == 8:
            return [Segment(*row) for row in self._table("II6Q", offset, count, "the segment table")]
        rows = self._table("8I", offset, count, "the segment table")
        return [Segment._make((row[0], row[6], *row[1:6], row[7])) for row in rows]

    def _read_sections(self, offset: int, count: int, names_number: int) -> tuple[list[Section], int]:
        if not offset:
            raise FormatError("has no section table")
        layout = f"II4{self.word}II2{self.word}"
        first = fields(self.order + layout, self.data, offset, "the section table")
        rows = self._table(layout, offset, count or first[5], "the section table")
        names_number = first[6] if names_number == _EXTENDED_INDEX else names_number
        if max([names_number, *(row[6] for row in rows)]) >= len(rows) or rows[0][1] != SHT_NULL:
            raise FormatError("has a damaged section table")
        empty_types = CUDA_NOBITS_TYPES if self.machine == EM_CUDA else (SHT_NOBITS,)
        stored = [row for row in rows if row[5] and row[1] and row[1] not in empty_types]
        check_span(self.data, 0, max((row[4] + row[5] for row in stored), default=0), "a section")
        # A few sections of a cubin share their bytes. Many that did would make the work quadratic.
        if sum(row[5] for row in stored) > 3 * len(self.data):
            raise FormatError("has sections that overlap")
        names_at, names_size = rows[names_number][4:6]
        names = _strings(self.data[names_at : names_at + names_size], [row[0] for row in rows])
        return [
            _new(
                Section,
                (
                    *(number, name, SHT_NOBITS if kind in empty_types else kind, flags),
                    number * _SECTION_SPACING if self.is_relocatable else address,
                    *(start, size, link, info, align, entry_size, address),
                ),
            )
            for number, name, (_, kind, flags, address, start, size, link, info, align, entry_size) in zip(
                range(len(rows)), names, rows, strict=True
            )
        ], names_number

    def _read_symbols(self, table: Section) -> list[Symbol]:
        if table.type not in _SYMBOL_TABLE_TYPES:
            raise FormatError(f"takes {text(table.name)} for a symbol table")
        if self.word_size == 8:
            rows = list(self.rows(table, "IBBHQQ"))
        else:
            rows = [(row[0], *row[3:], *row[1:3]) for row in self.rows(table, "IIIBBH")]
        names = _strings(self.content(self.section(table.link)), [row[0] for row in rows])
        wide = self.first(SHT_SYMTAB_SHNDX)
        wide_numbers = [number for (number,) in self.rows(wide, "I")] if wide else []
        symbols: list[Symbol] = []
        for name, (_, info, other, number, value, size) in zip(names, rows, strict=True):
            if number == _EXTENDED_INDEX and len(symbols) < len(wide_numbers):
                number = wide_numbers[len(symbols)]
            elif number >= _FIRST_RESERVED_INDEX:
                number -= 0x10000
            if number >= len(self.sections):
                raise FormatError(f"has a symbol in section {number}, which it lacks")
            if self.is_relocatable and number > 0:
                value += number * _SECTION_SPACING
            symbols.append(_new(Symbol, (name, value, size, info & 0xF, info >> 4, other, number)))
        return symbols


def _strings(blob: bytes, offsets: list[int]) -> list[bytes]:
    if max(offsets, default=-1) > blob.rfind(b"\0"):
        raise FormatError("has a damaged string table")
    # Names share their ends, but not so much that a small file spells out gigabytes.
    allowed_bytes = 16 * len(blob) + 64 * len(offsets)
    names = []
    for offset in offsets:
        end = blob.find(0, offset)
        allowed_bytes -= end - offset
        if allowed_bytes < 0:
            raise FormatError("has a damaged string table")
        names.append(blob[offset:end])
    return names
