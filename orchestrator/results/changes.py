"""What changed between an entry and its counterpart in another run: bytes, tests, inputs and toolchain."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from orchestrator.artifacts.origins import BuildOrigin
from orchestrator.artifacts.verdicts import Comparison
from orchestrator.errors import UsageError
from orchestrator.results.case_changes import case_changes, joined
from orchestrator.results.problems import problems
from orchestrator.results.record import (
    Artifact,
    Difference,
    EntryChange,
    EntryResult,
    Evidence,
    Inputs,
    Run,
    Status,
    TestChanges,
)
from orchestrator.results.runs import HISTORY_PURPOSES, RUN_ID, StoredRun, iter_runs, load_run
from orchestrator.results.toolchain import toolchain_differences

LOOK_BACK_RUNS = 50
LISTED_SOURCE_FILES = 200
OPENED_FILE = "opened.json"
"""In an entry's folder: the source files that its setup and its build opened, where that is known."""
_EPOCH = re.compile(r"[0-9]{1,10}")
_REUSED_SECONDS = 6 * 3600
_NOT_RUN = frozenset({Status.SKIPPED, Status.CANCELLED})
_BUILDING_PHASES = frozenset({"image", "setup", "toolchain", "build", "install", "artifacts"})


def compare_entries(old: StoredRun, old_entry: EntryResult, new: StoredRun, new_entry: EntryResult) -> EntryChange:
    """The bytes are compared only if both sides finished building and have artifacts; `reason` says why not."""
    reason = _why_not_comparable(new_entry, "this side") or _why_not_comparable(old_entry, "the baseline")
    reason = reason or _alteration(old, old_entry, new_entry) or _alteration(new, new_entry, old_entry)
    tests = case_changes(
        old.cases(old_entry),
        new.cases(new_entry),
        old_is_whole=old_entry.status is Status.PASSED,
        new_is_whole=new_entry.status is Status.PASSED,
    )
    if old_entry.overrides != new_entry.overrides:  # the sides were not asked for the same tests
        tests = replace(tests, added=[], vanished=[])
    return EntryChange(
        entry=new_entry.name,
        baseline_run=old.run.id,
        baseline_status=old_entry.status,
        baseline_evidence=old_entry.evidence,
        baseline_problems=problems(old_entry),
        comparison=None if reason else _compare_artifacts(old, old_entry, new, new_entry),
        reason=reason,
        tests=tests,
        differences=list(_differences(old, old_entry, new, new_entry)),
        unopened=_unopened(old, old_entry, new, new_entry),
    )


def changes_between(old: StoredRun, new: StoredRun) -> list[EntryChange]:
    """One change for each entry of `new`, matched by name."""
    old_entries = {entry.name: entry for entry in old.run.entries}
    return [
        compare_entries(old, old_entries[entry.name], new, entry)
        if entry.name in old_entries
        else EntryChange(entry=entry.name, baseline_run=old.run.id, reason="the baseline has no such entry")
        for entry in new.run.entries
    ]


def changes_since_previous(reports: Path, new: StoredRun) -> list[EntryChange]:
    """Each entry that ran, beside the last time it ran from the same matrix. One that never did is left out.

    A suite that did not report then, as after a broken build, is compared with the last time that it did.
    """
    waiting = {entry.name: entry for entry in new.run.entries if entry.status not in _NOT_RUN}
    unmatched_suites = {name: _reported(entry) for name, entry in waiting.items()}
    changes: dict[str, EntryChange] = {}
    earlier_runs = islice(iter_runs(reports, before=new.folder.name), LOOK_BACK_RUNS)
    while waiting and (old := next(earlier_runs, None)):
        if old.run.purpose not in HISTORY_PURPOSES or _lineage(old.run) != _lineage(new.run):
            continue
        for old_entry in old.run.entries:
            name = old_entry.name
            if name not in waiting or not is_baseline(old_entry) or same_work(old_entry, waiting[name]):
                continue
            suites = unmatched_suites[name] & _reported(old_entry)
            try:
                if name not in changes:
                    changes[name] = compare_entries(old, old_entry, new, waiting[name])
                elif suites:
                    tests = case_changes(old.cases(old_entry).of(suites), new.cases(waiting[name]).of(suites))
                    changes[name] = _with_suites(changes[name], tests, dict.fromkeys(sorted(suites), old.run.id))
            except UsageError:
                continue  # a damaged old run must not fail this one
            unmatched_suites[name] -= suites
            if not unmatched_suites[name] or old_entry.status is Status.PASSED:
                del waiting[name]
    return [changes[entry.name] for entry in new.run.entries if entry.name in changes]


