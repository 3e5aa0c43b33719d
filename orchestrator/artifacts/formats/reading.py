"""Bounded access to a file's bytes, and the limits past which a file is not looked into."""

import mmap
import struct
import sys
from pathlib import Path
from typing import Any, TypeAlias

from orchestrator.errors import UsageError

Data: TypeAlias = bytes | mmap.mmap

MAX_DEPTH = 8
MAX_MEMBERS = 200_000
MAX_IMAGES = 50_000
MAX_RATIO = 100
FREE_UNPACKED_BYTES = 128 << 20


class FormatError(UsageError):
    """A file is damaged, or uses a feature that is not read. The message has no subject: `is cut short`."""


class LimitError(FormatError):
    """A file is past a limit. Nothing more of it is read."""


class Budget:
    """What one artifact may cost, with everything nested in it. Raises LimitError as soon as it costs more."""

    def __init__(self, size_bytes: int) -> None:
        self._size_bytes = size_bytes
        self._packed_bytes = 0
        self._unpacked_bytes = 0
        self._members = 0
        self._images = 0

    @classmethod
    def unlimited(cls) -> "Budget":
        budget = cls(sys.maxsize)
        budget._packed_bytes = sys.maxsize
        return budget

    def spend_bytes(self, *, packed: int, unpacked: int) -> None:
        # The allowance grows with the input consumed so far, so that a large bomb is stopped as early as a small one.
        self._packed_bytes = min(self._packed_bytes + packed, self._size_bytes)
        self._unpacked_bytes += unpacked
        if self._unpacked_bytes > FREE_UNPACKED_BYTES + MAX_RATIO * self._packed_bytes:
            raise LimitError(
                f"unpacks to more than the limit of {FREE_UNPACKED_BYTES >> 20} MiB plus {MAX_RATIO} times its size"
            )

    def spend_members(self, count: int = 1) -> None:
        self._members += count
        if self._members > MAX_MEMBERS:
            raise LimitError(f"holds more than the limit of {MAX_MEMBERS:,} members")

    def spend_image(self) -> None:
        self._images += 1
        if self._images > MAX_IMAGES:
            raise LimitError(f"holds more than the limit of {MAX_IMAGES:,} device images and their containers")


def check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise LimitError(f"is nested deeper than the limit of {MAX_DEPTH} archives")


def map_file(path: Path) -> Data:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""


def check_span(data: Data, offset: int, size: int, what: str) -> None:
    if offset < 0 or size < 0 or offset + size > len(data):
        raise FormatError(f"is cut short or damaged: {what} lies outside it")


def take(data: Data, offset: int, size: int, what: str) -> bytes:
    check_span(data, offset, size, what)
    return data[offset : offset + size]


def fields(layout: str, data: Data, offset: int, what: str) -> tuple[Any, ...]:
    return struct.unpack(layout, take(data, offset, struct.calcsize(layout), what))


def text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def common_length(old: Data, old_offset: int, new: Data, new_offset: int, limit: int) -> int:
    """How many bytes are equal from the two offsets on, up to `limit`, which both must hold."""
    done, step = 0, 64
    while done < limit:
        step = min(step, limit - done)
        old_part = old[old_offset + done : old_offset + done + step]
        new_part = new[new_offset + done : new_offset + done + step]
        if old_part == new_part:
            done += step
            step = min(step * 2, 1 << 17)
        elif step > 256:
            step //= 4
        else:
            flipped = int.from_bytes(old_part, "little") ^ int.from_bytes(new_part, "little")
            return done + ((flipped & -flipped).bit_length() - 1) // 8
    return done


def same_data(old: Data, new: Data) -> bool:
    return len(old) == len(new) == common_length(old, 0, new, 0, min(len(old), len(new)))


def outside(data: Data, spans: list[tuple[int, int]], start: int, end: int) -> list[tuple[int, bytes]]:
    """The offset and bytes of each stretch from `start` to `end` that no (start, end) span covers."""
    stretches = []
    for span_start, span_end in [*sorted(spans), (end, end)]:
        if span_start > start:
            stretches.append((start, data[start:span_start]))
        start = max(start, span_end)
    return stretches
