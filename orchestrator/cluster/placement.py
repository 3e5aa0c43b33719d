"""`--cluster DIR`: the placement that runs entries on a cluster's workers, and answers what those ask."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.cluster import messages
from orchestrator.cluster.cargo import Outbound
from orchestrator.cluster.choice import Choice
from orchestrator.cluster.entries import ClusterRun, RemoteEntry, StepTask
from orchestrator.cluster.fitness import Assessment, Fit, Need, SentVendor
from orchestrator.cluster.folder import ClusterFolder
from orchestrator.cluster.link import Peer, open_link
from orchestrator.cluster.messages import Assignment, LostError, Message
from orchestrator.cluster.transfer import Chunk, below, read_batch, receive
from orchestrator.errors import ClusterError
from orchestrator.execute.observer import Observer
from orchestrator.folders import link_or_copy
from orchestrator.plan.resolved import ResolvedEntry, blank_result
from orchestrator.results.record import EntryResult, Status
from orchestrator.run import durations
from orchestrator.scratch import delete_tree, owned_name
from orchestrator.store.blobs import Blobs, artifact_blobs

_WATCH_SECONDS = 0.25
_STOP_SECONDS = 60
_DOWNLOADS = 8
"""At once. This bounds the memory of the client and of the scheduler."""


@dataclass(frozen=True)
class Cluster:
    folder: ClusterFolder
    parallel: int | None = None
    """Entries at once in the whole cluster."""
    homes: dict[tuple[str, tuple[str, ...]], str] = field(default_factory=dict)

    def check(self) -> None:
        """Raises ClusterError if a run could not even start."""

        async def greet() -> None:
            async with open_link(self.folder):
                pass

        asyncio.run(greet())

    def run(
        self,
        entries: Sequence[ResolvedEntry],
        run_folder: Path,
        *,
        deliver: Callable[[EntryResult], None],
        observer: Observer,
        cancel: threading.Event,
    ) -> None:
        """Whatever is lost, the entries that it affects end as errors, and the others keep their results."""

        async def conduct() -> None:
            async with AsyncExitStack() as stack:
                try:
                    link = await stack.enter_async_context(open_link(self.folder))
                except ClusterError as error:
                    for resolved in entries:
                        deliver(replace(blank_result(resolved.entry), status=Status.ERROR, reason=str(error)))
                    return
                run = ClusterRun(link=link, folder=run_folder, observer=observer, cancel=cancel, homes=self.homes)
                await _Conductor(run, entries).conduct(self.parallel, deliver)

        if entries:
            asyncio.run(conduct())


class _Conductor:
    def __init__(self, run: ClusterRun, entries: Sequence[ResolvedEntry]) -> None:
        self._run, self._link = run, run.link
        self._entries = {resolved.entry.name: RemoteEntry(resolved, run) for resolved in entries}
        vendors = {resolved.vendor.name: resolved for resolved in entries}.values()
        self._assess = messages.Assess(
            {Need.of(step) for entry in self._entries.values() for step in entry.plan.steps},
            [SentVendor.of(resolved.vendor, resolved.matrix_file.parent) for resolved in vendors],
        )
        self._met: dict[str, Peer] = {}
        self._cargo, self._artifacts = Outbound(), artifact_blobs(run.folder.parent)
        self._downloads = threading.Semaphore(_DOWNLOADS)
        self._chores: list[asyncio.Task[Any]] = []

    async def conduct(self, parallel: int | None, deliver: Callable[[EntryResult], None]) -> None:
        def work(rank: int, entry: RemoteEntry) -> None:
            if result := entry.run(rank):
                deliver(result)

        loop, pool = asyncio.get_running_loop(), ThreadPoolExecutor(parallel or len(self._entries))
        self._chores.append(asyncio.create_task(self._link.serve(self._answer)))
        try:
            if await self._watch(self._meet(await self._link.peers()), patient=False):
                ranked = enumerate(sorted(self._entries.values(), key=self._urgency))
                await self._watch(asyncio.gather(*(loop.run_in_executor(pool, work, *each) for each in ranked)))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._link.ask_all(self._run.hosts, messages.Close()), _STOP_SECONDS)
        finally:
            self._link.lost.set()
            self._review([])
            pool.shutdown(wait=False, cancel_futures=True)
            for chore in self._chores:
                chore.cancel()

    def _urgency(self, entry: RemoteEntry) -> tuple[int, float]:
        """Those with the least choice of hosts go first, then the longest."""
        choice = Choice(plan=entry.plan, hosts=self._run.hosts)
        return min(len(choice.able(step)) for step in entry.plan.steps), -durations.expected_seconds(entry.resolved)

    async def _watch(self, work: asyncio.Future[Any], *, patient: bool = True) -> bool:
        """Follows the workers until the work is done. After an interrupt, only `patient` waits for that."""
        stop_at = math.inf
        while not (await asyncio.wait([work], timeout=_WATCH_SECONDS))[0]:
            if self._run.cancel.is_set() and stop_at == math.inf:
                if not patient:
                    return False
                stop_at = time.monotonic() + _STOP_SECONDS
                self._chores.append(asyncio.create_task(self._link.ask_all(self._run.hosts, messages.Cancel())))
            if time.monotonic() > stop_at:
                self._link.lost.set()
            peers = await self._link.peers()
            if joined := [peer for peer in peers if peer.id not in self._met and stop_at == math.inf]:
                self._meet(joined)
            self._review(peers)
        work.result()
        return True

    def _meet(self, peers: list[Peer]) -> asyncio.Task[None]:
        async def assess() -> None:
            for peer, answer in (await self._link.ask_all(peers, self._assess)).items():
                if isinstance(answer, ClusterError):
                    answer = Assessment(fits=dict.fromkeys(self._assess.needs, Fit(obstacle=str(answer))))
                self._run.hosts = self._run.hosts | {peer: answer}

        self._met |= {peer.id: peer for peer in peers}
        self._chores.append(task := asyncio.create_task(assess()))
        return task

    def _review(self, present: Iterable[Peer]) -> None:
        run, staying = self._run, set(present) - self._run.gone.keys()
        run.gone |= {peer: host for peer, host in run.hosts.items() if peer not in staying}
        run.hosts = {peer: host for peer, host in run.hosts.items() if peer in staying}
        for entry in self._entries.values():
            entry.review()

    def _answer(self, message: Message[Any]) -> object:
        match message:
            case messages.ListCargo(key):
                return self._cargo.listing(key)
            case messages.Read(key, wanted, offset):
                return read_batch(self._cargo.paths(key, wanted), offset)
            case messages.Tell(news):
                self._hear(news)
            case messages.Begin(key) | messages.GiveBack(key) | messages.Finish(key) if found := self._run.tasks.get(
                key
            ):
                return self._answer_task(*found, self._met[message.worker], message)
        return None

    def _hear(self, news: messages.News) -> None:
        for name, content in news:
            self._entries[name].hear(content)

    def _answer_task(self, entry: RemoteEntry, task: StepTask, peer: Peer, message: Message[Any]) -> Assignment | None:
        """Only the host that has the task now is listened to, so that one result counts."""
        if isinstance(message, messages.Begin) and not (begun := entry.begin(task, peer)):
            return None
        try:
            match message:
                case messages.Begin() if begun:
                    return Assignment(self._cargo.encode(task.step), *begun)
                case messages.GiveBack(reason=reason, busy=busy):
                    with entry.lock:
                        if task.peer == peer:
                            entry.give_back(task, peer, reason, busy=busy)
                case messages.Finish():
                    self._hear(message.news)
                    self._take(entry, task, peer, message)
        except LostError:
            self._run.gone[peer] = self._run.hosts.get(peer) or self._run.gone[peer]
            raise
        except Exception as error:
            with entry.lock:
                entry.end(task, error)
        return None

    def _take(self, entry: RemoteEntry, task: StepTask, peer: Peer, finish: messages.Finish) -> None:
        """A step's files are put in the entry's folder only once they have all arrived."""

        def read(wanted: Sequence[str], offset: int) -> list[Chunk]:
            if wanted[0] in finish.enclosed:
                return [Chunk(finish.enclosed[wanted[0]], last=True)]
            return self._link.ask(peer, messages.Read(task.key, wanted, offset))

        # Logs and reports do not belong in the store of artifacts, so they pass through one of their own.
        others, artifacts = (
            Blobs(self._run.folder / f".{owned_name()}"),
            {each.sha256 for each in finish.result.artifacts},
        )
        try:
            with self._downloads:
                receive([sha256 for sha256 in artifacts if not self._artifacts.holds(sha256)], read, self._artifacts)
                receive(list(set(finish.files.values()) - artifacts), read, others)
            with entry.lock:
                if task.peer == peer and not task.result.done():
                    for name, sha256 in finish.files.items():
                        blobs = self._artifacts if sha256 in artifacts else others
                        link_or_copy(blobs.path(sha256), below(entry.folder, name))
                    entry.finish(task, finish.result)
        finally:
            delete_tree(others.folder)