def recall_baselines(stored: StoredRun) -> None:
    """Release 0.1 recorded only a baseline's status. This adds the rest, as far as those runs are still there."""
    open_run = cache(lambda run_id: load_run(stored.folder.parent / run_id))
    for position, change in enumerate(stored.run.changes):
        if change.baseline_status and change.baseline_problems is None and re.fullmatch(RUN_ID, change.baseline_run):
            with suppress(UsageError):
                if old := open_run(change.baseline_run).entry(change.entry):
                    recalled = replace(change, baseline_evidence=old.evidence, baseline_problems=problems(old))
                    stored.run.changes[position] = recalled


def _reported(entry: EntryResult) -> set[str]:
    return {suite.name for suite in entry.suites if suite.tests.total}


def _with_suites(change: EntryChange, tests: TestChanges, runs: dict[str, str]) -> EntryChange:
    return replace(change, tests=joined(change.tests, tests), suite_baselines=change.suite_baselines | runs)


def _lineage(run: Run) -> tuple[str, str | None]:
    """A look at an old commit is no baseline for the work tree, nor the other way round."""
    return run.matrix, run.source.ref if run.source else None


def same_work(one: EntryResult, other: EntryResult) -> bool:
    """Whether two results record one execution, as when the same runs are merged twice."""
    return bool(one.host) and (one.host, one.started_at) == (other.host, other.started_at)


def is_baseline(entry: EntryResult) -> bool:
    """An entry that the infrastructure stopped before it built is no baseline, nor is one that left its matrix."""
    was_stopped = entry.status in _NOT_RUN or (entry.status is Status.ERROR and not entry.artifacts)
    return not was_stopped and not entry.overrides


def build_finished(entry: EntryResult) -> bool:
    """Whether the entry's artifacts, if it has any, are those of a whole build."""
    if entry.status in (*_NOT_RUN, Status.ERROR) and (entry.evidence is Evidence.NONE or not entry.artifacts):
        return False
    return all(phase.ok for phase in entry.phases if phase.name in _BUILDING_PHASES)


def _why_not_comparable(entry: EntryResult, side: str) -> str | None:
    if entry.status is Status.SKIPPED:
        return f"{side} was skipped"
    if not build_finished(entry):
        return f"{side} did not finish building"
    return None if entry.artifacts else f"{side} has no artifacts"


def _alteration(stored: StoredRun, entry: EntryResult, other: EntryResult) -> str | None:
    """Only the artifacts that a comparison would open are read in full."""
    known = {artifact.sha256 for artifact in other.artifacts}
    opened = [artifact for artifact in entry.artifacts if artifact.sha256 not in known]
    altered = stored.altered(entry.artifacts, by_size=True) or stored.altered(opened)
    return f"run {stored.run.id}'s copy of {altered[0]} was altered after it was built" if altered else None


def _compare_artifacts(old: StoredRun, old_entry: EntryResult, new: StoredRun, new_entry: EntryResult) -> Comparison:
    from orchestrator.artifacts.compare import Known, compare_sets

    unchanged = {(a.path, a.sha256) for a in old_entry.artifacts} & {(a.path, a.sha256) for a in new_entry.artifacts}

    def known(stored: StoredRun, artifact: Artifact) -> Known:
        # A file with equal hashes is never opened, so the links on its path need no check.
        is_unchanged = (artifact.path, artifact.sha256) in unchanged
        return Known(stored.folder / artifact.file if is_unchanged else stored.path(artifact.file), artifact.sha256)

    return compare_sets(
        {artifact.path: known(old, artifact) for artifact in old_entry.artifacts},
        {artifact.path: known(new, artifact) for artifact in new_entry.artifacts},
        (_origin(old_entry), _origin(new_entry)),
    )


