"""A source frozen by content, so that edits during a run reach none of its entries.

Each source has an item in the store that holds its contents, once each. A file whose size, times and inode are as
before is not read again.
"""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from orchestrator.artifacts.digest import CHUNK_BYTES
from orchestrator.errors import EngineError
from orchestrator.folders import key_of, read_cached, write_cached
from orchestrator.results.record import Source
from orchestrator.sources import git, listing
from orchestrator.sources.metadata import Metadata
from orchestrator.store import items
from orchestrator.store.blobs import BLOCK_BYTES, Blobs
from orchestrator.store.eviction import drop
from orchestrator.store.items import Item, Label

EXECUTABLE, LINK, FOLDER = "x:", "l:", "d:"
ENTRY_VARIABLE = "MATRIX_ENTRY"
_EMPTY = hashlib.sha256().hexdigest()
# Some file systems keep times to 2 s. A file changed more recently could change again and show the same times.
_SETTLED_NS = 2_500_000_000
_SPARE_BYTES = 256 << 20


def content_of(value: str) -> str | None:
    """The sha256 in a value of `Snapshot.files`, unless it is a link or a folder."""
    return None if value.startswith((LINK, FOLDER)) else value.removeprefix(EXECUTABLE)


def shape_of(value: str) -> str:
    """What is left of such a value without the content: the kind, the mode, a link's target and whether it is empty."""
    if value.startswith((LINK, FOLDER)) or value.endswith(_EMPTY):
        return value
    return EXECUTABLE if value.startswith(EXECUTABLE) else ""


def is_in_git(path: str) -> bool:
    return ".git" in path and "/.git/" in f"/{path}/"


def _manifest(files: dict[str, str]) -> bytes:
    """Without `.git`, whose packs differ between two clones of one commit."""
    return json.dumps({name: value for name, value in files.items() if not is_in_git(name)}, sort_keys=True).encode()


class Contents:
    """The item that holds a source's contents."""

    def __init__(self, origin: str) -> None:
        self.item: Item = items.put(f"source-{key_of(origin)[:24]}")
        self.blobs = Blobs(self.item.folder / "contents")
        self.blobs.sweep()

    def settle(self) -> int:
        """After adding some. Returns the item's size."""
        label = self.item.label
        if not label or self.blobs.added_bytes:
            known_bytes = label.size_bytes + self.blobs.added_bytes if label else items.disk_bytes(self.item.folder)
            self.item.seal(label := Label(size_bytes=known_bytes))
            self.blobs.added_bytes = 0
        return label.size_bytes


@dataclass(frozen=True, eq=False)
class Snapshot:
    record: Source
    files: dict[str, str]
    """By path: a sha256, with `x:` before it for an executable; `l:` and a link's target; `d:` for an empty folder."""
    contents: Contents
    reads_entry_name: bool = False
    """Whether some file mentions MATRIX_ENTRY."""
    size_bytes: int = 0
    refill: Callable[[], object] = field(default=lambda: None)
    """Puts contents that were lost from the store back, if the originals are still the same."""

    @cached_property
    def manifest(self) -> bytes:
        """The list of its files that a run keeps. Its sha256 is the digest."""
        return _manifest(self.files)

    def content(self, sha256: str) -> Path:
        blobs = self.contents.blobs
        if not blobs.holds(sha256):
            self.refill()
            if not blobs.holds(sha256):
                raise EngineError("the cached copy of the source is damaged, and the source has changed; run again")
        return blobs.path(sha256)


