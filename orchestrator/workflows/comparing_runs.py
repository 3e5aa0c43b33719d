"""Comparing stored runs and their entries, with each other or with a file."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from orchestrator.artifacts.compare import Known, compare_sets
from orchestrator.artifacts.digest import digest_file
from orchestrator.artifacts.verdicts import ArtifactComparison, Cause, Comparison, Likeness, Verdict
from orchestrator.errors import UsageError
from orchestrator.results.answers import INCOMPLETE, Answer, EntryAnswer, answer_of
from orchestrator.results.record import Status
from orchestrator.results.runs import HISTORY_PURPOSES, LATEST, StoredRun, find_run, iter_runs
from orchestrator.workflows.builds import Build, builds_of, compare_builds

PREVIOUS = "previous"
_SHOWN_NAMES = 8

Operand = Path | StoredRun | Build


def compare_operands(before: Operand, after: Operand, entries: Sequence[str], allowed: Likeness) -> Answer | Comparison:
    """Beside a file, the result is a plain comparison. `entries` are globs that narrow two runs."""
    if isinstance(before, StoredRun) and isinstance(after, StoredRun):
        return _compare_runs(before, after, entries, allowed)
    if entries:
        raise UsageError("--entry narrows two whole runs; leave it out here")
    if not isinstance(before, Path) and not isinstance(after, Path):
        return answer_of([compare_builds(*_two_builds(before, after), allowed=allowed)])
    return compare_sets(*_file_and_artifact(before, after))


def operand_files(before: Operand, after: Operand, entry: str | None) -> tuple[dict[str, Path], dict[str, Path]]:
    """The files that `compare_operands` set side by side for one entry."""
    if isinstance(before, Path) or isinstance(after, Path):
        old, new = ({path: known.file for path, known in side.items()} for side in _file_and_artifact(before, after))
        return old, new
    if isinstance(before, StoredRun) and isinstance(after, StoredRun):
        before, after = _entry_of(before, entry or ""), _entry_of(after, entry or "")
    first, second = _two_builds(before, after)
    return first.files, second.files


def _two_builds(before: StoredRun | Build, after: StoredRun | Build) -> tuple[Build, Build]:
    first, second = _counterpart(before, after), _counterpart(after, before)
    return first if first.entry.name == second.entry.name else first.named_like(second), second


def _file_and_artifact(before: Operand, after: Operand) -> tuple[dict[str, Known], dict[str, Known]]:
    file = before if isinstance(before, Path) else after
    assert isinstance(file, Path)
    return {file.name: _like(file, before)}, {file.name: _like(file, after)}


def find_stored(name: str, reports: Path) -> StoredRun | Build:
    """A run, or with `RUN:ENTRY` one of its entries. Raises UsageError."""
    if Path(name).exists() and name:
        return find_run(reports, str(Path(name).absolute()))
    try:
        return _find_run(reports, name)
    except UsageError as error:
        mistake = error
    # Either part may hold a colon: gfx90a:xnack+ does.
    for colon in (position for position, character in enumerate(name) if character == ":"):
        try:
            stored = _find_run(reports, name[:colon])
        except UsageError:
            continue
        return _entry_of(stored, name[colon + 1 :])
    raise UsageError(f"there is no file or folder {name!r}, and {mistake}")


def _find_run(reports: Path, name: str) -> StoredRun:
    if name != PREVIOUS:
        return find_run(reports, name)
    latest = find_run(reports, LATEST)
    for stored in iter_runs(reports, before=latest.run.id):
        if stored.run.purpose in HISTORY_PURPOSES:
            return stored
    raise UsageError(f"{reports} has no run before {latest.run.id}")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN_NAMES]) + ", ..." * (len(names) > _SHOWN_NAMES) or "none"


def _entry_of(stored: StoredRun, name: str) -> Build:
    builds = builds_of(stored)
    if name not in builds:
        raise UsageError(f"run {stored.run.id} has no entry {name!r}; it has {_some(list(builds))}")
    return builds[name]


def _counterpart(operand: StoredRun | Build, other: Operand) -> Build:
    """A whole run stands for its entry of the other side's name, or for its only one."""
    if isinstance(operand, Build):
        return operand
    if isinstance(other, Build):
        return _entry_of(operand, other.entry.name)
    builds = builds_of(operand)
    if len(builds) != 1:
        raise UsageError(f"name one entry of run {operand.run.id}, as RUN:ENTRY; it has {_some(list(builds))}")
    return next(iter(builds.values()))


def _like(file: Path, operand: Operand) -> Known:
    """The file itself, or the artifact that has its name, or else the only artifact."""
    if not file.is_file():
        raise UsageError(f"{file} is neither a file nor a run, so it cannot be compared with a run")
    if isinstance(operand, Path):
        return Known(operand, digest_file(operand).sha256)
    build = _counterpart(operand, file)
    if build.obstacle:
        raise UsageError(f"{build.entry.name} has no whole build in run {build.stored.run.id}: {build.obstacle}")
    artifacts = build.entry.artifacts
    matches = [each for each in artifacts if PurePosixPath(each.path).name == file.name] or artifacts
    if len(matches) != 1:
        paths = _some([each.path for each in artifacts])
        raise UsageError(f"{build.entry.name} has no single artifact named {file.name}; it has {paths}")
    if build.stored.altered(matches):
        raise UsageError(f"run {build.stored.run.id}'s copy of {matches[0].path} was altered after it was built")
    return Known(build.stored.path(matches[0].file), matches[0].sha256)


def _compare_runs(old: StoredRun, new: StoredRun, globs: Sequence[str], allowed: Likeness) -> Answer:
    olds, news = builds_of(old), builds_of(new)
    names = list({**news, **olds})
    chosen: set[str] = set()
    for glob in globs:
        if not (matches := [name for name in names if name == glob or fnmatchcase(name, glob)]):
            raise UsageError(f"--entry {glob!r} matches no entry of either run; they have {_some(names)}")
        chosen.update(matches)
    return answer_of([_pair(olds.get(name), news.get(name), allowed) for name in names if name in chosen or not globs])


def _pair(old: Build | None, new: Build | None, allowed: Likeness) -> EntryAnswer:
    if old and new:
        return compare_builds(old, new, allowed=allowed)
    build = old or new
    assert build
    reason = f"only the {'old' if old else 'new'} run has this entry"
    causes = [Cause(cause="removed" if old else "added", where="entry", detail=reason)]
    artifacts = [ArtifactComparison(path=path, verdict=Verdict.DIFFERENT, causes=causes) for path in build.hashes]
    return EntryAnswer(
        entry=build.entry.name,
        verdict=Verdict.DIFFERENT if artifacts else None if build.entry.status is Status.SKIPPED else INCOMPLETE,
        reason=reason,
        artifacts=artifacts,
        old=old.side if old else None,
        new=new.side if new else None,
    )
