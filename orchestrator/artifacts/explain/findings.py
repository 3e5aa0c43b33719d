"""What is learned about a pair of files, and how it adds up to a verdict."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from orchestrator.artifacts.formats.reading import FormatError, LimitError
from orchestrator.artifacts.formats.versions import highest
from orchestrator.artifacts.verdicts import (
    STAMP_CAUSES,
    ArtifactComparison,
    Cause,
    Change,
    KernelChange,
    Verdict,
    without_moves,
)

MAX_CHANGES = 500
_LISTED_LAST = ("content", "added", "removed", "unexplained")
_NAMES_IN_DETAIL = 5
_QUOTED_CHARACTERS = 120


@dataclass
class PairFindings:
    causes: list[Cause] = field(default_factory=list)
    host: list[bool | None] = field(default_factory=list)
    """Whether the code is the same, for each host binary that was met."""
    archs: dict[str, bool | None] = field(default_factory=dict)
    unread: bool = False
    """Some part could not be read, and may hold any code."""
    changed_members: list[str] = field(default_factory=list)
    old_needs: list[tuple[str, str]] = field(default_factory=list)
    """With `new_needs`: each family and version that a host binary needs."""
    new_needs: list[tuple[str, str]] = field(default_factory=list)
    kernels: list[KernelChange] = field(default_factory=list)
    has_kernels: bool = False
    has_unread_kernels: bool = False
    """Some device code differs that could not be read."""

    def add(self, cause: str, where: str, detail: str, fix: str | None = None) -> None:
        self.causes.append(Cause(cause=cause, where=where, detail=detail, fix=fix))

    def add_changes(self, cause: str, where: str, noun: str, changes: Sequence[Change]) -> None:
        named = sorted(changes, key=_size_order)[:MAX_CHANGES]
        count = len(changes)
        detail = f"{counted(count, noun)} changed: {listed([change.name for change in named], count)}"
        self.causes.append(Cause(cause=cause, where=where, detail=detail, changes=named, change_count=count))

    def add_unreadable(self, where: str, reason: str) -> None:
        self.add("unexplained", where, reason)
        self.unread = True

    def add_versions(self, where: str, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        """The versions that each side needs, by family, if they differ."""
        if families := sorted(family for family in {*old, *new} if old.get(family) != new.get(family)):
            detail = ", ".join(f"{each} {old.get(each, 'none')} -> {new.get(each, 'none')}" for each in families)
            before, after = ([f"{each}_{side[each]}" for each in families if each in side] for side in (old, new))
            self.causes.append(Cause(cause="needs-versions", where=where, detail=detail, old=before, new=after))

    @contextmanager
    def reading(self, arch: str) -> Iterator[None]:
        """Damage in one arch's images leaves the other archs their answers."""
        try:
            yield
        except LimitError:
            raise
        except FormatError as error:
            self.add("unexplained", arch, f"one side {error}")
            self.answer(arch, None)
            self.has_unread_kernels = True

    def answer(self, arch: str, same: bool | None) -> None:
        self.archs[arch] = all_same([self.archs.get(arch, True), same])

    def absorb(self, inner: "PairFindings", place: str = "") -> None:
        for cause in inner.causes:
            where = cause.where if not place else place if cause.where == "file" else f"{place}: {cause.where}"
            self.causes.append(replace(cause, where=where))
        self.host += inner.host
        self.unread |= inner.unread
        self.changed_members += inner.changed_members
        self.old_needs += inner.old_needs
        self.new_needs += inner.new_needs
        self.kernels += inner.kernels
        self.has_kernels |= inner.has_kernels
        self.has_unread_kernels |= inner.has_unread_kernels
        for arch, same in inner.archs.items():
            self.answer(arch, same)

    def absorb_member(self, inner: "PairFindings", name: str) -> None:
        """What a compressed file holds has no name."""

        def inside(member: str) -> str:
            return "/".join(filter(None, (name, member)))

        inner.changed_members = list(map(inside, inner.changed_members)) or [name] * bool(name and inner.causes)
        inner.causes = [replace(cause, member=inside(cause.member)) for cause in inner.causes]
        inner.kernels = [replace(change, member=inside(change.member)) for change in inner.kernels]
        self.absorb(inner, name)

    def has(self, *causes: str) -> bool:
        return any(cause.cause in causes for cause in self.causes)

    def drop(self, *causes: str) -> None:
        self.causes = [cause for cause in self.causes if cause.cause not in causes]

    @property
    def is_different(self) -> bool:
        return any(cause.cause not in STAMP_CAUSES for cause in self.causes)

    def comparison(self, path: str) -> ArtifactComparison:
        if self.old_needs and self.new_needs and self.has("added"):
            # A library that an archive newly holds has no counterpart, but can raise the floor of the whole.
            self.add_versions("all members", highest(self.old_needs), highest(self.new_needs))
        doubt = [None] if self.unread else []
        real = [cause for cause in self.causes if cause.cause not in STAMP_CAUSES]
        real.sort(key=lambda cause: cause.cause in _LISTED_LAST)
        kernels = [change for _, change in without_moves((None, change) for change in self.kernels)]
        archs = dict(sorted(self.archs.items()))
        if not self.has_unread_kernels:
            archs |= dict.fromkeys({change.arch for change in self.kernels} - {change.arch for change in kernels}, True)
        return ArtifactComparison(
            path=path,
            verdict=Verdict.DIFFERENT if real else Verdict.STAMPS_ONLY,
            causes=real + _merge(cause for cause in self.causes if cause.cause in STAMP_CAUSES),
            same_host_code=all_same([*self.host, *doubt]),
            same_device_code=all_same([*archs.values(), *doubt]),
            same_by_arch={arch: all_same([same, *doubt]) for arch, same in archs.items()},
            changed_members=list(dict.fromkeys(self.changed_members)),
            kernels=kernels,
            has_kernels=self.has_kernels,
            has_unread_code=self.unread or self.has_unread_kernels,
        )


