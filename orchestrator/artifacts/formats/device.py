"""Find device code by its magic: NVIDIA fatbins, the clang offload bundles of AMD, Hygon and MetaX, and the cubins,
code objects and PTX that are files of their own or arrays in a program's data."""

import hashlib
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.compression import unpack, unpack_exactly
from orchestrator.artifacts.formats.reading import (
    Budget,
    Data,
    FormatError,
    LimitError,
    check_span,
    fields,
    outside,
    take,
    text,
)

_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_PACKED_BUNDLE = b"CCOB"
_MAGICS = (_FATBIN, _BUNDLE, _PACKED_BUNDLE)
_PTX = b".version "
_PTX_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|//[^\n]*\n)*+(\.version [0-9.]+\s+\.target\s+sm_([0-9]+[af]?))")
_PTX_HEADER_BYTES = 4096
_ARCH_SPECIFIC_ATTRIBUTE = b"\x02\x09\x01\x00"
_DEVICE_SECTIONS = (b".nv_fatbin", b"__nv_relfatbin", b".hip_fatbin", b".mc_fatbin")
_DEVICE_MACHINES = (elf.EM_CUDA, elf.EM_AMDGPU, elf.EM_METAX)
_FATBIN_PREFIXES = {1: "compute", 2: "sm", 8: "lto"}
_LZ4, _ZSTD, _SUFFIX_A, _SUFFIX_F = 0x2000, 0x8000, 0x100000, 0x200000
_PACKED_HEADERS = {1: "<8xI8s", 2: "<8xII8s", 3: "<8xQQ8s"}
_MAX_FALSE_STARTS = 1000
_AMD_TARGET = re.compile(rb"amdhsa--(gfx[\w:+-]+)")


@dataclass(frozen=True, kw_only=True, slots=True)
class DeviceImage:
    """The code of one translation unit for one arch."""

    arch: str
    """`sm_90` is machine code, `compute_90` PTX and `lto_90` IR; a bundle's is its target, such as `gfx90a:xnack+`."""
    read: Callable[[], Data]
    stored: Callable[[], Data]
    """The bytes as the file holds them, which are cheaper to compare."""
    stored_size: int
    source_name: bytes = b""
    options: bytes = b""
    """What the driver passes to ptxas when it compiles PTX."""
    packing: object = None
    unpacked_size: int = 0
    rest: object = None
    """Every other field of its header, and its padding."""
    is_link_input: bool = False
    """A linked file keeps the relocatable code that its device link started from."""


@dataclass(frozen=True, kw_only=True)
class Fatbin:
    start: int
    end: int
    images: list[DeviceImage]
    rest: list[bytes] = field(default_factory=list)


def is_container(data: Data) -> bool:
    return data[: len(_BUNDLE)].startswith(_MAGICS)


def is_image(binary: elf.Elf) -> bool:
    return binary.machine in _DEVICE_MACHINES


def is_ptx(data: Data) -> bool:
    return bool(_PTX_START.match(data[:_PTX_HEADER_BYTES]))


def lone_image(data: Data) -> DeviceImage | None:
    """The image, if these are the bytes of a cubin, a code object or PTX."""
    if ptx := _PTX_START.match(data[:_PTX_HEADER_BYTES]):
        arch = f"compute_{text(ptx[2])}"
    elif data[:4] != elf.MAGIC or int.from_bytes(data[18:20], "little") not in _DEVICE_MACHINES:
        return None
    elif (binary := elf.Elf(data)).machine == elf.EM_CUDA:
        arch = _cubin_arch(binary)
    else:
        target = _AMD_TARGET.search(data)
        arch = text(target[1]) if target else f"machine_{binary.machine}"
    return _plain_image(arch, data, 0, len(data))


def cubin_number(binary: elf.Elf) -> int:
    """90 for sm_90. Where it stands depends on the ABI version."""
    return int(binary.flags >> (8 if binary.identity[8] >= 8 else 0) & 0xFF)


