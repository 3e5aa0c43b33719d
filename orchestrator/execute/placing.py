"""Bringing a container's source files from those of its parent state to those that its step is given."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.engines.archive import File, tar_stream
from orchestrator.engines.seam import Container
from orchestrator.errors import EngineError
from orchestrator.execute.states import State
from orchestrator.plan.environment import OWN_FOLDERS
from orchestrator.plan.given import EVERYTHING, FITTED, GIT_INDEX, Files, GivenSources
from orchestrator.sources.git_index import SOURCE_EPOCH, fit_index
from orchestrator.sources.snapshot import EXECUTABLE, FOLDER, LINK, content_of

_NAMES_A_COMMAND = 200


def place(
    container: Container,
    sources: GivenSources,
    parent: State | None,
    *,
    mtime: int,
    mounted: Collection[str],
    extra: Sequence[File],
) -> Files:
    """Returns the source files that the container then has. Nothing below the `mounted` folders is touched."""
    had, written = (parent.files, set(parent.written or ())) if parent else ({}, set())
    wanted = sources.files
    if hidden := tuple(f"{folder.rstrip('/')}/" for folder in mounted):
        wanted = {path: value for path, value in wanted.items() if not f"{path}/".startswith(hidden)}
        wanted |= {path: value for path, value in had.items() if f"{path}/".startswith(hidden)}
    changed = {path for path, value in wanted.items() if had.get(path) != value}
    # git rewrites its index by the way, but a step that is given other files needs another one.
    stale = {path for path in changed if path not in had or path not in written or path.endswith(GIT_INDEX)}
    surplus = had.keys() - wanted.keys()
    _remove(container, {path: had[path] for path in surplus})
    # A folder gets its pinned time back after its files have been replaced.
    folders = {path.rpartition("/")[0] for path in stale | surplus} & wanted.keys() - written
    files = _files(sources, wanted, sorted(stale | folders), mtime)
    own = [] if parent else [File(folder) for folder in OWN_FOLDERS]
    if own or stale or folders or extra:
        shell = container.shell
        container.unpack(tar_stream([*own, *files, *extra], mtime=mtime, uid=shell.uid, gid=shell.gid))
    return wanted


def _files(sources: GivenSources, files: Files, paths: list[str], mtime: int) -> Iterator[File]:
    for path in paths:
        value = files[path]
        if value == FOLDER:
            yield File(path)
        elif path.endswith(GIT_INDEX):
            yield File(path, 0o644, _fitted_index(sources, path, files, mtime))
        elif sha256 := content_of(value):
            yield File(
                path, 0o755 if value.startswith(EXECUTABLE) else 0o644, sources.snapshot_of(path).content(sha256)
            )
        else:
            yield File(path, 0o777, link=value.removeprefix(LINK))


def _fitted_index(sources: GivenSources, path: str, files: Files, mtime: int) -> Path | bytes:
    """To git, the files that `inputs` leaves out must not look deleted, nor those with another time changed."""
    sha256, fitted, _ = files[path].partition(FITTED)
    snapshot, top = sources.snapshot_of(path), path.removesuffix(GIT_INDEX)
    if not fitted and mtime == SOURCE_EPOCH:
        return snapshot.content(sha256)
    everything = replace(sources, globs=EVERYTHING).files

    def is_withheld(name: str) -> bool:
        return f"{top}/{name}" in everything and f"{top}/{name}" not in files

    return fit_index(snapshot.content(sha256).read_bytes(), epoch=mtime, is_withheld=is_withheld)


def _remove(container: Container, files: Files) -> None:
    """A folder stays if an earlier step has put something in it."""
    commands = []
    for command, of_folders in (("rm -rf", False), ("rmdir 2>/dev/null", True)):
        paths = sorted((path for path, value in files.items() if (value == FOLDER) == of_folders), reverse=True)
        for at in range(0, len(paths), _NAMES_A_COMMAND):
            commands.append(f"{command} {shlex.join(paths[at : at + _NAMES_A_COMMAND])} || {str(of_folders).lower()}")
    if commands:
        outcome, said = container.shell.capture("set -e\n" + "\n".join(commands))
        if not outcome.ok:
            raise EngineError(
                f"cannot remove the files that `inputs` leaves out: {said.decode(errors='replace')[:200]}"
            )
