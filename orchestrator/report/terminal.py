"""A finished run as text for a terminal: what went wrong, then the table, then where the report is."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from orchestrator.report.columns import table
from orchestrator.report.comparison_text import format_comparison, lead_lines, printable
from orchestrator.report.entry_view import EntryView, baseline_name, entry_views, news_line
from orchestrator.report.headline import headline
from orchestrator.report.history import read_history
from orchestrator.report.own_files import PAGE_FILE, left_alone
from orchestrator.report.steps import compiled, hosts, step_story
from orchestrator.report.wording import ShownStatus, counts_text, duration, listed
from orchestrator.results.record import Artifact, Difference, TestChanges
from orchestrator.results.runs import StoredRun

COLOURS = {"good": "green", "bad": "red", "warn": "yellow", "info": "cyan", "idle": "bright_black"}
_SHOWN = 8


def styled(status: ShownStatus) -> str:
    return click.style(f"{status.symbol} {status.label}", fg=COLOURS[status.tone])


def short_path(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def format_run(stored: StoredRun) -> str:
    """With colours, which `click.echo` drops where there is no terminal."""
    run = stored.run
    views = entry_views(run)
    blocks = [
        "\n".join(_failure(stored, view)) for view in views if view.status in (ShownStatus.FAILED, ShownStatus.ERROR)
    ]
    if run.against:
        if lead := lead_lines({view.name: view.changed_artifacts for view in views}):
            blocks.append("\n".join(lead))
        blocks += ["\n".join(_change(view, run.against)) for view in views if view.news or view.changed_artifacts]
    header = (
        "entry",
        "status",
        "tests",
        "build",
        "time",
        "md5",
        f"bytes against {baseline_name(run)}" if run.against else "bytes",
    )
    blocks.append(table(header, list(map(_cells, views))))
    names_by_note: dict[str, list[str]] = {}
    for view in views:
        for note in _notes(view):
            names_by_note.setdefault(note, []).append(view.name)
    if names_by_note:
        blocks.append("\n".join(printable(f"{listed(names, _SHOWN)}: {note}") for note, names in names_by_note.items()))
    if notices := format_folder_notices(stored.folder.parent):
        blocks.append(notices)
    ending = [news_line(views), headline(run), f"Report: {short_path(stored.folder / PAGE_FILE)}"]
    blocks.append("\n".join(map(printable, filter(None, ending))))
    return "\n\n".join(blocks)


def format_folder_notices(reports: Path) -> str:
    """What a user should know about the reports folder itself; usually nothing."""
    lines = [f"{short_path(reports / name)}: {why}" for name, why in left_alone(reports).items()]
    damaged = read_history(reports).damaged
    if damaged:
        others = f" (the history names {len(damaged) - 1} more)" * (len(damaged) > 1)
        lines.append(f"a run in {short_path(reports)} is passed over: {damaged[0]}{others}")
    return "\n".join(map(printable, lines))


def _cells(view: EntryView) -> list[str]:
    entry = view.entry
    built = any(phase.name in ("build", "install", "load") for phase in entry.phases)
    return [
        printable(entry.name),
        styled(view.status),
        counts_text(entry.tests),
        ("reused" if entry.build_reused else "new" if built else "") + " (host toolchain)" * (built and view.on_host),
        duration(entry.seconds) if entry.phases else "",
        _md5(entry.artifacts),
        printable("; ".join(filter(None, [view.bytes_text, view.unopened]))),
    ]


def _md5(artifacts: Sequence[Artifact]) -> str:
    """One figure for all, since any single file, such as a header, can be equal in two builds that differ."""
    if len(artifacts) < 2:
        return "".join(artifact.md5[:12] for artifact in artifacts)
    listing = repr(sorted((artifact.path, artifact.md5) for artifact in artifacts)).encode()
    return f"{hashlib.md5(listing, usedforsecurity=False).hexdigest()[:12]} ({len(artifacts)} files)"


def _notes(view: EntryView) -> list[str]:
    entry = view.entry
    notes = list(entry.notes)
    if entry.reason and view.status not in (ShownStatus.FAILED, ShownStatus.ERROR, ShownStatus.NOT_AFFECTED):
        notes.insert(0, entry.reason)
    notes += filter(None, [step_story(entry), compiled(entry), hosts(entry)])
    for each in entry.repetitions[:_SHOWN]:
        kind = "unstable" if each.unstable else "stable failure"
        notes.append(f"{kind}: {each.test} failed {each.failures} of {each.rounds} rounds")
    if view.change and view.change.comparison is None and entry.artifacts and view.change.reason:
        notes.append(f"bytes not compared: {view.change.reason}")
    return ["; ".join(news.phrase for news in view.news)] * bool(view.news) + notes


def _failure(stored: StoredRun, view: EntryView) -> Iterator[str]:
    entry = view.entry
    first, *rest = (entry.reason or "").split("\n")
    yield f"{styled(view.status)} {click.style(printable(entry.name), bold=True)}: {printable(first)}"
    yield from (f"    {printable(line)}" for line in rest)
    places = {problem.place for problem in view.problems}
    for phase in sorted(view.failed_phases, key=lambda phase: phase.name not in places)[:2]:
        yield from (f"    {printable(line.expandtabs())}" for line in phase.first_errors)
        if phase.log:
            line = f":{phase.first_error_line}" if phase.first_error_line else ""
            yield f"  log: {printable(short_path(stored.folder / phase.log))}{line}"
    if entry.repeat_command:
        yield f"  to repeat it: {printable(entry.repeat_command)}"


def _change(view: EntryView, against: str) -> Iterator[str]:
    assert view.change
    before = view.change.baseline_status
    was = f" (was {ShownStatus[before.name].label})" if before and before is not view.entry.status else ""
    yield click.style(printable(f"{view.name} against {against}{was}"), bold=True)
    if view.change.comparison and view.changed_artifacts:
        yield from (f"  {line}" for line in format_comparison(view.change.comparison, table=False).splitlines() if line)
    yield from (f"  {line}" for line in format_differences(view.change.differences))
    yield from (f"  {line}" for line in format_test_changes(view.test_changes))


def format_differences(differences: Sequence[Difference]) -> Iterator[str]:
    if files := [each.name for each in differences if each.kind == "source"]:
        yield printable(f"source: {listed(files, _SHOWN)}")
    for each in differences:
        if each.kind != "source":
            old, new = ((text or "none").strip().replace("\n", "; ")[:200] for text in (each.old, each.new))
            subject = each.name if each.kind == "image" else f"{each.kind} {each.name}"
            yield printable(f"{subject}: {old} -> {new}")


def format_test_changes(changes: TestChanges) -> Iterator[str]:
    for kind, names in vars(changes).items():
        if names:
            yield printable(f"tests {kind.replace('_', ' ')}: {listed(names, _SHOWN)}")
