"""What the history page needs of each recent run, read once and then kept in a cache beside the runs."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypedDict

from orchestrator.errors import UsageError
from orchestrator.folders import key_of, read_cached, write_cached
from orchestrator.report.entry_view import EntryView, entry_views, news_tile
from orchestrator.report.wording import counts_text, run_warning
from orchestrator.results.changes import build_finished, recall_baselines
from orchestrator.results.record import EntryResult, Run
from orchestrator.results.runs import HISTORY_PURPOSES, RUN_FILE, StoredRun, load_run, run_ids

SHOWN_RUNS = 60
KEPT_TESTS = 100
KEPT_ARTIFACTS = 40
CACHE_FILE = ".samebuild-history"
_CACHE_VERSION = 3
_NEWS_CHARACTERS = 300


class PastEntry(TypedDict):
    """One entry in one run."""

    status: str
    tests: str
    tests_passed: int | None
    """None without test results."""
    seconds: float
    news: str
    news_tone: str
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


class PastRun(TypedDict):
    id: str
    started_at: float
    matrix: str
    commit: str
    complete: bool
    against: str | None
    news: str
    entries: dict[str, PastEntry]


class RecentRuns(NamedTuple):
    runs: list[PastRun]
    """The newest that a user asked for, oldest first."""
    damaged: list[str]
    """What is wrong with each run among them that cannot be opened."""


def read_history(reports: Path, *, known: Run | None = None) -> RecentRuns:
    """`known` is a run that was just saved there, and need not be read again."""
    cached = read_cached(reports / CACHE_FILE) or {}
    current: dict[str, PastRun | str | None] = {}
    runs: list[PastRun] = []
    for run_id in run_ids(reports):
        try:
            status = (reports / run_id / RUN_FILE).stat()
        except OSError:
            continue
        key = f"{_CACHE_VERSION} {run_id} {status.st_mtime_ns} {status.st_size} {status.st_ino}"
        current[key] = past = cached[key] if key in cached else _past_run(reports / run_id, known)
        if past and not isinstance(past, str):
            runs.append(past)
        if len(runs) == SHOWN_RUNS:
            break
    if current.keys() != cached.keys():
        with suppress(OSError):
            write_cached(reports / CACHE_FILE, current)
    return RecentRuns(runs[::-1], [past for past in current.values() if isinstance(past, str)])


def _past_run(folder: Path, known: Run | None) -> PastRun | str | None:
    """Or why it cannot be opened; or None for a run that nobody asked for."""
    try:
        run = known if known and known.id == folder.name else load_run(folder).run
    except UsageError as error:
        return str(error).replace(str(folder), folder.name)
    if run.purpose not in HISTORY_PURPOSES:
        return None
    recall_baselines(StoredRun(folder, run))
    views = entry_views(run)
    return PastRun(
        id=folder.name,
        started_at=run.started_at,
        matrix=run.matrix,
        commit=run.source.commit[:8] + "+" * run.source.dirty if run.source and run.source.commit else "",
        complete=not run_warning(run),
        against=run.against,
        news=news_tile(views).line,
        entries={view.name: _past_entry(view) for view in views},
    )


def _hashes(entry: EntryResult) -> dict[str, str]:
    """A whole installed tree is one hash, since this is read for every shown run at the end of each new one."""
    hashes = {artifact.path: artifact.sha256 for artifact in entry.artifacts}
    if len(hashes) <= KEPT_ARTIFACTS:
        return hashes
    return {"(all artifacts)": key_of(hashes)}


def _past_entry(view: EntryView) -> PastEntry:
    entry, change, tests = view.entry, view.change, view.test_changes
    differences = change.differences if change else []
    added = set(tests.added)
    # Under --against the baseline is another commit, built anew: a flip against it is no step in the history.
    flipped = [] if view.run.against else [test for test in [*tests.broke, *tests.fixed] if test not in added]
    toolchain = [f"{d.name}: {d.old or 'none'} → {d.new or 'none'}" for d in view.toolchain_changes]
    return PastEntry(
        status=view.status.name,
        tests=counts_text(entry.tests),
        tests_passed=entry.tests.passed if entry.tests.total else None,
        seconds=round(entry.seconds, 1),
        news="; ".join(news.phrase for news in view.news)[:_NEWS_CHARACTERS],
        news_tone=view.news[0].kind.tone if view.news else "",
        artifacts=_hashes(entry) if build_finished(entry) else {},
        baseline=change.baseline_run if change else None,
        verdicts={
            artifact.path: [artifact.verdict.value, *dict.fromkeys(cause.cause for cause in artifact.causes)]
            for artifact in view.changed_artifacts[:KEPT_ARTIFACTS]
        },
        input_changes=[*toolchain[:1], *dict.fromkeys(d.kind for d in differences if d.kind != "toolchain")],
        flipped=flipped[:KEPT_TESTS],
        same_inputs=entry.inputs is not None and not differences and not (change and change.suite_baselines),
        unstable={
            repetition.test: f"failed {repetition.failures} of {repetition.rounds} rounds"
            for repetition in entry.repetitions[:KEPT_TESTS]
            if repetition.unstable
        },
    )
