"""The kernel table that the terminal, `summary.md` and the page all show.

A row stands for every instantiation of a template, on every arch, in every file and entry that holds it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from orchestrator.artifacts.demangle import template_of
from orchestrator.artifacts.verdicts import ArtifactComparison, Aspect, KernelChange, Resources, without_moves
from orchestrator.report.wording import counted

COLUMNS = ("Kernel", "Count", "Change", "Registers", "Stack", "Shared", "Threads", "Archs")
_SHOWN_ARCHS = 3
_NAME_CHARACTERS = 60
_SIGNATURE_CHARACTERS = 40

_Placed = tuple[tuple[str, str], KernelChange]
"""With its entry and artifact."""


class Concern(IntEnum):
    """How much a change matters for shipping, the most first."""

    REMOVED = 0
    BEGAN_TO_SPILL = 1
    MORE_STACK = 2
    MORE_REGISTERS = 3
    MORE_SHARED_MEMORY = 4
    FEWER_THREADS = 5
    CHANGED = 6
    ADDED = 7

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class Shift:
    """One resource, old and new. None is unknown, or a side that lacks the kernel."""

    old: int | None = None
    new: int | None = None

    @property
    def growth(self) -> int:
        return 0 if self.old is None or self.new is None else self.new - self.old

    def __str__(self) -> str:
        old, new = ("-" if value is None else str(value) for value in (self.old, self.new))
        return new if old == new else f"{old} -> {new}"


@dataclass(frozen=True, kw_only=True)
class KernelRow:
    name: str
    kind: str
    """`kernel`, `function` or `variable`."""
    count: int
    """How many instantiations or overloads."""
    concern: Concern
    what: list[Aspect]
    registers: Shift
    """Like the other resources, that of the instantiation and arch where it got worst, or else changed most."""
    stack_bytes: Shift
    shared_bytes: Shift
    max_threads: Shift
    size_bytes: Shift
    archs: list[str]
    entries: list[str]
    files: list[str]
    """A file inside an archive is `x.whl/lib/libx.so`."""
    details: list["KernelRow"]
    """What opening the row shows: a row for each full signature and set of figures. Those have no details."""

    @property
    def cells(self) -> list[str]:
        """Plain text for each of COLUMNS."""
        is_one_sided = self.concern in (Concern.ADDED, Concern.REMOVED)
        shifts = (self.registers, self.stack_bytes, self.shared_bytes, self.max_threads)
        more = len(self.archs) - _SHOWN_ARCHS
        return [
            self.name if self.kind == "kernel" else f"{self.name} ({self.kind})",
            str(self.count),
            ", ".join(self.what) if self.concern is Concern.CHANGED else self.concern.label,
            *(
                str(shift).removeprefix("- -> ").removesuffix(" -> -") if is_one_sided else str(shift)
                for shift in shifts
            ),
            " ".join(self.archs[:_SHOWN_ARCHS]) + f" +{more}" * (more > 0),
        ]


def kernel_rows(by_entry: Mapping[str, Iterable[ArtifactComparison]]) -> list[KernelRow]:
    """The rows, with what matters most first. Files that belong to no entry go under the name "".

    The kernels of an arch that came or went are left out, and so are those that only moved to another file.
    """
    template = cache(template_of)
    groups: defaultdict[tuple[str, str, bool, bool], list[_Placed]] = defaultdict(list)
    for entry, artifacts in by_entry.items():
        placed = (((entry, artifact.path), change) for artifact in artifacts for change in artifact.kernels)
        for place, change in without_moves(placed):
            if change.what not in ([Aspect.ARCH_ADDED], [Aspect.ARCH_REMOVED]):
                groups[template(change.name), change.kind, not change.old, not change.new].append((place, change))
    return sorted(
        (_row(_title(name, group), group, _details(group)) for (name, *_), group in groups.items()), key=_order
    )


def kernel_tally(rows: Sequence[KernelRow]) -> str:
    """Such as `72 kernels changed (3 began to spill, 8 with more registers), 1 added`."""
    concerns: dict[str, Concern] = {}
    for detail in (detail for row in rows for detail in row.details if detail.kind == "kernel"):
        concerns[detail.name] = min(detail.concern, concerns.get(detail.name, detail.concern))
    counts = {concern: sum(each is concern for each in concerns.values()) for concern in Concern}
    one_sided = [f"{count} {each.label}" for each in (Concern.REMOVED, Concern.ADDED) if (count := counts.pop(each))]
    worse = [
        f"{count} {'with ' * (each is not Concern.BEGAN_TO_SPILL)}{each.label}"
        for each, count in counts.items()
        if count and each is not Concern.CHANGED
    ]
    changed = f"{counted(sum(counts.values()), 'kernel')} changed" + f" ({', '.join(worse)})" * bool(worse)
    return ", ".join([changed, *one_sided])


def table_text(rows: Sequence[KernelRow], *, limit: int) -> list[str]:
    """Aligned lines for a terminal: the tally, the heading and at most `limit` rows. Empty without rows."""
    if not rows:
        return []
    cells = [list(COLUMNS), *([_cut(row.cells[0]), *row.cells[1:]] for row in rows[:limit])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
    return [kernel_tally(rows), *lines, *(f"  {rest}; --json lists them" for rest in _left_out(rows, limit))]


def table_markdown(rows: Sequence[KernelRow], escape: Callable[[str], str], *, limit: int) -> list[str]:
    """The same as Markdown lines. `escape` makes a cell's text render as written."""
    if not rows:
        return []
    lines = [f"{kernel_tally(rows)}:", "", f"| {' | '.join(COLUMNS)} |", "| --- " * len(COLUMNS) + "|"]
    lines += [f"| {' | '.join(map(escape, row.cells))} |" for row in rows[:limit]]
    return lines + [line for rest in _left_out(rows, limit) for line in ("", f"{rest.capitalize()}.")]


