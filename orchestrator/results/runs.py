"""The reports folder: making, saving, finding and opening runs."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pydantic_core

from orchestrator.errors import UsageError
from orchestrator.folders import write_atomically
from orchestrator.results.cases import NO_CASES, CaseColumns, load_columns
from orchestrator.results.record import FORMAT, Artifact, EntryResult, Run

if TYPE_CHECKING:
    from pydantic import TypeAdapter

RUN_FILE = "run.json"
LATEST = "latest"
RUN_ID = r"\d{8}-\d{6}-\d{3}"
HISTORY_PURPOSES = frozenset({"run", "merge"})
"""Runs that were asked for, unlike those that `--against`, `verify` and `bisect` make on the way."""

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    run: Run

    def path(self, relative: str) -> Path:
        """A file of the run. Raises UsageError if `..` or a link leads out of its folder."""
        path = self.folder / relative
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.folder)):
            raise UsageError(f"{self.folder / RUN_FILE} names {relative!r}, which is outside the run's folder")
        return path

    def altered(self, artifacts: Iterable[Artifact], *, by_size: bool = False) -> list[str]:
        """The paths of those whose stored copy is no longer what was built.

        Runs share one copy of equal artifacts, so root alters them all by editing one in place, as `strip` does.
        """

        def is_altered(artifact: Artifact) -> bool:
            path = self.folder / artifact.file
            if not artifact.file or not os.path.isfile(path):
                return False
            if by_size:
                return path.stat().st_size != artifact.size_bytes
            with self.path(artifact.file).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() != artifact.sha256

        return [artifact.path for artifact in artifacts if is_altered(artifact)]

    def source_files(self, digest: str | None) -> dict[str, str] | None:
        """A source's manifest without git's own files, which release 0.1 listed too."""
        try:
            files = json.loads(self.path(f"sources/{digest}.json").read_bytes())
        except (OSError, ValueError):
            return None
        if not isinstance(files, dict) or set(map(type, files.values())) - {str}:
            return None
        return {name: value for name, value in files.items() if "/.git/" not in f"/{name}"}

    def entry(self, name: str) -> EntryResult | None:
        return next((entry for entry in self.run.entries if entry.name == name), None)

    def cases(self, entry: EntryResult) -> CaseColumns:
        return load_columns(self.path(entry.folder)) if entry.folder else NO_CASES


def new_run_folder(reports: Path) -> Path:
    """Make an empty folder whose name, the run's id, is the UTC time to the millisecond."""
    if not reports.exists():
        write_atomically(reports / ".gitignore", "*\n")
    moment = datetime.now(UTC)
    while True:
        folder = reports / f"{moment:%Y%m%d-%H%M%S}-{moment.microsecond // 1000:03}"
        try:
            folder.mkdir()
        except FileExistsError:
            moment += timedelta(milliseconds=1)
        else:
            return folder


def entry_folder_name(name: str) -> str:
    """The name itself if it is safe on every file system, else its safe part and a hash."""
    if re.fullmatch(r"[a-z0-9](?:[a-z0-9_.+-]{0,78}[a-z0-9_+])?", name):
        return name
    readable = re.sub(r"[^\w.+-]+", "-", name).encode()[:60].decode(errors="ignore").strip(".-")
    return f"{readable or 'entry'}~{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:10]}"


def save_run(folder: Path, run: Run) -> None:
    write_atomically(folder / RUN_FILE, _dump(run, indent=2) + b"\n")


