"""One client's run on one worker: the cargo that it has sent, its entries, and their files until they are fetched."""

import asyncio
import json
import stat
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.artifacts.digest import digest_file
from orchestrator.cluster.mailbox import Finished, Mailbox, News
from orchestrator.cluster.offers import LastBuild, Offer, last_build, make_offer, remember_build
from orchestrator.cluster.orders import Need, Order, job_of, source_contents
from orchestrator.cluster.recipes import PackedRecipe, unpack_recipe
from orchestrator.cluster.seats import Seats, give_up_seat
from orchestrator.cluster.transfer import Piece, Receiver, batches
from orchestrator.engines.seam import Recipe
from orchestrator.execute.host import Host
from orchestrator.execute.result import record_error
from orchestrator.folders import cache_folder
from orchestrator.plan.planning import plan_entry
from orchestrator.plan.resolved import ResolvedEntry, blank_result
from orchestrator.results.record import EntryResult, Source, Status
from orchestrator.results.runs import to_json
from orchestrator.run.runner import run_entry
from orchestrator.scratch import delete_tree, scratch_folder
from orchestrator.sources.snapshot import Contents, Snapshot
from orchestrator.store.blobs import Blobs
from orchestrator.store.eviction import size_cap_bytes

_RECENT_SECONDS = 3600
_ENCLOSED_BYTES = 64 << 10


@dataclass
class _Ticket:
    job: Future[ResolvedEntry] = field(default_factory=Future)
    files: dict[str, Path] = field(default_factory=dict)
    sending: Iterator[list[Piece]] | None = None