def arch_order(arch: str) -> tuple[bool, list[str]]:
    """Machine code before PTX, and sm_90 before sm_100."""
    return arch.startswith("compute_"), [part.zfill(4) for part in re.split(r"([0-9]+)", arch)]


def _left_out(rows: Sequence[KernelRow], limit: int) -> list[str]:
    return [f"and {counted(len(rows) - limit, 'more row')}"] if len(rows) > limit else []


def _cut(name: str) -> str:
    """A qualified name says most at its end."""
    return name if len(name) <= _NAME_CHARACTERS else f"...{name[3 - _NAME_CHARACTERS :]}"


def _title(template: str, group: list[_Placed]) -> str:
    """The whole signature, where there is only one and it is short."""
    name, *others = {change.name for _, change in group}
    return template if others or len(name) > _SIGNATURE_CHARACTERS else name


def _details(group: list[_Placed]) -> list[KernelRow]:
    alike: defaultdict[object, list[_Placed]] = defaultdict(list)
    for place, change in group:
        alike[change.name, _figures(change.old), _figures(change.new), *change.what].append((place, change))
    return sorted((_row(same[0][1].name, same, []) for same in alike.values()), key=_order)


def _figures(usage: Resources | None) -> object:
    return usage and (usage.registers, usage.stack_bytes, usage.spills, usage.shared_bytes, usage.max_threads)


def _row(name: str, group: list[_Placed], details: list[KernelRow]) -> KernelRow:
    changes = [change for _, change in group]
    aspects = {aspect for change in changes for aspect in change.what}

    def worst(resource: str, *, sign: int = 1) -> Shift:
        pairs = {(getattr(change.old, resource, None), getattr(change.new, resource, None)) for change in changes}
        return max(
            (Shift(*pair) for pair in pairs),
            key=lambda it: (sign * it.growth > 0, abs(it.growth), it.old != it.new, *(_rank(it.new), _rank(it.old))),
        )

    return KernelRow(
        name=name,
        kind=changes[0].kind,
        count=len({change.name for change in changes}),
        concern=details[0].concern if details else _concern(changes[0]),
        what=[aspect for aspect in Aspect if aspect in aspects],
        registers=worst("registers"),
        stack_bytes=worst("stack_bytes"),
        shared_bytes=worst("shared_bytes"),
        max_threads=worst("max_threads", sign=-1),
        size_bytes=worst("size_bytes"),
        archs=sorted({change.arch for change in changes}, key=_cached_arch_order),
        entries=list(dict.fromkeys(entry for (entry, _), _ in group if entry)),
        files=list(dict.fromkeys(f"{path}/{each.member}" if each.member else path for (_, path), each in group)),
        details=details,
    )


_cached_arch_order = cache(arch_order)


def _rank(value: int | None) -> int:
    return -1 if value is None else value


def _concern(change: KernelChange) -> Concern:
    old, new = change.old, change.new
    if old is None or new is None:
        return Concern.REMOVED if old else Concern.ADDED
    stack, spills = Shift(old.stack_bytes, new.stack_bytes), Shift(old.spills, new.spills)
    if any(shift.old == 0 and shift.growth for shift in (stack, spills)):
        return Concern.BEGAN_TO_SPILL
    # A stack whose size is no longer known has become unbounded, as by recursion.
    if stack.growth > 0 or spills.growth > 0 or (stack.old is not None and stack.new is None):
        return Concern.MORE_STACK
    if Shift(old.registers, new.registers).growth > 0:
        return Concern.MORE_REGISTERS
    if Shift(old.shared_bytes, new.shared_bytes).growth > 0:
        return Concern.MORE_SHARED_MEMORY
    is_bounded = new.max_threads is not None and (old.max_threads is None or new.max_threads < old.max_threads)
    return Concern.FEWER_THREADS if is_bounded else Concern.CHANGED


def _order(row: KernelRow) -> tuple[bool, Concern, int, int, list[str]]:
    return row.kind != "kernel", row.concern, -row.stack_bytes.growth, -row.registers.growth, row.cells
