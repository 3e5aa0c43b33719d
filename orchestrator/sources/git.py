"""Questions to git. None of them changes the user's checkout or index."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import UsageError

# A git hook sets these for its own repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
UNTRACKED = ("ls-files", "-z", "--others", "--exclude-standard")


def git(folder: Path, *args: str, env: Mapping[str, str] | None = None, given: bytes = b"") -> bytes:
    """Standard output. Raises UsageError with git's own words."""
    variables = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    variables |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **(env or {})}
    done = subprocess.run(["git", *args], cwd=folder, env=variables, input=given, capture_output=True)
    if done.returncode:
        raise UsageError(f"git {args[0]}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def line(folder: Path, *args: str) -> str:
    return os.fsdecode(git(folder, *args)).removesuffix("\n")


def paths(folder: Path, *args: str, env: Mapping[str, str] | None = None) -> list[str]:
    """For a command that was given `-z`."""
    return os.fsdecode(git(folder, *args, env=env)).split("\0")[:-1]


def top_of(folder: Path) -> Path | None:
    """The top of the work tree that holds a folder, if there is one."""
    if not shutil.which("git"):
        return None
    try:
        return Path(line(folder, "rev-parse", "--show-toplevel"))
    except UsageError as error:
        if "not a git repository" in str(error):
            return None
        raise


def find_commit(folder: Path, ref: str) -> str | None:
    try:
        return line(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    except UsageError:
        return None


@dataclass(frozen=True)
class Revision:
    """A commit of the repository whose work tree is at `top`."""

    top: Path
    commit: str
    ref: str | None = None
    prefix: str = ""
    """The folder that is meant, with a final slash; or nothing for the whole."""


def revision(folder: Path, ref: str) -> Revision:
    """Raises UsageError if the folder is in no repository, or the repository has no such commit."""
    if not (top := top_of(folder)):
        raise UsageError(f"{ref!r} must be a commit, but {folder} is not in a git repository")
    if not (commit := find_commit(top, ref)):
        raise UsageError(f"{top} has no commit {ref!r}; check its spelling, or `git fetch` it")
    return Revision(top, commit, ref)


def branch_point(other: Revision, until: str | None = None) -> Revision:
    """Where the work tree, or the commit `until`, branched off `other`."""
    try:
        return Revision(other.top, line(other.top, "merge-base", other.commit, until or "HEAD"))
    except UsageError:  # a shallow clone may lack it
        return other


def changed_since(base: Revision, until: str | None = None) -> list[str]:
    """The files that the work tree, or the commit `until`, does not have as `base` has them."""
    diff = ("diff", "-z", "--name-only", "--no-renames", "--no-relative", "--ignore-submodules=none")
    names = paths(base.top, *diff, base.commit, *([until] if until else []), "--")
    return names if until else names + paths(base.top, *UNTRACKED)


def export(revision: Revision, target: Path) -> None:
    """Write a commit's files, with those of its submodules, as a checkout would."""
    target.mkdir(parents=True, exist_ok=True)
    index = target / ".git"  # the one name that no commit can hold
    env = {"GIT_INDEX_FILE": str(index)}
    git(revision.top, "read-tree", "--no-sparse-checkout", revision.commit, env=env)
    git(revision.top, "checkout-index", "--all", f"--prefix={target}/", env=env)
    rows = paths(revision.top, "ls-files", "-z", "--stage", env=env)
    index.unlink()
    for row in rows:
        if row.startswith("160000 "):
            name, commit = row.partition("\t")[2], row.split()[1]
            submodule = revision.top / name
            if not (submodule / ".git").exists():
                continue  # empty here as in the checkout
            if not find_commit(submodule, commit):
                raise UsageError(f"the submodule {name} lacks commit {commit[:12]}; run `git -C {name} fetch`")
            export(Revision(submodule, commit), target / name)
