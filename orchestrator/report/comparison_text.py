"""A comparison as plain text for a terminal: what matters for shipping, the kernel table, and then each artifact."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from orchestrator.artifacts.demangle import template_of
from orchestrator.artifacts.formats.versions import version_order
from orchestrator.artifacts.verdicts import STAMP_CAUSES, ArtifactComparison, Aspect, Cause, Change, Comparison, Verdict
from orchestrator.report.kernel_table import arch_order, kernel_rows, table_text
from orchestrator.report.wording import counted

SHOWN_ROWS = 12
_SHOWN_NOTES = 8
_SHOWN_CAUSES = 8
_SHOWN_GROUPS = 24
_SHOWN_CHANGES = 6
_SHOWN_IDENTICAL = 10
_SHOWN_NAMES = 3
_SHOWN_KINDS = 6
_SPELT_ARCHS = 4
_NAME_WIDTH = 120
_ANSWERS = {True: "same", False: "differs", None: "unknown"}

_ByEntry = Mapping[str, Sequence[ArtifactComparison]]


def format_comparison(comparison: Comparison, *, table: bool = True) -> str:
    """The verdict is on the last line. No final newline. Without `table`, the caller prints `lead_lines` itself."""
    lead = lead_lines({"": comparison.artifacts}) if table else []
    counts = Counter(artifact.verdict for artifact in comparison.artifacts)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    lines = [*artifact_lines(comparison.artifacts), "", f"verdict: {comparison.verdict} ({tally})"]
    return "\n".join([*lead, *[""] * bool(lead), *lines])


def lead_lines(by_entry: _ByEntry) -> list[str]:
    """The shipping notes and the kernel table, ready to print. Empty if there is neither."""
    notes = shipping_notes(by_entry)
    if len(notes) > _SHOWN_NOTES:
        notes[_SHOWN_NOTES - 1 :] = [f"and {len(notes) - _SHOWN_NOTES + 1} more such notes; --json has them all"]
    return list(map(printable, [*notes, *table_text(kernel_rows(by_entry), limit=SHOWN_ROWS)]))


def artifact_lines(artifacts: Sequence[ArtifactComparison]) -> list[str]:
    """Each artifact with its causes and their fixes, ready to print."""
    identical = sum(artifact.verdict == Verdict.IDENTICAL for artifact in artifacts)
    told: dict[object, str] = {}
    lines: list[str] = []
    for artifact, like in with_repeats(artifacts):
        if artifact.verdict != Verdict.IDENTICAL or identical <= _SHOWN_IDENTICAL:
            lines.append(f"{artifact.verdict:<12} {f'{artifact.entry}: ' if artifact.entry else ''}{artifact.path}")
        if artifact.verdict != Verdict.IDENTICAL:
            lines += [f"  for the same causes as {like}"] if like else _explanation(artifact, told)
    return list(map(printable, lines))


def shipping_notes(by_entry: _ByEntry) -> list[str]:
    """What could stop the new side from working where the old one did, each with the files that it concerns."""
    places: defaultdict[tuple[int, str], dict[str, None]] = defaultdict(dict)
    for entry, artifacts in by_entry.items():
        for artifact in artifacts:
            for rank, note, member in _notes(artifact):
                name = (member or artifact.path).rpartition("/")[2]
                places[rank, note][f"{name} of {entry}" if entry and len(by_entry) > 1 else name] = None
    return [f"{note} (in {_some(list(places[rank, note]))})" for rank, note in sorted(places)]


def listed_causes(artifact: ArtifactComparison) -> list[Cause]:
    """Without those that only name what the kernel table shows."""
    return [it for it in artifact.causes if not (artifact.kernels and it.cause == "device-code" and it.changes)]


def with_repeats(artifacts: Iterable[ArtifactComparison]) -> Iterator[tuple[ArtifactComparison, str | None]]:
    """Each with the path of an earlier one whose code changed in just the same way, as a library's links do."""
    earlier: defaultdict[tuple[str, ...], list[ArtifactComparison]] = defaultdict(list)
    for artifact in artifacts:
        alike = earlier[tuple(cause.detail for cause in artifact.causes)]
        like = next((each.path for each in alike if replace(each, path=artifact.path) == artifact), None)
        yield artifact, like
        if like is None and any(cause.changes for cause in artifact.causes):
            alike.append(artifact)


