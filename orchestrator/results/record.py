"""`run.json`, format 1. Stored runs must open in every later release: add fields with defaults, never rename one.

Times ending in `_at` are seconds since 1970. Paths named `log` and `file` are relative to the run's folder.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from annotated_types import Ge, Interval

from orchestrator.artifacts.verdicts import CheckResult, Comparison
from orchestrator.errors import ExitCode
from orchestrator.results.toolchain import Toolchain

FORMAT = 1

# pydantic holds a stored record to these when it is opened. The last moment lies in the year 9999.
Moment = Annotated[float, Interval(ge=0, le=253_402_000_000)]
Duration = Annotated[float, Interval(ge=0, le=1e10)]
Count = Annotated[int, Ge(0)]


class Status(StrEnum):
    PASSED = "passed"
    BUILT = "built"
    FAILED = "failed"
    KNOWN_FAILURE = "known-failure"
    ERROR = "error"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"


class Evidence(StrEnum):
    """How far an entry got without a failure."""

    NONE = "none"
    BUILT = "built"
    INSTALLED = "installed"
    LOADED = "loaded"
    TESTED_ON_CPU = "tested-on-cpu"
    TESTED_ON_DEVICE = "tested-on-device"


@dataclass(frozen=True, kw_only=True)
class Counts:
    passed: Count = 0
    failed: Count = 0
    errored: Count = 0
    skipped: Count = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    @property
    def total(self) -> int:
        return self.passed + self.failed + self.errored + self.skipped


@dataclass(frozen=True, kw_only=True)
class Phase:
    name: str
    """`image`, `setup`, `toolchain`, `build`, `install`, `artifacts`, `load`, `test` or `test:SUITE`."""
    ok: bool
    started_at: Moment
    seconds: Duration
    exit_code: int | None = None
    reused: bool = False
    """Taken from the cache: the log is that of the run that made it, and `seconds` is 0."""
    round: int = 1
    """Counts up under `--repeat`."""
    log: str | None = None
    first_errors: list[str] = field(default_factory=list)
    """For a phase that failed: the lines of its log around the first error, without terminal colours."""
    first_error_line: int | None = None


@dataclass(frozen=True, kw_only=True)
class Suite:
    name: str
    ok: bool
    tests: Counts = Counts()
    reason: str | None = None
    problem: str | None = None
    """What went wrong beyond its failed tests, such as a crash or a timeout."""
    files: list[str] = field(default_factory=list)
    """What it left in `$MATRIX_RESULTS` besides JUnit reports, relative to the run's folder."""


@dataclass(frozen=True, kw_only=True)
class Artifact:
    path: str
    """As the matrix spells it: relative to the source, or starting with `$MATRIX_PREFIX/`."""
    size_bytes: Count
    md5: str
    sha256: str
    file: str = ""


@dataclass(frozen=True, kw_only=True)
class Lease:
    devices: list[str]
    waited_seconds: Duration
    held_seconds: Duration
    acquired_at: Moment = 0.0
    models: list[str] = field(default_factory=list)
    driver: str | None = None
    exposure: str | None = None
    count_proof: str | None = None
    passed_over: list[str] = field(default_factory=list)
    """The devices that were tried before these, each with why it would not do."""


@dataclass(frozen=True, kw_only=True)
class StepRecord:
    """One step of an entry: where it ran, and why it was reused or redone."""

    name: str
    """`setup`, `build`, `install` or `load`; or `test`, or `test:SUITE` after its first suite."""
    phases: list[str] = field(default_factory=list)
    """The names of the phases that it was to run."""
    shard: Count | None = None
    """From 0, in a suite that is split."""
    ok: bool = False
    key: str = ""
    host: str = ""
    """The host that did the work, also if that was in an earlier run."""
    started_at: Moment = 0.0
    seconds: Duration = 0.0
    reused: bool = False
    made_at: Moment | None = None
    """When the work was done, for a step that was reused."""
    why: str | None = None
    """Why it was reused or redone, as in `it opened none of the 3 changed files`. Tests always run, and have none."""
    advice: str | None = None
    """What would have spared it."""
    lease: Lease | None = None
    granted: list[str] = field(default_factory=list)
    """The limits and privileges that its container had, such as `cap_add: SYS_PTRACE`. Empty if it was reused."""


@dataclass(frozen=True, kw_only=True)
class Source:
    digest: str
    """Of every file's name, mode and content. `sources/DIGEST.json` in the run's folder lists them."""
    origin: str = ""
    commit: str | None = None
    ref: str | None = None
    dirty: bool = False
    git_metadata: bool = False
    """Whether the copy held a `.git`."""


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What went into an entry's build."""

    image: str
    engine: str = ""
    """`docker`, `podman`, or `embedded` for the host's toolchain."""
    image_id: str = ""
    image_digest: str | None = None
    source: str = ""
    extra_sources: dict[str, Source] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    """Names only."""
    commands: dict[str, str] = field(default_factory=dict)
    source_path: str = "/src"
    """Where the build saw its source. With the next two, it decides what is a stamp beside another run."""
    epoch: int = 1_704_067_200
    time_zone: str = "UTC"


