"""Pruning a reports folder: its runs, and the artifacts that no run holds any more."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import UsageError
from orchestrator.folders import held_alone
from orchestrator.results.changes import is_baseline
from orchestrator.results.record import Run
from orchestrator.results.runs import HISTORY_PURPOSES, LATEST, RUN_FILE, RUN_ID, find_run, load_run
from orchestrator.scratch import delete_tree, owned_name
from orchestrator.store.blobs import artifact_blobs
from orchestrator.workflows.cleaning_rules import Cleaning, Kind

_RUN_FOLDER = re.compile(rf"({LATEST}-copy-)?({RUN_ID})")

_Inode = tuple[int, int]


class _RunFacts(NamedTuple):
    """What pruning needs of a run. Hundreds of whole records would take more memory than a small host has."""

    folder: Path
    asked_for: bool
    matrix: str
    ended_at: float
    against: str | None
    compared_with: frozenset[str]
    """The runs that its `--against` stood for."""
    entries: tuple[str, ...]
    baseline_entries: tuple[str, ...]
    """Those that a later run may be compared with."""
    artifact_hashes: tuple[str, ...]


class _Size(NamedTuple):
    own_bytes: int
    """Of the files that have no other name."""
    linked: dict[_Inode, int]

    def beyond(self, counted: set[_Inode]) -> int:
        """In bytes. A file with several names counts once."""
        return self.own_bytes + sum(size for inode, size in self.linked.items() if inode not in counted)


def clean_reports(reports: Path, cleaning: Cleaning) -> None:
    if not reports.is_dir():
        return
    with held_alone(reports) as idle:
        runs = list(_own_runs(reports, cleaning))
        kept = _prune_runs(reports, runs, cleaning)
        if idle:
            _prune_store(reports, kept, cleaning)
        else:
            cleaning.leave("the artifact store", "a run is using it")
        if len(kept) < len(runs) and not cleaning.dry_run:
            from orchestrator.report.own_files import left_alone
            from orchestrator.report.write import write_history

            write_history(reports)
            for name, why in left_alone(reports).items():
                cleaning.leave(name, why)


def _own_runs(reports: Path, cleaning: Cleaning) -> Iterator[_RunFacts]:
    """Newest first. A folder is a run only if both its name and its record say so."""
    named = [(match[2], not match[1], f) for f in reports.iterdir() if (match := _RUN_FOLDER.fullmatch(f.name))]
    for _, _, folder in sorted(named, reverse=True):
        if folder.is_symlink() or not (folder / RUN_FILE).exists():
            continue
        try:
            yield _facts(folder, load_run(folder).run)
        except UsageError as error:
            cleaning.leave(folder.name, str(error))


def _facts(folder: Path, run: Run) -> _RunFacts:
    return _RunFacts(
        folder=folder,
        asked_for=run.purpose in HISTORY_PURPOSES,
        matrix=run.matrix,
        ended_at=run.started_at + run.seconds,
        against=run.against,
        compared_with=frozenset(change.baseline_run for change in run.changes if run.against),
        entries=tuple(sys.intern(entry.name) for entry in run.entries),
        baseline_entries=tuple(sys.intern(entry.name) for entry in run.entries if is_baseline(entry)),
        artifact_hashes=tuple({sys.intern(artifact.sha256) for entry in run.entries for artifact in entry.artifacts}),
    )


def _prune_runs(reports: Path, runs: list[_RunFacts], cleaning: Cleaning) -> list[_RunFacts]:
    """Returns those that stay."""
    limits = cleaning.limits
    needed = _needed(reports, runs, limits.keep_runs)
    counted: set[_Inode] = set()

    def count(size: _Size) -> int:
        added_bytes = size.beyond(counted)
        counted.update(size.linked)
        return added_bytes

    total_bytes, full = sum(count(_size(run.folder)) for run in runs if run.folder.name in needed), False
    kept, doomed = [], []
    for run in runs:
        if run.folder.name not in needed:
            size = _size(run.folder)
            full = full or limits.too_large(total_bytes + size.beyond(counted))
            if why := limits.why_remove(run.ended_at, full=full):
                doomed.append((run, why, size))
                continue
            total_bytes += count(size)
        kept.append(run)
        needed |= run.compared_with  # they are older, so they come later

    count(_size(artifact_blobs(reports).folder))  # an artifact that the store has too is freed there
    for run, why, size in doomed:
        if not cleaning.remove(Kind.RUN, run.folder.name, count(size), why, partial(_delete, run.folder)):
            kept.append(run)
    return kept


def _needed(reports: Path, runs: list[_RunFacts], keep: int) -> set[str]:
    """The names of the runs that stay whatever their age and size."""
    asked_for = [run for run in runs if run.asked_for and not run.folder.name.startswith(LATEST)]
    needed = {run.folder.name for run in asked_for[:keep]} | {(reports / LATEST).resolve().name}
    for run in runs:
        with held_alone(run.folder) as idle:
            if not idle or run.folder.stat().st_uid != os.geteuid():
                needed.add(run.folder.name)
        if not idle:
            needed |= _needed_by_running(run, runs, asked_for)
    return needed


def _needed_by_running(running: _RunFacts, runs: list[_RunFacts], asked_for: list[_RunFacts]) -> set[str]:
    """What it may yet be compared with: the runs made on its way, its `--against`, and each entry's last result."""
    needed = {run.folder.name for run in runs if not run.asked_for}
    with suppress(UsageError):
        needed.add(find_run(running.folder.parent, running.against or "").folder.name)
    waiting = set(running.entries)
    for run in asked_for:
        comparable = run.folder.name < running.folder.name and run.matrix == running.matrix
        if comparable and not waiting.isdisjoint(run.baseline_entries):
            needed.add(run.folder.name)
            waiting.difference_update(run.baseline_entries)
    return needed


def _size(folder: Path) -> _Size:
    own_bytes, linked = 0, {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # a run may be at work in it
                info = os.lstat(f"{parent}/{name}")
                if info.st_nlink > 1:
                    linked[info.st_dev, info.st_ino] = info.st_size
                else:
                    own_bytes += info.st_size
    return _Size(own_bytes, linked)


def _delete(folder: Path) -> bool:
    """It is moved first, so that no half of a run is ever seen. The store sweeps up after an interrupt."""
    trash = artifact_blobs(folder.parent).folder / "partial" / owned_name()
    with held_alone(folder) as idle:
        if idle:
            trash.parent.mkdir(parents=True, exist_ok=True)
            delete_tree(folder.rename(trash))
    return idle


def _prune_store(reports: Path, kept: list[_RunFacts], cleaning: Cleaning) -> None:
    store = artifact_blobs(reports)
    held = {digest for run in kept for digest in run.artifact_hashes}
    unheld = [path for path in store.files() if re.fullmatch("[0-9a-f]{64}", path.name) and path.name not in held]
    cleaning.remove_files(Kind.ARTIFACTS, unheld, "no run holds them")
    if not cleaning.dry_run:
        store.sweep()
