"""Where samebuild keeps its own files on a host, and how it replaces one without a torn state."""

import fcntl
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

EXPORT_FOLDER = "samebuild-export"
"""Holds all that `--export` writes into the folder that it is given. It is never part of a source."""


def _given_cache_folder() -> Path:
    if moved := os.environ.get("SAMEBUILD_CACHE_DIR"):
        return Path(moved).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("samebuild")


def cache_folder() -> Path:
    """The current user's caches. Deleting it between runs loses only time.

    The folder that the user names may hold files of theirs, so all of ours are in one folder inside it.
    """
    return _given_cache_folder() / "samebuild-cache-2"


def cache_id() -> str:
    """Marks what an engine holds for this cache folder, apart from that of other users and hosts."""
    return hashlib.sha256(os.fsencode(f"{os.uname().nodename}:{_given_cache_folder()}")).hexdigest()[:12]


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def in_use(folder: Path) -> Iterator[None]:
    """A shared lock on a folder, which keeps `clean` away from it."""
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


@contextmanager
def held_alone(folder: Path) -> Iterator[bool]:
    """False if the folder is `in_use`. If true, whoever wants to use it waits until this is left."""
    with _opened(folder) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        except BlockingIOError:
            alone = False
        yield alone


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old content or the new, never a part; on failure the old stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    """For files that are never changed in place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # another file system, or one without links
        shutil.copyfile(source, target)


def key_of(value: object) -> str:
    """A cache key for plain values, dataclasses and models."""
    return hashlib.sha256(json.dumps(value, default=vars, sort_keys=True).encode()).hexdigest()


def write_cached(path: Path, value: object) -> None:
    """JSON under its own checksum."""
    content = json.dumps(value, default=vars).encode()
    write_atomically(path, hashlib.sha256(content).hexdigest().encode() + b"\n" + content)


def read_cached(path: Path) -> Any:
    """What `write_cached` wrote, or None if it is missing or damaged."""
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    return json.loads(content) if checksum == hashlib.sha256(content).hexdigest().encode() else None
