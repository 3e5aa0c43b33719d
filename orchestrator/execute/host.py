"""What the entries of a run share on one host: engines, images, cores and the store."""

import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Self

from orchestrator.engines.seam import HOST_IMAGE, Container, Engine, Image, Recipe
from orchestrator.errors import SamebuildError
from orchestrator.execute.capacity import Capacity
from orchestrator.execute.network import network_settings
from orchestrator.execute.observer import Observer
from orchestrator.folders import cache_folder, in_use, key_of
from orchestrator.plan.step import Step
from orchestrator.results.masking import Masker, without_credentials
from orchestrator.scratch import owned_name, scratch_root, sweep
from orchestrator.store import eviction
from orchestrator.store.blobs import artifact_blobs

_PARALLEL_PULLS = 4


def open_engine(*, embedded: bool) -> Engine:
    """Raises UnavailableError if this host has none of that kind."""
    if embedded:
        from orchestrator.engines.embedded import EmbeddedEngine

        return EmbeddedEngine()
    from orchestrator.engines.docker_engine import DockerEngine

    return DockerEngine()


class PendingImage:
    """An image on its way, for all the entries that need it."""

    def __init__(self) -> None:
        self.future: Future[Image] = Future()
        self.entries: list[str] = []
        self.log: list[str] = []


class Host:
    """Leaving it removes every container, and every state that only this run could use."""

    def __init__(
        self,
        reports: Path,
        *,
        cancel: threading.Event,
        observer: Observer,
        capacity: Capacity | None = None,
        name: str = "",
    ) -> None:
        self.cancel, self.observer = cancel, observer
        self.capacity = capacity or Capacity()
        self.name, self.started_at = name or os.uname().nodename, time.time()
        self.run = owned_name()
        """Marks the states that no other run may use."""
        self.artifacts = artifact_blobs(reports)
        self._cap_bytes = eviction.size_cap_bytes()
        self._eviction_is_due = False
        self.network = network_settings()
        self._lock = threading.Lock()
        self._locks: dict[str, threading.Lock] = {}
        self._engines: dict[bool, Engine | SamebuildError] = {}
        self._images: dict[str, PendingImage] = {}
        self._pulls = {embedded: ThreadPoolExecutor(_PARALLEL_PULLS) for embedded in (False, True)}
        self._chores = ThreadPoolExecutor(32)
        self._using_caches = ExitStack()

    def __enter__(self) -> Self:
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._using_caches.enter_context(in_use(cache_folder()))
        self._chores.submit(sweep, scratch_root())
        self._chores.submit(self.artifacts.sweep)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        for pool in (*self._pulls.values(), self._chores):
            pool.shutdown()
        self._evict(ended=self.run)
        for engine in self._engines.values():
            if not isinstance(engine, SamebuildError):
                engine.close()
        self._using_caches.close()

    def evict_soon(self) -> None:
        """After the store has grown, or some of it has gone out of use."""
        if not self._eviction_is_due:
            self._eviction_is_due = True
            self._chores.submit(self._evict)

    def _evict(self, *, ended: str | None = None) -> None:
        with self.lock("eviction"), suppress(OSError):
            self._eviction_is_due = False
            evictor = eviction.Evictor(self._discard)
            for stock, _ in eviction.unwanted(eviction.take_stock(), max_bytes=self._cap_bytes, ended=ended):
                evictor.evict(stock)

    def _discard(self, image: str) -> bool:
        """A daemon that is out of reach loses the image to the sweep of a later run."""
        try:
            return self.engine(image).discard(image)
        except SamebuildError:
            return True

    def lock(self, key: str) -> threading.Lock:
        """The same lock for the same key."""
        with self._lock:
            return self._locks.setdefault(key, threading.Lock())

    def engine(self, image: str | Recipe) -> Engine:
        embedded = image == HOST_IMAGE
        with self.lock(f"engine {embedded}"):
            if embedded not in self._engines:
                try:
                    self._engines[embedded] = engine = open_engine(embedded=embedded)
                    with suppress(RuntimeError):  # the run is over, and only an eviction needs the engine
                        self._chores.submit(engine.sweep)
                except SamebuildError as error:
                    self._engines[embedded] = error
        if isinstance(found := self._engines[embedded], SamebuildError):
            raise type(found)(str(found))
        return found

    def image(self, step: Step, instead: str | Recipe | None = None) -> PendingImage:
        """Starts to find, pull or build a step's image, unless that has begun."""
        step = replace(step, image=instead or step.image)
        key = key_of([str(step.image), step.description.settings.platform])
        with self._lock:
            if new := key not in self._images:
                self._images[key] = PendingImage()
            pending = self._images[key]
            if step.entry not in pending.entries:
                pending.entries.append(step.entry)
        if new:
            self._pulls[step.image == HOST_IMAGE].submit(self._resolve, step, pending)
        return pending

    def _resolve(self, step: Step, pending: PendingImage) -> None:
        arguments = [] if isinstance(step.image, str) else step.image.args.values()
        masker = Masker(urls=[*network_settings().env.values(), *arguments])

        def progress(line: str) -> None:
            pending.log.append(line := without_credentials(masker.text(line)))
            if line.startswith(("pulling ", "building ")):
                self.observer.doing(pending.entries[0], line)
            else:
                self.observer.said(pending.entries[0], f"{line}\n".encode(errors="replace"))

        try:
            engine = self.engine(step.image)
            image = engine.resolve(
                step.image, platform=step.description.settings.platform, progress=progress, cancel=self.cancel
            )
            pending.future.set_result(image)
        except Exception as error:
            pending.future.set_exception(error)

    def dispose(self, container: Container) -> None:
        """Remove a container while its entry goes on."""
        self._chores.submit(container.remove)
