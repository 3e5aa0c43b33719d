"""What git knows of a source folder: its commit, its staged files, and which of them it calls changed."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import UsageError
from orchestrator.sources import git

SUBMODULE_MODE = 0o160000
_STATUS = ("status", "-z", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames")
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10}


class Staged(NamedTuple):
    name: str
    mode: int
    id: str
    stage: int = 0
    """From 1 to 3 for the sides of a conflict."""


@dataclass(frozen=True, kw_only=True)
class WorkTree:
    """A folder of a repository, as it is or as it was in a commit. Names are relative to that folder."""

    top: Path
    prefix: str
    """The folder's path below `top` with a final slash, or nothing."""
    git_folder: Path
    commit: str | None
    """None before the first commit."""
    branch: str | None
    short_id_length: int
    sha256: bool
    staged: list[Staged]
    changes: dict[str, str] = field(default_factory=dict)
    """The two letters of `git status`: for the index, and for the file. A dot stands for unchanged."""
    untracked: list[str] = field(default_factory=list)
    changed_outside: bool = False
    """Whether a tracked file outside the folder has changed."""


def read_work_tree(folder: Path) -> WorkTree | None:
    """None if the folder is in no repository, or git ignores all of it."""
    if not shutil.which("git"):
        return None
    try:
        top, git_folder, sha256, short_id_length = _locate(folder, "HEAD")
    except UsageError as error:
        if "not a git repository" in str(error):
            return None
        raise
    prefix = f"{folder}/"[len(os.fspath(top / "x")) - 1 :]
    # Looking for untracked files is the slow part, so a subfolder's repository is not searched for them as a whole.
    rows = git.paths(top, *_STATUS, "--untracked-files=no" if prefix else "--untracked-files=all")
    untracked = git.paths(folder, *git.UNTRACKED) if prefix else [row[2:] for row in rows if row.startswith("? ")]
    headers = dict(row[2:].split(" ", 1) for row in rows if row.startswith("# "))
    changes = {row.split(" ", _FIELDS_BEFORE_PATH[row[0]])[-1]: row[2:4] for row in rows if row[0] in "1u"}
    staged = []
    for row in git.paths(folder, "ls-files", "-z", "--stage"):
        words, _, name = row.partition("\t")
        mode, object_id, stage = words.split()
        staged.append(Staged(name, int(mode, 8), object_id, int(stage)))
    if prefix and not staged and not untracked:
        return None
    return WorkTree(
        top=top,
        prefix=prefix,
        git_folder=git_folder,
        commit=None if headers["branch.oid"] == "(initial)" else headers["branch.oid"],
        branch=None if headers["branch.head"] == "(detached)" else headers["branch.head"],
        short_id_length=short_id_length,
        sha256=sha256,
        staged=staged,
        changes={name[len(prefix) :]: letters for name, letters in changes.items() if name.startswith(prefix)},
        untracked=untracked,
        changed_outside=any(not name.startswith(prefix) for name in changes),
    )


def read_commit(revision: git.Revision) -> WorkTree:
    """The revision's folder as a clean checkout of it would be."""
    prefix, staged = revision.prefix, []
    for row in git.paths(revision.top, "ls-tree", "-z", "-r", revision.commit):
        words, _, name = row.partition("\t")
        mode, kind, object_id = words.split()
        if kind == "commit" and prefix.startswith(f"{name}/") and (revision.top / name / ".git").exists():
            return read_commit(git.Revision(revision.top / name, object_id, prefix=prefix[len(name) + 1 :]))
        if name.startswith(prefix):
            staged.append(Staged(name[len(prefix) :], int(mode, 8), object_id))
    top, git_folder, sha256, short_id_length = _locate(revision.top, revision.commit)
    full_name = git.line(top, "rev-parse", "--verify", "--symbolic-full-name", revision.ref) if revision.ref else ""
    return WorkTree(
        top=top,
        prefix=prefix,
        git_folder=git_folder,
        commit=revision.commit,
        branch=full_name.removeprefix("refs/heads/") if full_name.startswith("refs/heads/") else None,
        short_id_length=short_id_length,
        sha256=sha256,
        staged=staged,
    )


def _locate(folder: Path, commit: str) -> tuple[Path, Path, bool, int]:
    """The top of the work tree, the folder with its objects, whether they are named by sha256, and `%h`'s length."""
    questions = ("rev-parse", "--show-toplevel", "--git-common-dir", "--show-object-format")
    try:
        top, git_folder, algorithm, short_id = git.line(folder, *questions, "--short", commit).split("\n")
    except UsageError:  # before the first commit; any other cause is raised again
        top, git_folder, algorithm, short_id = *git.line(folder, *questions).split("\n"), "0" * 7
    return Path(top), folder / git_folder, algorithm == "sha256", len(short_id)
