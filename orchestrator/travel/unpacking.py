"""Making a state on this host from another host's packs."""

import hashlib
import io
import json
import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

from orchestrator.engines.seam import HOST_IMAGE, Container, Engine
from orchestrator.errors import DamagedPackError, EngineError, SamebuildError
from orchestrator.execute import states
from orchestrator.execute.host import Host
from orchestrator.execute.states import State
from orchestrator.folders import key_of, write_cached
from orchestrator.plan.step import Step
from orchestrator.store.items import Label
from orchestrator.travel.packs import (
    CHUNK_BYTES,
    ORIGIN_FILE,
    ROOT,
    Pack,
    Shipment,
    find_state,
    new_moved_item,
    recipe_id,
    start_idle,
)

Fetch = Callable[[Pack], Iterable[bytes]]
"""Gives a pack's file, in pieces of any size."""

_NAMES_A_COMMAND = 200


def unpack_state(shipment: Shipment, fetch: Fetch, step: Step, host: Host) -> State:
    """`step` is any of the state's entry. Only the packs of states that this host lacks are fetched, each once.

    Raises SamebuildError if this host's image is another, and DamagedPackError for a file that is not the one named.
    """
    engine, packs, parent = host.engine(step.image), shipment.packs, None
    below = _base(shipment, step, host)
    with host.lock(f"unpacking {packs[0].id}"):
        have = len(packs)
        while have and not (parent := find_state(packs[have - 1].id, engine)):
            have -= 1
        for depth, pack in enumerate(packs[have:], have):
            host.observer.doing(step.entry, f"unpacking the build ({pack.size_bytes >> 20} MiB)")
            series = key_of([str(step.matrix_file), step.entry, "moved", depth])[:24]
            parent = _Arrival(shipment, pack, step, host, engine).unpack(fetch(pack), parent, below, series)
    assert parent
    host.evict_soon()
    return parent


def _base(shipment: Shipment, step: Step, host: Host) -> str:
    """What the first pack goes onto. A host's toolchain may be another: what was built does not contain it."""
    theirs, reference = shipment.image, shipment.image.base or step.image
    ours = host.image(step, reference).future.result()
    if reference == HOST_IMAGE:
        if shipment.machine != os.uname().machine:
            raise SamebuildError(f"it was built on {shipment.machine}, and this host is {os.uname().machine}")
        return ours.id
    wanted, digest = (theirs.base_id, theirs.base_digest) if theirs.base else (theirs.id, theirs.digest)
    if ours.id != wanted and not (digest and ours.digest == digest):  # daemons differ in what they call the id
        advice = f"pull {digest} and give it that name" if digest else "load the same image here"
        raise SamebuildError(
            f"the image differs: {reference} was {wanted} for the build, and is {ours.id} here; {advice}"
        )
    return ours.id


class _Arrival:
    """One pack, on its way into a container that is then saved."""

    def __init__(self, shipment: Shipment, pack: Pack, step: Step, host: Host, engine: Engine) -> None:
        self._image, self._pack, self._step, self._host, self._engine = shipment.image, pack, step, host, engine

    def unpack(self, chunks: Iterable[bytes], parent: State | None, base: str, series: str) -> State:
        step, host, image = self._step, self._host, self._image
        is_recipe = self._pack.id == recipe_id(image)
        # A saved image keeps the user and the variables of its container.
        user, env = (ROOT, image.env) if is_recipe else (step.description.settings.user, {})
        container = start_idle(parent.image if parent else base, step, host, user=user, env=env)
        try:
            with _verified(self._pack, chunks) as (header, tar):
                _remove(container, header["removed"])
                container.unpack(tar)
            item = new_moved_item(self._pack.id)
            saved = container.save(item.folder, like=image if is_recipe else None)
        finally:
            host.dispose(container)
        state = State(**header["facts"], engine=self._engine.name, image=saved.image, item=item)
        write_cached(item.folder / ORIGIN_FILE, {"id": self._pack.id, "image": image})
        label = Label(
            size_bytes=saved.size_bytes,
            needs=parent.item.name if parent else None,
            series=series,
            only_for=host.run if state.holds_secret else None,
            image=saved.image if saved.in_daemon else None,
        )
        states.seal(state, label)
        return state


class _Hashing:
    """The pieces as a file to read from."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = iter(chunks), memoryview(b"")
        self.digest = hashlib.sha256()

    def read(self, size: int) -> bytes:
        while not self._rest and (chunk := next(self._chunks, None)) is not None:
            self.digest.update(chunk)
            self._rest = memoryview(chunk)
        piece, self._rest = self._rest[:size], self._rest[size:]
        return bytes(piece)


@contextmanager
def _verified(pack: Pack, chunks: Iterable[bytes]) -> Iterator[tuple[dict[str, Any], Iterator[bytes]]]:
    """A pack's header and its tar. The file is read once, so whether it is whole is known only on leaving."""
    import zstandard

    source = _Hashing(chunks)

    def check() -> None:
        while source.read(CHUNK_BYTES):
            pass
        if source.digest.hexdigest() != pack.sha256:
            raise DamagedPackError(pack.sha256) from None

    raw = zstandard.ZstdDecompressor().stream_reader(cast(IO[bytes], source), read_size=CHUNK_BYTES, closefd=False)
    stream = io.BufferedReader(cast(io.RawIOBase, raw))
    try:
        yield json.loads(stream.readline()), iter(lambda: stream.read(CHUNK_BYTES), b"")
    except (zstandard.ZstdError, ValueError, LookupError, EngineError):
        check()
        raise
    check()


def _remove(container: Container, paths: list[str]) -> None:
    gone = set(paths)
    tops = [path for path in paths if path.rpartition("/")[0] not in gone]
    commands = [
        f"rm -rf {shlex.join(tops[at : at + _NAMES_A_COMMAND])}" for at in range(0, len(tops), _NAMES_A_COMMAND)
    ]
    if commands:
        outcome, said = container.shell.capture("set -e\n" + "\n".join(commands))
        if not outcome.ok:
            raise EngineError(f"cannot remove what the build had removed: {said.decode(errors='replace')[:200]}")
