"""`samebuild merge`: the runs of several hosts as one run, with one report and one exit code."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from orchestrator import __version__
from orchestrator.errors import ExitCode, UsageError
from orchestrator.folders import in_use
from orchestrator.matrix.entry import Entry
from orchestrator.plan.resolved import blank_result
from orchestrator.results.changes import changes_since_previous, same_work
from orchestrator.results.record import EntryResult, Run, Source, Status
from orchestrator.results.runs import LATEST, RUN_FILE, StoredRun, find_run, load_run, new_run_folder
from orchestrator.scratch import delete_tree
from orchestrator.store.blobs import artifact_blobs
from orchestrator.workflows.merging_files import carry_entry, carry_manifests
from orchestrator.workflows.recording import publish

NEVER_REPORTED = "it was planned, but never reported"
_SEARCH_DEPTH = 4
# Of two results for one entry the earlier here is kept: bad news first, then whichever got further.
_PRECEDENCE = (
    Status.FAILED,
    Status.ERROR,
    Status.KNOWN_FAILURE,
    Status.PASSED,
    Status.CANCELLED,
    Status.BUILT,
    Status.SKIPPED,
)

_Claim = tuple[StoredRun, EntryResult]


def find_parts(reports: Path, names: Sequence[str]) -> list[StoredRun]:
    """Each name is a run, a reports folder (its latest run) or a folder with such below it, which may hold none.

    Raises UsageError if one cannot be found or opened.
    """
    found: list[StoredRun] = []
    for name in names:
        is_folder = name != LATEST and name and Path(name).is_dir()
        found += _runs_below(Path(name), _SEARCH_DEPTH) if is_folder else [find_run(reports, name)]
    return list({stored.folder.resolve(): stored for stored in found}.values())


def _runs_below(folder: Path, depth: int) -> Iterator[StoredRun]:
    for candidate in (folder, folder / LATEST):
        if (candidate / RUN_FILE).exists():
            yield load_run(candidate.resolve())
            return
    for child in sorted(folder.iterdir()) if depth else ():
        if child.is_dir() and not child.name.startswith("."):
            yield from _runs_below(child, depth - 1)


def merge_runs(
    parts: Sequence[StoredRun],
    reports: Path,
    *,
    planned: Sequence[Entry] = (),
    matrix_name: str = "matrix.yaml",
    mixed_sources: bool = False,
    command: str = "",
) -> StoredRun:
    """Store a new run that holds each entry of the parts once, and an `error` for each planned one that they lack.

    Raises UsageError, and stores nothing, if the parts are damaged or, without `mixed_sources`, of different sources.
    """
    if not parts and not planned:
        raise UsageError("found no run to merge; name each run's folder, or a folder that holds them")
    mixed = _differ_in_source(parts)
    rows = [f"{part.folder}: {_describe(part.run.source)}" for part in parts] if mixed else _extra_sources_apart(parts)
    if rows and not mixed_sources:
        raise UsageError(
            "\n  ".join(["these runs did not build the same source:", *rows])
            + "\nRun them from clean checkouts of one commit, with a commit id as the `ref` of each extra source,"
            " or give --allow-different-sources."
        )
    folder = new_run_folder(reports)
    with ExitStack() as stack:
        for each in (reports, folder, *(part.folder for part in parts)):
            stack.enter_context(in_use(each))
        # Without its folder, which is another on every host, the matrix is the same from night to night.
        run = Run(id=folder.name, version=__version__, purpose="merge", command=command, matrix=matrix_name)
        stored = StoredRun(folder, run)
        try:
            _fill(stored, parts, planned, mixed=mixed)
        except BaseException:
            delete_tree(folder)
            raise
        publish(stored)
    return stored


def _differ_in_source(parts: Sequence[StoredRun]) -> bool:
    """Equal files are not enough: the matrix and the Dockerfiles may lie outside the source."""
    sources = [part.run.source for part in parts]
    commits = {source.commit for source in sources if source and source.commit}
    return len({source and source.digest for source in sources}) > 1 or len(commits) > 1


def _extra_sources_apart(parts: Sequence[StoredRun]) -> list[str]:
    """A line for each version of an extra source that the parts did not all have in the same one."""
    versions: dict[tuple[str, str | None], dict[str, str]] = {}
    for part in parts:
        for entry in part.run.entries:
            for name, source in entry.inputs.extra_sources.items() if entry.inputs else ():
                version = source.commit if source.commit and not source.dirty else source.digest
                # A folder beside the matrix has another path on each host.
                beside = os.path.relpath(source.origin or name, Path(part.run.matrix).parent)
                for origin in (source.origin, beside) if source.origin.startswith("/") else (source.origin,):
                    row = f"{part.folder}: the extra source {name} at {_describe(source)}"
                    versions.setdefault((origin, source.ref), {}).setdefault(version, row)
    return list(dict.fromkeys(row for rows in versions.values() if len(rows) > 1 for row in rows.values()))


def _describe(source: Source | None) -> str:
    if source is None:
        return "several sources"
    commit = f"commit {source.commit[:12]}{' with uncommitted changes' * source.dirty}, " if source.commit else ""
    return f"{commit}files {source.digest[:12]}"


def _fill(stored: StoredRun, parts: Sequence[StoredRun], planned: Sequence[Entry], *, mixed: bool) -> None:
    run, store = stored.run, artifact_blobs(stored.folder.parent)
    results = {entry.name: _missing(blank_result(entry), "no run holds it") for entry in planned}
    claims: dict[str, list[_Claim]] = {}
    for part in parts:
        carry_manifests(part, stored.folder)
        for entry in part.run.entries:
            if entry.status is Status.CANCELLED and not part.run.finished:
                entry = _missing(entry, f"its run on {part.run.host or 'another host'} was killed, or is still going")
            claims.setdefault(entry.name, []).append((part, entry))

    chosen, extras_differ = {}, bool(_extra_sources_apart(parts))
    for name, rivals in claims.items():
        (part, entry), *others = sorted(rivals, key=_rank)
        notes = [*entry.notes, *(note for other in others if (note := _note_on_rival(entry, *other)))]
        notes += [f"not every entry has this source: {_describe(part.run.source)}"] * mixed
        if extras_differ and entry.inputs and entry.inputs.extra_sources:
            notes.append("the merged runs did not all have the same extra sources")
        damage = carry_entry(part, entry, stored.folder, store)
        results[name] = replace(
            entry, notes=list(dict.fromkeys(notes + damage)), incomplete=entry.incomplete or bool(damage)
        )
        chosen[name] = part
    run.entries = list(results.values())

    run.host = ", ".join(sorted({part.run.host for part in parts} - {""})) or os.uname().nodename
    run.source = parts[0].run.source if parts and not mixed else None
    run.started_at = min((part.run.started_at for part in parts), default=stored.folder.stat().st_mtime)
    run.seconds = round(max((p.run.started_at + p.run.seconds - run.started_at for p in parts), default=0), 3)
    _set_beside_baseline(stored, parts, chosen)
    if any(part.run.exit_code == ExitCode.FAILED for part in parts):  # `--require` fails a run whose entries all passed
        run.exit_code = int(ExitCode.FAILED)


def _missing(entry: EntryResult, why: str) -> EntryResult:
    return replace(entry, status=Status.ERROR, reason=f"{NEVER_REPORTED}: {why}")


def _is_missing(entry: EntryResult) -> bool:
    return entry.status is Status.ERROR and (entry.reason or "").startswith(NEVER_REPORTED)


def _rank(claim: _Claim) -> tuple[float, bool, bool, float, str]:
    """The same whatever the order of the runs."""
    entry = claim[1]
    place: float = _PRECEDENCE.index(entry.status)
    saw_failures = bool(entry.tests.failed or entry.tests.errored)
    if entry.status is Status.CANCELLED or _is_missing(entry):
        # It yields to a whole result, unless tests had failed by the time it stopped.
        place = _PRECEDENCE.index(Status.ERROR if saw_failures else Status.CANCELLED) + 0.5
    return place, not saw_failures, not entry.incomplete, -entry.started_at, entry.host


def _note_on_rival(kept: EntryResult, part: StoredRun, rival: EntryResult) -> str | None:
    if _is_missing(rival) or (rival.status is kept.status and same_work(kept, rival)):
        return None
    hashes = [{artifact.path: artifact.sha256 for artifact in each.artifacts} for each in (kept, rival)]
    other_bytes = ", with different artifacts" * (all(hashes) and hashes[0] != hashes[1])
    return f"also reported by {rival.host or part.run.host or part.run.id} as {rival.status}{other_bytes}"


def _set_beside_baseline(stored: StoredRun, parts: Sequence[StoredRun], chosen: dict[str, StoredRun]) -> None:
    """The parts' own `--against` if they agree on one, and else the previous merge."""
    run = stored.run
    if len(wanted := {part.run.against for part in parts}) == 1 and (against := wanted.pop()):
        run.against = against
        run.changes = [change for part in parts for change in part.run.changes if chosen.get(change.entry) is part]
    else:
        run.changes = changes_since_previous(stored.folder.parent, stored)
