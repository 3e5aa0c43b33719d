"""`samebuild cluster worker`: Dask's worker, and the two functions that clients call on it."""

import asyncio
import inspect
import itertools
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from distributed import Security, Worker, get_worker
from distributed.utils import get_ip

from orchestrator.cluster.connection import UnreachableError, WithoutPages, configure, greet, stop_signal
from orchestrator.cluster.folder import ClusterFolder, split_address
from orchestrator.cluster.offers import Description, describe
from orchestrator.cluster.orders import SentVendor
from orchestrator.cluster.seats import Seats
from orchestrator.cluster.visit import Visit
from orchestrator.devices.vendor import make_vendor, vendor_names
from orchestrator.errors import ClusterError
from orchestrator.execute.result import record_error
from orchestrator.results.record import EntryResult
from orchestrator.scratch import scratch_folder

_WATCH_SECONDS = 0.5
_REQUEST_THREADS = 64


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    name: str | None = None
    """Default: the host's name, with a number after it if another worker has that."""
    folder: Path
    """Volumes and a vendor's `list` are relative to it."""
    parallel: int | None = None
    listen: str | None = None
    port: int = 0


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: str | None = None
    forgotten: bool = False
    """The worker no longer has the run."""


class _Worker(WithoutPages, Worker):
    def __init__(
        self, cluster: ClusterFolder, security: Security, options: WorkerOptions, name: str, scratch: Path
    ) -> None:
        self.options, self._patience_seconds = options, cluster.settings.lost_after
        self.seats = Seats(options.parallel, lambda: self.state.executing_count + len(self.state.ready))
        self.visits: dict[str, Visit] = {}
        self._leaving = False
        self._endings: set[asyncio.Task[None]] = set()
        super().__init__(
            cluster.url,
            security=security,
            name=name,
            nthreads=self.seats.parallel,
            # Only the interface that leads to the scheduler.
            host=options.listen or get_ip(*split_address(cluster.settings.address)),
            port=options.port,
            protocol="tls",
            memory_limit=0,
            local_directory=str(scratch),
            death_timeout=self._patience_seconds,
        )

    def describe(self, vendors: list[str]) -> Description:
        """`vendors` are asked besides the built-in ones."""
        known = {name: make_vendor(name) for name in vendor_names()}
        for sent in map(SentVendor.from_json, vendors):
            known[sent.vendor.name] = sent.arrived(self.options.folder)
        return describe(self.name, self.seats, list(known.values()), self.options.folder)

    async def answer(self, run: str, request: str, arguments: tuple[Any, ...]) -> Reply:
        if request == "describe":
            return Reply(await asyncio.to_thread(self.describe, *arguments))
        if request == "assess" and not self._leaving:
            self.visits[run] = Visit(self.name, self.seats, self.options.folder)
        if run not in self.visits:
            return Reply(forgotten=True)
        if request == "close":
            return Reply(await asyncio.shield(self._end(run)))
        method = getattr(self.visits[run], request)
        if inspect.iscoroutinefunction(method):
            return Reply(await method(*arguments))
        return Reply(await asyncio.to_thread(method, *arguments))

    def _end(self, run: str) -> asyncio.Task[None]:
        ending = asyncio.create_task(self.visits.pop(run).close())
        self._endings.add(ending)
        ending.add_done_callback(self._endings.discard)
        return ending

    async def watch(self) -> None:
        """End the runs whose client is gone. Returns once the scheduler has been silent for too long."""
        heard_at = time.monotonic()
        while time.monotonic() < heard_at + self._patience_seconds:
            await asyncio.sleep(_WATCH_SECONDS)
            if not (runs := set(self.visits)):
                heard_at = time.monotonic()
                continue
            with suppress(OSError):
                clients = await asyncio.wait_for(self.scheduler.samebuild_clients(), self._patience_seconds)
                heard_at = time.monotonic()
                for run in (runs - set(clients)) & self.visits.keys():
                    self._end(run)

    async def close(self, *args: Any, **options: Any) -> Any:
        """Dask calls this too, when it loses the scheduler. It would leave running tasks alone."""
        self._leaving = True
        for run in list(self.visits):
            self._end(run)
        await asyncio.gather(*self._endings, return_exceptions=True)
        return await super().close(*args, **options)


async def answer(run: str, request: str, arguments: tuple[Any, ...], dask_worker: Worker) -> Reply:
    """For `Client.run`. It never raises, because Dask would log the arguments, which may hold secrets."""
    try:
        return await cast(_Worker, dask_worker).answer(run, request, arguments)
    except Exception as error:
        record_error(explained := EntryResult(name=""), error, skippable=False)
        return Reply(error=explained.reason)


def take_seat(run: str, ticket: str) -> None:
    """The Dask task. It holds nothing of the entry, so the scheduler keeps neither scripts nor secrets."""
    if visit := cast(_Worker, get_worker()).visits.get(run):
        visit.serve(ticket)


def serve_worker(
    cluster: ClusterFolder,
    options: WorkerOptions,
    *,
    say: Callable[[str], None],
    joined: Callable[[Description], None],
) -> None:
    """Runs until Ctrl-C or TERM, and joins again whenever the scheduler is back.

    Raises ClusterError if it is refused for its certificate, version or name, or cannot listen.
    """
    security = configure(cluster)

    async def reach() -> set[str]:
        with suppress(UnreachableError):
            return await greet(cluster, security)
        say(f"waiting for the scheduler at {cluster.settings.address}")
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            with suppress(UnreachableError):
                return await greet(cluster, security)

    async def work(scratch: Path) -> None:
        own_name = None
        while True:
            taken = await reach()
            if own_name in taken:  # the scheduler has yet to notice that it lost this worker
                await asyncio.sleep(_WATCH_SECONDS)
                continue
            name = own_name or options.name or _free_name(taken)
            worker = _Worker(cluster, security, options, name, scratch)
            try:
                if not await _join(worker):
                    continue
                own_name = name
                joined(await asyncio.to_thread(worker.describe, []))
                await _first_of(worker.finished(), worker.watch())  # type: ignore[no-untyped-call]
            finally:
                await worker.close(timeout=cluster.settings.lost_after)
            say("lost the scheduler, and stopped every entry")

    async def serve(scratch: Path) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_REQUEST_THREADS))
        await _first_of(work(scratch), stop_signal().wait())

    with scratch_folder() as scratch:
        asyncio.run(serve(scratch))


def _free_name(taken: set[str]) -> str:
    host = os.uname().nodename
    names = itertools.chain([host], (f"{host}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


async def _join(worker: _Worker) -> bool:
    """False if the scheduler has just gone, or another worker has just taken the name that this one had picked."""
    try:
        await worker
    except TimeoutError:
        return False
    except (OSError, RuntimeError) as error:
        cause = error.__cause__ or error
        if "name taken" not in str(cause):
            raise ClusterError(f"cannot join the cluster: {cause}; check --listen and --port") from None
        if worker.options.name:
            raise ClusterError(f"the cluster has a worker called {worker.name}; give another --name") from None
        return False
    return True


async def _first_of(*work: Any) -> None:
    """Waits for one, and then for the others to be cancelled."""
    done, pending = await asyncio.wait(map(asyncio.ensure_future, work), return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)
    for task in done:
        task.result()