def all_same(answers: Sequence[bool | None]) -> bool | None:
    return False if False in answers else None if None in answers or not answers else True


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], count: int = 0) -> str:
    left_out = (count or len(names)) - _NAMES_IN_DETAIL
    shown = ", ".join(_shorten(name) for name in names[:_NAMES_IN_DETAIL]) or "none"
    return f"{shown} and {left_out} more" if left_out > 0 else shown


def quoted(old: bytes, new: bytes) -> str:
    """Two strings, cut to the part around their first difference."""
    same = next((index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), 0)
    start = max(0, same - _QUOTED_CHARACTERS // 2)
    cuts = (side[start : start + 2 * _QUOTED_CHARACTERS].decode(errors="replace") for side in (old, new))
    return " -> ".join(repr(_shorten(f"{'...' if start else ''}{cut}")) for cut in cuts)


def _shorten(name: str) -> str:
    return name if len(name) <= _QUOTED_CHARACTERS else f"{name[:_QUOTED_CHARACTERS]}..."


def _size_order(change: Change) -> tuple[bool, int, str]:
    old, new = change.old_size_bytes, change.new_size_bytes
    return old is None or new is None, -abs((new or 0) - (old or 0)), change.name


def _merge(stamps: Iterable[Cause]) -> list[Cause]:
    """One stamp shows in many sections and members, and has one fix."""
    groups: dict[tuple[str, str | None], list[Cause]] = {}
    for stamp in stamps:
        groups.setdefault((stamp.cause, stamp.fix), []).append(stamp)
    merged = []
    for group in groups.values():
        others = len({stamp.where for stamp in group}) - 1
        where = f"{group[0].where} and {counted(others, 'other place')}" if others else group[0].where
        merged.append(replace(group[0], where=where))
    return merged
