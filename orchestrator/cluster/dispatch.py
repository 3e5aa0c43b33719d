"""One run on a cluster: each entry asks Dask for a seat, is sent to the host that gives one, and is fetched back."""

import asyncio
import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dask.base import annotate
from distributed import Future

from orchestrator.cluster.choice import Choice, Chooser, Homes, by_reason
from orchestrator.cluster.lab import Lab, LostError, Peer, unless_lost
from orchestrator.cluster.mailbox import Finished, News
from orchestrator.cluster.offers import LastBuild, Offer, build_key
from orchestrator.cluster.orders import Cargo, Need, Packer
from orchestrator.cluster.scheduler import FIT_HOSTS
from orchestrator.cluster.shipping import Shipping
from orchestrator.cluster.worker import take_seat
from orchestrator.errors import CancelledError, ClusterError, SamebuildError
from orchestrator.execute.executor import check_secrets
from orchestrator.execute.observer import Observer
from orchestrator.execute.result import record_error
from orchestrator.folders import write_atomically
from orchestrator.plan.resolved import ResolvedEntry, blank_result
from orchestrator.results.record import EntryResult, Phase, Status
from orchestrator.scratch import delete_tree

_TRIES = 2
"""An entry may be what kills its host, so it gets one more host, not the whole lab."""
_UNFIT_HOSTS = 3
"""How many hosts are tried that turn out to lack an entry's image or compiler."""
_KEPT_OUTPUT_BYTES = 64 << 10
_WATCH_SECONDS = 0.05
_SUBMIT_SECONDS = 0.005
_STOP_SECONDS = 60


@dataclass
class _Placed:
    """An entry, and all that is known of where it should go."""

    job: ResolvedEntry
    order: str
    cargo: list[Cargo]
    need: str
    offers: dict[str, Offer] = field(default_factory=dict)
    builds: dict[str, LastBuild] = field(default_factory=dict)
    host: str = ""
    """Where it is now, or was last."""
    started_at: float = 0.0
    output: bytes = b""

    @property
    def urgency(self) -> tuple[int, float]:
        """Those with the least choice of hosts go first, then the longest. A new one is taken to be long."""
        able = sum(not (offer.obstacle or offer.no_device) for offer in self.offers.values())
        return able, -max((build.seconds for build in self.builds.values()), default=math.inf)


@dataclass
class _Ticket:
    """One try of one entry."""

    task: Future[None]
    seated: asyncio.Future[Peer] = field(default_factory=asyncio.Future)
    finished: asyncio.Future[Finished] = field(default_factory=asyncio.Future)


