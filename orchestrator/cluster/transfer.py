"""Files between two hosts. The receiver asks for one batch at a time, and checks each file against its sha256."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import ClusterError
from orchestrator.store.blobs import Blobs

BATCH_BYTES = 4 << 20
_FILES_A_BATCH = 1024


class Chunk(NamedTuple):
    content: bytes
    last: bool
    """Of its file."""


Reader = Callable[[Sequence[str], int], list[Chunk]]
"""Gives the batch that starts at an offset in the first of some files, which are named by sha256."""


def read_batch(paths: Iterable[Path], offset: int, *, size_bytes: int = BATCH_BYTES) -> list[Chunk]:
    """Small files share a batch, and a large one spans several."""
    batch: list[Chunk] = []
    for path in paths:
        with path.open("rb") as file:
            file.seek(0 if batch else offset)
            batch.append(Chunk(file.read(size_bytes), last=not file.peek(1)))
        if not (size_bytes := size_bytes - len(batch[-1].content)):
            break
    return batch


def chunks(wanted: Sequence[str], read: Reader) -> Iterator[Chunk]:
    done = offset = 0
    while done < len(wanted):
        for chunk in read(wanted[done : done + _FILES_A_BATCH], offset):
            yield chunk
            done, offset = (done + 1, 0) if chunk.last else (done, offset + len(chunk.content))


def receive(wanted: Sequence[str], read: Reader, blobs: Blobs) -> None:
    """Raises ClusterError for a file that is not what its name says, and does not keep it."""
    stream = chunks(wanted, read)
    for sha256 in wanted:
        with blobs.arrival() as arrival:
            for chunk in stream:
                arrival.write(chunk.content)
                if chunk.last:
                    break
            if arrival.keep(only=sha256) != sha256:
                raise ClusterError(f"a file arrived damaged, or changed while it was sent ({sha256[:12]})")


def below(folder: Path, name: str) -> Path:
    """Where a path that another host has named belongs. Raises ClusterError if it would lead elsewhere."""
    if {"", ".", ".."} & set(name.split("/")) or "\0" in name:
        raise ClusterError(f"another host named the file {name!r}, which is outside its folder")
    return folder / name
