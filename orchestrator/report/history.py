"""What the history page needs of each recent run, read once and then kept in a cache beside the runs."""

from pathlib import Path
from typing import TypedDict

from orchestrator.errors import UsageError
from orchestrator.folders import key_of, read_cached, write_cached
from orchestrator.report.entry_view import EntryView, entry_views
from orchestrator.report.wording import counts_text, run_warning
from orchestrator.results.changes import build_finished
from orchestrator.results.record import EntryResult, Run
from orchestrator.results.runs import HISTORY_PURPOSES, RUN_FILE, load_run, run_ids

SHOWN_RUNS = 60
KEPT_TESTS = 100
KEPT_ARTIFACTS = 40
CACHE_FILE = ".history-cache"
_CACHE_VERSION = 1


class Showing(TypedDict):
    """One entry in one run."""

    state: str
    tests: str
    tests_passed: int
    seconds: float
    artifacts: dict[str, str]
    """sha256 by path; empty unless the build finished."""
    baseline: str | None
    """The run that `verdicts` and `flipped` are against."""
    verdicts: dict[str, list[str]]
    """For each changed artifact, its verdict and then its causes."""
    input_changes: list[str]
    flipped: list[str]
    """Tests that broke or were fixed."""
    same_inputs: bool
    unstable: dict[str, str]
    """What `--repeat` found, by test."""


class Night(TypedDict):
    id: str
    started_at: float
    matrix: str
    commit: str
    complete: bool
    entries: dict[str, Showing]


def recent_runs(reports: Path) -> list[Night]:
    """The newest runs that a user asked for, oldest first. Runs that cannot be opened are left out."""
    cached = read_cached(reports / CACHE_FILE) or {}
    current: dict[str, Night | None] = {}
    nights: list[Night] = []
    for run_id in run_ids(reports):
        try:
            status = (reports / run_id / RUN_FILE).stat()
        except OSError:
            continue
        key = f"{_CACHE_VERSION} {run_id} {status.st_mtime_ns} {status.st_size} {status.st_ino}"
        current[key] = night = cached[key] if key in cached else _read_night(reports / run_id)
        if night:
            nights.append(night)
        if len(nights) == SHOWN_RUNS:
            break
    if current.keys() != cached.keys():
        write_cached(reports / CACHE_FILE, current)
    return nights[::-1]


def _read_night(folder: Path) -> Night | None:
    try:
        run = load_run(folder).run
    except UsageError:
        return None
    if run.purpose not in HISTORY_PURPOSES:
        return None
    return Night(
        id=folder.name,
        started_at=run.started_at,
        matrix=run.matrix,
        commit=run.source.commit[:8] + "+" * run.source.dirty if run.source and run.source.commit else "",
        complete=not run_warning(run),
        entries={platform.name: _showing(run, platform) for platform in entry_views(run)},
    )


def _hashes(entry: EntryResult) -> dict[str, str]:
    """A whole installed tree is one hash, since this is read for every shown run at the end of each new one."""
    hashes = {artifact.path: artifact.sha256 for artifact in entry.artifacts}
    if len(hashes) <= KEPT_ARTIFACTS:
        return hashes
    return {"(all artifacts)": key_of(hashes)}


def _showing(run: Run, platform: EntryView) -> Showing:
    entry, change, tests = platform.entry, platform.change, platform.test_changes
    differences = change.differences if change else []
    added = set(tests.added)
    # Under --against the baseline is another commit, built anew: a flip against it is no step in the history.
    flipped = [] if run.against else [test for test in [*tests.broke, *tests.fixed] if test not in added]
    toolchain = [f"{d.name}: {d.old or 'none'} → {d.new or 'none'}" for d in platform.toolchain_changes]
    return Showing(
        state=platform.status.name,
        tests=counts_text(entry.tests),
        tests_passed=entry.tests.passed,
        seconds=round(entry.seconds, 1),
        artifacts=_hashes(entry) if build_finished(entry) else {},
        baseline=change.baseline_run if change else None,
        verdicts={
            artifact.path: [artifact.verdict.value, *dict.fromkeys(cause.cause for cause in artifact.causes)]
            for artifact in platform.changed_artifacts[:KEPT_ARTIFACTS]
        },
        input_changes=[*toolchain[:1], *dict.fromkeys(d.kind for d in differences if d.kind != "toolchain")],
        flipped=flipped[:KEPT_TESTS],
        same_inputs=entry.inputs is not None and not differences,
        unstable={
            repetition.test: f"failed {repetition.failures} of {repetition.rounds} rounds"
            for repetition in entry.repetitions[:KEPT_TESTS]
            if repetition.unstable
        },
    )
