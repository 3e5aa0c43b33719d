"""Files kept once each, named by their sha256."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from orchestrator.scratch import owned_name, sweep

BLOCK_BYTES = 4096
_CHUNK_BYTES = 1 << 20


class Arrival:
    """A file on its way in. It is hashed as it is written, and `keep` gives it its name."""

    def __init__(self, blobs: "Blobs", path: Path, file: BinaryIO) -> None:
        self._blobs, self._path, self._file = blobs, path, file
        self._digest = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        self._digest.update(chunk)
        self._file.write(chunk)

    def so_far(self) -> Path:
        """For a look at what was written, before it is kept."""
        self._file.flush()
        return self._path

    def keep(self, *, only: str | None = None) -> str:
        """Returns its sha256. If that is not the one in `only`, the file is dropped."""
        size_bytes, sha256 = self._file.tell(), self._digest.hexdigest()
        self._file.close()
        if only in (None, sha256) and not self._blobs.holds(sha256):
            target = self._blobs.path(sha256)
            self._path.chmod(0o444)
            target.parent.mkdir(exist_ok=True)
            self._path.replace(target)
            self._blobs.note_added(sha256, size_bytes)
        return sha256


class Blobs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.added_bytes = 0
        """The disk space of what came in through this object."""
        self._verified: set[str] = set()

    def path(self, sha256: str) -> Path:
        return self.folder.joinpath(sha256[:2], sha256)

    def holds(self, sha256: str) -> bool:
        """Whether the file is there and whole. Each is read at most once."""
        if sha256 not in self._verified:
            if sha256_of(self.path(sha256)) != sha256:
                return False
            self._verified.add(sha256)
        return True

    def note_added(self, sha256: str, size_bytes: int) -> None:
        self._verified.add(sha256)
        self.added_bytes += size_bytes + -size_bytes % BLOCK_BYTES

    @contextmanager
    def arrival(self) -> Iterator[Arrival]:
        path = self.folder / "partial" / owned_name()
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("wb") as file:
                yield Arrival(self, path, file)
        finally:
            path.unlink(missing_ok=True)

    def put(self, path: Path, *, only: str | None = None) -> str:
        """Copy a file in, as `Arrival.keep` does."""
        with path.open("rb") as file, self.arrival() as arrival:
            while chunk := file.read(_CHUNK_BYTES):
                arrival.write(chunk)
            return arrival.keep(only=only)

    def files(self) -> Iterator[Path]:
        return self.folder.glob("??/*")

    def sweep(self) -> None:
        sweep(self.folder / "partial")


def sha256_of(path: Path) -> str | None:
    """None for a file that cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def artifact_blobs(reports: Path) -> Blobs:
    """The contents of the artifacts of all the runs in a reports folder."""
    return Blobs(reports / ".store")
