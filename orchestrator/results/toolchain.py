"""The toolchain fingerprint, as `run.json` holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

UNKNOWN = "unknown"


@dataclass(frozen=True, kw_only=True)
class Compiler:
    name: str
    """As the entry or the build called it."""
    path: str
    """The program at the end of all links and wrappers."""
    via: list[str] = field(default_factory=list)
    """The links and wrappers on the way."""
    sha256: str | None = None
    wrapper_sha256: str | None = None
    """Of the first program on the way, if that is a wrapper, which may add flags of its own."""
    family: str | None = None
    version: str | None = None
    cxx_standard: str | None = None
    target: str | None = None
    host_compiler: str | None = None


@dataclass(frozen=True, kw_only=True)
class ObjectCounts:
    """What the compiler cache did for a build."""

    hit: int = 0
    missed: int = 0
    not_cacheable: int = 0
    commonest_reason: str | None = None
    """Why objects were not cacheable."""

    def __add__(self, other: "ObjectCounts") -> "ObjectCounts":
        return ObjectCounts(
            hit=self.hit + other.hit,
            missed=self.missed + other.missed,
            not_cacheable=self.not_cacheable + other.not_cacheable,
            commonest_reason=max(self, other, key=lambda counts: counts.not_cacheable).commonest_reason,
        )

    def __str__(self) -> str:
        refused = f", {self.not_cacheable} not cacheable ({self.commonest_reason})" if self.not_cacheable else ""
        return f"{self.hit} hit, {self.missed} missed{refused}"


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    compilers: list[Compiler] = field(default_factory=list)
    tools: dict[str, str] = field(default_factory=dict)
    """Versions of the linker, libc, CMake, Python and the SDK."""
    used: list[Compiler] = field(default_factory=list)
    """The compilers that the build really ran."""
    used_from: str = UNKNOWN
    """How `used` was learnt."""
    additions: list[str] = field(default_factory=list)
    """What samebuild added to make the build reproducible or fast."""
    objects: ObjectCounts | None = None
    """None if the compiler cache was off, or nothing was compiled in this run."""
    stub_paths_in: list[str] = field(default_factory=list)
    """The artifacts that hold the path of one of samebuild's stubs."""


def describe(toolchain: Toolchain | None) -> str:
    """A short label such as "gcc 12.2.0, nvcc 13.0.88": what the build ran if that is known, else what was there."""
    if toolchain is None:
        return ""
    return ", ".join(dict.fromkeys(_label(compiler) for compiler in toolchain.used or toolchain.compilers))


def toolchain_differences(old: Toolchain | None, new: Toolchain | None) -> list[tuple[str, str | None, str | None]]:
    """(what, old value, new value) for all that differs, the compilers that the build ran first.

    A value is None on the side that lacks the thing. What one side did not record is not a difference.
    """
    if old is None or new is None:
        return []
    rows = []
    if UNKNOWN not in (old.used_from, new.used_from):
        rows += _compiler_differences("build ran", old.used, new.used)
    rows += _compiler_differences("compiler", old.compilers, new.compilers)
    rows += _differing(old.tools, new.tools)
    for addition in dict.fromkeys(old.additions + new.additions):
        before, after = (addition if addition in side.additions else None for side in (old, new))
        if before != after:
            rows.append(("added by samebuild", before, after))
    return rows


def _label(compiler: Compiler) -> str:
    return " ".join(filter(None, [compiler.family or compiler.name.rpartition("/")[2], compiler.version]))


def _route(compiler: Compiler) -> str:
    return " -> ".join([*compiler.via, compiler.path])


def _facts(compiler: Compiler) -> dict[str, str | None]:
    return {
        "version": _label(compiler),
        "path": _route(compiler),
        "sha256": compiler.sha256,
        "wrapper sha256": compiler.wrapper_sha256,
        "C++ standard": compiler.cxx_standard,
        "target": compiler.target,
        "host compiler": compiler.host_compiler,
    }


def _differing(
    old: Mapping[str, str | None], new: Mapping[str, str | None]
) -> list[tuple[str, str | None, str | None]]:
    return [(key, old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)]


def _compiler_differences(
    heading: str, old: list[Compiler], new: list[Compiler]
) -> list[tuple[str, str | None, str | None]]:
    olds, news = ({compiler.name: compiler for compiler in side} for side in (old, new))
    rows: list[tuple[str, str | None, str | None]] = []
    for name in {**olds, **news}:
        pair = olds.get(name), news.get(name)
        if pair[0] and pair[1]:
            changes = _differing(_facts(pair[0]), _facts(pair[1]))
            rows += [(f"{heading} {name}: {fact}", before, after) for fact, before, after in changes]
        else:
            before, after = (f"{_label(one)} ({_route(one)})" if one else None for one in pair)
            rows.append((f"{heading} {name}", before, after))
    return rows