def _cubin_arch(binary: elf.Elf) -> str:
    """CUDA 13 moved the suffix from the flags to a section."""
    is_specific = binary.flags & (0x8 if binary.identity[8] >= 8 else 0x800) or any(
        section.name == b".nv.compat" and binary.content(section).startswith(_ARCH_SPECIFIC_ATTRIBUTE)
        for section in binary.sections
    )
    return f"sm_{cubin_number(binary)}{'a' if is_specific else ''}"


def images_of(data: Data, budget: Budget) -> list[DeviceImage]:
    """The device code in a file of any kind but an archive."""
    if image := lone_image(data):
        return [image]
    if is_container(data):
        containers = find_containers(data, 0, len(data), budget, strict=True)
    else:
        containers = all_containers(elf.Elf(data), budget) if data[:4] == elf.MAGIC else []
    return [image for container in containers for image in container.images]


def is_image_section(section: elf.Section) -> bool:
    """An object compiled with -fgpu-rdc has a section for each target, instead of a bundle."""
    return (
        section.stored_size > 0 and section.name.startswith(_BUNDLE) and not section.name.startswith(_BUNDLE + b"host")
    )


def all_containers(binary: elf.Elf, budget: Budget) -> list[Fatbin]:
    return [found for section in binary.sections for found in section_containers(binary, section, budget)]


def section_containers(binary: elf.Elf, section: elf.Section, budget: Budget) -> list[Fatbin]:
    """Offsets are the file's. A section that is meant for device code must be sound; others may mention a magic."""
    if not section.stored_size:
        return []
    start, end = section.offset, section.offset + section.stored_size
    if is_image_section(section):
        image = _plain_image(_arch(section.name.removeprefix(_BUNDLE)), binary.data, start, end - start)
        return [Fatbin(start=start, end=end, images=[image])]
    if section.is_code or not section.is_loaded:
        return []
    containers = find_containers(binary.data, start, end, budget, strict=section.name in _DEVICE_SECTIONS)
    if section.name == b"__nv_relfatbin" and not binary.is_relocatable:
        return [replace(each, images=[replace(it, is_link_input=True) for it in each.images]) for each in containers]
    return containers


def find_containers(data: Data, start: int, end: int, budget: Budget, *, strict: bool) -> list[Fatbin]:
    containers: list[Fatbin] = []
    false_starts = 0
    readers = _READERS if strict else _READERS | _EMBEDDED_READERS
    upcoming = dict.fromkeys(readers, -1)
    while True:
        # Containers mostly follow each other, which spares a search through all of them for each other magic.
        magic = next((magic for magic in readers if data[start : min(start + len(magic), end)] == magic), None)
        offset = start
        if magic is None:
            for each in (each for each in readers if upcoming[each] < start):
                upcoming[each] = found if (found := data.find(each, start, end)) >= 0 else end
            offset, magic = min((offset, magic) for magic, offset in upcoming.items())
        if offset >= end:
            return containers
        try:
            container = readers[magic](data, offset, end, budget)
        except FormatError as error:
            false_starts += 1
            if strict or isinstance(error, LimitError) or false_starts > _MAX_FALSE_STARTS:
                raise
            container = None
        if container:
            budget.spend_image()
            containers.append(container)
        start = container.end if container else offset + 1


def _read_embedded_elf(data: Data, start: int, limit: int, _budget: Budget) -> Fatbin | None:
    """It ends with the last of its tables and sections."""
    if start + 64 > limit or int.from_bytes(data[start + 18 : start + 20], "little") not in _DEVICE_MACHINES:
        return None
    segments_at, sections_at, segment_count, count = fields("<32xQQ8xH2xH", data, start, "an ELF header")
    ends = [segments_at + 56 * segment_count, sections_at + 64 * count]
    rows = struct.iter_unpack("<4xI16xQQ24x", take(data, start + sections_at, 64 * count, "a section table"))
    ends += [offset + size for kind, offset, size in rows if kind not in elf.CUDA_NOBITS_TYPES]
    if start + max(ends) > limit:
        raise FormatError("has an embedded image that is cut short")
    return _embedded(data, start, start + max(ends))


