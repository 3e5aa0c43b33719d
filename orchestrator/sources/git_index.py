"""git's index file, written for a copy whose files all have one time. The layout is that of gitformat-index."""

import hashlib
import os
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

from orchestrator.sources.work_tree import Staged

SOURCE_EPOCH = 1_704_067_200
"""The time of every file in a copy, unless `verify` varies it: 2024-01-01."""

_STAT = struct.Struct(">8xI12xI8xI")  # the time in seconds, the mode and the size; the rest is not compared
_TRUSTED, _EXTENDED, _INTENT_TO_ADD = 0x8000, 0x4000, 0x2000


class IndexRow(NamedTuple):
    staged: Staged
    size_bytes: int
    """Zero makes git look at the file."""
    trusted: bool
    """git calls it unchanged without looking, as after `update-index --assume-unchanged`."""
    intent_to_add: bool


def write_index(rows: Iterable[IndexRow], *, sha256: bool) -> bytes:
    packed, version = [], 2
    for staged, size_bytes, trusted, intent_to_add in rows:
        name = os.fsencode(staged.name)
        flags = _TRUSTED * trusted | _EXTENDED * intent_to_add | staged.stage << 12 | min(len(name), 0xFFF)
        row = _STAT.pack(SOURCE_EPOCH, staged.mode, size_bytes & 0xFFFFFFFF) + bytes.fromhex(staged.id)
        row += flags.to_bytes(2) + _INTENT_TO_ADD.to_bytes(2) * intent_to_add + name
        packed.append(row + b"\0" * (8 - len(row) % 8))
        version = 3 if intent_to_add else version
    return _sealed(b"DIRC" + struct.pack(">II", version, len(packed)) + b"".join(packed), sha256)


def fit_index(index: bytes, *, epoch: int, is_withheld: Callable[[str], bool]) -> bytes:
    """What `write_index` made, for a copy with another time or without some files, which must not look deleted."""
    sha256 = hashlib.sha256(index[:-32]).digest() == index[-32:]
    id_bytes = 32 if sha256 else 20
    content, start = bytearray(index[:-id_bytes]), 12
    while start < len(content):
        content[start + 8 : start + 12] = epoch.to_bytes(4)
        flags_at = start + _STAT.size + id_bytes
        name_at = flags_at + (4 if content[flags_at] & _EXTENDED >> 8 else 2)
        end = content.index(0, name_at)
        if is_withheld(os.fsdecode(bytes(content[name_at:end]))):
            content[flags_at] |= _TRUSTED >> 8
        start = end + 8 - (end - start) % 8
    return _sealed(bytes(content), sha256)


def _sealed(content: bytes, sha256: bool) -> bytes:
    return content + (hashlib.sha256 if sha256 else hashlib.sha1)(content).digest()
