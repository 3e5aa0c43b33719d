"""A finished run as text for a terminal: what went wrong, then the table, then where the report is."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from orchestrator.report.columns import table
from orchestrator.report.comparison_text import format_comparison, printable
from orchestrator.report.entry_view import EntryView, baseline_name, entry_views, news_counts
from orchestrator.report.headline import headline
from orchestrator.report.wording import ShownStatus, counts_text, duration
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
    rows = entry_views(run)
    blocks = ["\n".join(_failure(stored, row)) for row in rows if row.status in (ShownStatus.FAILED, ShownStatus.ERROR)]
    if run.against:
        blocks += ["\n".join(_change(row, run.against)) for row in rows if row.change and row.has_news]
    header = (
        "entry",
        "status",
        "tests",
        "build",
        "time",
        "md5",
        f"bytes against {baseline_name(run)}" if run.against else "bytes",
    )
    blocks.append(table(header, list(map(_cells, rows))))
    names_by_note: dict[str, list[str]] = {}
    for row in rows:
        for note in _notes(row):
            names_by_note.setdefault(note, []).append(row.name)
    if names_by_note:
        blocks.append("\n".join(printable(f"{_some(names)}: {note}") for note, names in names_by_note.items()))
    blocks.append(f"{printable(headline(run))}\nReport: {short_path(stored.folder / 'index.html')}")
    return "\n\n".join(blocks)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN]) + f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)


def _cells(row: EntryView) -> list[str]:
    entry = row.entry
    built = any(phase.name in ("build", "install", "load") for phase in entry.phases)
    return [
        printable(entry.name),
        styled(row.status),
        counts_text(entry.tests),
        ("reused" if entry.build_reused else "new" if built else "") + " (host toolchain)" * (built and row.on_host),
        duration(entry.seconds) if entry.phases else "",
        _md5(entry.artifacts),
        f"{row.verdict}{': ' * bool(row.causes)}{', '.join(row.causes)}" if row.verdict else "",
    ]


def _md5(artifacts: Sequence[Artifact]) -> str:
    """One figure for all, since any single file, such as a header, can be equal in two builds that differ."""
    if len(artifacts) < 2:
        return "".join(artifact.md5[:12] for artifact in artifacts)
    listing = repr(sorted((artifact.path, artifact.md5) for artifact in artifacts)).encode()
    return f"{hashlib.md5(listing, usedforsecurity=False).hexdigest()[:12]} ({len(artifacts)} files)"


def _notes(row: EntryView) -> list[str]:
    entry = row.entry
    notes = list(entry.notes)
    if entry.reason and row.status not in (ShownStatus.FAILED, ShownStatus.ERROR, ShownStatus.NOT_AFFECTED):
        notes.insert(0, entry.reason)
    if entry.rebuilt_because and entry.rebuilt_because.endswith("changed"):
        notes.append(f"built anew because {entry.rebuilt_because}")
    for each in entry.repetitions[:_SHOWN]:
        kind = "unstable" if each.unstable else "stable failure"
        notes.append(f"{kind}: {each.test} failed {each.failures} of {each.rounds} rounds")
    if row.change and row.change.comparison is None and entry.artifacts and row.change.reason:
        notes.append(f"bytes not compared: {row.change.reason}")
    if news := news_counts([row.test_changes]):
        notes.append(", ".join(news))
    return notes


def _failure(stored: StoredRun, row: EntryView) -> Iterator[str]:
    entry = row.entry
    first, *rest = (entry.reason or "").split("\n")
    yield f"{styled(row.status)} {click.style(printable(entry.name), bold=True)}: {printable(first)}"
    yield from (f"    {printable(line)}" for line in rest)
    for phase in row.failed_phases[:2]:
        yield from (f"    {printable(line.expandtabs())}" for line in phase.first_errors)
        if phase.log:
            line = f":{phase.first_error_line}" if phase.first_error_line else ""
            yield f"  log: {printable(short_path(stored.folder / phase.log))}{line}"
    if entry.repeat_command:
        yield f"  to repeat it: {printable(entry.repeat_command)}"


def _change(row: EntryView, against: str) -> Iterator[str]:
    assert row.change
    was = f" (was {row.was.label})" if row.was else ""
    yield click.style(printable(f"{row.name} against {against}{was}"), bold=True)
    if row.change.comparison and row.changed_artifacts:
        yield from (f"  {line}" for line in format_comparison(row.change.comparison).splitlines() if line)
    yield from (f"  {line}" for line in format_differences(row.change.differences))
    yield from (f"  {line}" for line in format_test_changes(row.test_changes))


def format_differences(differences: Sequence[Difference]) -> Iterator[str]:
    if files := [each.name for each in differences if each.kind == "source"]:
        yield printable(
            f"source: {', '.join(files[:_SHOWN])}" + f" and {len(files) - _SHOWN} more" * (len(files) > _SHOWN)
        )
    for each in differences:
        if each.kind != "source":
            old, new = ((text or "none").strip().replace("\n", "; ")[:200] for text in (each.old, each.new))
            subject = each.name if each.kind == "image" else f"{each.kind} {each.name}"
            yield printable(f"{subject}: {old} -> {new}")


def format_test_changes(changes: TestChanges) -> Iterator[str]:
    for kind, names in vars(changes).items():
        if names:
            more = f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
            yield printable(f"tests {kind.replace('_', ' ')}: {', '.join(names[:_SHOWN])}{more}")
