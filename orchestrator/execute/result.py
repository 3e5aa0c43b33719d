"""What a step returns."""

import errno
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.engines.seam import Image
from orchestrator.errors import CancelledError, EngineError, NoDeviceError, SamebuildError, UnavailableError
from orchestrator.execute.states import State
from orchestrator.results.cases import Case
from orchestrator.results.record import Artifact, Phase, Status, StepRecord
from orchestrator.results.toolchain import Toolchain


@dataclass(frozen=True)
class Failure:
    """Something of the user's went wrong."""

    reason: str
    log: str | None = None
    """Relative to the run's folder."""
    cases: list[Case] = field(default_factory=list)
    """The tests that failed, where they are the whole of it."""
    is_whole_script: bool = False
    """Whether its one case stands for a suite without reports."""
    cut_short: bool = False
    """Whether a signal or a limit ended the script."""
    hides_tests: bool = False
    """Whether tests may have gone unrun or unreported, so that nothing can excuse it."""
    of_shards: bool = False
    """Whether it says that a suite's shards do not add up. By itself, that is an error rather than a failure."""


@dataclass(frozen=True)
class Setback:
    """A step could not be run to its end, through no fault of the project."""

    status: Status
    reason: str
    no_device: bool = False

    @classmethod
    def of(cls, error: Exception, *, skippable: bool) -> "Setback":
        if isinstance(error, CancelledError):
            return cls(Status.CANCELLED, str(error))
        if isinstance(error, UnavailableError):
            return cls(Status.SKIPPED if skippable else Status.ERROR, str(error), isinstance(error, NoDeviceError))
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if full or (isinstance(error, EngineError) and "no space left on device" in str(error).lower()):
            return cls(Status.ERROR, f"the disk is full ({error}); free some space")
        if isinstance(error, SamebuildError | OSError):
            return cls(Status.ERROR, str(error))
        import traceback

        where = traceback.extract_tb(error.__traceback__)[-1]
        return cls(Status.ERROR, f"a fault in samebuild: {error!r} at {Path(where.filename).name}:{where.lineno}")


@dataclass(frozen=True, kw_only=True)
class SuiteRun:
    """One suite, or a shard of it, in one round. Its reports are judged once the devices have been given back."""

    suite: str
    shard: int | None
    phase: Phase
    failure: Failure | None
    """Of its script."""
    reached_end: bool = True
    """False if its script failed, was followed, and may have had more to run."""
    files: tuple[str, ...] = ()
    """What it left in `$MATRIX_RESULTS`, relative to the run's folder."""
    problems: tuple[str, ...] = ()
    """What went wrong in fetching its reports."""
    notes: tuple[str, ...] = ()
    """On its other files that were not kept."""
    ledger: str | None = None
    """What its runners collected and ran, in a shard that samebuild split."""


@dataclass(frozen=True, kw_only=True)
class StepResult:
    record: StepRecord
    phases: tuple[Phase, ...] = ()
    """But for those of `suites`."""
    suites: tuple[SuiteRun, ...] = ()
    failures: tuple[Failure, ...] = ()
    """But for those of `suites`."""
    setback: Setback | None = None
    artifacts: tuple[Artifact, ...] = ()
    toolchain: Toolchain | None = None
    engine: str = ""
    image: Image | None = None
    opened: tuple[str, ...] | None = None
    """The source files that it opened, as the user would write them; None if that is not known."""
    state: State | None = None
    """What a building step left on the host that ran it. It is safe from eviction while this refers to it."""
