"""The objects and refs of a `.git` that is made for the copy of a source.

It has every commit and tree, but only recent files' contents. They are divided among five packs with fixed names, at
places that depend on the history alone, so that a new commit changes only the small ones:

    0  the old history, up to a multiple of 4096 commits
    1  the history up to a multiple of 64 commits, and the files of that commit
    2  what the tags lead to beyond the old history
    3  the rest of the history
    4  the staged and committed files that pack 1 lacks

The copy of a subfolder is a whole work tree. Its commits keep their ids, and each is replaced (see git-replace) by one
that holds only the subfolder.
"""

import hashlib
import os
import struct
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.sources import git
from orchestrator.sources.work_tree import SUBMODULE_MODE, WorkTree

Remember = Callable[[object, Callable[[Path], Any]], tuple[dict[str, str], Any]]
"""Calls a function with an empty folder, once for each key. Returns the files that it wrote there, and its result."""

OUTSIDE = "(changes outside this folder)"
_OLD_STEP, _RECENT_STEP = 4096, 64
_Refs = dict[str, str]


def repository_format(sha256: bool) -> str:
    return "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n" * sha256


def shallow_commits(tree: WorkTree) -> str:
    with suppress(FileNotFoundError):
        return "".join(sorted((tree.git_folder / "shallow").read_text().splitlines(keepends=True)))
    return ""


