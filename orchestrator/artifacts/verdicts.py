"""The answers that comparisons and checks give. They are stored in `run.json`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

_Place = TypeVar("_Place")

STAMP_CAUSES = frozenset(
    {
        "timestamp",
        "build-path",
        "build-id",
        "debug-info",
        "compiler-ident",
        "temp-name",
        "archive-mtime",
        "archive-order",
        "archive-metadata",
    }
)
"""The causes that `stamps-only` allows. Any other makes an artifact `different`."""


class Verdict(StrEnum):
    """From best to worst."""

    IDENTICAL = "identical"
    STAMPS_ONLY = "stamps-only"
    DIFFERENT = "different"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Raises ValueError for no verdicts: nothing compared is not `identical`."""
    return max(verdicts, key=list(Verdict).index)


class Likeness(StrEnum):
    """How alike two sides must be for a command to exit 0. The first two are named for the worst verdict they allow."""

    IDENTICAL = "identical"
    STAMPS_ONLY = "stamps-only"
    SAME_KERNELS = "same-kernels"


@dataclass(frozen=True, kw_only=True)
class Change:
    """A function, kernel or data symbol that differs. It has no size on the side that lacks it."""

    name: str
    old_size_bytes: int | None = None
    new_size_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a kernel takes on one arch. None is unknown."""

    size_bytes: int
    registers: int | None = None
    """For each thread. On AMD's archs, the vector registers."""
    stack_bytes: int | None = None
    """For each thread, with the registers that were spilled to it."""
    spills: int | None = None
    """How many registers were spilled. Only AMD's code objects record it."""
    shared_bytes: int | None = None
    max_threads: int | None = None


class Aspect(StrEnum):
    """How a kernel differs: in one or more of the first five, or by being on one side only."""

    INSTRUCTIONS = "instructions"
    CONSTANTS = "constants"
    RESOURCES = "resources"
    PARAMETERS = "parameters"
    CALLEES = "callees"
    ADDED = "added"
    REMOVED = "removed"
    ARCH_ADDED = "arch-added"
    ARCH_REMOVED = "arch-removed"


@dataclass(frozen=True, kw_only=True)
class KernelChange:
    """A kernel, device function or device variable that differs on one arch."""

    name: str
    kind: str = "kernel"
    """`kernel`, `function` or `variable`."""
    arch: str
    member: str = ""
    """The binary's path inside the archive; empty if it is the artifact itself."""
    what: list[Aspect]
    old: Resources | None = None
    new: Resources | None = None
    digest: str | None = None
    """Of one that only one side has. An added and a removed one with the same digest only moved between files."""


def without_moves(changes: Iterable[tuple[_Place, KernelChange]]) -> list[tuple[_Place, KernelChange]]:
    """Leave out what went from one file and came, unchanged, to another."""
    placed = list(changes)
    gone = Counter((each.arch, each.digest) for _, each in placed if each.new is None)
    come = Counter((each.arch, each.digest) for _, each in placed if each.old is None)
    moved = {True: gone & come, False: gone & come}
    kept = []
    for place, each in placed:
        left = moved[each.new is None]
        if each.digest and left[each.arch, each.digest]:
            left[each.arch, each.digest] -= 1
        else:
            kept.append((place, each))
    return kept


@dataclass(frozen=True, kw_only=True)
class Cause:
    cause: str
    where: str
    detail: str
    fix: str | None = None
    changes: list[Change] = field(default_factory=list)
    """Demangled, the largest change of size first. A long list is cut; `change_count` is its full length."""
    change_count: int = 0
    old: list[str] = field(default_factory=list)
    """With `new`: the needed libraries or versions, the run paths, or the exports that only one side has."""
    new: list[str] = field(default_factory=list)
    member: str = ""
    """The file inside the archive, with which `where` then begins."""


@dataclass(frozen=True, kw_only=True)
class ArtifactComparison:
    path: str
    verdict: Verdict
    causes: list[Cause] = field(default_factory=list)
    same_bytes: bool = False
    same_host_code: bool | None = None
    """Code and its data, stamps apart. None where it is not known."""
    same_device_code: bool | None = None
    """None where it is not known, or there is none."""
    same_by_arch: dict[str, bool | None] = field(default_factory=dict)
    """`same_device_code` for each arch. Empty for identical files, which are not opened."""
    entry: str | None = None
    changed_members: list[str] = field(default_factory=list)
    """The files in an archive whose bytes differ, or that only one side has."""
    kernels: list[KernelChange] = field(default_factory=list)
    has_kernels: bool | None = None
    """Whether a kernel was read on either side. None if the files were not opened."""
    has_unread_code: bool = False
    """Whether something differs that could not be read, and may be device code."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    verdict: Verdict
    artifacts: list[ArtifactComparison]


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    name: str
    artifact: str
    passed: bool
    found: str