def _read_embedded_ptx(data: Data, start: int, limit: int, _budget: Budget) -> Fatbin | None:
    """It ends with its string. A mere header, as a code generator holds one, is no image."""
    if not is_ptx(data[start : start + 64]):
        return None
    end = stop if (stop := data.find(b"\0", start, limit)) >= 0 else limit
    if data.find(b".entry", start, end) >= 0:
        return _embedded(data, start, end)
    if end - start > _PTX_HEADER_BYTES:
        raise FormatError("has long strings that only begin like PTX")
    return None


def _embedded(data: Data, start: int, end: int) -> Fatbin | None:
    image = lone_image(data[start:end])
    return Fatbin(start=start, end=end, images=[_plain_image(image.arch, data, start, end - start)]) if image else None


def _plain_image(
    arch: str, data: Data, start: int, size: int, *, packing: object = None, rest: object = None
) -> DeviceImage:
    read = partial(take, data, start, size, "a device image")
    return DeviceImage(arch=arch, read=read, stored=read, stored_size=size, packing=packing, rest=rest)


def _read_fatbin(data: Data, start: int, limit: int, budget: Budget) -> Fatbin:
    end = start + 16 + fields("<8xQ", data, start, "a fatbin")[0]
    if end > limit:
        raise FormatError("has a fatbin that is cut short")
    images = []
    position = start + 16
    while position < end:
        budget.spend_image()
        image, position = _read_fatbin_entry(data, position, end, budget)
        images.append(image)
    return Fatbin(start=start, end=end, images=images)


def _read_fatbin_entry(data: Data, position: int, limit: int, budget: Budget) -> tuple[DeviceImage, int]:
    (
        kind,
        mark,
        header_size,
        padded_size,
        packed_size,
        options_at,
        version,
        number,
        name_at,
        name_size,
        flags,
        ir,
        size,
    ) = fields("<HHIQIIIIIIQQQ", data, position, "a fatbin entry")
    start, end = position + header_size, position + header_size + padded_size
    if header_size < 64 or end > limit or packed_size > padded_size:
        raise FormatError("has a damaged fatbin entry")
    header = data[position:start]
    source_name = take(header, name_at, name_size, "a source name")
    spans = [(0, 64), (name_at, name_at + name_size)]
    options = b""
    if options_at:
        text_at, text_size = fields("<II", header, options_at, "ptxas options")
        options = take(header, text_at, text_size, "ptxas options")
        spans += [(options_at, options_at + 8), (text_at, text_at + text_size)]
    # LTO IR is marked as zstd, but is not.
    method = None if kind == 8 else "zstd" if flags & _ZSTD else "lz4" if flags & _LZ4 else None
    stop = start + packed_size if method else end
    stored = partial(take, data, start, stop - start, "a device image")
    suffix = "a" if flags & _SUFFIX_A else "f" if flags & _SUFFIX_F else ""
    spare = [stretch.strip(b"\0") for _, stretch in outside(header, spans, 0, header_size)]
    image = DeviceImage(
        arch=f"{_FATBIN_PREFIXES.get(kind, f'kind{kind}')}_{number}{suffix}",
        read=_charged_once(partial(unpack_exactly, method, data, start, stop, size), budget) if method else stored,
        stored=stored,
        stored_size=stop - start,
        source_name=source_name,
        options=options,
        packing=method,
        unpacked_size=size,
        rest=(
            (mark, version, flags & ~(_LZ4 | _ZSTD), ir),
            (0, 0) if method else (packed_size, size),
            b"".join(spare),
            data[stop:end].rstrip(b"\0"),
        ),
    )
    return image, end