@dataclass(frozen=True, kw_only=True)
class Repetition:
    """A test that failed in at least one round of `--repeat`."""

    test: str
    failures: Count
    rounds: Count

    @property
    def unstable(self) -> bool:
        return self.failures < self.rounds


@dataclass(kw_only=True)
class EntryResult:
    name: str
    vendor: str = "cpu"
    arch: str | None = None
    status: Status = Status.CANCELLED
    reason: str | None = None
    build_reused: bool = False
    tests: Counts = Counts()
    artifacts: list[Artifact] = field(default_factory=list)
    lease: Lease | None = None

    folder: str = ""
    """Holds its logs, JUnit files, `cases.json` and artifacts."""
    host: str = ""
    evidence: Evidence = Evidence.NONE
    incomplete: bool = False
    """Something that was wanted could not be done here."""
    affected: bool | None = None
    """Set under `--changed-since`."""
    unexpected_pass: bool = False
    rebuilt_because: str | None = None
    started_at: Moment = 0.0
    seconds: Duration = 0.0
    phases: list[Phase] = field(default_factory=list)
    suites: list[Suite] = field(default_factory=list)
    repetitions: list[Repetition] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    toolchain: Toolchain | None = None
    inputs: Inputs | None = None
    notes: list[str] = field(default_factory=list)
    repeat_command: str = ""
    steps: list[StepRecord] = field(default_factory=list)
    """Empty in runs of release 0.1."""
    overrides: list[str] = field(default_factory=list)
    """The `--suite`, `--test-env` and `--image` that it ran with. With any, no later run is compared with it."""
    inputs_key: str | None = None
    """In the baseline of an `--against`, where a later one may reuse this result: the digest of all its inputs."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    """An input or a part of the toolchain that is not the same on both sides."""

    kind: str
    """`source`, `image`, `environment`, `command` or `toolchain`."""
    name: str
    old: str | None = None
    new: str | None = None


@dataclass(frozen=True, kw_only=True)
class TestChanges:
    broke: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    newly_skipped: list[str] = field(default_factory=list)
    vanished: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    fail_differently: list[str] = field(default_factory=list)
    """Broken on both sides, with messages that differ in more than numbers."""


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Something that went wrong in an entry, other than a test that reported its own failure."""

    place: str
    """A phase, `check NAME of ARTIFACT`, or `entry`."""
    reason: str
    error: str = ""
    """The line of the first error in the phase's log."""


@dataclass(frozen=True, kw_only=True)
class EntryChange:
    """One entry beside its counterpart in another run."""

    entry: str
    baseline_run: str
    baseline_status: Status | None = None
    """None if the other run lacks the entry."""
    comparison: Comparison | None = None
    """None if the bytes could not be compared; `reason` says why."""
    reason: str | None = None
    tests: TestChanges = field(default_factory=TestChanges)
    differences: list[Difference] = field(default_factory=list)
    unopened: list[str] = field(default_factory=list)
    """Changed source files that neither `setup` nor the build opened, so that they could not change the bytes."""
    baseline_evidence: Evidence | None = None
    baseline_problems: list[Problem] | None = None
    """None where they are not known, as in runs of release 0.1."""
    suite_baselines: dict[str, str] = field(default_factory=dict)
    """For each suite that did not report in the baseline, the earlier run that its tests were compared with."""


@dataclass(kw_only=True)
class Run:
    format: int = FORMAT
    id: str
    entries: list[EntryResult] = field(default_factory=list)

    version: str = ""
    purpose: str = "run"
    """`run` or `merge`; or `baseline`, `verify` or `bisect` for a run made on the way, which history leaves out."""
    command: str = ""
    matrix: str = ""
    host: str = ""
    started_at: Moment = 0.0
    seconds: Duration = 0.0
    finished: bool = False
    """False while it runs, and for good if samebuild was killed."""
    interrupted: bool = False
    source: Source | None = None
    against: str | None = None
    """What `--against` named. Without it, `changes` is against the previous comparable run."""
    changes: list[EntryChange] = field(default_factory=list)
    exit_code: int | None = None

    def outcome(self) -> ExitCode:
        """The exit code that the entries call for."""
        statuses = {entry.status for entry in self.entries}
        if self.interrupted:
            return ExitCode.INTERRUPTED
        if Status.FAILED in statuses:
            return ExitCode.FAILED
        if statuses & {Status.ERROR, Status.CANCELLED} or any(entry.incomplete for entry in self.entries):
            return ExitCode.INCOMPLETE
        nothing_to_do = self.entries and all(entry.affected is False for entry in self.entries)
        return ExitCode.OK if statuses - {Status.SKIPPED} or nothing_to_do else ExitCode.INCOMPLETE
