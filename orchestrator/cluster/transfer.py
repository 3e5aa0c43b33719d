"""Files between two hosts, in batches of bounded size. Each is named by its sha256, and checked against it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import ClusterError
from orchestrator.store.blobs import Arrival, Blobs

BATCH_BYTES = 4 << 20
_OVERHEAD_BYTES = 1024


class Piece(NamedTuple):
    sha256: str
    content: bytes
    last: bool


def batches(files: Mapping[str, Path], *, size_bytes: int = BATCH_BYTES) -> Iterator[list[Piece]]:
    """Small files share a batch, and a large one spans several."""
    batch: list[Piece] = []
    room = size_bytes
    for sha256, path in files.items():
        with path.open("rb") as file:
            last = False
            while not last:
                content = file.read(room)
                last = not file.peek(1)
                batch.append(Piece(sha256, content, last))
                room -= len(content) + _OVERHEAD_BYTES
                if room <= 0:
                    yield batch
                    batch, room = [], size_bytes
    if batch:
        yield batch


class Receiver:
    """Takes one sender's batches, in order, each file into the store for its sha256."""

    def __init__(self, store_of: Callable[[str], Blobs]) -> None:
        self._store_of = store_of
        self._open = ExitStack()
        self._arrival: Arrival | None = None

    def take(self, batch: list[Piece]) -> None:
        """Raises ClusterError for a file that is not what its name says, and does not keep it."""
        try:
            for piece in batch:
                self._take(piece)
        except BaseException:
            self.close()
            raise

    def _take(self, piece: Piece) -> None:
        if self._arrival is None:
            self._arrival = self._open.enter_context(self._store_of(piece.sha256).arrival())
        self._arrival.write(piece.content)
        if piece.last:
            if self._arrival.keep(only=piece.sha256) != piece.sha256:
                raise ClusterError(f"a file arrived damaged, or changed while it was sent ({piece.sha256[:12]})")
            self.close()

    def close(self) -> None:
        """Drops a file that has arrived only in part."""
        self._arrival = None
        self._open.close()


def below(folder: Path, name: str) -> Path:
    """Where a path that another host has named belongs. Raises ClusterError if it would lead elsewhere."""
    if {"", ".", ".."} & set(name.split("/")) or "\0" in name:
        raise ClusterError(f"another host named the file {name!r}, which is outside its folder")
    return folder / name