def _origin(entry: EntryResult) -> BuildOrigin:
    inputs = entry.inputs or Inputs(image="")
    epochs = {inputs.epoch, *(int(own) for own in [inputs.env.get("SOURCE_DATE_EPOCH", "")] if _EPOCH.fullmatch(own))}
    periods = [(float(epoch), float(epoch)) for epoch in epochs]
    periods += [(each.started_at, each.started_at + each.seconds) for each in entry.phases if not each.reused]
    # Of reused work, the record has only the end, and that of release 0.1 not even that.
    periods += [(it.made_at - _REUSED_SECONDS, it.made_at) for it in entry.steps if it.made_at]
    periods += [(0.0, entry.started_at)] * (entry.build_reused and not entry.steps)
    return BuildOrigin(
        source_path=inputs.source_path, periods=tuple(periods), time_zone=inputs.env.get("TZ", inputs.time_zone)
    )


def _differences(
    old: StoredRun, old_entry: EntryResult, new: StoredRun, new_entry: EntryResult
) -> Iterator[Difference]:
    for name, was, now in toolchain_differences(old_entry.toolchain, new_entry.toolchain):
        yield Difference(kind="toolchain", name=name, old=was, new=now)
    before, after = old_entry.inputs, new_entry.inputs
    if before is None or after is None:
        return
    yield from _differing("image", {"image": before.image}, {"image": after.image})
    if before.image_id and after.image_id:
        yield from _differing("image", {"image id": before.image_id}, {"image id": after.image_id})
    yield from _differing("environment", before.env, after.env)
    yield from _differing("command", before.commands, after.commands)
    yield from _source_differences(old, before.source, new, after.source, folder="")
    for name in {**before.extra_sources, **after.extra_sources}:
        was, now = (side.extra_sources[name].digest if name in side.extra_sources else None for side in (before, after))
        yield from _source_differences(old, was, new, now, folder=f"{name}/")


def _unopened(old: StoredRun, old_entry: EntryResult, new: StoredRun, new_entry: EntryResult) -> list[str]:
    """A build that goes by files' times, which are all equal in a copy, may overlook an edit."""
    was, now = old_entry.inputs, new_entry.inputs
    if not was or not now or was.source == now.source:
        return []
    before, after = old.source_files(was.source), new.source_files(now.source)
    try:
        opened = set(json.loads(new.path(f"{new_entry.folder}/{OPENED_FILE}").read_bytes()))
    except (OSError, ValueError, TypeError):
        return []
    changed = (name for name, _ in after.items() - before.items()) if before and after else ()
    return sorted(name for name in changed if name not in opened)[:LISTED_SOURCE_FILES]


def _differing(kind: str, old: Mapping[str, str], new: Mapping[str, str], *, prefix: str = "") -> list[Difference]:
    return [
        Difference(kind=kind, name=prefix + name, old=old.get(name), new=new.get(name))
        for name in sorted({name for name, _ in old.items() ^ new.items()})
    ]


def _source_differences(
    old: StoredRun, old_digest: str | None, new: StoredRun, new_digest: str | None, *, folder: str
) -> list[Difference]:
    if old_digest == new_digest:
        return []
    before, after = old.source_files(old_digest), new.source_files(new_digest)
    files = [] if before is None or after is None else _differing("source", before, after, prefix=folder)
    if len(files) > LISTED_SOURCE_FILES:
        rest = f"{folder}({len(files) - LISTED_SOURCE_FILES} more files)"
        return [*files[:LISTED_SOURCE_FILES], Difference(kind="source", name=rest, old=old_digest, new=new_digest)]
    return files or [Difference(kind="source", name=f"{folder}(whole source)", old=old_digest, new=new_digest)]
