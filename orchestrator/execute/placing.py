"""Bringing a container's source files from those of its parent state to those that its step is given."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from orchestrator.engines.archive import File, tar_stream
from orchestrator.engines.seam import Container
from orchestrator.engines.shell import Shell
from orchestrator.errors import EngineError
from orchestrator.execute.states import State
from orchestrator.plan.environment import OWN_FOLDERS
from orchestrator.plan.given import EVERYTHING, FITTED, GIT_INDEX, Files, GivenSources
from orchestrator.sources.git_index import SOURCE_EPOCH, fit_index
from orchestrator.sources.snapshot import EXECUTABLE, FOLDER, LINK, content_of

_NAMES_A_COMMAND = 200
_RESOLVE = r"""for path; do cd -P "$path" && pwd || { [ -e "$path" ] && readlink -f "$path"; }; printf '\000'; done"""


def behind_volumes(shell: Shell, targets: Sequence[str], parent: State | None) -> tuple[str, ...]:
    """The paths, each with a final slash, that lead into a volume. A link may lie on the way to one, or lead there."""
    if not targets:
        return ()
    paths = [*targets, *(path for path, value in (parent.files if parent else {}).items() if value == FOLDER)]
    said = os.fsdecode(shell.capture(f"set -- {shlex.join(paths)}\n{_RESOLVE} 2>/dev/null")[1])
    real = [f"{each or path}/" for path, each in zip(paths, re.split("\n?\0", said), strict=False)]
    volumes = tuple(real[: len(targets)])
    found = (f"{posixpath.normpath(path)}/" for path, each in zip(paths, real, strict=True) if each.startswith(volumes))
    return (*volumes, *found)


def outside(hidden: tuple[str, ...], files: Files) -> dict[str, str]:
    return {path: value for path, value in files.items() if not f"{path}/".startswith(hidden)}


def place(
    container: Container,
    sources: GivenSources,
    parent: State | None,
    *,
    mtime: int,
    hidden: tuple[str, ...],
    extra: Sequence[File],
) -> Files:
    """Returns the source files that the container then has. Nothing in the `hidden` places is touched."""
    had, written = (parent.files, set(parent.written or ())) if parent else ({}, set())
    wanted = sources.files
    if hidden:
        wanted = outside(hidden, wanted) | {path: value for path, value in had.items() if f"{path}/".startswith(hidden)}
        # To replace or remove what lies above a volume would delete the volume's files.
        above = {str(folder) for path in hidden for folder in PurePosixPath(path).parents}
        wanted |= {path: had.get(path, FOLDER) for path in above if path in had or path in wanted}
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
