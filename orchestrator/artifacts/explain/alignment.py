"""Walk two versions of a data section side by side, past stamps that changed length or place."""

import re
from dataclasses import dataclass, field

from orchestrator.artifacts.explain.findings import PairFindings
from orchestrator.artifacts.explain.operands import Operand, readings
from orchestrator.artifacts.explain.sides import ElfSide, Pair
from orchestrator.artifacts.explain.stamps import MAX_STRING_BYTES, pair_strings, report_strings, text_at_end
from orchestrator.artifacts.formats.device import Fatbin
from orchestrator.artifacts.formats.elf import Section
from orchestrator.artifacts.formats.reading import common_length, text

_MAX_PADDING_BYTES = 1 << 12
_MAX_SEARCHED_BYTES = 4 << 20
_MAX_MOVED_STRINGS = 1000
_MIN_LOOSE_STRING_BYTES = 8
_TEXT = re.compile(rb"[\t\n -~\x80-\xf4]{4,}")


@dataclass
class Alignment:
    stamps: PairFindings = field(default_factory=PairFindings)
    shifts: list[tuple[int, int]] = field(default_factory=list)
    """Old and new addresses at which the distance between the two changes."""
    operands: list[tuple[int, list[Operand]]] = field(default_factory=list)
    """Differences that look like addresses, by offset in the old section. They are judged once all shifts are known."""
    stopped_at: int | None = None
    """The offset of the first difference that is none of these."""


class _Cursor:
    def __init__(self, side: ElfSide, section: Section, holes: list[tuple[int, int]]) -> None:
        self.data, self.section = side.data, section
        self.at = self.end = section.offset
        self.holes = sorted(holes, reverse=True)

    @property
    def address(self) -> int:
        return self.section.address + self.at - self.section.offset

    @property
    def room(self) -> int:
        return min(self.end, self.holes[-1][0] if self.holes else self.end) - self.at

    def ahead(self, size: int) -> bytes:
        return self.data[self.at : self.at + min(size, self.room)]

    def zeros(self) -> int:
        ahead = self.ahead(_MAX_PADDING_BYTES)
        return len(ahead) - len(ahead.lstrip(b"\0"))

    def leave_hole(self) -> bool:
        if not self.holes or self.holes[-1][0] > self.at:
            return False
        self.at = max(self.at, self.holes.pop()[1])
        return True


def align(pair: Pair, old: Section, new: Section, containers: list[tuple[Fatbin, Fatbin]]) -> Alignment:
    """Device code is stepped over."""
    in_place = _Walk(pair, _Cursor(pair.old, old, []), _Cursor(pair.new, new, [])).run(containers)
    if in_place.stopped_at is None or containers:
        return in_place
    # Linkers sort strings by hash or by alignment, so one that holds a stamp can also change its place.
    stamps = PairFindings()
    moved = pair_strings(
        stamps, text(old.name), strings_of(pair.old, old), strings_of(pair.new, new), pair.origins
    ).paired
    if not 0 < len(moved) <= _MAX_MOVED_STRINGS:
        return in_place
    old_holes = [_span(pair.old, old, string) for string, _ in moved]
    new_holes = [_span(pair.new, new, string) for _, string in moved]
    around = _Walk(pair, _Cursor(pair.old, old, old_holes), _Cursor(pair.new, new, new_holes)).run([])
    if around.stopped_at is not None:
        return in_place
    around.stamps.absorb(stamps)
    for (before, _), (after, _) in zip(old_holes, new_holes, strict=True):
        around.shifts.append((old.address + before - old.offset, new.address + after - new.offset))
    return around


def strings_of(side: ElfSide, section: Section) -> list[bytes]:
    """The C strings of a section, unless it is too large to be worth searching."""
    pieces = set(side.elf.content(section).split(b"\0")[:-1]) if section.stored_size <= _MAX_SEARCHED_BYTES else ()
    ends = (piece for piece in pieces if len(piece) <= MAX_STRING_BYTES and _TEXT.fullmatch(piece[-4:]))
    # A string may follow numbers without a zero between them. A short end of other data is too likely to be chance.
    strings = {end for piece in ends if (end := text_at_end(piece)) == piece or len(end) >= _MIN_LOOSE_STRING_BYTES}
    return [each for each in strings if _TEXT.fullmatch(each) and "\ufffd" not in each.decode(errors="replace")]