def printable(line: str) -> str:
    """Names come from the files being read, and must not drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)


def _notes(artifact: ArtifactComparison) -> Iterator[tuple[int, str, str]]:
    """Each with its rank and its member."""
    lost: defaultdict[str, set[str]] = defaultdict(set)
    for change in artifact.kernels:
        if change.what == [Aspect.ARCH_REMOVED]:
            lost[change.member].add(change.arch)
    for member, archs in lost.items():
        yield 1, f"{counted(len(archs), 'arch')} lost: {', '.join(sorted(archs, key=arch_order))}", member
    bundled = {cause.member.rpartition("/")[2] for cause in artifact.causes if cause.cause == "added"}
    for cause in artifact.causes:
        if cause.cause == "exported-symbols" and cause.old and cause.where.endswith(".dynsym"):
            names = list(dict.fromkeys(map(template_of, cause.old)))
            yield 0, f"{counted(len(cause.old), 'export')} lost: {_some(names)}", cause.member
        elif cause.cause == "needs-versions":
            old, new = (dict(each.rsplit("_", 1) for each in side) for side in (cause.old, cause.new))
            for family, version in new.items():
                if family not in old or version_order(version) > version_order(old[family]):
                    yield 2, f"floor raised: {family} {old.get(family, 'none')} -> {version}", cause.member
        elif cause.cause == "executable-stack" and cause.new:
            yield (
                3,
                "the stack is now executable, and glibc 2.41 and later refuse to dlopen such a library",
                cause.member,
            )
        elif cause.detail.startswith("NEEDED") and (names := sorted(set(cause.new) - set(cause.old) - bundled)):
            yield 4, f"now needs {_some(names)}", cause.member


def _explanation(artifact: ArtifactComparison, told: dict[object, str]) -> Iterator[str]:
    answers = [] if artifact.same_host_code is None else [f"host code: {_ANSWERS[artifact.same_host_code]}"]
    if artifact.same_by_arch:
        answers.append(f"device code: {_arch_answers(artifact.same_by_arch)}")
    if answers:
        yield f"  {'; '.join(answers)}"
    if artifact.changed_members:
        yield f"  {counted(len(artifact.changed_members), 'file')} in it changed: {_by_kind(artifact.changed_members)}"
    causes = listed_causes(artifact)
    if members := _members(each for each in artifact.causes if each.cause == "device-code" and each.changes):
        yield f"  device-code in {_files(members)}"
    # The causes in many members are told kind by kind, so that no changed file goes without a mention.
    groups: defaultdict[object, list[Cause]] = defaultdict(list)
    is_crowded = sum(bool(cause.member) for cause in causes) > _SHOWN_CAUSES
    for cause in causes:
        is_pooled = is_crowded and cause.member and cause.cause not in STAMP_CAUSES
        groups[(cause.cause,) if is_pooled else (cause.cause, cause.detail)].append(cause)
    fixes = set()
    for group in list(groups.values())[:_SHOWN_GROUPS]:
        yield from _cause_lines(group, artifact.path, told)
        for fix in (cause.fix for cause in group if cause.fix and cause.fix not in fixes):
            fixes.add(fix)
            yield f"      fix: {fix}"
    if rest := [cause for group in list(groups.values())[_SHOWN_GROUPS:] for cause in group]:
        yield f"  and {counted(len(rest), 'more cause')}; --json lists them"


def _by_kind(members: Sequence[str]) -> str:
    """Such as `11 *.so, 3 *.py, METADATA`."""
    kinds: defaultdict[str, list[str]] = defaultdict(list)
    for name in (member.rstrip("/").rpartition("/")[2] for member in members):
        kinds[".so" if ".so." in name else PurePosixPath(name).suffix or name].append(name)
    largest = sorted(kinds.items(), key=lambda kind: -len(kind[1]))
    words = [names[0] if len(names) == 1 else f"{len(names)} *{kind}" for kind, names in largest[:_SHOWN_KINDS]]
    return ", ".join(words) + " and others" * (len(kinds) > _SHOWN_KINDS)


def _arch_answers(same_by_arch: Mapping[str, bool | None]) -> str:
    if len(same_by_arch) <= _SPELT_ARCHS:
        return ", ".join(f"{arch} {_ANSWERS[same]}" for arch, same in same_by_arch.items())
    archs = sorted(same_by_arch, key=arch_order)
    groups = {word: [arch for arch in archs if same_by_arch[arch] is same] for same, word in _ANSWERS.items()}
    return ", ".join(f"{word} on {' '.join(names)}" for word, names in groups.items() if names)


def _members(causes: Iterable[Cause]) -> list[str]:
    return list(dict.fromkeys(cause.member for cause in causes if cause.member))


def _files(members: Sequence[str]) -> str:
    names = _some([member.rpartition("/")[2] for member in members])
    return members[0] if len(members) == 1 else f"{counted(len(members), 'file')} ({names})"


def _cause_lines(group: Sequence[Cause], path: str, told: dict[object, str]) -> Iterator[str]:
    """Causes of one kind. `told` has the file under which each list of changes was first shown."""
    first, members = group[0], _members(group)
    changes = list({change.name: change for cause in group for change in cause.changes}.values())
    # A detail ends with the first few names, for readers of JSON. Here they get a line each.
    details = {cause.detail.partition(": ")[0] if cause.changes else cause.detail for cause in group}
    places = list(dict.fromkeys(cause.where for cause in group if not cause.member))
    where = (
        first.where if len(group) == 1 else ", ".join(filter(None, (_files(members) if members else "", _some(places))))
    )
    heading = f"  {first.cause} in {where}" + f": {next(iter(details))}" * (len(details) == 1)
    if changes and (earlier := told.setdefault(tuple(changes), path)) != path:
        yield f"{heading}, as in {earlier}"
        return
    yield heading
    templates: defaultdict[str, list[Change]] = defaultdict(list)
    for change in changes:
        templates[template_of(change.name)].append(change)
    shown = list(templates.items())[:_SHOWN_CHANGES]
    for template, alike in shown:
        name, sizes = (alike[0].name, _sizes(alike[0])) if len(alike) == 1 else (template, f"{len(alike)} of this name")
        yield f"      {_cut(name)}  ({sizes})"
    total = max(len(changes), *(cause.change_count for cause in group))
    if more := total - sum(len(alike) for _, alike in shown):
        yield f"      and {more} more"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _SHOWN_NAMES
    return ", ".join(map(_cut, names[:_SHOWN_NAMES])) + f" and {more} more" * (more > 0)


def _cut(name: str) -> str:
    return name if len(name) <= _NAME_WIDTH else f"{name[:_NAME_WIDTH]}..."


def _sizes(change: Change) -> str:
    old, new = change.old_size_bytes, change.new_size_bytes
    if old is None:
        return f"added, {new} bytes"
    if new is None:
        return f"removed, {old} bytes"
    return f"{new} bytes" if old == new else f"{old} -> {new} bytes"
