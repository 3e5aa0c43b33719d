"""Writes a run's reports into its folder, and the history beside the runs. Each file is replaced whole."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.folders import write_atomically
from orchestrator.report.checksums import checksum_lines
from orchestrator.report.history import read_history
from orchestrator.report.history_page import history_page
from orchestrator.report.log_page import log_page, page_name
from orchestrator.report.merged_junit import merged_junit
from orchestrator.report.own_files import PAGE_FILE, history_name
from orchestrator.report.provenance import statement
from orchestrator.report.run_page import run_page
from orchestrator.report.summary import summary_markdown
from orchestrator.results.changes import recall_baselines
from orchestrator.results.record import EntryResult, Phase, Run
from orchestrator.results.runs import StoredRun


def write_reports(stored: StoredRun) -> None:
    """`index.html`, the logs' pages, `summary.md`, `junit.xml`, the checksum lists and each `provenance.json`."""
    run, folder = stored.run, stored.folder
    recall_baselines(stored)
    cases = {entry.name: stored.cases(entry) for entry in run.entries}
    write_atomically(folder / "summary.md", summary_markdown(stored, cases))
    write_atomically(folder / "junit.xml", merged_junit(run, cases))
    write_atomically(folder / "MD5SUMS", checksum_lines(run, "md5").encode(errors="surrogateescape"))
    write_atomically(folder / "SHA256SUMS", checksum_lines(run, "sha256").encode(errors="surrogateescape"))
    for entry in run.entries:
        if entry.folder and (provenance := statement(run, entry)):
            text = json.dumps(provenance, ensure_ascii=False)
            write_atomically(stored.path(entry.folder) / "provenance.json", f"{text}\n")
    page = run_page(run, cases, paged_logs=set(_write_log_pages(stored)), history=history_name(folder.parent))
    write_atomically(folder / PAGE_FILE, page)


def _write_log_pages(stored: StoredRun) -> Iterator[str]:
    """Yields each log that got one. A log that is gone, or a disk that a log has filled, must not cost the report."""
    for entry in stored.run.entries:
        for name, phase in _logged_phases(stored, entry).items():
            with suppress(OSError, UsageError):
                if (log := stored.path(name)).is_file():
                    write_atomically(log.with_name(page_name(log.name)), log_page(log, stored.run, entry, phase))
                    yield name


def _logged_phases(stored: StoredRun, entry: EntryResult) -> dict[str, Phase]:
    """By log. A run that was killed recorded no phases of the entries at work, but their logs are there."""
    if entry.phases or not entry.folder:
        return {phase.log: phase for phase in entry.phases if phase.log}
    names = {f"{entry.folder}/{log.name}": log.stem for log in (stored.folder / entry.folder).glob("*.log")}
    return {log: Phase(name=name, ok=False, started_at=0, seconds=0, log=log) for log, name in names.items()}


def write_history(reports: Path, *, newest: Run | None = None) -> None:
    """`newest` spares reading a run that the caller has just saved there."""
    if name := history_name(reports):
        write_atomically(reports / name, history_page(*read_history(reports, known=newest)))
