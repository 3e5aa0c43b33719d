"""Which files of a folder are its source: tracked and untracked ones, minus those that git ignores."""

import os
import re
import shutil
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.folders import EXPORT_FOLDER, cache_folder
from orchestrator.scratch import scratch_folder
from orchestrator.sources import git
from orchestrator.sources.work_tree import SUBMODULE_MODE, WorkTree, read_commit, read_work_tree

_OF_NOX = r"(.*/)?(\.nox/|__pycache__/noxfile\.)"
_OF_REPORTS = r"(\d{8}-\d{6}|latest|index\.html$|\.)"


def own_output(folder: Path, reports: Sequence[Path]) -> re.Pattern[str]:
    """Matches the paths below `folder` that samebuild and nox write, which are no source unless git tracks them."""
    ours = [(path, _OF_REPORTS) for path in reports if path.resolve() != folder] + [(cache_folder(), "")]
    ours += [(path, r"(\d{8}-\d{6}-\d{3}/|latest$|\.store/)") for path in reports if path.resolve() == folder]
    if leases := os.environ.get("SAMEBUILD_LEASE_DIR"):
        ours.append((Path(leases), ""))
    patterns = [_OF_NOX, f"(.*/)?{EXPORT_FOLDER}/"]
    for path, children in ours:
        if (real := path.resolve()).is_relative_to(folder):
            patterns.append("".join(f"{re.escape(part)}/" for part in real.relative_to(folder).parts) + children)
    return re.compile("|".join(filter(None, patterns)))


def every_file(folder: Path) -> list[str]:
    """Files, links and empty folders."""
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        prefix = f"{parent}/"[len(str(folder)) + 1 :]
        names += [prefix + name for name in files + links if name != ".git"]
        if prefix and not folders and not files:
            names.append(prefix[:-1])
    return names


def not_ignored(folder: Path) -> list[str]:
    """For a folder outside any repository, whose `.gitignore` files still count."""
    if not shutil.which("git"):
        return every_file(folder)
    with scratch_folder() as empty:
        git.git(empty, "init", "--quiet", "--bare", "--template=")
        return git.paths(folder, *git.UNTRACKED, env={"GIT_DIR": str(empty), "GIT_WORK_TREE": str(folder)})


@dataclass(frozen=True)
class SourceFiles:
    found: dict[str, os.stat_result]
    """Files, links and empty folders."""
    trees: dict[str, WorkTree]
    """The repositories by their place: nothing for the folder itself, or a submodule's path with a final slash."""
    commit: str | None
    dirty: bool


def list_source(
    folder: Path, reports: Sequence[Path], *, exported: git.Revision | None = None, submodules: bool = True
) -> SourceFiles:
    """`exported` is the commit that the folder was written from, in which case nothing in it is ignored."""
    skip = own_output(folder, reports)
    trees: dict[str, WorkTree] = {}
    found: dict[str, os.stat_result] = {}

    def add(place: str, tree: WorkTree | None) -> None:
        """A repository, or else a plain folder, and the repositories in it."""
        if tree:
            trees[place] = tree
        commits = {row.name: row.id for row in tree.staged if row.mode == SUBMODULE_MODE} if tree else {}
        names = [
            name for name in (tree.untracked if tree else not_ignored(folder / place)) if not skip.match(place + name)
        ]
        names += [row.name for row in tree.staged] if tree else []
        for name, info in _examine(folder / place, names).items():
            inner = None
            if stat.S_ISDIR(info.st_mode) and (submodules or name not in commits):
                if not exported:
                    inner = read_work_tree(folder / place / name) if (folder / place / name / ".git").exists() else None
                elif tree and ((top := tree.top / tree.prefix / name) / ".git").exists():
                    ref = "HEAD" if git.find_commit(top, "HEAD") == commits[name] else None
                    inner = read_commit(git.Revision(top, commits[name], ref))
            if inner:
                add(f"{place}{name}/", inner)
            else:
                found[place + name] = info

    add("", tree := read_commit(exported) if exported else read_work_tree(folder))
    dirty = bool(tree and tree.commit and (tree.changes or not all(map(skip.match, tree.untracked))))
    return SourceFiles(found, trees, tree.commit if tree else None, dirty)


def _examine(folder: Path, names: list[str]) -> dict[str, os.stat_result]:
    """The files, links and folders among `names` that exist."""
    found: dict[str, os.stat_result] = {}
    links = []
    for name in names:
        name = name.rstrip("/")
        try:
            info = os.lstat(f"{folder}/{name}")
        except (FileNotFoundError, NotADirectoryError):  # tracked, but deleted
            continue
        if stat.S_ISREG(info.st_mode) or stat.S_ISDIR(info.st_mode):
            found[name] = info
        elif stat.S_ISLNK(info.st_mode):
            found[name] = info
            links.append(f"{name}/")
    # Where a tracked folder has become a link, git still lists what it held.
    behind_links = tuple(link for link in links if (folder / link).is_dir())
    return {name: info for name, info in found.items() if not name.startswith(behind_links)} if behind_links else found
