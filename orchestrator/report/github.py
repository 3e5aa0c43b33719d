"""A finished run as GitHub Actions shows it: log groups, error annotations and the step summary."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import ExitCode, UsageError
from orchestrator.report.entry_view import EntryView, entry_views
from orchestrator.report.github_commands import defused, send
from orchestrator.report.headline import headline
from orchestrator.report.summary import summary_markdown
from orchestrator.report.wording import ShownStatus, duration, plain, shown_status
from orchestrator.results import logs
from orchestrator.results.cases import BROKEN
from orchestrator.results.record import Phase
from orchestrator.results.runs import StoredRun

SUMMARY_LIMIT_BYTES = 1 << 20
"""Above it GitHub drops the whole summary."""
ANNOTATION_LIMIT = 10
"""GitHub shows no more errors of one step."""
_CUT_NOTICE = b"\nThe rest was cut to fit; the worst results are first. `summary.md` has it all.\n"
_LOG_TAIL_BYTES = {True: 8 << 10, False: 128 << 10}
_ANNOTATION_CHARACTERS = 4000
_ANNOTATED_TESTS = 10


def announce(stored: StoredRun) -> None:
    rows = entry_views(stored.run)
    for row in rows:
        # A merged entry's own job has shown its logs.
        if row.entry.phases and (stored.run.purpose != "merge" or row.status.tone == "bad"):
            _group(stored, row)
    _annotate(stored, rows)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("ab") as file:
                file.write(fitted_summary(stored, SUMMARY_LIMIT_BYTES - file.tell()))
        except OSError as error:
            send("warning", f"cannot write the step summary to {path}: {error.strerror}")


def fitted_summary(stored: StoredRun, room_bytes: int) -> bytes:
    """`summary.md` if it fits; else its worst entries and a notice; nothing if not even the notice fits."""
    whole = f"\n{summary_markdown(stored)}".encode()
    if len(whole) <= room_bytes:
        return whole
    if room_bytes < len(_CUT_NOTICE):
        return b""
    run, urgency = stored.run, list(ShownStatus)
    worst_first = sorted(run.entries, key=lambda entry: (urgency.index(shown_status(run, entry)), not entry.incomplete))
    text = f"\n{summary_markdown(StoredRun(stored.folder, replace(run, entries=worst_first)))}".encode()
    return text[: text.rfind(b"\n", 0, room_bytes - len(_CUT_NOTICE)) + 1] + _CUT_NOTICE


def _group(stored: StoredRun, row: EntryView) -> None:
    send("group", f"{row.status.symbol} {row.name}: {row.status.label}")
    for phase in row.entry.phases:
        ending = "reused" if phase.reused else duration(phase.seconds) if phase.ok else row.phase_ending
        lines = [f"--- {phase.name} ({ending})", *_log_tail(stored, phase)]
        print(defused("\n".join(lines)), file=sys.stderr)
    send("endgroup")


def _log_tail(stored: StoredRun, phase: Phase) -> list[str]:
    if not phase.log or phase.reused:
        return []
    try:
        with stored.path(phase.log).open("rb") as file:
            skipped = file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES[phase.ok]))
            content = file.read(_LOG_TAIL_BYTES[phase.ok]).rstrip(b"\n")
    except (OSError, UsageError):
        return [f"({phase.log} cannot be read)"]
    lines = [logs.plain(line, whole=True) for line in content.split(b"\n")] if content else []
    return [f"(the start is in {phase.log})", *lines[1:]] if skipped else lines


def _annotate(stored: StoredRun, rows: list[EntryView]) -> None:
    bad = [
        row for row in rows if row.status.tone == "bad" or row.status is ShownStatus.CANCELLED or row.entry.incomplete
    ]
    bad.sort(key=lambda row: list(ShownStatus).index(row.status))
    shown = bad if len(bad) <= ANNOTATION_LIMIT else bad[: ANNOTATION_LIMIT - 1]
    for row in shown:
        send("error", _explanation(stored, row), title=f"{row.name}: {row.status.label}")
    if rest := [row.name for row in bad[len(shown) :]]:
        send("error", ", ".join(rest)[:_ANNOTATION_CHARACTERS], title=f"{len(rest):,} more entries")
    if not bad and stored.run.exit_code not in (None, ExitCode.OK):
        send("error", headline(stored.run), title=f"samebuild exits with {stored.run.exit_code}")


def _explanation(stored: StoredRun, row: EntryView) -> str:
    entry = row.entry
    broken = [label for label, outcome in stored.cases(entry).worst_by_label().items() if outcome in BROKEN]
    lines = [entry.reason or "; ".join(entry.notes)]
    if broken:
        lines += broken[:_ANNOTATED_TESTS]
        lines += [f"and {len(broken) - _ANNOTATED_TESTS:,} more"] * (len(broken) > _ANNOTATED_TESTS)
    elif row.failed_phases:
        lines += row.failed_phases[0].first_errors
    repeat = f"\nTo repeat it: {entry.repeat_command}" if entry.repeat_command else ""
    return plain("\n".join(lines)[:_ANNOTATION_CHARACTERS] + repeat)
