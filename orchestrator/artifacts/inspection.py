"""What an artifact holds: its members, and each binary's libraries, symbols, archs and kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.artifacts.demangle import demangle
from orchestrator.artifacts.digest import digest_file
from orchestrator.artifacts.formats import device, elf
from orchestrator.artifacts.formats.archives import archive_format, open_archive
from orchestrator.artifacts.formats.reading import (
    Budget,
    Data,
    FormatError,
    LimitError,
    check_depth,
    map_file,
    text,
)
from orchestrator.artifacts.formats.versions import has_executable_stack, highest, needed_versions
from orchestrator.artifacts.kernels.programs import kernels_of, read_program
from orchestrator.artifacts.verdicts import Resources
from orchestrator.errors import UsageError

_KINDS = {elf.ET_REL: "object", elf.ET_EXEC: "program", elf.ET_DYN: "shared library"}
_PT_INTERP = 3


@dataclass(frozen=True, order=True, slots=True)
class Name:
    name: str
    mangled: str


@dataclass(frozen=True, kw_only=True)
class Kernel(Resources):
    name: str
    mangled: str


@dataclass(frozen=True, kw_only=True)
class Binary:
    member: str
    """Its path inside the archive; empty if it is the artifact itself."""
    kind: str
    machine: str | None = None
    soname: str | None = None
    needed: list[str] = field(default_factory=list)
    runpath: list[str] = field(default_factory=list)
    needs_versions: dict[str, str] = field(default_factory=dict)
    """The highest of each family that it needs, such as GLIBC, GLIBCXX, CXXABI and PTX."""
    executable_stack: bool = False
    exports: list[Name] = field(default_factory=list)
    undefined: list[Name] = field(default_factory=list)
    kernels: dict[str, list[Kernel]] = field(default_factory=dict)
    """By arch. An arch can have code but no kernels, and a name several kernels, from several translation units."""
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
        images = device.images_of(part.data, part.budget)
        if part.data[:4] == elf.MAGIC and not device.is_image(binary := elf.Elf(part.data)):
            return _with_device_code(_read_host(part.name, binary), images)
        if images or device.is_container(part.data):
            return _with_device_code(Binary(member=part.name, kind="device code"), images)
        return None
    except FormatError as error:
        if not part.name or isinstance(error, LimitError):
            raise
        raise FormatError(f"holds {part.name}, which {error}") from None


def readable_names(symbols: set[bytes]) -> list[Name]:
    return sorted((Name(demangle(symbol), text(symbol)) for symbol in symbols), key=lambda name: name.name)


def _read_host(member: str, binary: elf.Elf) -> Binary:
    from elftools.elf.enums import ENUM_E_MACHINE

    soname = next(iter(binary.dynamic_strings(elf.DT_SONAME)), None)
    is_program = not soname and any(segment.type == _PT_INTERP for segment in binary.segments)
    machine = next((name for name, number in ENUM_E_MACHINE.items() if number == binary.machine), str(binary.machine))
    return Binary(
        member=member,
        kind="program" if is_program else _KINDS.get(binary.type, "ELF file"),
        machine=machine.removeprefix("EM_").lower(),
        soname=soname,
        needed=binary.dynamic_strings(elf.DT_NEEDED),
        runpath=binary.dynamic_strings(elf.DT_RUNPATH, elf.DT_RPATH),
        needs_versions=needed_versions(binary),
        executable_stack=has_executable_stack(binary),
        exports=readable_names(binary.exports),
        undefined=readable_names(binary.undefined),
    )


def _with_device_code(binary: Binary, images: list[device.DeviceImage]) -> Binary:
    by_arch: dict[str, dict[Kernel, None]] = {image.arch: {} for image in images}
    versions, unread_archs = list(binary.needs_versions.items()), set()
    linked = set()
    # Only the result of a device link has a kernel's final figures.
    for image in sorted(images, key=lambda image: image.is_link_input):
        program = read_program(image)
        if program is None:
            unread_archs.add(image.arch)
        elif program.ptx_version:
            versions.append(("PTX", program.ptx_version))
        for piece in kernels_of(program):
            if not image.is_link_input:
                linked.add((image.arch, piece.name))
            elif (image.arch, piece.name) in linked:
                continue
            usage = vars(piece.usage or Resources(size_bytes=piece.size_bytes))
            by_arch[image.arch][Kernel(name=demangle(piece.name), mangled=text(piece.name), **usage)] = None
    kernels = {arch: sorted(by_arch[arch], key=lambda it: (it.name, it.mangled)) for arch in sorted(by_arch)}
    return replace(binary, kernels=kernels, unread_archs=sorted(unread_archs), needs_versions=highest(versions))
