"""Taking an entry's files from a run that has travelled: they may be missing, cut off, or links to elsewhere."""

import os
import stat
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.folders import link_or_copy
from orchestrator.results.record import EntryResult
from orchestrator.results.runs import RUN_FILE, StoredRun, entry_folder_name
from orchestrator.store.blobs import Blobs


def carry_manifests(part: StoredRun, target: Path) -> None:
    for name, path in _plain_files(part, "sources").items():
        link_or_copy(path, target / name)


def carry_entry(part: StoredRun, entry: EntryResult, target: Path, store: Blobs) -> list[str]:
    """Copy its logs, test results and artifacts. Returns what did not arrive whole."""
    if not entry.folder:
        return []
    if entry.folder != f"entries/{entry_folder_name(entry.name)}":  # it could replace the files of another
        raise UsageError(f"{part.folder / RUN_FILE} is damaged: {entry.folder!r} is not the folder of {entry.name!r}")
    files = _plain_files(part, entry.folder)
    lost = []
    for artifact in entry.artifacts:
        path = files.pop(artifact.file, None)
        if path and store.put(path, only=artifact.sha256) == artifact.sha256:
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