def _span(side: ElfSide, section: Section, string: bytes) -> tuple[int, int]:
    start = section.offset
    if side.data[start : start + len(string) + 1] != string + b"\0":
        end = start + section.stored_size
        start = side.data.find(b"\0%b\0" % string, start, end) + 1 or side.data.find(string + b"\0", start, end)
    return start, start + len(string) + 1


class _Walk:
    def __init__(self, pair: Pair, old: _Cursor, new: _Cursor) -> None:
        self.pair, self.old, self.new = pair, old, new
        self.alignment = Alignment()
        self.settled = old.at
        """From here to the cursor, the two sides are equal."""

    def run(self, containers: list[tuple[Fatbin, Fatbin]]) -> Alignment:
        old, new = self.old, self.new
        for before, after in containers:
            if not self._reach(before.start, after.start):
                return self.alignment
            self._note_shift()
            old.at, new.at = before.end, after.end
            self._note_shift()
        self._reach(old.section.offset + old.section.stored_size, new.section.offset + new.section.stored_size)
        return self.alignment

    def _reach(self, old_end: int, new_end: int) -> bool:
        old, new = self.old, self.new
        old.end, new.end = old_end, new_end
        while True:
            self.settled = old.at
            same = common_length(old.data, old.at, new.data, new.at, min(old.room, new.room))
            old.at, new.at = old.at + same, new.at + same
            if old.leave_hole() or new.leave_hole():
                self._note_shift()
            elif (old.at, new.at) == (old_end, new_end):
                return True
            elif not (self._pass_stamp() or self._pass_padding() or self._pass_operand()):
                self.alignment.stopped_at = old.at - old.section.offset
                return False

    def _note_shift(self, back: int = 0) -> None:
        if self.old.at - back < self.old.section.offset + self.old.section.size:
            self.alignment.shifts.append((self.old.address - back, self.new.address - back))

    def _pass_stamp(self) -> bool:
        old, new = self.old, self.new
        if not _TEXT.search(old.data[max(self.settled, old.at - 4) : old.at] + old.ahead(4)):
            return False
        head = text_at_end(old.data[max(self.settled, old.at - MAX_STRING_BYTES) : old.at])
        old_tail, new_tail = (cursor.ahead(MAX_STRING_BYTES).partition(b"\0")[0] for cursor in (old, new))
        if old_tail == new_tail:
            return False
        if not report_strings(
            self.alignment.stamps, text(old.section.name), head + old_tail, head + new_tail, self.pair.origins
        ):
            return False
        old.at, new.at = old.at + len(old_tail), new.at + len(new_tail)
        self._note_shift()
        return True

    def _pass_padding(self) -> bool:
        """Padding changes only after something else has shifted, and only so as to make the shift a rounder number."""
        old, new = self.old, self.new
        shift = (new.at - new.section.offset) - (old.at - old.section.offset)
        before = _roundness(shift, old.section.align)
        if before == old.section.align:
            return False
        old_zeros, new_zeros = old.zeros(), new.zeros()
        after = _roundness(shift + new_zeros - old_zeros, old.section.align)
        if after <= before or abs(new_zeros - old_zeros) >= after:
            return False
        behind = old.data[max(self.settled, old.at - _MAX_PADDING_BYTES) : old.at]
        old.at, new.at = old.at + old_zeros, new.at + new_zeros
        # What follows may begin with zeros, so the whole run but a string's terminator moves with it.
        self._note_shift(back=max(len(behind) - len(behind.rstrip(b"\0")) + old_zeros - 1, 0))
        return True

    def _pass_operand(self) -> bool:
        old, new = self.old, self.new
        room = min(old.room, new.room)
        found = [item for item in readings(self.pair, old.section, old.at, new.section, new.at) if item.length <= room]
        if found:
            self.alignment.operands.append((old.at - old.section.offset, found))
            # Bytes after the shortest reading are looked at again, so that none is excused by a wrong one.
            step = min(operand.length for operand in found)
            old.at, new.at = old.at + step, new.at + step
        return bool(found)


def _roundness(shift: int, limit: int) -> int:
    """The largest power of two, up to `limit`, that divides it."""
    return min(shift & -shift or limit, limit)