class _FolderReader:
    """Takes one folder's files into the store."""

    def __init__(self, blobs: Blobs, folder: Path, known: dict[str, list[str]]) -> None:
        self._blobs, self._folder, self._known = blobs, folder, known
        self._settled_before_ns = time.time_ns() - _SETTLED_NS
        self.settled: dict[str, list[str]] = {}
        self.reads_entry_name = False

    def read(self, found: dict[str, os.stat_result]) -> dict[str, str]:
        files = {}
        for name, info in found.items():
            if stat.S_ISLNK(info.st_mode):
                files[name] = LINK + os.readlink(self._folder / name)  # noqa: PTH115 - Path would tidy the target
            elif stat.S_ISDIR(info.st_mode):
                files[name] = FOLDER
            else:
                stamp = f"{info.st_size} {info.st_mtime_ns} {info.st_ctime_ns} {info.st_ino}"
                row = self._known.get(name)
                if not row or row[0] != stamp:
                    row = [stamp, *self._take(self._folder / name)]
                if info.st_ctime_ns < self._settled_before_ns:
                    self.settled[name] = row
                self.reads_entry_name |= len(row) > 2
                files[name] = EXECUTABLE + row[1] if info.st_mode & stat.S_IXUSR else row[1]
        return files

    def _take(self, path: Path) -> list[str]:
        """Its sha256, and ENTRY_VARIABLE if it mentions that."""
        word, tail, mentions = ENTRY_VARIABLE.encode(), b"", False
        with path.open("rb") as file, self._blobs.arrival() as arrival:
            while chunk := file.read(CHUNK_BYTES):
                arrival.write(chunk)
                mentions = mentions or word in chunk or word in tail + chunk[: len(word)]
                tail = chunk[-len(word) :]
            return [arrival.keep(), *[ENTRY_VARIABLE] * mentions]


def take_snapshot(
    folder: Path,
    *,
    reports: Sequence[Path] = (),
    git_metadata: bool = False,
    submodules: bool = True,
    exported: git.Revision | None = None,
    origin: str | None = None,
    fresh: bool = False,
) -> Snapshot:
    """Freeze a folder, leaving out what samebuild wrote to `reports`.

    `git_metadata` adds a `.git`. `exported` is the commit that the folder was written from, in which case nothing in
    it is ignored. With `fresh`, every file is read.
    """
    folder = folder.resolve()
    origin = origin or str(folder)
    listed = listing.list_source(folder, reports, exported=exported, submodules=submodules)

    contents = Contents(origin)
    index = contents.item.folder / f"index-{key_of(str(folder))[:16]}"
    known = {} if fresh or exported else read_cached(index) or {}
    reader = _FolderReader(contents.blobs, folder, known)
    files = reader.read(listed.found)
    if reader.settled != known and not exported:
        write_cached(index, reader.settled)
    size_bytes = sum(info.st_size for info in listed.found.values())
    if git_metadata:
        metadata = _metadata(contents, listed, fresh=fresh)
        size_bytes += sum(contents.blobs.path(value).stat().st_size for value in metadata.values() if value != FOLDER)
        files |= metadata

    def again(*, fresh: bool) -> Snapshot:
        options = {"git_metadata": git_metadata, "submodules": submodules, "fresh": fresh}
        return take_snapshot(folder, reports=reports, exported=exported, origin=origin, **options)

    # Once old versions take most of the item, it is made anew, unless another run has it too.
    if contents.settle() > 2 * (size_bytes + BLOCK_BYTES * len(files)) + _SPARE_BYTES and not fresh:
        contents.item.release()
        drop(contents.item.name)
        return again(fresh=True)

    record = Source(
        digest=hashlib.sha256(_manifest(files)).hexdigest(),
        origin=origin,
        commit=listed.commit,
        ref=exported.ref if exported else None,
        dirty=listed.dirty,
        git_metadata=git_metadata and bool(listed.trees),
    )
    return Snapshot(record, files, contents, reader.reads_entry_name, size_bytes, lambda: again(fresh=True))


def _metadata(contents: Contents, listed: listing.SourceFiles, *, fresh: bool) -> dict[str, str]:
    def take(folder: Path) -> dict[str, str]:
        found = {name: (folder / name).lstat() for name in listing.every_file(folder)}
        return _FolderReader(contents.blobs, folder, {}).read(found)

    def has(value: str) -> bool:
        return value == FOLDER or contents.blobs.path(value).exists()

    return Metadata(take, has, contents.item.folder / "git", fresh=fresh).files(listed.trees, listed.found)