class Dispatch:
    def __init__(
        self,
        lab: Lab,
        run_folder: Path,
        *,
        parallel: int | None,
        homes: Homes,
        deliver: Callable[[EntryResult], None],
        observer: Observer,
        cancel: threading.Event,
    ) -> None:
        self._lab, self._run_folder, self._homes = lab, run_folder, homes
        self._deliver, self._observer, self._cancel = deliver, observer, cancel
        self._turns = asyncio.Semaphore(parallel or 2**31)
        self._shipping = Shipping(lab, run_folder)
        self._placed: dict[str, _Placed] = {}
        self._begun: set[str] = set()
        self._tickets: dict[str, _Ticket] = {}
        self._numbers = itertools.count()

    async def run(self, jobs: Sequence[ResolvedEntry]) -> None:
        """As `Placement.run`."""
        self._placed = await asyncio.to_thread(self._pack, jobs)
        listeners = []
        entries: dict[str, asyncio.Task[None]] = {}
        assessing = asyncio.create_task(self._assess())
        try:
            if await self._until_cancelled([assessing]):
                listeners = [asyncio.create_task(self._listen(peer)) for peer in self._lab.peers.values()]
                entries = self._start_entries()
                if not await self._until_cancelled(list(entries.values())):
                    await self._stop(entries)
        finally:
            for task in (assessing, *entries.values(), *listeners):
                task.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._lab.ask_all("close"), _STOP_SECONDS)

    async def _until_cancelled(self, tasks: list[asyncio.Task[None]]) -> bool:
        """Whether they all ended first."""
        while tasks and not self._cancel.is_set():
            done, pending = await asyncio.wait(tasks, timeout=_WATCH_SECONDS)
            for task in done:
                task.result()
            tasks = list(pending)
            for ticket in self._tickets.values():
                if ticket.task.status == "error" and not ticket.seated.done():
                    ticket.seated.set_exception(ClusterError("Dask could not run its task; see the scheduler's log"))
        return not tasks

    async def _stop(self, entries: dict[str, asyncio.Task[None]]) -> None:
        """Entries that have begun still bring back their logs."""
        for name in entries.keys() - self._begun:
            entries[name].cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                await asyncio.gather(self._lab.ask_all("cancel"), *entries.values(), return_exceptions=True)

    def _pack(self, jobs: Sequence[ResolvedEntry]) -> dict[str, _Placed]:
        packer, placed = Packer(), {}
        for job in jobs:
            try:
                check_secrets(tuple(job.entry.secret_names), job.secrets)
                placed[job.entry.name] = _Placed(job, *packer.pack(job), Need.of(job).to_json())
            except (SamebuildError, OSError) as error:
                self._deliver(result_of_error(job, error))
        return placed

    async def _assess(self) -> None:
        needs = list(dict.fromkeys(placed.need for placed in self._placed.values()))
        keys = {name: build_key(placed.job) for name, placed in self._placed.items()}
        answers, failures = await self._lab.ask_all("assess", needs, list(keys.values()))
        for host, reason in failures.items():
            self._lab.peers[host].lose(reason)
        for name, placed in self._placed.items():
            index = needs.index(placed.need)
            placed.offers = {host: Offer(obstacle=reason) for host, reason in failures.items()}
            for host, (offers, builds) in answers.items():
                placed.offers[host] = offers[index]
                if keys[name] in builds:
                    placed.builds[host] = builds[keys[name]]

    def _start_entries(self) -> dict[str, asyncio.Task[None]]:
        chooser, entries = Chooser(self._homes), {}
        for rank, placed in enumerate(sorted(self._placed.values(), key=lambda placed: placed.urgency)):
            try:
                choice = chooser.choose(placed.job, placed.offers, placed.builds)
            except SamebuildError as error:
                self._deliver(result_of_error(placed.job, error))
                continue
            if choice.untested_because:
                self._observer.doing(placed.job.entry.name, f"will only be built: {choice.untested_because}")
            entries[placed.job.entry.name] = asyncio.create_task(self._run_entry(placed, choice, rank))
        return entries

    async def _listen(self, peer: Peer) -> None:
        try:
            while True:
                for news in await self._lab.ask(peer, "news"):
                    await self._hear(peer, news)
        except Exception as error:  # whatever it is, entries must not wait for news that nobody fetches
            peer.lose(str(error))

    async def _hear(self, peer: Peer, news: News) -> None:
        if news.kind in ("doing", "said"):
            placed = self._placed[news.about]
            if news.kind == "doing":
                self._observer.doing(news.about, news.content)
            else:
                placed.output = (placed.output + news.content)[-_KEPT_OUTPUT_BYTES:]
                self._observer.said(news.about, news.content)
            return
        ticket = self._tickets.get(news.about)
        if news.kind == "finished":
            if ticket and not ticket.finished.done():
                ticket.finished.set_result(news.content)
        elif ticket and not ticket.seated.done():
            ticket.seated.set_result(peer)
        else:
            await self._lab.ask(peer, "vacate", news.about)

    async def _run_entry(self, placed: _Placed, choice: Choice, rank: int) -> None:
        # The first entries should get going while the scheduler still takes in the rest.
        await asyncio.sleep(rank * _SUBMIT_SECONDS)
        async with self._turns:
            try:
                result = await self._try_hosts(placed, choice, rank)
            except (SamebuildError, OSError) as error:
                result = self._broken_off(placed, error)
        if choice.untested_because and result.status is Status.BUILT and result.incomplete:
            result.reason = f"not tested: {choice.untested_because}"
        if result.host and not _never_began(result):
            self._homes[result.name, placed.job.avoid_hosts] = result.host
        self._deliver(result)

    async def _try_hosts(self, placed: _Placed, choice: Choice, rank: int) -> EntryResult:
        losses: list[str] = []
        unfit: dict[str, str | None] = {}
        tried: set[str] = set()

        def untried() -> list[str]:
            gone = tried | {peer.name for peer in self._lab.peers.values() if peer.lost.done()}
            hosts = [host for host in choice.fit if host not in gone] or sorted(set(choice.reserve) - gone)
            return [host for host in hosts if unfit and placed.offers[host].has_image] or hosts

        while hosts := untried():
            if self._cancel.is_set():
                raise CancelledError("interrupted")
            try:
                result = await self._try_once(placed, hosts, choice.preferred, rank)
            except ClusterError as error:
                tried.add(placed.host)
                losses.append(str(error))
                if len(losses) == _TRIES:
                    break
                self._observer.doing(placed.job.entry.name, str(error))
                continue
            if result is None:
                continue
            tried.add(result.host)
            result.notes += [f"tried again here: {loss}" for loss in losses]
            result.notes += [f"tried first on {by_reason(unfit)}"] if unfit else []
            unfit[result.host] = result.reason
            if not (_never_began(result) and len(unfit) < _UNFIT_HOSTS and untried()):
                return result
        gone = [peer.lost.result() for peer in map(self._lab.peers.__getitem__, choice.fit) if peer.lost.done()]
        reasons = [*losses, *([by_reason(unfit)] if unfit else [])] or gone[:_UNFIT_HOSTS]
        others = "" if len(losses) == _TRIES else "; no other host can serve it"
        raise ClusterError(self._lab.scheduler_lost or "; then ".join(reasons) + others)

    async def _try_once(self, placed: _Placed, hosts: list[str], preferred: list[str], rank: int) -> EntryResult | None:
        """None if one of the hosts was lost before the entry had a seat, which does not count as a try."""
        peers, name = [self._lab.peers[host] for host in hosts], placed.job.entry.name
        self._begun.discard(name)
        key = f"seat-{self._lab.client.id}-{next(self._numbers)}"
        self._tickets[key] = ticket = _Ticket(self._submit(key, peers, preferred, rank))
        try:
            try:
                peer = await unless_lost(asyncio.shield(ticket.seated), *peers)
            except LostError:
                if not ticket.seated.done():
                    return None
                peer = ticket.seated.result()
            placed.host, placed.started_at, placed.output = peer.name, time.time(), b""
            self._observer.doing(name, f"on {peer.name}")
            await self._hand_over(peer, key, placed)
            finished = await unless_lost(ticket.finished, peer)
        finally:
            del self._tickets[key]
            ticket.task.release()
        blank = blank_result(placed.job.entry)
        delete_tree(self._run_folder / blank.folder)  # an earlier try's
        result = await self._shipping.fetch(peer, key, blank, finished)
        if result.status is Status.CANCELLED and not self._cancel.is_set():  # its worker is shutting down
            raise LostError(f"lost the host {peer.name}")
        return result

    def _submit(self, key: str, peers: list[Peer], preferred: list[str], rank: int) -> Future[None]:
        client = self._lab.client
        fit = [peer.address for peer in peers]
        first = [peer.address for peer in peers if peer.name in preferred] or fit
        if client.status != "running":
            raise self._lab.lose_scheduler()
        with annotate(**{FIT_HOSTS: frozenset(fit)}):
            task: Future[None] = client.submit(take_seat, client.id, key, key=key, workers=first, priority=-rank)
        return task

    async def _hand_over(self, peer: Peer, key: str, placed: _Placed) -> None:
        try:
            await self._shipping.send(peer, placed.cargo)
            self._begun.add(placed.job.entry.name)
            await self._lab.ask(peer, "start", key, placed.order)
        except (SamebuildError, OSError):
            with suppress(ClusterError):
                await self._lab.ask(peer, "vacate", key)
            raise

    def _broken_off(self, placed: _Placed, error: Exception) -> EntryResult:
        """The logs stayed on the host, so the end of what was streamed stands in for them."""
        result = result_of_error(placed.job, error)
        if placed.host:
            result.host, result.started_at = placed.host, placed.started_at
            result.seconds = round(time.time() - placed.started_at, 3)
        delete_tree(self._run_folder / result.folder)
        if placed.output:
            with suppress(OSError):
                write_atomically(self._run_folder / (log := f"{result.folder}/streamed.log"), placed.output)
                result.phases.append(Phase(name="streamed", ok=False, started_at=time.time(), seconds=0, log=log))
        return result


def result_of_error(job: ResolvedEntry, error: Exception) -> EntryResult:
    result = blank_result(job.entry)
    record_error(result, error, skippable=job.entry.optional and not job.options.strict)
    return result


def _never_began(result: EntryResult) -> bool:
    """Then the fault may be this host's alone, and no script of the user's runs twice on another."""
    ran = {phase.name for phase in result.phases} - {"image", "toolchain"}
    return result.status in (Status.ERROR, Status.SKIPPED) and not ran
