"""Find where NVIDIA's instructions read constant memory, which is how they reach a linked image's variables.

From sm_70 on, an instruction has 128 bits: its opcode in bits 0 to 11, its destination in 16 to 23, an index register
in 24 to 31, and a constant's offset and bank in 38 to 58. NVIDIA does not document this; nvdisasm shows it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

KNOWN_ARCHS = range(70, 122)
USER_BANK, ADDRESS_BANK = 3, 4

_WIDTH = 16
_MOV, _BAR, _LDC, _INDEXED_ULDC, _LDCU = 0x802, 0xB1D, 0xB82, 0xABB, 0x7AC
_NO_INDEX = {_LDC: 0xFF, _INDEXED_ULDC: 0x3F, _LDCU: 0xFF}
_LOAD_BYTES = {5: 8, 6: 16}
_LOOK_BACK = 256
# For bytes 1, 6 and 7: bit 0 if the instruction may read the user's bank, and bit 1 if the bank of addresses.
_SIEVES = (
    (1, bytes(3 * (byte >> 1 & 7 in (3, 5)) for byte in range(256))),
    (6, bytes({3: 1, 0: 2}.get(byte >> 6, 0) for byte in range(256))),
    (7, bytes({0: 1, 1: 2}.get(byte & 7, 0) for byte in range(256))),
)
_HIT = re.compile(rb"[^\0]")


class ConstantRead(NamedTuple):
    bank: int
    offset: int | None
    """None if a register decides it."""
    size_bytes: int
    position: int
    """Of the instruction that states the offset."""
    bits: int
    """The bits of that instruction's first word in which it does."""


def constant_reads(code: bytes) -> Iterator[ConstantRead]:
    count = len(code) // _WIDTH
    hits = -1
    for byte, sieve in _SIEVES:
        hits &= int.from_bytes(code[byte : count * _WIDTH : _WIDTH].translate(sieve))
    for hit in _HIT.finditer(hits.to_bytes(count)) if hits else ():
        position = hit.start() * _WIDTH
        word = _word(code, position)
        opcode, bank, index = word & 0xFFF, word >> 54 & 0x1F, word >> 24 & 0xFF
        if opcode == _BAR:  # has its barrier's number there
            continue
        bits = (1 << 54) - (1 << (37 if opcode == _LDCU else 38))
        offset = (word & bits) // (bits & -bits)
        size_bytes = _LOAD_BYTES.get(code[position + 9] >> 1 & 7, 4) if opcode in (_LDC, _LDCU) else 4
        if index == _NO_INDEX.get(opcode, index):
            yield ConstantRead(bank, offset, size_bytes, position, bits)
        elif bank == ADDRESS_BANK and opcode == _LDC and (at := _last_move(code, position, index)) is not None:
            # A call to the driver, such as vprintf, puts the offset in a register first.
            yield ConstantRead(bank, offset + (_word(code, at) >> 32), size_bytes, at, 0xFFFFFFFF << 32)
        else:
            yield ConstantRead(bank, None, size_bytes, position, 0)


def blank(code: bytearray, read: ConstantRead) -> None:
    code[read.position : read.position + 8] = (_word(code, read.position) & ~read.bits).to_bytes(8, "little")


def _word(code: bytes | bytearray, position: int) -> int:
    return int.from_bytes(code[position : position + 8], "little")


def _last_move(code: bytes, position: int, register: int) -> int | None:
    """Where the register was last written, if that was with a number."""
    for at in range(position - _WIDTH, max(position - _LOOK_BACK * _WIDTH, -1), -_WIDTH):
        if code[at + 2] == register and _word(code, at) & 0xFFF == _MOV:
            return at
    return None
