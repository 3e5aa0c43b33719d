"""NVIDIA's cubins. Each function has a section, and others for its attributes, constants and shared memory."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator

from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.device import cubin_number
from orchestrator.artifacts.formats.elf import Elf, Section, Symbol
from orchestrator.artifacts.formats.reading import FormatError
from orchestrator.artifacts.kernels import sass
from orchestrator.artifacts.kernels.pieces import ImagePiece, Program
from orchestrator.artifacts.kernels.spans import Spans
from orchestrator.artifacts.verdicts import Resources

_SHT_INFO = 0x70000000
# sm_100 and later hold each function a second time, in the form from which the driver can adapt it to a related card.
_SHF_MERCURY = 0x10000000
_IS_KERNEL = 0x10
_MAX_THREADS, _REQUIRED_THREADS, _PARAMETER, _LARGE_PARAMETER, _PARAMETER_BYTES = 0x05, 0x10, 0x17, 0x45, 0x19
_FRAME_BYTES, _STACK_BYTES, _REGISTERS = 0x11, 0x12, 0x2F
# Thread bounds; the size of a cluster, whether one is needed, its bound, and whether blocks stand for clusters.
# Other attributes list offsets of instructions, or name the toolkit and its workarounds.
_LAUNCH = (_MAX_THREADS, _REQUIRED_THREADS, 0x3D, 0x3E, 0x3F, 0x5B)
_WANTED = frozenset((*_LAUNCH, _PARAMETER, _LARGE_PARAMETER, _PARAMETER_BYTES, _FRAME_BYTES, _STACK_BYTES, _REGISTERS))
_HAS_LENGTH = 4
_UNBOUNDED = 0xFFFFFFFF
_NO_SYMBOL = Symbol(b"", 0, 0, 0, 0, 0, elf.UNDEFINED)
_OWN_PREFIXES = (b".nv.constant", b".nv.shared.", b".nv.local.")


def read_cubin(binary: Elf) -> Program:
    return _Cubin(binary).program


class _Cubin:
    def __init__(self, binary: Elf) -> None:
        self.binary = binary
        self.spans = Spans(binary)
        self.functions: dict[int, ImagePiece] = {}
        """By the number of their section, as are the next."""
        self.attributes: dict[int, bytes] = {}
        self.own: defaultdict[int, list[Section]] = defaultdict(list)
        self.banks: dict[bytes, Section] = {}
        self.addresses: dict[int, tuple[ImagePiece, int]] = {}
        """What each slot of the bank of addresses leads to."""
        self.program = Program(self.spans.pieces)
        relocations = self._read_sections()
        self._follow_relocations(relocations)
        self._follow_constant_reads()
        self._describe_functions()

    def _read_sections(self) -> list[Section]:
        binary = self.binary
        held: defaultdict[int, list[Symbol]] = defaultdict(list)
        for symbol in binary.all_symbols:
            if symbol.size and symbol.type != elf.STT_SECTION:
                held[symbol.section].append(symbol)
        code = {section.number for section in binary.sections if section.flags & elf.SHF_EXECINSTR}
        relocations = []
        for section in binary.sections:
            if section.flags & _SHF_MERCURY or not section.size:
                continue
            if section.type == _SHT_INFO:
                self.attributes[section.info] = binary.content(section)
            elif section.type in (elf.SHT_REL, elf.SHT_RELA):
                relocations.append(section)
            elif section.number in code:
                self._add_function(section, held[section.number])
            elif section.info in code and section.name.startswith(_OWN_PREFIXES):
                self.own[section.info].append(section)
            elif section.name == b".nv.constant%d" % sass.ADDRESS_BANK and not any(binary.content(section)):
                self.banks[section.name] = section
            elif section.is_loaded and section.type != elf.SHT_NOTE:
                self._add_data(section, held[section.number])
        return relocations

    def _add_function(self, section: Section, symbols: list[Symbol]) -> None:
        """Symbols further into the section are functions that were copied into this one."""
        first = [symbol for symbol in symbols if symbol.address == section.address and symbol.type == elf.STT_FUNC]
        symbol = max(first, key=lambda symbol: (symbol.other & _IS_KERNEL, symbol.size), default=None)
        piece = self.functions[section.number] = ImagePiece(
            symbol.name if symbol else section.name,
            "kernel" if symbol and symbol.other & _IS_KERNEL else "function",
            section.size,
            self.binary.content(section),
            is_offered=bool(symbol and symbol.binding) and self.binary.type == elf.ET_REL,
        )
        self.spans.add(piece, section.address, section.address + section.size)

    def _add_data(self, section: Section, symbols: list[Symbol]) -> None:
        known = len(self.spans.pieces)
        self.spans.cut(section, self.binary.content(section), symbols)
        if section.name.startswith(b".nv.constant") and self.binary.type != elf.ET_REL:
            self.banks[section.name] = section
            # Instructions reach these by their offsets, so a variable's place is part of it.
            for start, piece in list(self.spans.placed())[known:]:
                piece.constants, piece.is_offered = start - section.address, True
                self.program.bank.append(piece)

    def _follow_relocations(self, tables: list[Section]) -> None:
        binary = self.binary
        for table in tables:
            section = binary.section(table.info)
            if not section.is_loaded:
                continue
            owner = self.functions.get(section.info) if section in self.own.get(section.info, ()) else None
            for row, named in binary.relocations_with_symbols(table):
                symbol, offset = named or _NO_SYMBOL, row.address - section.address
                target, addend = self.spans.target(symbol, row.addend)
                if symbol.section > 0 and binary.sections[symbol.section].name.startswith(b".nv.constant2."):
                    addend += symbol.address - binary.sections[symbol.section].address
                if owner:
                    owner.uses.append(((_family(section), offset, row.type, addend), target))
                elif found := self.spans.at(row.address):
                    found[0].uses.append(((found[1], row.type, addend), target))
                else:
                    self.addresses[offset] = target, addend

    def _follow_constant_reads(self) -> None:
        if not self.banks:
            return
        user_bank = self.banks.get(b".nv.constant%d" % sass.USER_BANK)
        is_decoded = cubin_number(self.binary) in sass.KNOWN_ARCHS
        every_address = ImagePiece(b"", "variable", is_label=True)
        every_address.uses = [((slot, addend), target) for slot, (target, addend) in sorted(self.addresses.items())]
        for piece in self.functions.values():
            if not is_decoded:
                piece.indexes_bank = True
                piece.uses += [(None, every_address)] if self.addresses else []
                continue
            code = bytearray(piece.body)
            for read in sass.constant_reads(piece.body):
                if read.bank == sass.ADDRESS_BANK and read.offset is not None and read.offset & ~7 in self.addresses:
                    sass.blank(code, read)
                    for slot in range(read.offset & ~7, read.offset + read.size_bytes, 8):
                        target, addend = self.addresses.get(slot, (every_address, 0))
                        piece.uses.append(((read.position, read.offset & 7, addend), target))
                elif read.bank == sass.ADDRESS_BANK:
                    piece.uses.append((read.position, every_address))
                elif read.offset is None:
                    piece.indexes_bank = True
                elif user_bank:
                    for offset in range(read.offset, min(read.offset + read.size_bytes, user_bank.size), 4):
                        if found := self.spans.at(user_bank.address + offset):
                            piece.uses.append((read.position, found[0]))
            piece.body = bytes(code)

    def _describe_functions(self) -> None:
        binary = self.binary
        figures: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for attribute, function, figure in _figures(self.attributes.get(0, b""), binary.all_symbols):
            if function.section > 0 and function.address == binary.sections[function.section].address:
                figures[function.section][attribute] = figure
        for number, frame_bytes in self._inner_frames():
            # ptxas leaves the frames of a function that calls itself out of its kernel's stack.
            if frame_bytes > figures[number].get(_STACK_BYTES, frame_bytes):
                figures[number][_STACK_BYTES] = _UNBOUNDED
        for number, piece in self.functions.items():
            sizes, constants = {}, []
            for section in self.own.get(number, ()):
                if section.type == elf.SHT_NOBITS:
                    sizes[_family(section)] = section.size
                elif content := binary.content(section).rstrip(b"\0"):
                    constants.append((_family(section), content))
            piece.constants = sorted(constants)
            if piece.kind == "kernel":
                self._describe_kernel(piece, binary.sections[number], figures[number], sizes)

    def _inner_frames(self) -> Iterator[tuple[int, int]]:
        """The frame of each function that was copied into a kernel, with the kernel's section. It is `$KERNEL$NAME`."""
        binary = self.binary
        inner = {it.name: it.section for it in binary.all_symbols if it.type == elf.STT_FUNC and it.name[:1] == b"$"}
        for table in (it for it in binary.sections if inner and it.name in (b".nv.info", b".nv.merc.nv.info")):
            symbols = binary.symbols(binary.section(table.link))
            for attribute, symbol, figure in _figures(binary.content(table), symbols):
                if attribute == _FRAME_BYTES and symbol.name in inner:
                    yield inner[symbol.name], figure

    def _describe_kernel(
        self, piece: ImagePiece, code: Section, figures: dict[int, int], sizes: dict[bytes, int]
    ) -> None:
        launch, parameters = {}, []
        for attribute, value in _attributes(self.attributes.get(code.number, b"")):
            if attribute == _PARAMETER:
                # Its number and offset, and its size above flags that vary with the toolkit.
                parameters.append((value[4:8], int.from_bytes(value[8:], "little") >> 18))
            elif attribute in _LAUNCH:
                launch[attribute] = value
            else:
                parameters.append((value, attribute))
        bound = launch.get(_REQUIRED_THREADS) or launch.get(_MAX_THREADS)
        stack_bytes = figures.get(_STACK_BYTES)
        # Until the device link, only a kernel that calls nothing has a known stack.
        if stack_bytes is None and all(target is piece or target.kind == "variable" for _, target in piece.uses):
            stack_bytes = figures.get(_FRAME_BYTES)
        piece.parameters = sorted(parameters)
        piece.launch = sorted(launch.items()), sizes.get(b"local"), figures.get(_FRAME_BYTES)
        piece.usage = Resources(
            size_bytes=piece.size_bytes,
            registers=figures.get(_REGISTERS, code.info >> 24 or None),
            stack_bytes=None if stack_bytes == _UNBOUNDED else stack_bytes,
            shared_bytes=sizes.get(b"shared", 0),
            max_threads=math.prod(struct.unpack("<3I", bound)) if bound and len(bound) == 12 else None,
        )


def _family(section: Section) -> bytes:
    """`shared` for `.nv.shared.KERNEL`."""
    return section.name.split(b".", 3)[2]


def _figures(table: bytes, symbols: list[Symbol]) -> Iterator[tuple[int, Symbol, int]]:
    """The attributes of a whole image, each of which gives a function a number."""
    for attribute, value in _attributes(table):
        number, figure = struct.unpack("<II", value.ljust(8, b"\0")[:8])
        if number < len(symbols):
            yield attribute, symbols[number], figure


def _attributes(table: bytes) -> list[tuple[int, bytes]]:
    """Each is a format, a kind and two bytes, which are its value or the length of one that follows."""
    found = []
    at, end = 0, len(table) - 3
    while at < end:
        start, stop = at + 2, at + 4
        if table[at] == _HAS_LENGTH:
            start, stop = stop, stop + table[at + 2] + (table[at + 3] << 8)
        if table[at + 1] in _WANTED:
            found.append((table[at + 1], table[start:stop]))
        at = stop
    if at != len(table):
        raise FormatError("has a damaged table of attributes")
    return found