class Visit:
    """`serve` runs in a Dask task. The client calls the other public methods by name, each in a thread of its own."""

    def __init__(self, name: str, seats: Seats, folder: Path) -> None:
        self._name, self._seats, self._folder = name, seats, folder
        self.mailbox = Mailbox()
        self._cleanup = ExitStack()
        self._host = self._cleanup.enter_context(
            Host(cache_folder() / "worker", cancel=threading.Event(), observer=self.mailbox, capacity=seats, name=name)
        )
        self._scratch = self._cleanup.enter_context(scratch_folder())
        self._contents = Contents("received")
        self._store = self._contents.blobs
        self._receiver = Receiver(lambda _: self._store)
        self._sources: dict[str, Snapshot] = {}
        self._packed: dict[str, PackedRecipe] = {}
        self._recipes: dict[str, Recipe] = {}
        self._tickets: dict[str, _Ticket] = {}
        self._changed = threading.Condition()
        self._serving = 0
        self._closed = False

    async def news(self) -> list[News]:
        return await self.mailbox.collect()

    def assess(self, needs: list[str], build_keys: list[str]) -> tuple[list[Offer], dict[str, LastBuild]]:
        with ThreadPoolExecutor(4) as pool:
            offers = list(pool.map(lambda need: make_offer(Need.from_json(need), self._host, self._folder), needs))
        return offers, {key: build for key in build_keys if (build := last_build(key))}

    def lacks(self, kind: str, key: str, listing: str | None) -> list[str] | None:
        """The contents of some cargo that must be sent; or None, if its listing must be sent first."""
        self._receiver.close()
        if kind == "source":
            if not listing:
                return None
            files = json.loads(listing)
            self._sources[key] = Snapshot(Source(digest=key), files, self._contents)
            contents = source_contents(files)
        elif listing:
            self._packed[key] = packed = PackedRecipe.model_validate(json.loads(listing))
            contents = {value for mode, value in packed.files.values() if stat.S_ISREG(mode)}
        else:
            return None
        return [sha256 for sha256 in contents if not self._store.holds(sha256)]

    def receive(self, batch: list[Piece]) -> None:
        self._receiver.take(batch)

    def start(self, ticket: str, text: str) -> None:
        """Give a seat its job."""
        order = Order.from_json(text)
        if key := order.recipe:
            with self._host.lock(f"recipe {key}"):
                if key not in self._recipes:
                    self._recipes[key] = unpack_recipe(self._packed[key], self._store, self._scratch / key)
        job = job_of(order, sources=self._sources, recipes=self._recipes, folder=self._folder)
        with self._changed:
            if not (waiting := self._tickets[ticket].job).cancelled():
                waiting.set_result(job)
                return
        self._finish(ticket, _unstarted(job))

    def vacate(self, ticket: str) -> None:
        """Free a seat that will get no job."""
        with self._changed:
            self._tickets[ticket].job.cancel()

    def serve(self, ticket: str) -> None:
        """Offer the client this seat, and run what it sends.

        Dask runs a task again when it sees fit. That is harmless, because the client sends a ticket's job only once.
        """
        with self._changed:
            if self._closed or self._host.cancel.is_set() or ticket in self._tickets:
                return
            self._tickets[ticket] = _Ticket()
            self._serving += 1
        try:
            self.mailbox.put(News("seated", ticket))
            with suppress(CancelledError):
                job = self._await_job(ticket)
                self._finish(ticket, self._run(job, self._scratch / ticket))
        finally:
            with self._changed:
                self._serving -= 1
                self._changed.notify_all()

    def _await_job(self, ticket: str) -> ResolvedEntry:
        while not self.mailbox.neglected:
            with suppress(TimeoutError):
                return self._tickets[ticket].job.result(timeout=1)
        give_up_seat()  # or one suspended client would block the whole cluster
        return self._tickets[ticket].job.result()

    def _run(self, job: ResolvedEntry, run_folder: Path) -> EntryResult:
        def waits_for_devices() -> bool:
            return bool(job.entry.device_count) and self._host.image(plan_entry(job).building[0]).future.done()

        with self._seats.seat(job.entry, waits_for_devices) as claim:
            result = run_entry(job, self._host, claim, run_folder)
        if result.status in (Status.PASSED, Status.BUILT, Status.FAILED) and job.options.write_cache:
            remember_build(job, result.seconds - (result.lease.waited_seconds if result.lease else 0))
        return result

    def _finish(self, ticket: str, result: EntryResult) -> None:
        result.host = self._name
        run_folder = self._scratch / ticket
        known = {artifact.file: artifact.sha256 for artifact in result.artifacts}
        listing, enclosed, files = {}, [], self._tickets[ticket].files
        try:
            for path in filter(Path.is_file, (run_folder / result.folder).rglob("*")):
                name = str(path.relative_to(run_folder))
                listing[name] = known.get(name) or digest_file(path).sha256
                files[listing[name]] = path
            others = {sha256: files[sha256] for sha256 in files.keys() - known.values()}
            if sum(path.stat().st_size for path in others.values()) <= _ENCLOSED_BYTES:
                enclosed = [piece for batch in batches(others) for piece in batch]
        except OSError as error:
            record_error(result, error, skippable=False)
        self.mailbox.put(News("finished", ticket, Finished(to_json(result), listing, enclosed)))

    def fetch(self, ticket: str, wanted: list[str]) -> list[Piece]:
        """The next batch of an entry's files. The first call says which are wanted, and the last deletes them all."""
        state = self._tickets[ticket]
        if state.sending is None:
            state.files = {sha256: state.files[sha256] for sha256 in wanted}
            state.sending = batches(dict(state.files))
        batch = next(state.sending, [])
        for piece in batch:
            if piece.last:
                del state.files[piece.sha256]
        if not state.files:
            delete_tree(self._scratch / ticket)
        return batch

    def cancel(self) -> None:
        """Stop the entries. Their results still come."""
        with self._changed:
            self._host.cancel.set()
            for ticket in self._tickets.values():
                ticket.job.cancel()

    async def close(self) -> None:
        """Returns once no container or lease of this run is left."""
        self.mailbox.wake()
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        with self._changed:
            self._closed = True
            if self._serving:  # otherwise the caches are trimmed, which a cancelled host omits
                self.cancel()
            self._changed.wait_for(lambda: not self._serving)
        self._receiver.close()
        self._contents.settle()
        self._cleanup.close()
        _trim(self._host.artifacts, size_cap_bytes() // 3)


def _unstarted(job: ResolvedEntry) -> EntryResult:
    result = blank_result(job.entry)
    result.reason = "interrupted"
    return result


def _trim(store: Blobs, max_bytes: int) -> None:
    """Artifacts are kept so that a reused build needs no container. Linking one into a run renews its ctime."""
    with suppress(OSError):
        total_bytes = 0
        for info, path in sorted(((path.stat(), path) for path in store.files()), key=lambda pair: -pair[0].st_ctime):
            total_bytes += info.st_size
            if total_bytes > max_bytes and info.st_ctime < time.time() - _RECENT_SECONDS:
                path.unlink()