def load_run(folder: Path) -> StoredRun:
    """Raises UsageError if the record is absent, damaged, from a newer format or points outside the folder."""
    path = folder / RUN_FILE
    try:
        text = path.read_bytes()
        version = pydantic_core.from_json(text, allow_inf_nan=False)["format"]
    except OSError as error:
        raise UsageError(f"{folder} is not a run: {RUN_FILE}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from None
    except (KeyError, TypeError):
        raise UsageError(f'{path} is not the record of a run: it has no "format"') from None
    if version != FORMAT:
        raise UsageError(f"{path} has format {version!r}, and this samebuild reads format {FORMAT}; upgrade samebuild")
    run = _parse(Run, text, where=str(path))
    if len({entry.name for entry in run.entries}) < len(run.entries):
        raise UsageError(f"{path} is damaged: it lists an entry twice")
    for entry in run.entries:
        _check_paths(entry, where=str(path))
    return StoredRun(folder, run)


def to_json(entry: EntryResult) -> str:
    return _dump(entry).decode()


def from_json(text: str | bytes) -> EntryResult:
    """Raises UsageError as `load_run` does."""
    entry = _parse(EntryResult, text, where="an entry's result")
    _check_paths(entry, where=f"the result of {entry.name}")
    return entry


def run_ids(reports: Path) -> list[str]:
    """Newest first. A folder may not hold its record yet."""
    if not reports.is_dir():
        return []
    with os.scandir(reports) as children:
        return sorted(c.name for c in children if c.name[0].isdigit() and c.is_dir(follow_symlinks=False))[::-1]


def iter_runs(reports: Path, *, before: str | None = None) -> Iterator[StoredRun]:
    """Newest first, each opened when it is reached. Runs that cannot be opened are passed over."""
    for run_id in run_ids(reports):
        if before is None or run_id < before:
            try:
                yield load_run(reports / run_id)
            except UsageError:
                continue


def find_run(reports: Path, name: str) -> StoredRun:
    """`latest`, an id, the start of only one id, or the path of a run or its `run.json`. Raises UsageError."""
    if name == LATEST:
        return _latest(reports)
    ids = run_ids(reports)
    if name in ids:
        return load_run(reports / name)
    path = Path(name).resolve()
    if path.name == RUN_FILE and path.is_file():
        return load_run(path.parent)
    if name and (path / RUN_FILE).is_file():
        return load_run(path)
    matches = [run_id for run_id in ids if name and run_id.startswith(name)]
    if len(matches) == 1:
        return load_run(reports / matches[0])
    if matches:
        raise UsageError(f"{len(matches)} runs start with {name!r}, such as {', '.join(matches[:3])}; give more of it")
    known = f"the newest there is {ids[0]}" if ids else "there are none yet"
    raise UsageError(f"no run {name!r} in {reports} ({known}); give `latest`, an id or a run's folder")


def may_point_latest(reports: Path) -> bool:
    """False if the name `latest` is taken by something other than our link to a run, or a copy of one."""
    latest = reports / LATEST
    if latest.is_symlink():
        return bool(re.fullmatch(RUN_ID, str(latest.readlink())))
    if latest.exists():
        try:
            load_run(latest)
        except UsageError:
            return False
    return True


def point_latest(folder: Path) -> None:
    if not may_point_latest(folder.parent):
        return
    link = folder.with_name(f".{uuid.uuid4().hex}.partial")
    link.symlink_to(folder.name)
    latest = folder.with_name(LATEST)
    try:
        if latest.is_dir() and not latest.is_symlink():
            # CI services store a link as a copy of its folder. It is set aside, in case it is the only copy.
            latest.rename(folder.with_name(f"{LATEST}-copy-{folder.name}"))
        link.replace(latest)
    finally:
        link.unlink(missing_ok=True)


def _latest(reports: Path) -> StoredRun:
    if (reports / LATEST / RUN_FILE).is_file() and may_point_latest(reports):
        return load_run((reports / LATEST).resolve())
    for stored in iter_runs(reports):
        if stored.run.purpose in HISTORY_PURPOSES:
            return stored
    raise UsageError(f"there is no run in {reports} yet; `samebuild run` makes one")


def _dump(record: Run | EntryResult, *, indent: int | None = None) -> bytes:
    # Only the first serializer survives file names that are not UTF-8, and only the second indents quickly.
    compact = json.dumps(record, default=vars, ensure_ascii=False).encode(errors="replace")
    return pydantic_core.to_json(json.loads(compact), indent=indent)


@cache
def _adapter(kind: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _parse(kind: type[_Record], text: str | bytes, *, where: str) -> _Record:
    try:
        record: _Record = _adapter(cast(type, kind)).validate_json(text)
    except pydantic_core.ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{where} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    return record


def _check_paths(entry: EntryResult, *, where: str) -> None:
    logs = [phase.log or "" for phase in entry.phases]
    kept = [file for suite in entry.suites for file in suite.files]
    for path in [entry.folder, *logs, *kept, *(artifact.file for artifact in entry.artifacts)]:
        if path.startswith("/") or ".." in path.split("/") or "\0" in path:
            raise UsageError(f"{where} names {path!r}, which is outside the run's folder")
