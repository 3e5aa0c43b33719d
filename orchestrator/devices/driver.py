"""The files of a vendor's driver on this host, which compilers link against and runtimes load."""

import hashlib
import os
import platform
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.devices.host import host_path
from orchestrator.devices.vendor import Vendor
from orchestrator.folders import cache_folder, key_of, read_cached, write_cached

SYSTEM_LIBRARIES = (f"/usr/lib/{platform.machine()}-linux-gnu", "/usr/lib64", "/usr/lib")

_SETTLED_SECONDS = 2
"""A file changed more recently could change again within one tick of its timestamps, so its hash is not kept."""


@dataclass(frozen=True)
class Driver:
    """Each value is the real path on this host."""

    mounts: dict[str, Path]
    """By the path at which programs expect it."""
    libraries: dict[str, Path]
    """By file name. The rest of their folder is left out, since it could shadow the image's own libraries."""
    library_folder: Path | None

    def __bool__(self) -> bool:
        return bool(self.mounts or self.libraries)


def find_driver(vendor: Vendor) -> Driver:
    """As much of it as the host has, which on a build server may be nothing."""
    mounts = {path: host_path(path).resolve() for path in vendor.nodes.mounts if host_path(path).exists()}
    globs = vendor.nodes.libraries
    for folder in map(host_path, (*vendor.nodes.library_folders, *SYSTEM_LIBRARIES) if globs else ()):
        if any(path.is_file() for path in folder.glob(globs[0])):
            found = sorted(path for pattern in globs for path in folder.glob(pattern) if path.is_file())
            return Driver(mounts, {path.name: path.resolve() for path in found}, folder)
    return Driver(mounts, {}, None)


def driver_digest(vendor: Vendor) -> str:
    """Equal on two hosts whose driver files have the same names and content. Empty where there are none."""
    if not (driver := find_driver(vendor)):
        return ""
    roots = driver.mounts | driver.libraries
    memo = cache_folder() / "drivers" / key_of(vendor.name)[:16]
    known: dict[str, str] = read_cached(memo) or {}
    kept: dict[str, str] = {}
    contents = {}
    for name, path in (item for root in roots.items() for item in _walk(*root)):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode):
            stamp = f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            digest = known.get(stamp) or kept.get(stamp) or _hash(path, status)
            if time.time() - status.st_ctime > _SETTLED_SECONDS:
                kept[stamp] = digest
            contents[name] = f"{digest} {bool(status.st_mode & stat.S_IXUSR)}"
        else:
            contents[name] = f"-> {path.readlink()}" if path.is_symlink() else str(stat.S_IFMT(status.st_mode))
    if kept != known:
        write_cached(memo, kept)
    return key_of(contents)


def _walk(name: str, root: Path) -> Iterator[tuple[str, Path]]:
    """Links inside a mounted folder are not followed: a container resolves them among its own files."""
    yield name, root
    for folder, folders, files in os.walk(root):
        for child in (*folders, *files):
            yield f"{name}{folder.removeprefix(str(root))}/{child}", Path(folder, child)


def _hash(path: Path, status: os.stat_result) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except PermissionError:
        # Drivers keep some files for root, and root in a container can read them.
        return f"unreadable {status.st_size} {status.st_mtime_ns}"
