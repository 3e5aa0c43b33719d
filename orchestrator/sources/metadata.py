"""A `.git` for the copy of a source, and for each of its submodules, in which git answers as it does in the checkout.

It is written from scratch, so it holds none of the checkout's remotes, settings or hooks, and none of its credentials.
Its files have the same names at every commit, since names are part of every step's key.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.folders import key_of, read_cached, write_cached
from orchestrator.scratch import scratch_folder
from orchestrator.sources import git
from orchestrator.sources.git_index import IndexRow, write_index
from orchestrator.sources.history import HistoryPacker, repository_format, shallow_commits
from orchestrator.sources.work_tree import SUBMODULE_MODE, Staged, WorkTree

_FORMAT = 2
_SUBMODULES = ".gitmodules"
# Files are compared as they are, and by size and time alone. Those that the checkout converted are marked as trusted.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"
_CONFIG = "[core]\nbare = false\ncheckStat = minimal\ntrustctime = false\nexcludesFile = .git/ignored\n[gc]\nauto = 0\n"


class Metadata:
    """`take` stores a folder's files and returns them as `Snapshot.files` does; `has` says if such a file is stored."""

    def __init__(
        self, take: Callable[[Path], dict[str, str]], has: Callable[[str], bool], notes: Path, *, fresh: bool
    ) -> None:
        self._take, self._has, self._notes, self._fresh = take, has, notes, fresh

    def files(self, trees: Mapping[str, WorkTree], found: Mapping[str, os.stat_result]) -> dict[str, str]:
        """`trees` are the repositories by their place in the copy: nothing, or a path with a final slash."""
        files: dict[str, str] = {}
        for place, tree in trees.items():
            history, sizes = self._history(tree)
            rows = [
                _row(tree, row, size, found.get(place + row.name)) for row, size in zip(tree.staged, sizes, strict=True)
            ]
            submodules = [
                row.name for row in tree.staged if row.mode == SUBMODULE_MODE and f"{place}{row.name}/" in trees
            ]
            made = history | self._settings(tree, rows, submodules)
            if _SUBMODULES in made:
                files.setdefault(place + _SUBMODULES, made.pop(_SUBMODULES))
            files |= {f"{place}.git/{name}": value for name, value in made.items()}
        return files

    def _history(self, tree: WorkTree) -> tuple[dict[str, str], list[int]]:
        listed = git.line(tree.top, "for-each-ref", "--format=%(refname) %(objectname)", "refs/tags", "refs/replace")
        shallow = shallow_commits(tree)

        def write(folder: Path) -> tuple[dict[str, str], list[int]]:
            with scratch_folder() as scratch:
                history = HistoryPacker(tree, scratch, self._remember)
                sizes = history.pack(dict(row.split(" ") for row in listed.split("\n") if row))
            refs = history.refs | ({f"refs/heads/{tree.branch}": tree.commit} if tree.branch and tree.commit else {})
            (folder / "refs").mkdir()
            _write(
                folder / "packed-refs",
                "# pack-refs with: sorted \n"
                + "".join(f"{refs[name]} {name}\n" for name in sorted(refs, key=os.fsencode)),
            )
            _write(folder / "HEAD", f"ref: refs/heads/{tree.branch}\n" if tree.branch else f"{tree.commit}\n")
            if shallow:
                _write(folder / "shallow", shallow)
            return history.files, sizes

        staged = hashlib.sha256("".join(row.id for row in tree.staged).encode()).hexdigest()
        key = [str(tree.top), tree.prefix, tree.commit, tree.branch, tree.changed_outside, listed, shallow, staged]
        files, (packs, sizes) = self._remember(key, write)
        if not all(map(self._has, packs.values())):
            files, (packs, sizes) = self._make(key, write)
        return files | packs, sizes

    def _settings(self, tree: WorkTree, rows: list[IndexRow], submodules: list[str]) -> dict[str, str]:
        index = write_index(rows, sha256=tree.sha256)
        config = f"{_CONFIG}[core]\nabbrev = {tree.short_id_length}\n{repository_format(tree.sha256)}[submodule]\n"
        config += "".join(f"active = {_quoted(f':(literal){name}')}\n" for name in submodules)
        texts = {"config": config, "ignored": _ignored(tree), "info/attributes": _ATTRIBUTES}
        # The file that lists a subfolder's submodules lies above it, so the copy gets one that git ignores.
        if tree.prefix and (names := [_quoted(row.name) for row in tree.staged if row.mode == SUBMODULE_MODE]):
            texts[_SUBMODULES] = "".join(f"[submodule {name}]\npath = {name}\nurl = /nowhere\n" for name in names)
            texts["ignored"] += f"/{_SUBMODULES}\n"

        def write(folder: Path) -> None:
            (folder / "index").write_bytes(index)
            for name, text in texts.items():
                _write(folder / name, text)

        return self._remember([hashlib.sha256(index).hexdigest(), texts], write)[0]

    def _remember(self, key: object, write: Callable[[Path], Any]) -> tuple[dict[str, str], Any]:
        known = None if self._fresh else read_cached(self._note_of(key))
        return (known[0], known[1]) if known and all(map(self._has, known[0].values())) else self._make(key, write)

    def _make(self, key: object, write: Callable[[Path], Any]) -> tuple[dict[str, str], Any]:
        with scratch_folder() as folder:
            result = write(folder)
            made = self._take(folder), result
        write_cached(self._note_of(key), made)
        return made

    def _note_of(self, key: object) -> Path:
        return self._notes / key_of([_FORMAT, key])


def _row(tree: WorkTree, row: Staged, size_bytes: int, info: os.stat_result | None) -> IndexRow:
    letters = tree.changes.get(row.name, "..")
    if letters[1] != "." or row.mode == SUBMODULE_MODE:
        return IndexRow(row, 0, trusted=False, intent_to_add=letters == ".A")
    # Unchanged for the checkout, and yet not the staged bytes: converted by a filter, left out of a sparse checkout, or
    # on a file system without modes or links.
    is_as_staged = info is not None and (info.st_size, _mode(info)) == (size_bytes, row.mode)
    return IndexRow(row, max(size_bytes, 0), trusted=not is_as_staged, intent_to_add=False)


def _mode(info: os.stat_result) -> int:
    kind = stat.S_IFMT(info.st_mode)
    return kind | (0o755 if info.st_mode & stat.S_IXUSR else 0o644) if kind == stat.S_IFREG else kind


def _ignored(tree: WorkTree) -> str:
    """The patterns that apply to the folder from files outside it. Without them, build output is untracked."""
    parts = tree.prefix.split("/")[:-1]
    files = [(tree.git_folder / "info/exclude", parts)]
    files += [(tree.top.joinpath(*parts[:depth], ".gitignore"), parts[depth:]) for depth in range(len(parts))]
    patterns = ["# Ignored by files outside the copy"]
    for file, below in files:
        with suppress(OSError):
            for pattern in os.fsdecode(file.read_bytes()).splitlines():
                sign, path = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
                folder = "".join(f"{part}/" for part in below)
                if not path or pattern.startswith("#"):
                    continue
                if "/" not in path.rstrip("/") or path.startswith("**/"):
                    patterns.append(pattern)
                elif path.removeprefix("/").startswith(folder):
                    patterns.append(f"{sign}/{path.removeprefix('/').removeprefix(folder)}")
    return "".join(f"{pattern}\n" for pattern in patterns)


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(os.fsencode(text))
