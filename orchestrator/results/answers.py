"""What `compare`, `verify` and `bisect` answer. `--json` prints these as they are."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal

from orchestrator.artifacts.gate import shortfall
from orchestrator.artifacts.verdicts import ArtifactComparison, Comparison, Likeness, Verdict, worst
from orchestrator.errors import ExitCode
from orchestrator.results.record import Difference, Status, TestChanges

INCOMPLETE: Literal["incomplete"] = "incomplete"
"""Stands in place of a verdict where no difference was found, but not everything could be compared."""


@dataclass(frozen=True, kw_only=True)
class Side:
    """One build of an entry."""

    run: str
    entry: str
    host: str
    status: Status
    build_reused: bool = False
    log: str | None = None
    """The path of the log of the first phase that failed."""


@dataclass(frozen=True, kw_only=True)
class Variation:
    """A setting as the first two builds of `verify --vary` saw it from inside."""

    name: str
    old: str
    new: str


@dataclass(frozen=True, kw_only=True)
class Fault:
    """Two builds that differ although only one setting did, or, without a `variation`, none."""

    variation: str | None
    artifacts: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    failure: str | None = None
    """Why the later of the two did not build."""
    runs: list[str] = field(default_factory=list)
    fix: str = ""


@dataclass(frozen=True, kw_only=True)
class EntryAnswer:
    entry: str
    verdict: Verdict | Literal["incomplete"] | None
    """None for an entry that is left out, as neither side was meant to have artifacts."""
    reason: str | None = None
    """Why the bytes were not compared."""
    artifacts: list[ArtifactComparison] = field(default_factory=list)
    old: Side | None = None
    new: Side | None = None
    differences: list[Difference] = field(default_factory=list)
    tests: TestChanges = field(default_factory=TestChanges)
    varied: list[Variation] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    builds: int = 0
    """How many `verify` made."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    verdict: Verdict | Literal["incomplete"]
    artifacts: list[ArtifactComparison]
    entries: list[EntryAnswer]

    def shortfalls(self, allowed: Likeness | Verdict) -> dict[str, str]:
        """Why each entry that was compared is less alike than is allowed."""
        return {it.entry: why for it in self.entries if it.artifacts and (why := shortfall(it.artifacts, allowed))}

    def exit_code(self, allowed: Likeness | Verdict = Likeness.IDENTICAL) -> ExitCode:
        if self.shortfalls(allowed):
            return ExitCode.FAILED
        sides = [side for each in self.entries if each.verdict == INCOMPLETE for side in (each.old, each.new) if side]
        if any(side.status is Status.FAILED for side in sides):
            return ExitCode.FAILED
        # Under `same-kernels` a difference may be allowed, and then must not cover for an entry that was not compared.
        is_whole = self.verdict != INCOMPLETE and all(each.verdict != INCOMPLETE for each in self.entries)
        return ExitCode.OK if is_whole else ExitCode.INCOMPLETE


def answer_of(entries: Sequence[EntryAnswer]) -> Answer:
    """One difference decides. Any better verdict needs something compared, and nothing that could not be."""
    artifacts = [replace(artifact, entry=each.entry) for each in entries for artifact in each.artifacts]
    verdict = worst(artifact.verdict for artifact in artifacts) if artifacts else None
    gaps = any(each.verdict == INCOMPLETE for each in entries)
    return Answer(
        verdict=INCOMPLETE if verdict is None or (gaps and verdict is not Verdict.DIFFERENT) else verdict,
        artifacts=artifacts,
        entries=list(entries),
    )


class Watched(StrEnum):
    """What `bisect` looks at."""

    BYTES = "bytes"
    CODE = "code"
    HOST_CODE = "host-code"
    DEVICE_CODE = "device-code"
    TESTS = "tests"


class Mark(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"


@dataclass(frozen=True, kw_only=True)
class Point:
    """A commit or an image."""

    name: str
    subject: str | None = None
    """The first line of a commit's message."""


@dataclass(frozen=True, kw_only=True)
class BisectionStep:
    point: Point
    mark: Mark
    reason: str | None = None
    """Why it was skipped."""
    build: Side | None = None
    again: bool = False
    """Whether this is the good end's second build, without caches."""


class Ending(StrEnum):
    FOUND = "found"
    AMBIGUOUS = "ambiguous"
    NO_CHANGE = "no-change"
    NOT_REPRODUCIBLE = "not-reproducible"
    INCOMPLETE = "incomplete"


@dataclass(frozen=True, kw_only=True)
class Bisection:
    outcome: Ending
    entry: str
    watched: Watched
    reason: str | None = None
    """Why there was no search."""
    first: Point | None = None
    candidates: list[Point] = field(default_factory=list)
    """All that could be the first: more than one if those before it were skipped."""
    last_good: Point | None = None
    merged_by: list[Point] = field(default_factory=list)
    """The merges that brought it in, the outermost first."""
    comparison: Comparison | None = None
    """With `differences` and `tests`: the last good build beside the first bad one."""
    differences: list[Difference] = field(default_factory=list)
    tests: TestChanges = field(default_factory=TestChanges)
    steps: list[BisectionStep] = field(default_factory=list)

    def exit_code(self) -> ExitCode:
        if self.outcome in (Ending.AMBIGUOUS, Ending.INCOMPLETE):
            return ExitCode.INCOMPLETE
        return ExitCode.OK if self.outcome is Ending.FOUND else ExitCode.FAILED
