"""Which source files a whole run of an entry opened, tests included. `--changed-since` rests on it."""

from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from orchestrator.execute.result import StepResult
from orchestrator.folders import key_of, read_cached, write_cached
from orchestrator.plan.given import GivenSources
from orchestrator.plan.resolved import ResolvedEntry, entry_folder
from orchestrator.results.changes import LOOK_BACK_RUNS
from orchestrator.results.runs import run_ids
from orchestrator.sources.snapshot import is_in_git, shape_of

_FILE = "reads"


def given_files(resolved: ResolvedEntry) -> dict[str, str]:
    """What any of its steps is given of the source and of the extra sources that are folders, but for `.git`."""
    entry = resolved.entry
    files: dict[str, str] = {}
    extras = tuple((name, each) for name, each in resolved.extra_sources.items() if entry.sources[name].path)
    inputs = entry.inputs
    for globs in (inputs.build, *[inputs.setup] * bool(entry.setup), *[inputs.test] * bool(entry.test)):
        sources = GivenSources(resolved.source, extras, resolved.options.pins.source_path, globs)
        files |= {sources.shown(path): value for path, value in sources.files.items() if not is_in_git(path)}
    return files


def fingerprint(resolved: ResolvedEntry, opened: Collection[str]) -> str:
    """Equal for two sources that an entry which opens just these files cannot tell apart."""
    files = {name: value if name in opened else shape_of(value) for name, value in given_files(resolved).items()}
    return key_of([resolved.entry, resolved.vendor, files])


def note_reads(resolved: ResolvedEntry, steps: Sequence[StepResult], run_folder: Path) -> None:
    """For an entry whose steps all ran and ended well. git reads files without opening them, so it leaves no record."""
    if resolved.entry.paths and all(step.opened is not None for step in steps):
        opened = {name for step in steps for name in step.opened or ()}
        if not any(map(is_in_git, opened)):
            path = run_folder / entry_folder(resolved.entry.name) / _FILE
            write_cached(path, [fingerprint(resolved, opened), sorted(opened)])


def recorded_reads(resolved: ResolvedEntry, reports: Path) -> set[str] | None:
    """What the entry opens, if a stored run had a source that it cannot tell from this one."""
    paths = (reports / run_id / entry_folder(resolved.entry.name) / _FILE for run_id in run_ids(reports))
    for recorded, names in islice(filter(None, map(read_cached, paths)), LOOK_BACK_RUNS):
        if recorded == fingerprint(resolved, opened := set(names)):
            return opened
    return None
