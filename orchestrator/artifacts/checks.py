"""Run an entry's `checks` on its artifacts. What cannot be read, or is not there to check, fails."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from orchestrator.artifacts.check_rules import Check, count_holds, matcher
from orchestrator.artifacts.demangle import can_demangle, short_names
from orchestrator.artifacts.formats import device, elf
from orchestrator.artifacts.formats.archives import archive_format
from orchestrator.artifacts.formats.reading import Budget, FormatError, map_file
from orchestrator.artifacts.formats.versions import version_order
from orchestrator.artifacts.inspection import Binary, Kernel, Name, Part, read_binary, readable_names, walk
from orchestrator.artifacts.verdicts import CheckResult

_SHOWN = 8
_Answer = tuple[bool, str]


class _Subject:
    """An artifact or one member of it. All the binaries in it count as one."""

    def __init__(self, part: Part) -> None:
        self.part = part

    def parts(self) -> Iterator[Part]:
        return walk(Part("", self.part.data, Budget(len(self.part.data))))

    @cached_property
    def binaries(self) -> list[Binary]:
        return [binary for part in self.parts() if (binary := read_binary(part))]

    @cached_property
    def host_binaries(self) -> list[Binary]:
        if hosts := [binary for binary in self.binaries if binary.machine]:
            return hosts
        raise FormatError("holds no ELF library, program or object")

    @cached_property
    def needed(self) -> list[str]:
        if linked := [binary for binary in self.host_binaries if binary.kind != "object"]:
            return sorted({library for binary in linked for library in binary.needed})
        raise FormatError("is not linked yet, so it names no libraries")

    @cached_property
    def exports(self) -> list[Name]:
        return sorted({name for binary in self.host_binaries for name in binary.exports})

    @cached_property
    def defined(self) -> list[Name]:
        symbols = (symbol for binary in self._host_files() for symbol in binary.all_symbols)
        kinds = (elf.STT_FUNC, elf.STT_OBJECT, elf.STT_TLS, elf.STT_IFUNC)
        return readable_names({symbol.name for symbol in symbols if symbol.section and symbol.type in kinds})

    @cached_property
    def undefined(self) -> list[Name]:
        """What one binary of an archive needs and another supplies is not undefined."""
        undefined, supplied = set(), set()
        for binary in self._host_files():
            undefined |= binary.undefined
            supplied |= {symbol.name for symbol in binary.visible_symbols if symbol.section != elf.UNDEFINED}
        return readable_names(undefined - supplied)

    @cached_property
    def kernels(self) -> dict[str, set[Kernel]]:
        by_arch: dict[str, set[Kernel]] = {}
        for binary in self.binaries:
            for arch, kernels in binary.kernels.items():
                by_arch.setdefault(arch, set()).update(kernels)
        if not by_arch:
            raise FormatError("holds no device code")
        return by_arch

    @cached_property
    def members(self) -> list[str]:
        if not archive_format(self.part.data):
            raise FormatError("is not an archive")
        return sorted({part.name for part in self.parts() if part.name})

    def _host_files(self) -> Iterator[elf.Elf]:
        names = {binary.member for binary in self.host_binaries}
        files = (elf.Elf(part.data) for part in self.parts() if part.name in names and part.data[:4] == elf.MAGIC)
        return (binary for binary in files if not device.is_image(binary))


def run_checks(checks: Sequence[Check], files: Mapping[str, Path]) -> list[CheckResult]:
    """One row for each pattern of each rule and each artifact that its check matches. `files` is by artifact path."""
    results = []
    opened: dict[str, _Subject] = {}
    for check in checks:
        paths = [path for path in files if _matches_path(check.artifact, path)]
        if not paths:
            results += _fail_all(check, check.artifact, f"no artifact matches; there are: {_listed(files)}")
        for path in paths:
            try:
                if path not in opened:
                    data = map_file(files[path])
                    opened[path] = _Subject(Part("", data, Budget(len(data))))
                results += _check_artifact(check, path, opened[path])
            except FormatError as error:
                results += _fail_all(check, path, f"it {error}")
            except OSError as error:
                results += _fail_all(check, path, f"it cannot be read: {error.strerror}")
    return results


def _check_artifact(check: Check, path: str, artifact: _Subject) -> list[CheckResult]:
    if check.member is None:
        return list(_apply(check, path, artifact))
    results: list[CheckResult] = []
    previous = Part("", b"", artifact.part.budget)
    for part in artifact.parts():
        is_unpacked_copy = part.name == previous.name and archive_format(previous.data)
        if part.name and not (is_unpacked_copy or part.is_link) and _matches_path(check.member, part.name):
            results += _apply(check, f"{path}/{part.name}", _Subject(part))
        previous = part
    return results or _fail_all(
        check, path, f"no member matches {check.member}; there are: {_listed(artifact.members)}"
    )


def _apply(check: Check, label: str, subject: _Subject) -> Iterator[CheckResult]:
    for name, rule in _rules(check):
        try:
            passed, found = rule(subject)
        except FormatError as error:
            passed, found = False, f"it {error}"
        yield CheckResult(name=name, artifact=label, passed=passed, found=found)


def _fail_all(check: Check, label: str, found: str) -> list[CheckResult]:
    return [CheckResult(name=name, artifact=label, passed=False, found=found) for name, _ in _rules(check)]


def _rules(check: Check) -> list[tuple[str, Callable[[_Subject], _Answer]]]:
    rules: list[tuple[str, Callable[[_Subject], _Answer]]] = []
    for key, matching in _PATTERN_RULES.items():
        rules += [(f"{key} {pattern}", partial(matching, pattern)) for pattern in getattr(check, key)]
    for key, count in (("symbols", _count_symbols), ("kernels", _count_kernels)):
        for pattern, wanted in getattr(check, key).items():
            rules.append((f"{key} {pattern}: {wanted}", partial(count, pattern, wanted)))
    for key, figure in (("max_registers", "registers"), ("max_stack", "stack_bytes")):
        for pattern, limit in getattr(check, key).items():
            rules.append((f"{key} {pattern}: {limit}", partial(_max_usage, figure, pattern, limit)))
    for family, version in check.max_versions.items():
        rule = partial(_max_version, family, version, stack_counts=family == "GLIBC" and not check.executable_stack)
        rules.append((f"max_versions {family}: {version}", rule))
    if check.executable_stack is False:
        rules.append(("executable_stack: false", _no_executable_stack))
    if check.max_size is not None:
        rules.append((f"max_size {check.max_size} bytes", partial(_max_size, check.max_size)))
    for key in ("md5", "sha256"):
        if wanted := getattr(check, key):
            rules.append((f"{key} {wanted}", partial(_has_hash, key, wanted)))
    return [(f"{check.name}: {name}" if check.name else name, rule) for name, rule in rules]


def _library(pattern: str, subject: _Subject, *, wanted: bool) -> _Answer:
    matches = matcher(pattern)
    found = [library for library in subject.needed if any(map(matches, _library_spellings(library)))]
    return bool(found) == wanted, f"needs {_listed(found or subject.needed)}"


def _library_spellings(library: str) -> list[str]:
    """`libcudart.so.13` is also `libcudart.so`, `libcudart` and `cudart`, with or without auditwheel's hash."""
    name = library.rpartition("/")[2]
    spellings = [library]
    for parts in (name.split("."), re.sub(r"-[0-9a-f]{8}(?=\.)", "", name).split(".")):
        spellings += [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    return [*spellings, *(spelling.removeprefix("lib") for spelling in spellings)]


def _export(pattern: str, subject: _Subject, *, wanted: bool) -> _Answer:
    found = _matching(pattern, subject.exports)
    return bool(found) == wanted, f"exports {_listed(found)}" if found else f"none of {len(subject.exports)} exports"


def _no_undefined(pattern: str, subject: _Subject) -> _Answer:
    found = _matching(pattern, subject.undefined)
    return not found, f"undefined: {_listed(found)}" if found else f"none of {len(subject.undefined)} undefined symbols"


def _has_arch(pattern: str, subject: _Subject) -> _Answer:
    matches = matcher(pattern)
    # nvcc's device link adds an empty image for its default arch, which runs nothing.
    unread = {arch for binary in subject.binaries for arch in binary.unread_archs}
    any_kernel = any(subject.kernels.values())
    archs = [arch for arch, kernels in subject.kernels.items() if kernels or arch in unread or not any_kernel]
    return any(matches(arch) or matches(arch.partition(":")[0]) for arch in archs), f"has {_listed(archs)}"


def _has_member(pattern: str, subject: _Subject) -> _Answer:
    found = [member for member in subject.members if _matches_path(pattern, member)]
    return bool(found), f"holds {_listed(found or subject.members)}"


def _count_symbols(pattern: str, wanted: str, subject: _Subject) -> _Answer:
    found = _matching(pattern, subject.defined)
    return count_holds(wanted, len(found)), f"{len(found)} of {len(subject.defined)} symbols"


def _count_kernels(pattern: str, wanted: str, subject: _Subject) -> _Answer:
    counts = {arch: len(_matching(pattern, kernels)) for arch, kernels in subject.kernels.items() if kernels}
    if not counts:
        return False, f"no kernels can be listed in {_listed(subject.kernels)}"
    found = ", ".join(f"{count} in {arch}" for arch, count in counts.items())
    return all(count_holds(wanted, count) for count in counts.values()), found


def _max_usage(figure: str, pattern: str, limit: int, subject: _Subject) -> _Answer:
    """PTX has no figures yet, so it is passed over where the same kernel is also there as machine code."""
    by_arch = subject.kernels
    if unread := sorted({arch for binary in subject.binaries for arch in binary.unread_archs}):
        return False, f"unknown in {_listed(unread)}, whose kernels cannot be read"
    names = set(_matching(pattern, {kernel for kernels in by_arch.values() for kernel in kernels}))
    placed = [(kernel, arch) for arch, kernels in by_arch.items() for kernel in kernels if kernel.name in names]
    compiled = {kernel.name for kernel, arch in placed if not arch.startswith("compute_")}
    figures = [
        (getattr(kernel, figure), kernel.name, arch)
        for kernel, arch in placed
        if not (arch.startswith("compute_") and kernel.name in compiled)
    ]
    if not figures:
        return False, f"no kernel matches in {_listed(by_arch)}"
    if unknown := sorted(f"{name} on {arch}" for value, name, arch in figures if value is None):
        return False, f"unknown for {_listed(unknown)}"
    figures.sort(key=lambda each: (-each[0], each[1:]))
    if over := [f"{value} in {name} on {arch}" for value, name, arch in figures if value > limit]:
        return False, _listed(over)
    return True, "at most {}, in {} on {}".format(*figures[0])


def _max_version(family: str, limit: str, subject: _Subject, *, stack_counts: bool) -> _Answer:
    # Each raises if the file holds nothing that could need such a version.
    _ = subject.kernels if family == "PTX" else subject.needed
    needs = [(version, binary) for binary in subject.binaries if (version := binary.needs_versions.get(family))]
    version, binary = max(needs, key=lambda each: version_order(each[0]), default=(None, None))
    found = (
        f"needs {family} {version}" + f" in {binary.member}" * bool(binary.member) if binary else f"needs no {family}"
    )
    if version and version_order(version) > version_order(limit):
        return False, found
    if stack_counts and not (stack := _no_executable_stack(subject))[0]:
        return False, f"{found}, but {stack[1]}, which glibc 2.41 and later refuse to dlopen"
    return True, found


def _no_executable_stack(subject: _Subject) -> _Answer:
    found = [binary.member or "it" for binary in subject.host_binaries if binary.executable_stack]
    return not found, f"{_listed(found)} needs an executable stack" if found else "no stack is executable"


def _max_size(limit_bytes: int, subject: _Subject) -> _Answer:
    return len(subject.part.data) <= limit_bytes, f"{len(subject.part.data)} bytes"


def _has_hash(algorithm: str, wanted: str, subject: _Subject) -> _Answer:
    found = hashlib.new(algorithm, subject.part.data, usedforsecurity=False).hexdigest()
    return found == wanted, found


def _matching(pattern: str, symbols: Iterable[Name | Kernel]) -> list[str]:
    matches = matcher(pattern)
    found = {}
    for symbol in symbols:
        if symbol.mangled.startswith("_Z") and not can_demangle() and "_Z" not in pattern:
            raise FormatError("has C++ names, and this host has no libstdc++ to demangle them")
        if matches(symbol.mangled) or matches(symbol.name) or any(map(matches, short_names(symbol.name))):
            found[symbol.mangled] = symbol.name
    return sorted(found.values())


def _matches_path(pattern: str, path: str) -> bool:
    matches = matcher(pattern.removeprefix("./"))
    parts = path.split("/")
    return any(matches("/".join(parts[start:])) for start in range(len(parts)))


def _listed(items: Iterable[str]) -> str:
    names = list(items)
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return (", ".join(names[:_SHOWN]) or "nothing") + more


_PATTERN_RULES: dict[str, Callable[[str, _Subject], _Answer]] = {
    "needs": partial(_library, wanted=True),
    "forbids": partial(_library, wanted=False),
    "exports": partial(_export, wanted=True),
    "hides": partial(_export, wanted=False),
    "no_undefined": _no_undefined,
    "archs": _has_arch,
    "members": _has_member,
}
