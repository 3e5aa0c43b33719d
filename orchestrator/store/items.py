"""The store: a folder for each thing that is kept between runs, such as a state or the contents of a source.

Whoever uses an item holds a shared lock on its folder, and nothing is evicted without the exclusive one. An item counts
only once it has its label, so one that a killed process left half made is never used, and is the first to go.
"""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.folders import cache_folder, read_cached, write_cached

_LABEL = "label"


@dataclass(frozen=True, kw_only=True)
class Label:
    """All that eviction knows of an item."""

    size_bytes: int
    """On disk, with what a daemon holds for it."""
    needs: str | None = None
    """The item without which this one is of no use."""
    series: str | None = None
    """Shared by the versions of one thing, of which only the last few are kept."""
    only_for: str | None = None
    """The `owned_name` of the one run that may use it."""
    image: str | None = None
    """What a daemon holds for it."""


class Item:
    """Safe from eviction until it is released, or nothing refers to it any more."""

    def __init__(self, folder: Path, lock: int) -> None:
        self.folder, self.name = folder, folder.name
        self.release = weakref.finalize(self, os.close, lock)

    @property
    def label(self) -> Label | None:
        return read_label(self.name)

    def seal(self, label: Label) -> None:
        write_cached(self.folder / _LABEL, label)


def store_folder() -> Path:
    return cache_folder().resolve() / "store"


def read_label(name: str) -> Label | None:
    fields = read_cached(store_folder() / name / _LABEL)
    return Label(**fields) if fields else None


def _lock(name: str, kind: int) -> Item | None:
    folder = store_folder() / name
    try:
        lock = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return None
    item = Item(folder, lock)
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(lock, kind)
        if os.path.samestat(os.fstat(lock), folder.stat()):  # or it was evicted while we waited
            return item
    item.release()
    return None


def hold(name: str) -> Item | None:
    """None if there is no such item."""
    return _lock(name, fcntl.LOCK_SH)


def hold_alone(name: str) -> Item | None:
    """None also if somebody is using it."""
    return _lock(name, fcntl.LOCK_EX | fcntl.LOCK_NB)


def put(name: str) -> Item:
    """The item of that name, made empty if there is none. Its maker fills the folder and seals it."""
    while not (item := hold(name)):
        store_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        (store_folder() / name).mkdir(exist_ok=True)
    note_use(item)
    return item


def note_use(item: Item) -> None:
    os.utime(item.folder)


def by_last_use(prefix: str = "") -> Iterator[tuple[str, float]]:
    """The names that start with `prefix`, each with when it was last used, the latest first."""
    found = []
    with suppress(FileNotFoundError), os.scandir(store_folder()) as folders:
        for folder in folders:
            if folder.name.startswith(prefix):
                with suppress(FileNotFoundError):
                    found.append((folder.name, folder.stat().st_mtime))
    return iter(sorted(found, key=lambda pair: pair[1], reverse=True))


def disk_bytes(folder: Path) -> int:
    """In whole blocks, which for many small files is far more than their sizes."""
    total_bytes = 0
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with suppress(OSError):  # a run may be at work in it
                total_bytes += os.lstat(f"{parent}/{name}").st_blocks * 512
    return total_bytes
