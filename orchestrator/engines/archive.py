"""Files on their way into a container, as the tar stream that every engine takes."""

import io
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class File:
    """A folder, link or file to put in a container."""

    path: str
    mode: int = 0o755
    content: Path | bytes | None = None
    link: str | None = None


def tar_stream(files: Iterable[File], *, mtime: int, uid: int, gid: int) -> Iterator[bytes]:
    """In large pieces. `tarfile` can only push a stream, and an engine wants to pull."""
    pending = bytearray()
    for file in files:
        info = tarfile.TarInfo(file.path.lstrip("/"))
        info.mode, info.mtime, info.uid, info.gid = file.mode, mtime, uid, gid
        if file.content is not None:
            info.size = len(file.content) if isinstance(file.content, bytes) else file.content.stat().st_size
        elif file.link is not None:
            info.type, info.linkname = tarfile.SYMTYPE, file.link
        else:
            info.type = tarfile.DIRTYPE
        pending += info.tobuf(tarfile.GNU_FORMAT)
        if file.content:
            with io.BytesIO(file.content) if isinstance(file.content, bytes) else file.content.open("rb") as content:
                while chunk := content.read(_CHUNK_BYTES):
                    pending += chunk
                    if len(pending) >= _CHUNK_BYTES:
                        yield bytes(pending)
                        pending.clear()
            pending += bytes(-info.size % tarfile.BLOCKSIZE)
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)
