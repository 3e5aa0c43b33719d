"""The addresses that aarch64 instructions form.

A branch holds its whole distance. Data takes two instructions: `adrp` puts a page in a register, and a later `add`,
load or store supplies the offset in it. The compiler may put the two far apart, and in either order in the file.
"""

import struct
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from orchestrator.artifacts.formats.elf import Section
from orchestrator.artifacts.formats.reading import Data

# (mask, value, the bits of the distance) for b and bl; b.cond; cbz and cbnz; tbz and tbnz; a load of a literal.
_BRANCHES = (
    (0x7C000000, 0x14000000, 0x03FFFFFF),
    (0xFF000000, 0x54000000, 0x00FFFFE0),
    (0x7E000000, 0x34000000, 0x00FFFFE0),
    (0x7E000000, 0x36000000, 0x0007FFE0),
    (0x3B000000, 0x18000000, 0x00FFFFE0),
)
_ADR_MASK, _ADR, _ADRP, _ADR_BITS = 0x9F000000, 0x10000000, 0x90000000, 0x60FFFFE0
_OFFSET_BITS = 0x003FFC00
_REGISTER = 0x1F
_REACHES = (0, 16, 256, 4096)
"""In instructions: how far apart the halves of an address are looked for, in stages."""
_MAX_PARTNERS = 4


class Place(NamedTuple):
    """An instruction, by its offset in the file."""

    data: Data
    section: Section
    at: int

    @property
    def address(self) -> int:
        return self.section.address + self.at - self.section.offset

    def word(self, step: int = 0) -> int:
        """The instruction that many further on, or zero outside the section."""
        at = self.at + 4 * step
        is_inside = 0 <= at - self.section.offset <= self.section.stored_size - 4
        return int.from_bytes(self.data[at : at + 4], "little") if is_inside else 0

    def steps_to(self, mask: int, value: int, direction: int) -> Iterator[int]:
        """How far off each instruction with these bits is, the nearest first."""
        before = (self.at - self.section.offset) // 4
        room = self.section.stored_size // 4 - before - 1 if direction > 0 else before
        for near, far in pairwise(min(reach, room) for reach in _REACHES):
            first = near + 1 if direction > 0 else -far
            words = struct.unpack_from(f"<{far - near}I", self.data, self.at + 4 * first) if far > near else ()
            yield from [step for step, word in enumerate(words, first) if word & mask == value][::direction]


def targets(old: Place, new: Place) -> Iterator[tuple[int, int]]:
    """Each way in which two instructions that differ only in an address could lead to an old and a new place."""
    before, after = old.word(), new.word()
    flipped = before ^ after
    for mask, value, bits in _BRANCHES:
        if before & mask == value and not flipped & ~bits:
            yield old.address + 4 * _signed(before, bits), new.address + 4 * _signed(after, bits)
    if before & _ADR_MASK == _ADR and not flipped & ~_ADR_BITS:
        yield old.address + _adr_distance(before), new.address + _adr_distance(after)
    elif before & _ADR_MASK == _ADRP and not flipped & ~_ADR_BITS:
        yield from _joined(old, new, is_page=True)
    elif _offset(before) is not None and not flipped & ~_OFFSET_BITS:
        yield from _joined(old, new, is_page=False)


def slot_of(entry: bytes, address: int) -> int:
    """The slot of the GOT that a PLT entry jumps through, or 0. The entry may begin with a landing pad."""
    words = [int.from_bytes(entry[at : at + 4], "little") for at in range(0, 12, 4)]
    for index in (0, 1):
        if words[index] & _ADR_MASK == _ADRP:
            return _page(words[index], address + 4 * index) + (_offset(words[index + 1]) or 0)
    return 0


def _joined(old: Place, new: Place, *, is_page: bool) -> Iterator[tuple[int, int]]:
    """With each of the nearest instructions that can be the other half, first in the direction where it mostly is."""
    register = old.word() & _REGISTER if is_page else old.word() >> 5 & _REGISTER
    mask, value = (_REGISTER << 5, register << 5) if is_page else (_ADR_MASK | _REGISTER, _ADRP | register)
    for direction in (1, -1) if is_page else (-1, 1):
        steps = (
            step for step in old.steps_to(mask, value, direction) if not is_page or _offset(old.word(step)) is not None
        )
        for step in islice(steps, _MAX_PARTNERS):
            page_at, offset_at = (0, step) if is_page else (step, 0)
            page, new_page = old.word(page_at), new.word(page_at)
            old_offset, new_offset = _offset(old.word(offset_at)), _offset(new.word(offset_at))
            if old_offset is not None and new_offset is not None and not (page ^ new_page) & ~_ADR_BITS:
                yield (
                    _page(page, old.address + 4 * page_at) + old_offset,
                    _page(new_page, new.address + 4 * page_at) + new_offset,
                )


def _offset(word: int) -> int | None:
    """What an `add`, a load or a store adds to its register. A load or store counts in units of its size."""
    number = (word & _OFFSET_BITS) >> 10
    if word & 0xFFC00000 == 0x91000000:
        return number
    if word & 0x3B000000 == 0x39000000:
        return number << (4 if word & 0x04800000 == 0x04800000 else word >> 30)
    return None


def _page(word: int, address: int) -> int:
    return (address & ~0xFFF) + (_adr_distance(word) << 12)


def _adr_distance(word: int) -> int:
    return _signed(word, 0x00FFFFE0) << 2 | word >> 29 & 3


def _signed(word: int, bits: int) -> int:
    lowest = bits & -bits
    value, limit = (word & bits) // lowest, bits // lowest + 1
    return value - limit if value >= limit // 2 else value