def _charged_once(unpack_image: Callable[[Budget], Data], budget: Budget) -> Callable[[], Data]:
    """An image is not kept unpacked, and so may be read twice. It is no larger the second time."""

    def read() -> Data:
        nonlocal budget
        content = unpack_image(budget)
        budget = Budget.unlimited()
        return content

    return read


def _bundle_entries(data: Data, start: int, limit: int, budget: Budget) -> Iterator[tuple[bytes, int, int, int]]:
    """Each entry's target, start and size, and where the header has got to."""
    position = start + len(_BUNDLE) + 8
    (count,) = fields("<Q", data, position - 8, "an offload bundle")
    if not 0 < count <= 1024:
        raise FormatError("has a damaged offload bundle")
    for _ in range(count):
        budget.spend_image()
        offset, size, length = fields("<QQQ", data, position, "an offload bundle")
        if not 0 < length <= 1024 or max(start + offset + size, position + 24 + length) > limit:
            raise FormatError("has a damaged offload bundle")
        position += 24 + length
        yield data[position - length : position], start + offset, size, position


def _read_bundle(data: Data, start: int, limit: int, budget: Budget, packing: object = None) -> Fatbin:
    entries = list(_bundle_entries(data, start, limit, budget))
    spans = [(start, entries[-1][3]), *((offset, offset + size) for _, offset, size, _ in entries if size)]
    end = max(stop for _, stop in spans)
    if sum(stop - offset for offset, stop in spans) > end - start:
        raise FormatError("has an offload bundle whose entries overlap")
    images = [
        _plain_image(_arch(target), data, offset, size, packing=packing, rest=target)
        for target, offset, size, _ in entries
        if size and not target.startswith(b"host")
    ]
    rest = [
        target + (data[offset : offset + size] or b"%d" % (offset - start))
        for target, offset, size, _ in entries
        if not size or target.startswith(b"host")
    ]
    rest += [stray for _, stretch in outside(data, spans, start, end) if (stray := stretch.strip(b"\0"))]
    return Fatbin(start=start, end=end, images=images, rest=rest)


def _read_packed_bundle(data: Data, start: int, limit: int, budget: Budget) -> Fatbin:
    version, method = fields("<4xHH", data, start, "a compressed bundle")
    if version not in _PACKED_HEADERS or method > 1:
        raise FormatError("has a compressed bundle of a version or method that is not read")
    *total, size, checksum = fields(_PACKED_HEADERS[version], data, start, "a compressed bundle")
    stream_at = start + {1: 20, 2: 24, 3: 32}[version]
    check_span(data, stream_at, 0, "a compressed bundle")
    content, end = unpack("zstd" if method else "zlib", data, stream_at, limit, budget)
    found = (len(content), hashlib.md5(content, usedforsecurity=False).digest()[:8], content[: len(_BUNDLE)])
    if found != (size, checksum, _BUNDLE) or total not in ([], [end - start]):
        raise FormatError("has a compressed bundle that does not match its header")
    bundle = _read_bundle(content, 0, len(content), budget, packing=(version, method))
    return Fatbin(start=start, end=end, images=bundle.images, rest=[*bundle.rest, content[bundle.end :].strip(b"\0")])


def _arch(target: bytes) -> str:
    """`hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+` is for `gfx90a:xnack+`. Older targets have no empty field."""
    return text(target.partition(b"--")[2] or target.split(b"-", 4)[-1])


_Reader = Callable[[Data, int, int, Budget], Fatbin | None]
_READERS: dict[bytes, _Reader] = {_FATBIN: _read_fatbin, _BUNDLE: _read_bundle, _PACKED_BUNDLE: _read_packed_bundle}
_EMBEDDED_READERS: dict[bytes, _Reader] = {elf.MAGIC: _read_embedded_elf, _PTX: _read_embedded_ptx}
