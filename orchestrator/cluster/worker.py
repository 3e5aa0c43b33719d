"""`samebuild cluster worker`: Dask's worker, and the task that it runs for each step."""

import asyncio
import itertools
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from distributed import Reschedule, Security, Worker, get_worker
from distributed.core import Status
from distributed.utils import get_ip

from orchestrator.cluster import messages
from orchestrator.cluster.connection import UnreachableError, WithoutPages, configure, greet, stop_signal
from orchestrator.cluster.fitness import Assessment, SentVendor, WorkerStatus
from orchestrator.cluster.folder import ClusterFolder, split_address
from orchestrator.cluster.messages import Message, encode, respond
from orchestrator.cluster.serving import Remains, Serving
from orchestrator.devices.survey import survey
from orchestrator.devices.vendor import make_vendor, vendor_names
from orchestrator.errors import ClusterError, SamebuildError
from orchestrator.execute.capacity import Capacity
from orchestrator.execute.host import open_engine
from orchestrator.plan.step import Step
from orchestrator.scratch import scratch_folder

_WATCH_SECONDS = 0.5
_SPARE_THREADS = 128


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    name: str | None = None
    """Default: the host's name, with a number after it if another worker has that."""
    folder: Path
    """Volumes and a vendor's `list` are relative to it."""
    parallel: int | None = None
    listen: str | None = None
    port: int = 0


def resources_of(step: Step) -> dict[str, float]:
    """A step with devices waits for no core, since a card is scarcer."""
    if step.description.devices:
        return {f"{step.description.vendor.name} cards": step.description.devices}
    return {"steps": 1, "cores": step.limits.cpus or 1, "memory": step.limits.memory_bytes or 0}


def run_step(run: str, key: str, parent: Remains | None) -> Remains:
    """The Dask task. It asks the client for its step, so that the scheduler keeps neither scripts nor secrets."""
    if serving := cast(_Worker, get_worker()).runs.get(run):
        return serving.run(key, parent)
    time.sleep(_WATCH_SECONDS)
    raise Reschedule


class _LastingCapacity(Capacity):
    def _side_by_side(self) -> int:
        """On a worker no step is the last to start."""
        return min(self.parallel, len(self._unfinished)) or 1


class _Worker(WithoutPages, Worker):
    def __init__(
        self, cluster: ClusterFolder, security: Security, options: WorkerOptions, name: str, scratch: Path
    ) -> None:
        self.options, self._patience_seconds = options, cluster.settings.lost_after
        self.runs: dict[str, Serving] = {}
        self._capacity = capacity = _LastingCapacity(parallel=options.parallel)
        self._events = asyncio.get_running_loop()
        self._has_cards = self._leaving = False
        self._endings: set[asyncio.Task[None]] = set()
        cores = max(capacity.cores, capacity.parallel)
        super().__init__(
            cluster.url,
            security=security,
            name=name,
            nthreads=2 * capacity.parallel + _SPARE_THREADS,
            resources={"steps": capacity.parallel, "cores": cores, "memory": capacity.memory_bytes},
            # Only the interface that leads to the scheduler.
            host=options.listen or get_ip(*split_address(cluster.settings.address)),
            port=options.port,
            protocol="tls",
            memory_limit=0,
            local_directory=str(scratch),
            death_timeout=self._patience_seconds,
        )
        # The scheduler counts the resources. What guards the cores and the cards here is the capacity and the leases.
        self.state.available_resources = defaultdict(lambda: math.inf)
        self.handlers["samebuild_ask"] = self._respond

    def describe(self, vendors: list[SentVendor]) -> WorkerStatus:
        known = {name: make_vendor(name) for name in vendor_names()}
        known |= {sent.vendor.name: sent.arrived(self.options.folder) for sent in vendors}
        found, engines = survey(known.values(), folder=self.options.folder), []
        self._has_cards |= any(device.vendor in vendor_names() for device in found.devices)
        for embedded in (False, True):
            with suppress(SamebuildError), closing(open_engine(embedded=embedded)) as engine:
                engines.append(engine.name)
        return WorkerStatus(
            name=self.name,
            cores=self._capacity.cores,
            memory_bytes=self._capacity.memory_bytes,
            seats=self._capacity.parallel,
            engines=engines,
            survey=found,
        )

    async def _respond(self, run: str, question: bytes) -> bytes:
        return await asyncio.to_thread(respond, partial(self._answer, run), question)

    def _answer(self, run: str, message: Message[Any]) -> object:
        match message:
            case messages.Describe(vendors):
                return self.describe(vendors)
            case messages.Assess():
                return self._soon(self._open(run, message)).result()
            case messages.Close():
                return self._soon(self._end(run)).result()
        if serving := self.runs.get(run):
            return serving.answer(message)
        raise messages.LostError(f"lost the host {self.name}")

    def _soon(self, work: Any) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(work, self._events)

    def _send(self, run: str, message: Message[Any], to: str | None) -> Future[bytes | None]:
        relay = self.rpc(to).samebuild_ask if to else self.scheduler.samebuild_relay
        return self._soon(relay(run=run, question=encode(message)))

    async def _open(self, run: str, message: messages.Assess) -> Assessment:
        if self._leaving:
            raise ClusterError("its worker is stopping")
        send = partial(self._send, run)
        self.runs[run] = serving = Serving(self.id, self.name, self._capacity, self.options.folder, send)
        assessment = cast(Assessment, await asyncio.to_thread(serving.answer, message))
        cards = {f"{vendor} cards": count for vendor, count in serving.cards.items()}
        await self.scheduler.set_resources(worker=self.contact_address, resources=cards)
        return replace(assessment, has_cards=assessment.has_cards or self._has_cards)

    async def _end(self, *runs: str) -> None:
        endings = [asyncio.create_task(asyncio.to_thread(self.runs.pop(run).close)) for run in {*runs} & {*self.runs}]
        self._endings = {each for each in (*self._endings, *endings) if not each.done()}
        await asyncio.shield(asyncio.gather(*endings, return_exceptions=True))

    async def watch(self) -> None:
        """End the runs whose client is gone. Returns once the scheduler has been silent for too long."""
        heard_at = time.monotonic()
        while time.monotonic() < heard_at + self._patience_seconds:
            await asyncio.sleep(_WATCH_SECONDS)
            with suppress(OSError):
                if runs := set(self.runs):
                    going = await asyncio.wait_for(self.scheduler.samebuild_runs(), self._patience_seconds)
                    self._soon(self._end(*runs.difference(going)))
                heard_at = time.monotonic()

    async def close(self, *args: Any, **options: Any) -> Any:
        """Dask calls this too, when it loses the scheduler. It would leave running tasks alone."""
        self._leaving = True
        if self.status is Status.running:
            self.status = Status.closing_gracefully
        await self._end(*self.runs)
        await asyncio.gather(*self._endings, return_exceptions=True)
        return await super().close(*args, **options)


def serve_worker(
    cluster: ClusterFolder,
    options: WorkerOptions,
    *,
    say: Callable[[str], None],
    joined: Callable[[WorkerStatus], None],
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
            say("lost the scheduler, and stopped every step")

    async def serve(scratch: Path) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_SPARE_THREADS))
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
