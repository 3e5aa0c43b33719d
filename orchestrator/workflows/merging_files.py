"""Taking an entry's files from a run that has travelled: they may be missing, cut off, or links to elsewhere."""

import hashlib
import os
import stat
from pathlib import Path

from orchestrator.artifacts.digest import CHUNK_BYTES
from orchestrator.artifacts.store import Store
from orchestrator.errors import UsageError
from orchestrator.folders import link_or_copy
from orchestrator.results.record import Artifact, EntryResult
from orchestrator.results.runs import RUN_FILE, StoredRun, entry_folder_name


def carry_manifests(part: StoredRun, target: Path) -> None:
    for name, path in _plain_files(part, "sources").items():
        link_or_copy(path, target / name)


def carry_entry(part: StoredRun, entry: EntryResult, target: Path, store: Store) -> list[str]:
    """Copy its logs, test results and artifacts. Returns what did not arrive whole."""
    if not entry.folder:
        return []
    if entry.folder != f"entries/{entry_folder_name(entry.name)}":  # it could replace the files of another
        raise UsageError(f"{part.folder / RUN_FILE} is damaged: {entry.folder!r} is not the folder of {entry.name!r}")
    files = _plain_files(part, entry.folder)
    lost = []
    for artifact in entry.artifacts:
        path = files.pop(artifact.file, None)
        if path and _keep(path, artifact, store):
            link_or_copy(store.path(artifact.sha256), target / artifact.file)
        elif artifact.file:  # one without is too large for a CI service's upload, and its entry says so
            lost.append(artifact.path)
    for name, path in files.items():
        link_or_copy(path, target / name)

    damage = []
    if lost:
        more = f" and {len(lost) - 1:,} more" * (len(lost) > 1)
        damage.append(f"artifacts are missing or altered in the run that was merged: {lost[0]}{more}")
    if entry.tests.total and not part.cases(entry).names:
        damage.append("the list of its tests is missing in the run that was merged")
    return damage


def _plain_files(part: StoredRun, folder: str) -> dict[str, Path]:
    """By their names in the run. A run holds no links of its own, so none is followed."""
    root = part.path(folder)
    paths = (Path(parent, name) for parent, _, names in os.walk(root) for name in names)
    return {f"{folder}/{path.relative_to(root)}": path for path in paths if stat.S_ISREG(path.lstat().st_mode)}


def _keep(path: Path, artifact: Artifact, store: Store) -> bool:
    digest = hashlib.sha256()
    with path.open("rb") as file, store.arrival() as arrival:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
            arrival.write(chunk)
        if whole := digest.hexdigest() == artifact.sha256:
            arrival.keep(artifact.sha256)
    return whole
