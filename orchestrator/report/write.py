"""Writes a run's reports into its folder, and the history beside the runs. Each file is replaced whole."""

import json
from pathlib import Path

from orchestrator.folders import write_atomically
from orchestrator.report.checksums import checksum_lines
from orchestrator.report.history import recent_runs
from orchestrator.report.history_page import history_page
from orchestrator.report.merged_junit import merged_junit
from orchestrator.report.provenance import statement
from orchestrator.report.run_page import run_page
from orchestrator.report.summary import summary_markdown
from orchestrator.results.runs import StoredRun

PAGE_FILE = "index.html"


def write_reports(stored: StoredRun) -> None:
    """`index.html`, `summary.md`, `junit.xml`, the checksum lists, and each built entry's `provenance.json`."""
    run, folder = stored.run, stored.folder
    cases = {entry.name: stored.cases(entry) for entry in run.entries}
    write_atomically(folder / "summary.md", summary_markdown(stored))
    write_atomically(folder / "junit.xml", merged_junit(run, cases))
    write_atomically(folder / "MD5SUMS", checksum_lines(run, "md5").encode(errors="surrogateescape"))
    write_atomically(folder / "SHA256SUMS", checksum_lines(run, "sha256").encode(errors="surrogateescape"))
    for entry in run.entries:
        if entry.folder and (provenance := statement(run, entry)):
            text = json.dumps(provenance, ensure_ascii=False)
            write_atomically(stored.path(entry.folder) / "provenance.json", f"{text}\n")
    write_atomically(folder / PAGE_FILE, run_page(run, cases))


def write_history(reports: Path) -> None:
    write_atomically(reports / PAGE_FILE, history_page(recent_runs(reports)))
