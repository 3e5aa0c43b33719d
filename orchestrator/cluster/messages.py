"""What the members of a cluster ask of each other. To Dask it is only bytes, and it keeps none of them."""

import io
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any, Generic, TypeVar

from orchestrator.cluster.fitness import Assessment, Need, SentVendor, WorkerStatus
from orchestrator.cluster.transfer import Chunk
from orchestrator.errors import ClusterError
from orchestrator.execute.result import Setback, StepResult
from orchestrator.travel.packs import Shipment

Answer = TypeVar("Answer")
News = list[tuple[str, str | bytes]]
"""An entry's name, with what it is doing or some of its output."""


class LostError(ClusterError):
    """No answer will come."""


class Message(Generic[Answer]):
    pass


@dataclass(frozen=True)
class Describe(Message[WorkerStatus]):
    vendors: list[SentVendor]
    """To be asked besides the built-in ones."""


@dataclass(frozen=True)
class Assess(Message[Assessment]):
    """Opens a run on a worker."""

    needs: set[Need]
    vendors: list[SentVendor]


class Cancel(Message[None]):
    """Stop the run's steps. Their results still come."""


class Close(Message[None]):
    """Is answered once no container or lease of the run is left."""


@dataclass(frozen=True)
class Read(Message[list[Chunk]]):
    """Of the files that a task has left; or, from the client, of some cargo."""

    key: str
    wanted: Sequence[str]
    offset: int


@dataclass(frozen=True)
class Ship(Message[Shipment]):
    """From one worker to another: pack the state that a task has left."""

    key: str


@dataclass(frozen=True)
class Assignment:
    step: bytes
    """For `Inbound.step`."""
    holders: list[str]
    """The addresses of the workers that have its parent's state."""
    wait_seconds: float
    """How long to wait for idle devices, before another host is tried."""


@dataclass(frozen=True)
class Begin(Message[Assignment | None]):
    """A worker has been given a task. The answer is None if its step is not to run after all."""

    key: str
    worker: str


@dataclass(frozen=True)
class GiveBack(Message[None]):
    key: str
    worker: str
    reason: str
    busy: bool
    """True if only its devices are busy. Otherwise the parent's state cannot be had on this worker."""


@dataclass(frozen=True)
class Finish(Message[None]):
    """Is answered once the client has the step's files."""

    key: str
    worker: str
    result: StepResult
    files: dict[str, str]
    """The sha256 of each, by its path in the entry's folder."""
    enclosed: dict[str, bytes]
    """The contents of those that are small, which spares most steps a question."""
    news: News


@dataclass(frozen=True)
class Tell(Message[None]):
    news: News


@dataclass(frozen=True)
class ListCargo(Message[Any]):
    """What some cargo consists of."""

    key: str


def _path(text: str) -> Path:
    return Path(text)


class _Pickler(pickle.Pickler):
    refer: Callable[[object], object]

    def persistent_id(self, value: object) -> object:
        return self.refer(value)

    def reducer_override(self, value: object) -> Any:
        """pathlib's classes have moved between Python's versions, which may differ from host to host."""
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


class _Unpickler(pickle.Unpickler):
    resolve: Callable[[Any], object]

    def persistent_load(self, reference: Any) -> object:
        return self.resolve(reference)


def encode(value: object, refer: Callable[[object], object] = lambda _: None) -> bytes:
    """What `refer` gives a reference for is left out, for `decode` to put back."""
    pickler = _Pickler(file := io.BytesIO(), protocol=5)
    pickler.refer = refer
    pickler.dump(value)
    return file.getvalue()


def decode(content: bytes, resolve: Callable[[Any], object]) -> Any:
    unpickler = _Unpickler(io.BytesIO(content))
    unpickler.resolve = resolve
    return unpickler.load()


def respond(answer: Callable[[Any], object], question: bytes) -> bytes:
    """Never raises: the one who asked gets the error."""
    try:
        return encode(answer(pickle.loads(question)))
    except Exception as error:
        kind = LostError if isinstance(error, LostError) else ClusterError
        return encode(kind(Setback.of(error, skippable=False).reason))


def await_answer(reply: Future[bytes | None], *, until: Event, lost: str) -> Any:
    """Raises ClusterError if the other side failed, and LostError if it is gone or `until` is set first."""
    while not wait([reply], 0.1).done and not until.is_set():
        pass
    if reply.cancel() or reply.exception() or not (content := reply.result()):
        raise LostError(lost)
    if isinstance(answer := pickle.loads(content), ClusterError):
        raise answer
    return answer
