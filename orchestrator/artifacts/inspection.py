"""What an artifact holds: its members, and each binary's libraries, symbols, archs and kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.artifacts.demangle import demangle
from orchestrator.artifacts.digest import digest_file
from orchestrator.artifacts.formats import device, elf
from orchestrator.artifacts.formats.archives import archive_format, open_archive
from orchestrator.artifacts.formats.kernels import device_symbols
from orchestrator.artifacts.formats.reading import (
    Budget,
    Data,
    FormatError,
    LimitError,
    check_depth,
    map_file,
    text,
)
from orchestrator.errors import UsageError

_KINDS = {elf.ET_REL: "object", elf.ET_EXEC: "program", elf.ET_DYN: "shared library"}
_PT_INTERP = 3


@dataclass(frozen=True, order=True, slots=True)
class Name:
    name: str
    mangled: str


@dataclass(frozen=True, kw_only=True, order=True, slots=True)
class Kernel:
    name: str
    mangled: str
    size_bytes: int


@dataclass(frozen=True, kw_only=True)
class Binary:
    member: str
    """Its path inside the archive; empty if it is the artifact itself."""
    kind: str
    machine: str | None = None
    soname: str | None = None
    needed: list[str] = field(default_factory=list)
    runpath: list[str] = field(default_factory=list)
    exports: list[Name] = field(default_factory=list)
    undefined: list[Name] = field(default_factory=list)
    kernels: dict[str, list[Kernel]] = field(default_factory=dict)
    """By arch. An arch can have code but no kernels."""
    unread_archs: list[str] = field(default_factory=list)
    """Archs with IR, whose kernels are not listed."""


@dataclass(frozen=True, kw_only=True)
class Inspection:
    path: str
    format: str
    size_bytes: int
    md5: str
    sha256: str
    members: list[str]
    binaries: list[Binary]


@dataclass(frozen=True)
class Part:
    """The artifact, whose name is empty, or a file at any depth inside it."""

    name: str
    data: Data
    budget: Budget
    is_link: bool = False


def inspect_file(path: Path) -> Inspection:
    """Raises UsageError if the file is missing, damaged or past a limit. One of an unknown format has no binaries."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file; give a library, program, object or archive")
    data = map_file(path)
    members, binaries = [], []
    try:
        for part in walk(Part("", data, Budget(len(data)))):
            members += [part.name] if part.name else []
            binaries += [binary] if (binary := read_binary(part)) else []
    except FormatError as error:
        raise UsageError(f"cannot inspect {path}: it {error}") from None
    digest = digest_file(path)
    return Inspection(
        path=str(path),
        format=archive_format(data) or (binaries[0].kind if binaries else "unknown"),
        size_bytes=digest.size_bytes,
        md5=digest.md5,
        sha256=digest.sha256,
        members=list(dict.fromkeys(members)),
        binaries=binaries,
    )


def walk(part: Part, depth: int = 0) -> Iterator[Part]:
    """The part, then everything in it. What a compressed file holds follows it under the same name."""
    yield part
    if format_name := archive_format(part.data):
        check_depth(depth)
        for member in open_archive(part.data, format_name, part.budget).members:
            if member.kind != "folder":
                name = "/".join(filter(None, (part.name, member.name.removeprefix("./"))))
                yield from walk(Part(name, member.read(), part.budget, "link" in member.kind), depth + 1)


def read_binary(part: Part) -> Binary | None:
    """None if the part is neither ELF nor device code."""
    try:
        if device.is_container(part.data):
            containers = device.find_containers(part.data, 0, len(part.data), part.budget, strict=True)
            return _device_binary(part, [image for container in containers for image in container.images])
        return _read_elf(part) if part.data[:4] == elf.MAGIC else None
    except FormatError as error:
        if not part.name or isinstance(error, LimitError):
            raise
        raise FormatError(f"holds {part.name}, which {error}") from None


def readable_names(symbols: set[bytes]) -> list[Name]:
    return sorted((Name(demangle(symbol), text(symbol)) for symbol in symbols), key=lambda name: name.name)


def _read_elf(part: Part) -> Binary:
    from elftools.elf.enums import ENUM_E_MACHINE

    binary = elf.Elf(part.data)
    if device.is_image(binary):
        return _device_binary(part, device.images_of(part.data, part.budget))
    containers = device.all_containers(binary, part.budget)
    kernels, unread_archs = _list_kernels([image for container in containers for image in container.images])
    soname = next(iter(binary.dynamic_strings(elf.DT_SONAME)), None)
    is_program = not soname and any(segment.type == _PT_INTERP for segment in binary.segments)
    machine = next((name for name, number in ENUM_E_MACHINE.items() if number == binary.machine), str(binary.machine))
    return Binary(
        member=part.name,
        kind="program" if is_program else _KINDS.get(binary.type, "ELF file"),
        machine=machine.removeprefix("EM_").lower(),
        soname=soname,
        needed=binary.dynamic_strings(elf.DT_NEEDED),
        runpath=binary.dynamic_strings(elf.DT_RUNPATH, elf.DT_RPATH),
        exports=readable_names(binary.exports),
        undefined=readable_names(binary.undefined),
        kernels=kernels,
        unread_archs=unread_archs,
    )


def _device_binary(part: Part, images: list[device.DeviceImage]) -> Binary:
    kernels, unread_archs = _list_kernels(images)
    return Binary(member=part.name, kind="device code", kernels=kernels, unread_archs=unread_archs)


def _list_kernels(images: list[device.DeviceImage]) -> tuple[dict[str, list[Kernel]], list[str]]:
    sizes: dict[str, dict[bytes, int]] = {}
    unread_archs = set()
    for image in images:
        symbols = device_symbols(image.read())
        if symbols is None:
            unread_archs.add(image.arch)
        kernels = {symbol.name: symbol.size_bytes for symbol in symbols or () if symbol.kind == "kernel"}
        sizes.setdefault(image.arch, {}).update(kernels)
    return {
        arch: sorted(Kernel(name=demangle(name), mangled=text(name), size_bytes=size) for name, size in found.items())
        for arch, found in sorted(sizes.items())
    }, sorted(unread_archs)
