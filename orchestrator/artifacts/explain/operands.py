"""Tell an address that moved from a byte that changed, without a disassembler."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from orchestrator.artifacts.explain import aarch64
from orchestrator.artifacts.explain.sides import Pair
from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.elf import Section
from orchestrator.artifacts.formats.reading import Data, common_length

SameTarget = Callable[[int, int, int], bool]
"""Pair.maps for a proof, Pair.resembles for a guess."""

_IMMEDIATE_BYTES = 4
# What can stand before a 32-bit displacement: a ModRM byte for RIP-relative operands, call, jmp, and jcc after 0F.
_BEFORE_DISPLACEMENT = frozenset([*range(0x05, 0x40, 8), 0xE8, 0xE9])
_CONDITIONAL_JUMPS = range(0x80, 0x90)
_UNWIND_SECTIONS = (b".eh_frame", b".gcc_except_table", b".sframe")


class Operand(NamedTuple):
    """A reading of some differing bytes as an address."""

    length: int
    """From the first differing byte to the operand's end."""
    old_target: int
    new_target: int
    slack: int


def first_change(
    pair: Pair, old: Section, old_at: int, new: Section, new_at: int, size: int, same: SameTarget
) -> int | None:
    """How far into two stretches of `size` bytes the first difference is that is not a moved address."""
    done = 0
    while done < size:
        done += common_length(pair.old.data, old_at + done, pair.new.data, new_at + done, size - done)
        if done == size:
            break
        for operand in readings(pair, old, old_at + done, new, new_at + done):
            if same(operand.old_target, operand.new_target, operand.slack):
                done += operand.length
                break
        else:
            return done
    return None


def readings(pair: Pair, old: Section, old_at: int, new: Section, new_at: int) -> Iterable[Operand]:
    """Each way in which the bytes at two file offsets, which differ, could be part of an address."""
    binary = pair.old.elf
    if binary.order != "<" or (binary.is_relocatable and not old.is_code):
        return []
    old_data, new_data = pair.old.data, pair.new.data
    old_address, new_address = old.address + old_at - old.offset, new.address + new_at - new.offset
    is_fixed = binary.type == elf.ET_EXEC
    found = []
    if old.is_code:
        if binary.machine == elf.EM_AARCH64 and not binary.is_relocatable:
            back = old_address % 4
            places = aarch64.Place(old_data, old, old_at - back), aarch64.Place(new_data, new, new_at - back)
            return (Operand(4 - back, *targets, 0) for targets in aarch64.targets(*places))
        if binary.machine != elf.EM_X86_64:
            return []
        for back in range(min(4, old_at - old.offset, new_at - new.offset)):
            old_value, new_value = _word(old_data, old_at - back, 4), _word(new_data, new_at - back, 4)
            before = old_data[old_at - back - 1]
            if before in _BEFORE_DISPLACEMENT or (before in _CONDITIONAL_JUMPS and old_data[old_at - back - 2] == 0x0F):
                ahead = 4 - back
                found.append(
                    Operand(ahead, old_address + ahead + old_value, new_address + ahead + new_value, _IMMEDIATE_BYTES)
                )
            if is_fixed and pair.old.section_at(old_value):
                found.append(Operand(4 - back, old_value, new_value, 0))
        return found
    width = binary.word_size
    if (is_fixed or old.flags & elf.SHF_WRITE) and (back := old_address % width) == new_address % width:
        targets = _word(old_data, old_at - back, width), _word(new_data, new_at - back, width)
        found.append(Operand(width - back, *targets, 0))
    is_unwind = old.name.startswith(_UNWIND_SECTIONS)
    for back in range(4) if is_unwind else () if old.flags & elf.SHF_WRITE else (old_address % 4,):
        old_value, new_value = _word(old_data, old_at - back, 4), _word(new_data, new_at - back, 4)
        relative = Operand(4 - back, old_address - back + old_value, new_address - back + new_value, 0)
        if is_unwind:
            found += [relative, Operand(4 - back, old.address + old_value, new.address + new_value, 0)]
            found += [Operand(4 - back, old_value, new_value, 0)] if is_fixed else []
        elif (target := pair.old.section_at(relative.old_target)) and target.is_code:
            # A jump table counts from its own start, which is unknown but moved as far as this entry did.
            found.append(relative)
    return [
        operand
        for operand in found
        if operand.old_target > 0
        and pair.old.section_at(operand.old_target)
        and pair.new.section_at(operand.new_target)
    ]


def _word(data: Data, offset: int, width: int) -> int:
    return int.from_bytes(data[offset : offset + width], "little", signed=True)
