"""One entry of a stored run, and how it compares with another."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from threading import Event

from orchestrator.artifacts.compare import with_kernels_counted
from orchestrator.artifacts.verdicts import Likeness
from orchestrator.results.answers import INCOMPLETE, EntryAnswer, Side
from orchestrator.results.changes import build_finished, compare_entries
from orchestrator.results.record import EntryResult, Status
from orchestrator.results.runs import StoredRun

_CLOCK_STEP_SECONDS = 2  # zip's, the coarsest that a format keeps


@dataclass(frozen=True)
class Build:
    stored: StoredRun
    entry: EntryResult

    @property
    def side(self) -> Side:
        entry = self.entry
        log = next((phase.log for phase in entry.phases if not phase.ok and phase.log), None)
        return Side(
            run=self.stored.run.id,
            entry=entry.name,
            host=entry.host,
            status=entry.status,
            build_reused=entry.build_reused,
            log=str(self.stored.folder / log) if log else None,
        )

    @property
    def hashes(self) -> dict[str, str]:
        return {artifact.path: artifact.sha256 for artifact in self.entry.artifacts}

    @property
    def files(self) -> dict[str, Path]:
        return {artifact.path: self.stored.path(artifact.file) for artifact in self.entry.artifacts}

    @property
    def obstacle(self) -> str | None:
        """Why its artifacts are not those of a whole build, if they are not."""
        entry = self.entry
        if build_finished(entry):
            return None
        reason = (entry.reason or "it did not finish").partition("\n")[0]
        return reason if entry.status is Status.FAILED else f"{entry.status}: {reason}"

    def only(self, wanted: Callable[[str], bool]) -> "Build":
        """With the artifacts whose path is wanted."""
        return Build(self.stored, replace(self.entry, artifacts=[a for a in self.entry.artifacts if wanted(a.path)]))

    def named_like(self, other: "Build") -> "Build":
        """With the other's paths for artifacts that can only be their counterparts: by file name, else by suffix."""
        artifacts = self.entry.artifacts
        for part in ("name", "suffix"):
            paths = {artifact.path for artifact in artifacts}
            ours, theirs = _lone(paths - other.hashes.keys(), part), _lone(other.hashes.keys() - paths, part)
            renamed = {ours[key]: theirs[key] for key in ours.keys() & theirs.keys()}
            artifacts = [replace(each, path=renamed.get(each.path, each.path)) for each in artifacts]
        return Build(self.stored, replace(self.entry, artifacts=artifacts))


def _lone(paths: Iterable[str], part: str) -> dict[str, str]:
    groups = defaultdict(list)
    for path in paths:
        groups[getattr(PurePosixPath(path), part)].append(path)
    return {key: group[0] for key, group in groups.items() if len(group) == 1}


def builds_of(stored: StoredRun) -> dict[str, Build]:
    return {entry.name: Build(stored, entry) for entry in stored.run.entries}


def compare_builds(
    old: Build, new: Build, *, sides: tuple[str, str] = ("old", "new"), allowed: str = Likeness.IDENTICAL
) -> EntryAnswer:
    """Only two whole builds get a verdict. `sides` are the words for them in a reason.

    The answer has all that is needed to tell whether they are as alike as the Likeness `allowed`.
    """
    change = compare_entries(old.stored, old.entry, new.stored, new.entry)
    name = new.entry.name if old.entry.name == new.entry.name else f"{old.entry.name} -> {new.entry.name}"
    answer = EntryAnswer(
        entry=name, verdict=INCOMPLETE, old=old.side, new=new.side, differences=change.differences, tests=change.tests
    )
    builds = dict(zip(sides, (old, new), strict=True))
    if old.entry.status is new.entry.status is Status.SKIPPED:
        return replace(answer, verdict=None, reason=new.obstacle)
    if obstacles := [f"{side} run: {build.obstacle}" for side, build in builds.items() if build.obstacle]:
        return replace(answer, reason="; ".join(obstacles))
    if change.comparison:
        artifacts = change.comparison.artifacts
        if allowed == Likeness.SAME_KERNELS:
            artifacts = with_kernels_counted(artifacts, new.files)
        return replace(answer, verdict=change.comparison.verdict, artifacts=artifacts)
    empty = [side for side, build in builds.items() if not build.entry.artifacts]
    if len(empty) == len(builds):
        return replace(answer, verdict=None, reason="it has no artifacts")
    return replace(answer, reason=f"the {empty[0]} build has no artifacts" if empty else change.reason)


def await_next_tick(cancel: Event) -> None:
    """Without this, two quick builds could stamp the same time into a file, and seem reproducible."""
    now = time.time()
    cancel.wait((math.floor(now / _CLOCK_STEP_SECONDS) + 1) * _CLOCK_STEP_SECONDS - now)
