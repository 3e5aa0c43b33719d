"""md5 and sha256 in one pass."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

CHUNK_BYTES = 1 << 20
_BATCH_BYTES = 8 << 20


@dataclass(frozen=True)
class Digest:
    size_bytes: int
    md5: str
    sha256: str


class Md5:
    """md5 takes longer than sha256, reading and writing together, so for a large file it gets a thread of its own."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._md5 = hashlib.md5(usedforsecurity=False)
        self._batch = bytearray()
        self._worker: Thread | None = None

    def update(self, chunk: bytes) -> None:
        self.size_bytes += len(chunk)
        self._batch += chunk
        if len(self._batch) >= _BATCH_BYTES:
            self._catch_up()
            self._worker = Thread(target=self._md5.update, args=[self._batch])
            self._worker.start()
            self._batch = bytearray()

    def _catch_up(self) -> None:
        if self._worker:
            self._worker.join()

    def hexdigest(self) -> str:
        self._catch_up()
        self._md5.update(self._batch)
        self._batch.clear()
        return self._md5.hexdigest()


def digest_file(path: Path) -> Digest:
    md5, sha256 = Md5(), hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            md5.update(chunk)
            sha256.update(chunk)
    return Digest(md5.size_bytes, md5.hexdigest(), sha256.hexdigest())
