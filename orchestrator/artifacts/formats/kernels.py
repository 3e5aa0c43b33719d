"""The kernels, other functions and data of a device image."""

import re
from typing import Literal, NamedTuple

from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.reading import Data, FormatError

_CUDA_ENTRY = 0x10
_PTX_START = re.compile(rb"^\s{0,8}\.version [0-9]", re.MULTILINE)
_PTX_FUNCTION = re.compile(
    rb"^(?:\.(?:visible|weak) +)?\.(entry|func)\s+(?:\.attribute\([^\n]{0,200}?\)\)\s*)?"
    rb"(?:\([^()]{0,1000}\)\s*)?([\w$]+)",
    re.MULTILINE,
)


class DeviceSymbol(NamedTuple):
    name: bytes
    kind: Literal["kernel", "function", "data"]
    start: int
    end: int
    size_bytes: int
    """Data that starts as zeros has a size but no bytes."""


def is_ptx(image: Data) -> bool:
    return image[:4] != elf.MAGIC and bool(_PTX_START.search(image[:4096]))


def device_symbols(image: Data) -> list[DeviceSymbol] | None:
    """None for an image that is not read, such as LLVM bitcode."""
    if image[:4] == elf.MAGIC:
        return _elf_symbols(elf.Elf(image))
    return _ptx_symbols(image) if is_ptx(image) else None


def _elf_symbols(binary: elf.Elf) -> list[DeviceSymbol]:
    names = {symbol.name for symbol in binary.all_symbols}
    found = []
    for symbol in binary.all_symbols:
        is_function = symbol.type == elf.STT_FUNC
        # Older cubins give their variables types of their own.
        if symbol.section <= 0 or not symbol.size or symbol.type in (elf.STT_SECTION, elf.STT_FILE):
            continue
        if symbol.name.endswith(b".kd") and symbol.name[:-3] in names:
            continue
        if binary.machine == elf.EM_CUDA:
            is_kernel = bool(symbol.other & _CUDA_ENTRY)
        else:
            is_kernel = symbol.name + b".kd" in names if binary.machine == elf.EM_AMDGPU else bool(symbol.binding)
        section = binary.sections[symbol.section]
        first, last = (
            section.offset + min(max(address - section.address, 0), section.stored_size)
            for address in (symbol.address, symbol.address + symbol.size)
        )
        kind: Literal["kernel", "function", "data"] = (
            "data" if not is_function else "kernel" if is_kernel else "function"
        )
        found.append(DeviceSymbol(symbol.name, kind, first, last, symbol.size))
    if sum(symbol.end - symbol.start for symbol in found) > 16 * len(binary.data):
        raise FormatError("has device symbols that overlap")
    return found


def _ptx_symbols(image: Data) -> list[DeviceSymbol]:
    found = []
    matches = list(_PTX_FUNCTION.finditer(image))
    for match, limit in zip(matches, [*(match.start() for match in matches[1:]), len(image)], strict=False):
        body, semicolon = image.find(b"{", match.end(), limit), image.find(b";", match.end(), limit)
        if body < 0 or (0 <= semicolon < body and b".pragma" not in image[match.end() : semicolon]):
            continue
        tail = min(
            (at for word in (b"\n.file", b"\n.section") if (at := image.find(word, body, limit)) > 0), default=limit
        )
        end = max(image.rfind(b"\n}", body, tail) + 2, body)
        kind: Literal["kernel", "function"] = "kernel" if match[1] == b"entry" else "function"
        found.append(DeviceSymbol(match[2], kind, match.start(), end, end - match.start()))
    return found
