"""`samebuild cluster scheduler`: Dask's scheduler, with no web pages and a rule for placing that suits long steps."""

import asyncio
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler
from distributed.comm.core import Comm
from distributed.core import Status
from distributed.scheduler import TaskState, WorkerState

from orchestrator.cluster.connection import WithoutPages, configure, stop_signal, versions
from orchestrator.cluster.folder import ClusterFolder, split_address
from orchestrator.errors import ClusterError

_SILENT_SECONDS = 15


@dataclass
class _Line:
    """A client's connection, by which workers can reach it. Its run lasts as long as this does."""

    comm: Comm
    heard_at: float = field(default_factory=time.monotonic)
    replies: dict[int, asyncio.Future[bytes | None]] = field(default_factory=dict)
    wishes: dict[object, dict[str, Any]] = field(default_factory=dict)
    """By task: the `workers` that may take it, each with a rank, and whether it `stays` with its parent."""
    tried_at: dict[tuple[object, str], float] = field(default_factory=dict)
    """When a task last went to a worker."""

    @property
    def is_silent(self) -> bool:
        """As after Ctrl-Z."""
        return time.monotonic() > self.heard_at + _SILENT_SECONDS

    def fit_workers(self, task: TaskState, workers: dict[str, WorkerState]) -> list[WorkerState]:
        wish = self.wishes.get(task.key, {"workers": {}, "stays": False})
        fit = [workers[each] for each in wish["workers"] if each in workers]
        return [worker for worker in fit if wish["stays"] and _holds_parent(worker, task)] or fit

    def cost(self, task: TaskState, worker: WorkerState, taken: Counter[str]) -> tuple[object, ...]:
        """A task that is given back, because others hold the cards, goes round its workers in turn."""
        tried_at = self.tried_at.get((task.key, worker.server_id), 0)
        load = max(taken[name] / (worker.resources[name] or 1) for name in task.resource_restrictions or ())
        return tried_at, not _holds_parent(worker, task), self.wishes[task.key]["workers"][worker.server_id], load


class _Scheduler(WithoutPages, Scheduler):
    """Tasks wait here, in order of priority, until some worker has their resources free.

    Dask would assign them at once and let idle workers steal, but it counts a worker as idle by its threads alone. An
    hour's test would then wait for one host's card while another's is free.
    """

    def __init__(self, folder: ClusterFolder, listen: str | None) -> None:
        versions()  # as they are now, not after an upgrade under this process
        self._public_host, port = split_address(folder.settings.address)
        self._lines: dict[str, _Line] = {}
        self._numbers = itertools.count()
        self._chosen: dict[TaskState, WorkerState] = {}
        self._placing_is_due = False
        security = configure(folder)
        super().__init__(
            host=listen or self._public_host, port=port, protocol="tls", security=security, dashboard=False
        )
        self.handlers |= {
            "samebuild_versions": versions,
            "samebuild_runs": lambda: list(self._lines),
            "samebuild_workers": self._list_workers,
            "samebuild_line": self._hold_line,
            "samebuild_relay": self._relay,
        }

    async def listen(self, *args: Any, **options: Any) -> None:
        # On 0.0.0.0, Dask would look for its own address by connecting towards a public one.
        await super().listen(*args, default_host=self._public_host, **options)  # type: ignore[no-untyped-call]

    def _list_workers(self, run: str = "") -> dict[str, tuple[str, str]]:
        """Their names and addresses, by an id that is new each time that one joins."""
        if line := self._lines.get(run):
            line.heard_at = time.monotonic()
            self._place_soon()
        present = (worker for worker in self.workers.values() if worker.status is not Status.closing_gracefully)
        return {worker.server_id: (str(worker.name), worker.address) for worker in present}

    async def _hold_line(self, comm: Comm, run: str) -> None:
        self._lines[run] = line = _Line(comm)
        try:
            with suppress(OSError):
                await comm.write("open")
                while message := await comm.read():
                    if "wishes" in message:
                        line.wishes |= message["wishes"]
                        self._place_soon()
                    else:
                        line.replies.pop(message["number"]).set_result(message["answer"])
        finally:
            del self._lines[run]
            for reply in line.replies.values():
                reply.set_result(None)

    async def _relay(self, run: str, question: bytes, to: str | None = None) -> bytes | None:
        """To a worker, or else to the run's client. None if that is gone."""
        with suppress(OSError, RuntimeError):
            if to:
                answer: bytes | None = await self.rpc(to).samebuild_ask(run=run, question=question)
                return answer
            if line := self._lines.get(run):
                line.replies[number := next(self._numbers)] = reply = asyncio.Future[bytes | None]()
                await line.comm.write({"number": number, "question": question})
                return await reply
        return None

    def decide_worker_non_rootish(self, ts: TaskState) -> WorkerState | None:
        if ts not in self._chosen:
            self._place_soon()
        return self._chosen.pop(ts, None)

    def stimulus_queue_slots_maybe_opened(self, *, stimulus_id: str) -> None:
        self._place_soon()

    def _place_soon(self) -> None:
        if not self._placing_is_due:
            self._placing_is_due = True
            asyncio.get_running_loop().call_soon(self._place)

    def _place(self) -> None:
        """A silent client's tasks neither start nor count: they may only be waiting for it to answer."""
        self._placing_is_due = False
        lines = {run: line for run, line in self._lines.items() if not line.is_silent}
        workers = {worker.server_id: worker for worker in self.running}
        taken: defaultdict[WorkerState, Counter[str]] = defaultdict(Counter)
        for worker in self.running:
            for task in worker.processing:
                taken[worker].update(task.resource_restrictions if _run_of(task) in lines else None)
        for task in sorted(self.unrunnable, key=lambda task: task.priority or ()):
            if not ((line := lines.get(_run_of(task))) and (fit := line.fit_workers(task, workers))):
                continue
            free = [worker for worker in fit if _has_room(worker, task, taken[worker])]
            # Without room it keeps its place on one worker, or smaller tasks would overtake it for ever.
            best = min(free, key=lambda worker: line.cost(task, worker, taken[worker]), default=fit[0])
            taken[best].update(task.resource_restrictions)
            if free:
                self._chosen[task], line.tried_at[task.key, best.server_id] = best, time.monotonic()
                self.transitions({task.key: "processing"}, f"samebuild-place-{next(self._numbers)}")


def _run_of(task: TaskState) -> str:
    """Its key is `step-RUN-NUMBER`."""
    return str(task.key).removeprefix("step-").partition("-")[0]


def _holds_parent(worker: WorkerState, task: TaskState) -> bool:
    return any(worker in (parent.who_has or ()) for parent in task.dependencies)


def _has_room(worker: WorkerState, task: TaskState, taken: Counter[str]) -> bool:
    """One that exceeds the worker runs alone."""
    needs = (task.resource_restrictions or {}).items()
    return all(not (taken[name] and need) or taken[name] + need <= worker.resources[name] for name, need in needs)


def serve_scheduler(folder: ClusterFolder, *, listen: str | None = None, say: Callable[[str], None]) -> None:
    """Runs until Ctrl-C or TERM. Raises ClusterError if it cannot listen."""

    async def serve() -> None:
        stop = stop_signal()
        try:
            scheduler = await _Scheduler(folder, listen)
        except (OSError, RuntimeError) as error:
            raise ClusterError(
                f"cannot listen at {listen or folder.settings.address}: {error.__cause__ or error}. "
                "Start the scheduler once, on the host that the address names, or give --listen."
            ) from None
        say(f"scheduler listening at {scheduler.listen_address}")
        await stop.wait()
        await scheduler.close()

    asyncio.run(serve())
