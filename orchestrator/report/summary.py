"""`summary.md`: the table to paste into a pull request."""

import re

from orchestrator.report.entry_view import EntryView, baseline_name, entry_views, news_counts
from orchestrator.report.headline import headline
from orchestrator.report.wording import ShownStatus, counts_text, plain, run_warning
from orchestrator.results.record import Evidence
from orchestrator.results.runs import StoredRun

CELL_CHARACTERS = 400
LISTED_TESTS = 20
# An underscore inside a word, as in sm_90, means nothing to Markdown.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_REFERENCE = re.compile(r"(@(?=\w)|#(?=\d))")


def summary_markdown(stored: StoredRun) -> str:
    run = stored.run
    rows = entry_views(run)
    lines = [f"**{_text(headline(run))}**", ""]
    if warning := run_warning(run):
        lines += [f"> {warning}", ""]
    lines += ["| Platform | Result | Affected | Build | Tests | Bytes | Notes |", "| --- " * 7 + "|"]
    lines += [f"| {' | '.join(_cells(view))} |" for view in rows]
    lines += _new_failures(rows)
    origin = f"Run {run.id}"
    if run.source and run.source.commit:
        origin += f" of {run.source.commit[:12]}" + " with uncommitted changes" * run.source.dirty
    if baseline := baseline_name(run):
        origin += f", compared with {baseline}"
    return "\n".join([*lines, "", f"{_text(origin)}.", ""])


def _new_failures(rows: list[EntryView]) -> list[str]:
    places: dict[str, list[str]] = {}
    for view in rows:
        for test in view.test_changes.broke:
            places.setdefault(test, []).append(view.name)
    # The mark in front keeps a name such as "1. x" or "# x" from starting a list or a heading.
    lines = [f"- ✕ {_text(test)} on {_text(', '.join(places[test]))}" for test in list(places)[:LISTED_TESTS]]
    if len(places) > LISTED_TESTS:
        lines.append(f"- and {len(places) - LISTED_TESTS:,} more")
    return ["", "New failures:", "", *lines] if lines else []


def _cells(view: EntryView) -> list[str]:
    entry, status = view.entry, view.status
    result = f"{status.symbol} {status.label}"
    notes = [entry.reason, *news_counts([view.test_changes]), *view.remarks]
    if view.toolchain or view.on_host:
        notes.append(f"{view.toolchain} (host toolchain)" if view.on_host else view.toolchain)
    verdict = view.verdict or ("not compared" if entry.artifacts else "")
    return [
        _text(entry.name),
        f"**{result}**" if status.tone == "bad" else result,
        "–" if entry.affected is None else "yes" if entry.affected else "no",
        _build(view),
        _tests(view),
        _text(f"{verdict}: {', '.join(view.causes)}" if view.causes else verdict) or "–",
        _text("; ".join(filter(None, notes))),
    ]


def _build(view: EntryView) -> str:
    entry = view.entry
    if stopped := [phase for phase in view.failed_phases if phase.name.partition(":")[0] != "test"]:
        return f"{_text(stopped[0].name)} {view.phase_ending}"
    if any(not check.passed for check in entry.checks):
        return "check failed"
    if entry.evidence is Evidence.NONE:
        return "–"
    reached = view.evidence if entry.evidence in (Evidence.INSTALLED, Evidence.LOADED) else "built"
    return reached + " (reused)" * entry.build_reused


def _tests(view: EntryView) -> str:
    entry = view.entry
    if entry.tests.total:
        return counts_text(entry.tests) + " (on device)" * (entry.evidence is Evidence.TESTED_ON_DEVICE)
    if view.status is ShownStatus.PASSED:
        return "exit code 0"
    return "no results" if entry.suites else "not run"


def _text(text: str) -> str:
    """One line that renders as written, and notifies nobody whose name it happens to hold."""
    line = " ".join(plain(text).split())
    if len(line) > CELL_CHARACTERS:
        line = f"{line[:CELL_CHARACTERS]}…"
    return _REFERENCE.sub("\\1\u2060", _MARKUP.sub(r"\\\g<0>", line))
