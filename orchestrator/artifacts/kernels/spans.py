"""Cut the sections of a device ELF file into pieces, so that every byte and every address belongs to one."""

from bisect import bisect_right
from collections.abc import Iterable

from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.elf import Elf, Section, Symbol
from orchestrator.artifacts.kernels.names import is_label
from orchestrator.artifacts.kernels.pieces import ImagePiece


class Spans:
    def __init__(self, binary: Elf) -> None:
        self.binary = binary
        self.pieces: list[ImagePiece] = []
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._externals: dict[bytes, ImagePiece] = {}

    def cut(self, section: Section, content: bytes, symbols: Iterable[Symbol], marks: Iterable[int] = ()) -> None:
        """A piece for each symbol, and a label for each stretch between them, which also ends at any address marked.

        Sections must come in the order of their addresses.
        """
        base, end = section.address, section.address + section.size
        named: dict[int, Symbol] = {}
        for symbol in sorted(symbols, key=lambda symbol: (-symbol.size, symbol.name)):
            named.setdefault(symbol.address, symbol)
        at = base
        for start in sorted(address for address in {*named, *marks} if base <= address < end):
            if start < at and start not in named:
                continue
            if start > at:
                self._add_label(section, content, at, start)
            at = max(at, start)
            if start in named and (stop := min(start + named[start].size, end)) > at:
                self._add_named(section, content, named[start], at, stop)
                at = stop
        if end > at:
            self._add_label(section, content, at, end)

    def add(self, piece: ImagePiece, start: int, end: int) -> None:
        self.pieces.append(piece)
        self._starts.append(start)
        self._ends.append(end)

    def placed(self) -> Iterable[tuple[int, ImagePiece]]:
        return zip(self._starts, self.pieces, strict=True)

    def at(self, address: int) -> tuple[ImagePiece, int] | None:
        """The piece that holds an address or ends at it, and the offset in it."""
        index = bisect_right(self._starts, address) - 1
        return (
            (self.pieces[index], address - self._starts[index]) if index >= 0 and address <= self._ends[index] else None
        )

    def target(self, symbol: Symbol, addend: int) -> tuple[ImagePiece, int]:
        """What a relocation leads to, and the offset in it."""
        if symbol.type == elf.STT_SECTION and (found := self.at(symbol.address + addend)):
            return found
        if symbol.section > 0 and (found := self.at(symbol.address)):
            return found[0], found[1] + addend
        if symbol.name not in self._externals:
            self._externals[symbol.name] = ImagePiece(
                symbol.name,
                "function" if symbol.type == elf.STT_FUNC else "variable",
                constants=symbol.size,
                is_label=symbol.section > 0 and is_label(symbol.name),
            )
        return self._externals[symbol.name], addend

    def _add_named(self, section: Section, content: bytes, symbol: Symbol, start: int, end: int) -> None:
        piece = ImagePiece(
            symbol.name,
            "function" if section.is_code else "variable",
            end - start,
            content[start - section.address : end - section.address],
            is_label=not section.is_code and is_label(symbol.name),
            is_offered=bool(symbol.binding) and self.binary.type == elf.ET_REL,
            constants=None if section.stored_size else end - start,
        )
        self.add(piece, start, end)

    def _add_label(self, section: Section, content: bytes, start: int, end: int) -> None:
        body = content[start - section.address : end - section.address]
        # Padding depends on what follows. One zero stays, since it may end a string.
        body = body if section.is_code else body.rstrip(b"\0") + b"\0"
        self.add(
            ImagePiece(b"", "function" if section.is_code else "variable", end - start, body, is_label=True), start, end
        )
