"""Whether a build is still like the good end of a bisection, or as like its baseline as a run requires."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Protocol

from orchestrator.artifacts.compare import with_kernels_counted
from orchestrator.artifacts.gate import shortfall
from orchestrator.artifacts.verdicts import ArtifactComparison, Likeness, Verdict, without_moves
from orchestrator.results.answers import Mark, Watched
from orchestrator.results.cases import BROKEN, Outcome, label_of
from orchestrator.results.record import EntryResult, Status
from orchestrator.results.runs import StoredRun
from orchestrator.workflows.builds import Build, compare_builds

Judgement = tuple[Mark, str | None]
"""With the reason for a skip."""


class Judge(Protocol):
    def __call__(self, build: Build) -> Judgement: ...


def short_of(stored: StoredRun, required: str) -> list[tuple[EntryResult, str]]:
    """The entries that do not meet a Likeness, each with why. One that ran and was not compared does not."""
    comparisons = {change.entry: change.comparison for change in stored.run.changes}
    unmet = []
    for entry in (entry for entry in stored.run.entries if entry.status is not Status.SKIPPED):
        comparison = comparisons.get(entry.name)
        artifacts = comparison.artifacts if comparison else []
        if required == Likeness.SAME_KERNELS:
            artifacts = with_kernels_counted(artifacts, Build(stored, entry).files)
        if why := shortfall(artifacts, required) if artifacts else "it was not compared":
            unmet.append((entry, why))
    return unmet


def _matches(glob: str, *spellings: str) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for name in spellings)


def narrowed(build: Build, globs: tuple[str, ...]) -> Build:
    """With the artifacts whose path, or an end of it, matches a glob; with all if there is none."""
    return build.only(lambda path: not globs or any(_matches(g, path) or _matches(f"*/{g}", path) for g in globs))


@dataclass(frozen=True)
class ArtifactJudge:
    good: Build
    watched: Watched
    globs: tuple[str, ...] = ()

    def __call__(self, build: Build) -> Judgement:
        if build.obstacle or not build.hashes:
            return Mark.SKIPPED, build.obstacle or "it has no artifacts"
        old, new = narrowed(self.good, self.globs), narrowed(build, self.globs)
        if not old.hashes:
            return Mark.SKIPPED, f"--artifact matches none of {', '.join(self.good.hashes)}"
        if not new.hashes:
            return Mark.BAD, None
        if self.watched is Watched.BYTES:
            return Mark.GOOD if old.hashes == new.hashes else Mark.BAD, None
        # A wheel's name holds its version, and a new version is not new code.
        artifacts = compare_builds(old.named_like(new), new).artifacts
        if not artifacts:
            return Mark.SKIPPED, "its artifacts could not be compared"
        if self.watched is Watched.DEVICE_CODE:
            return _by_kernels(artifacts)
        answers = {each.path: self._same(each) for each in artifacts}
        if False in answers.values():
            return Mark.BAD, None
        if unknown := [path for path, same in answers.items() if same is None]:
            return Mark.SKIPPED, f"{unknown[0]} differs in a way that could not be explained"
        return Mark.GOOD, None

    def _same(self, artifact: ArtifactComparison) -> bool | None:
        if artifact.verdict is not Verdict.DIFFERENT:
            return True
        host, device = artifact.same_host_code, artifact.same_device_code
        answers = [host] if self.watched is Watched.HOST_CODE else [host, device]
        if False in answers or any(c.cause in ("added", "removed") and c.where == "file" for c in artifact.causes):
            return False
        # Otherwise no answer means that the file has no such code.
        return None if None in answers and any(cause.cause == "unexplained" for cause in artifact.causes) else True


def _by_kernels(artifacts: list[ArtifactComparison]) -> Judgement:
    if without_moves((None, change) for each in artifacts for change in each.kernels):
        return Mark.BAD, None
    if unread := [each.path for each in artifacts if each.has_unread_code]:
        return Mark.SKIPPED, f"{unread[0]} differs in a way that could not be explained"
    return Mark.GOOD, None


@dataclass(frozen=True)
class TestJudge:
    """Watches what fails at the bad end and not at the good one, so that an older failure misleads nobody."""

    tests: frozenset[tuple[str, str]]
    """As suite and name."""
    suites: frozenset[str]
    """Those that fail as a whole, as by a crash."""

    @classmethod
    def between(cls, good: Build, bad: Build, globs: tuple[str, ...]) -> "TestJudge":
        tests = {
            (suite, name)
            for suite, name in _broken(bad) - _broken(good)
            if not globs or any(_matches(g, name, label_of(suite, name), re.split(r"::|\.", name)[-1]) for g in globs)
        }
        suites = set() if tests or globs else _failed_suites(bad) - _failed_suites(good)
        return cls(frozenset(tests), frozenset(suites))

    def __call__(self, build: Build) -> Judgement:
        entry = build.entry
        if not entry.suites or entry.status in (Status.ERROR, Status.CANCELLED):
            return Mark.SKIPPED, build.obstacle or entry.reason or "it ran no tests"
        if self.tests & _broken(build) or self.suites & _failed_suites(build):
            return Mark.BAD, None
        outcomes = build.stored.cases(entry).worst_by_label()
        for suite, name in sorted(self.tests):
            outcome = outcomes.get(label := label_of(suite, name))
            if outcome is Outcome.SKIPPED:
                return Mark.SKIPPED, f"{label} was skipped"
            # A test that is absent from a suite that reported has not been written yet.
            if outcome is None and any(each.name == suite and not each.tests.total for each in entry.suites):
                return Mark.SKIPPED, f"the suite of {label} reported nothing"
        return Mark.GOOD, None


def _broken(build: Build) -> set[tuple[str, str]]:
    cases = build.stored.cases(build.entry)
    return {(cases.suites[at], cases.names[at]) for at in cases.where("".join(outcome[0] for outcome in BROKEN))}


def _failed_suites(build: Build) -> set[str]:
    return {suite.name for suite in build.entry.suites if not suite.ok}
