"""A source frozen by content, so that edits during a run reach none of its entries.

Contents go into the cache once each, and a file whose size, times and inode are as before is not read again.
"""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.artifacts.digest import CHUNK_BYTES
from orchestrator.artifacts.store import Store
from orchestrator.engines.seam import File
from orchestrator.errors import EngineError
from orchestrator.folders import cache_folder, key_of, read_cached, write_atomically, write_cached
from orchestrator.results.record import Source
from orchestrator.sources import git, listing
from orchestrator.sources.metadata import Metadata

EXECUTABLE, LINK, FOLDER = "x:", "l:", "d:"
ENTRY_VARIABLE = "MATRIX_ENTRY"
# Some file systems keep times to 2 s. A file changed more recently could change again and show the same times.
_SETTLED_NS = 2_500_000_000


def source_store() -> Store:
    return Store(cache_folder() / "sources/contents")


def manifest_path(digest: str) -> Path:
    """`Snapshot.files` as JSON. Its sha256 is the digest."""
    return cache_folder() / "sources/manifests" / f"{digest}.json"


def read_manifest(digest: str) -> dict[str, str] | None:
    try:
        content = manifest_path(digest).read_bytes()
    except OSError:
        return None
    return json.loads(content) if hashlib.sha256(content).hexdigest() == digest else None


def write_manifest(files: dict[str, str]) -> str:
    """Returns the digest. Writing it anew also marks its contents as in use."""
    content = json.dumps(files, sort_keys=True).encode()
    digest = hashlib.sha256(content).hexdigest()
    write_atomically(manifest_path(digest), content)
    return digest


def content_of(value: str) -> str | None:
    """The sha256 in a value of `Snapshot.files`, unless it is a link or a folder."""
    return None if value.startswith((LINK, FOLDER)) else value.removeprefix(EXECUTABLE)


@dataclass(frozen=True)
class Snapshot:
    record: Source
    files: dict[str, str]
    """By path: a sha256, with `x:` before it for an executable; `l:` and a link's target; `d:` for an empty folder."""
    reads_entry_name: bool = False
    """Whether some file mentions MATRIX_ENTRY, so that entries with other names could build other bytes."""
    store: Store = field(default_factory=source_store, compare=False)
    refill: Callable[[], object] = field(default=lambda: None, compare=False)
    """Puts contents that were lost from the cache back, if the originals are still the same."""

    def placed(self, root: str, names: Iterable[str] | None = None) -> Iterator[File]:
        """The files, or some of them, for a container's folder `root`; each after the folders that hold it."""
        folders = {""}
        yield File(root)
        for name in sorted(self.files if names is None else names):
            value = self.files[name]
            parent = name if value == FOLDER else name.rpartition("/")[0]
            missing = []
            while parent not in folders:
                folders.add(parent)
                missing.append(File(f"{root}/{parent}"))
                parent = parent.rpartition("/")[0]
            yield from reversed(missing)
            if sha256 := content_of(value):
                yield File(f"{root}/{name}", 0o755 if value.startswith(EXECUTABLE) else 0o644, self.content(sha256))
            elif value != FOLDER:
                yield File(f"{root}/{name}", 0o777, link=value.removeprefix(LINK))

    def content(self, sha256: str) -> Path:
        if not self.store.holds(sha256):
            self.refill()
            if not self.store.holds(sha256):
                raise EngineError("the cached copy of the source is damaged, and the source has changed; run again")
        return self.store.path(sha256)


class _Reader:
    """Takes one folder's files into the store."""

    def __init__(self, store: Store, folder: Path, known: dict[str, list[str]]) -> None:
        self._store, self._folder, self._known = store, folder, known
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
        digest, word, tail, mentions = hashlib.sha256(), ENTRY_VARIABLE.encode(), b"", False
        with path.open("rb") as file, self._store.arrival() as arrival:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
                arrival.write(chunk)
                mentions = mentions or word in chunk or word in tail + chunk[: len(word)]
                tail = chunk[-len(word) :]
            arrival.keep(digest.hexdigest())
        return [digest.hexdigest(), *[ENTRY_VARIABLE] * mentions]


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
    listed = listing.list_source(folder, reports, exported=exported, submodules=submodules)

    store = source_store()
    index = cache_folder() / "sources/indexes" / key_of(str(folder))
    known = {} if fresh or exported else read_cached(index) or {}
    reader = _Reader(store, folder, known)
    files = reader.read(listed.found)
    if reader.settled != known and not exported:
        write_cached(index, reader.settled)

    if git_metadata:
        files |= _metadata(store, listed, fresh=fresh)

    record = Source(
        digest=write_manifest(files),
        origin=origin or str(folder),
        commit=listed.commit,
        ref=exported.ref if exported else None,
        dirty=listed.dirty,
        git_metadata=git_metadata and bool(listed.trees),
    )

    def refill() -> None:
        take_snapshot(
            folder, reports=reports, git_metadata=git_metadata, submodules=submodules, exported=exported, fresh=True
        )

    return Snapshot(record, files, reader.reads_entry_name, store, refill)


def _metadata(store: Store, listed: listing.Listing, *, fresh: bool) -> dict[str, str]:
    def take(folder: Path) -> dict[str, str]:
        return _Reader(store, folder, {}).read({name: (folder / name).lstat() for name in listing.every_file(folder)})

    def has(value: str) -> bool:
        return value == FOLDER or store.path(value).exists()

    return Metadata(take, has, fresh=fresh).files(listed.trees, listed.found)