class HistoryPacker:
    """Reads a repository's objects from a new one in `scratch`, so nothing is written to it or fetched for it."""

    def __init__(self, tree: WorkTree, scratch: Path, remember: Remember) -> None:
        self._tree, self._scratch, self._remember = tree, scratch, remember
        self._hash = hashlib.sha256 if tree.sha256 else hashlib.sha1
        self._shallow = shallow_commits(tree)
        for name in ("refs", "objects/info", "objects/pack"):
            (scratch / name).mkdir(parents=True)
        (scratch / "HEAD").write_text("ref: refs/heads/none\n")
        (scratch / "config").write_text(repository_format(tree.sha256))
        (scratch / "shallow").write_text(self._shallow)
        (scratch / "objects/info/alternates").write_bytes(os.fsencode(tree.git_folder / "objects"))
        self.files: dict[str, str] = {}
        self.refs: _Refs = {}

    def pack(self, tags: _Refs) -> list[int]:
        """Fills `files` and `refs`. Returns the size of each staged content, or -1 where the repository lacks it."""
        head = self._tree.commit
        line = self._ask("rev-list", "--first-parent", "--reverse", head).split() if head else []
        old, recent = _cut(line, _OLD_STEP), _cut(line, _RECENT_STEP) or next(iter(line), None)
        recent_files = self._files_of(recent)
        self._add(0, [old], lambda: self._between(None, old))
        self._add(1, [old, recent], lambda: self._between(old, recent, recent_files))
        self._add(2, [old, tags], lambda: (self._objects([*tags.values(), *_but(old)], "--filter=tree:0"), {}))
        self._add(3, [recent, head], lambda: self._between(recent, head))
        self.refs |= tags

        staged = self._tree.staged
        found = self._ask("cat-file", "--batch-check", given=(row.id for row in staged)).splitlines()
        sizes = [
            -1 if row.mode == SUBMODULE_MODE or answer.endswith(" missing") else int(answer.split()[2])
            for row, answer in zip(staged, found, strict=True)
        ]
        wanted = {row.id for row, size in zip(staged, sizes, strict=True) if size >= 0} | set(self._files_of(head))
        ids = sorted(wanted.difference(recent_files))
        self._add(4, [ids, self._tree.changed_outside and head], lambda: self._with_outside(ids))
        return sizes

    def _add(self, number: int, key: object, choose: Callable[[], tuple[list[str], _Refs]]) -> None:
        def write(folder: Path) -> _Refs:
            ids, refs = choose()
            packs = folder / "objects/pack"
            packs.mkdir(parents=True)
            name = self._ask(
                "pack-objects", "--quiet", "--threads=1", "--window=0", "--delta-base-offset", f"{packs}/p", given=ids
            ).strip()
            for suffix in ("pack", "idx"):
                (packs / f"p-{name}.{suffix}").rename(packs / f"pack-{number}.{suffix}")
            (packs / f"p-{name}.rev").unlink(missing_ok=True)
            return refs

        tree = self._tree
        # The folder is in the key since two clones of one commit can hold more or less of it.
        files, refs = self._remember([number, key, str(tree.git_folder.resolve()), tree.prefix, self._shallow], write)
        self.files |= files
        self.refs |= refs

    def _run(self, *args: str, given: bytes) -> bytes:
        env = {"GIT_DIR": str(self._scratch), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return git.git(self._scratch, *args, env=env, given=given)

    def _ask(self, *args: str, given: Iterable[str] = ()) -> str:
        return os.fsdecode(self._run(*args, given=os.fsencode("".join(f"{row}\n" for row in given))))

    def _objects(self, tips: list[str], *options: str) -> list[str]:
        listing = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin")
        return self._ask(*listing, *options, given=tips).split() if tips else []

    def _folders(self, commits: list[str]) -> list[str | None]:
        """The source folder's tree in each commit that has it."""
        asked = (f"{commit}:{self._tree.prefix.rstrip('/')}" for commit in commits)
        answers = self._ask("cat-file", "--batch-check=%(objecttype) %(objectname)", given=asked).splitlines()
        return [answer.split()[1] if answer.startswith("tree ") else None for answer in answers]

    def _files_of(self, commit: str | None) -> list[str]:
        if not commit:
            return []
        return self._objects(list(filter(None, self._folders([commit]))) if self._tree.prefix else [f"{commit}:"])

    def _between(self, start: str | None, end: str | None, more: Iterable[str] = ()) -> tuple[list[str], _Refs]:
        """The commits and trees after `start`, up to `end`."""
        tips = [end, *_but(start)] if end else []
        if not self._tree.prefix:
            return [*self._objects(tips, "--filter=blob:none"), *more], {}
        commits = self._objects(tips, "--filter=tree:0")
        empty = self._id("tree", b"")
        folders = [folder or empty for folder in self._folders(commits)]
        refs = self._replace(dict(zip(commits, folders, strict=True)))
        trees = self._objects(list(dict.fromkeys(folders)), "--filter=blob:none")
        return [*commits, *refs.values(), *trees, *more], refs

    def _with_outside(self, ids: list[str]) -> tuple[list[str], _Refs]:
        """A change outside the subfolder makes `describe` say dirty. Here it shows as the deletion of one file."""
        head = self._tree.commit
        if not head or not self._tree.changed_outside:
            return ids, {}
        (folder,) = self._folders([head])
        empty = self._ask("hash-object", "-w", "--stdin").strip()
        rows = self._run("ls-tree", "-z", folder, given=b"") if folder else b""
        marked = self._run("mktree", "-z", "--missing", given=rows + f"100644 blob {empty}\t{OUTSIDE}\0".encode())
        refs = self._replace({head: marked.decode().strip()})
        return [*ids, empty, marked.decode().strip(), *refs.values()], refs

    def _replace(self, trees: dict[str, str]) -> _Refs:
        """Writes each commit again with another tree. Returns the refs that put it in the original's place."""
        originals = self._run("cat-file", "--batch=%(objectsize)", given="".join(f"{c}\n" for c in trees).encode())
        position, refs, bodies = 0, {}, {}
        for commit, tree in trees.items():
            start = originals.index(b"\n", position) + 1
            end = start + int(originals[position:start])
            body = f"tree {tree}".encode() + originals[originals.index(b"\n", start) : end]
            if (replacement := self._id("commit", body)) != commit:
                refs[f"refs/replace/{commit}"], bodies[replacement] = replacement, body
            position = end + 1
        pack = b"PACK" + struct.pack(">II", 2, len(bodies)) + b"".join(map(_packed_commit, bodies.values()))
        self._run("index-pack", "--stdin", given=pack + self._hash(pack).digest())
        return refs

    def _id(self, kind: str, body: bytes) -> str:
        return self._hash(f"{kind} {len(body)}\0".encode() + body).hexdigest()


def _cut(line: list[str], step: int) -> str | None:
    """The last commit at a multiple of `step`. It lags behind, so that short branches share it with their trunk."""
    count = (len(line) - step // 4) // step * step
    return line[count - 1] if count > 0 else None


def _but(commit: str | None) -> list[str]:
    return [f"^{commit}"] if commit else []


def _packed_commit(body: bytes) -> bytes:
    """Its kind and size, seven bits a byte, and then its content: see gitformat-pack."""
    header, size = [0x10 | len(body) & 0x0F], len(body) >> 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header) + zlib.compress(body, 1)
