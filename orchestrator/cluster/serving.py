"""One client's run on one worker: its steps, and the states and files that they leave."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

from distributed import Reschedule

from orchestrator.cluster import messages
from orchestrator.cluster.cargo import Inbound
from orchestrator.cluster.fitness import Assessment, Need, build_mark, count_cards, fit_of, marks_folder
from orchestrator.cluster.messages import Answer, Assignment, Message, News, await_answer
from orchestrator.cluster.transfer import chunks, read_batch
from orchestrator.devices.lease import lease
from orchestrator.devices.vendor import Vendor
from orchestrator.errors import CancelledError, ClusterError, NoDeviceError, SamebuildError
from orchestrator.execute.capacity import Capacity
from orchestrator.execute.cards import device_request
from orchestrator.execute.executor import execute
from orchestrator.execute.host import Host
from orchestrator.execute.observer import Observer
from orchestrator.execute.result import Setback, StepResult
from orchestrator.execute.states import State
from orchestrator.folders import key_of, write_atomically
from orchestrator.plan.resolved import entry_folder
from orchestrator.plan.step import Step
from orchestrator.results.record import StepRecord
from orchestrator.scratch import scratch_folder
from orchestrator.store.blobs import sha256_of
from orchestrator.travel.packing import Packed, pack_state
from orchestrator.travel.packs import Pack
from orchestrator.travel.unpacking import unpack_state

MAX_OUTPUT_BYTES = 1 << 20
_ENCLOSED_FILES, _ENCLOSED_BYTES = 8, 8 << 10
_PAUSE_SECONDS = 0.1

Send = Callable[[Message[Any], str | None], Future[bytes | None]]
"""To the worker with that address, or else to the client."""


@dataclass(eq=False, repr=False)
class Remains:
    """A task's value. Dask copies only the key; a worker that needs the state fetches it from one that has it."""

    key: str
    step: Step | None = None
    state: State | None = None
    """Safe from eviction for as long as Dask keeps this."""
    packed: Packed | None = None
    files: dict[str, Path] = field(default_factory=dict)
    """Those that others may read, by sha256."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Remains, (self.key,)


class _UnmovableError(ClusterError):
    """A state cannot be had on this worker."""


class Backlog(Observer):
    """News that waits for the client. No build ever waits for a slow one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._news: News = []
        self._output_bytes = 0
        self._cut: set[str] = set()

    def doing(self, name: str, activity: str) -> None:
        with self._lock:
            self._news.append((name, activity))

    def said(self, name: str, output: bytes) -> None:
        with self._lock:
            if self._output_bytes <= MAX_OUTPUT_BYTES:
                self._output_bytes += len(output)
                self._news.append((name, output))
            elif name not in self._cut:
                self._cut.add(name)
                self._news.append((name, b"\n[some output is left out here; the log will have it]\n"))

    def take(self) -> News:
        with self._lock:
            news, self._news, self._output_bytes, self._cut = self._news, [], 0, set()
        return news


class Serving:
    def __init__(self, worker: str, name: str, capacity: Capacity, folder: Path, send: Send) -> None:
        self._worker, self._folder, self._send = worker, folder, send
        self._backlog, self._cleanup = Backlog(), ExitStack()
        scratch = self._cleanup.enter_context(scratch_folder())
        host = Host(scratch, cancel=threading.Event(), observer=self._backlog, capacity=capacity, name=name)
        self._host = self._cleanup.enter_context(host)
        self._cargo = Inbound(lambda message: self._ask(message, until=host.cancel), scratch)
        self._vendors: dict[str, Vendor] = {}
        self._remains: WeakValueDictionary[str, Remains] = WeakValueDictionary()
        self._closed, self._changed, self._at_work = threading.Event(), threading.Condition(), 0
        self.cards: dict[str, int] = {}
        """By vendor, once the run is assessed."""
        threading.Thread(target=self._tell, daemon=True).start()

    def _ask(self, message: Message[Answer], to: str | None = None, *, until: threading.Event | None = None) -> Answer:
        lost = f"cannot reach {to or 'the client'}"
        return cast(Answer, await_answer(self._send(message, to), until=until or self._closed, lost=lost))

    def _tell(self) -> None:
        while not self._closed.wait(_PAUSE_SECONDS):
            if news := self._backlog.take():
                with suppress(ClusterError):
                    self._ask(messages.Tell(news))

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._changed:
            if self._closed.is_set():
                raise messages.LostError(f"{self._host.name} is stopping")
            self._at_work += 1
        try:
            yield
        finally:
            with self._changed:
                self._at_work -= 1
                self._changed.notify_all()

    def answer(self, message: Message[Any]) -> object:
        with self._working():
            match message:
                case messages.Assess(needs, vendors):
                    self._vendors = {sent.vendor.name: sent.arrived(self._folder) for sent in vendors}
                    return self._assess(list(needs))
                case messages.Read(key, wanted, offset):
                    return read_batch(map(self._remains[key].files.__getitem__, wanted), offset)
                case messages.Ship(key):
                    if not ((remains := self._remains.get(key)) and remains.state and remains.step):
                        raise ClusterError(f"{self._host.name} does not have it")
                    remains.packed = remains.packed or pack_state(remains.state, remains.step, self._host)
                    remains.files = remains.packed.files
                    return remains.packed.shipment
                case messages.Cancel():
                    self._host.cancel.set()
        return None

    def _assess(self, needs: list[Need]) -> Assessment:
        with ThreadPoolExecutor(4) as pool:
            fits = pool.map(lambda need: fit_of(need, self._vendors[need.vendor], self._host, self._folder), needs)
            counts = pool.map(lambda vendor: count_cards(vendor, self._folder), self._vendors.values())
        self.cards = dict(zip(self._vendors, counts, strict=True))
        return Assessment(
            fits=dict(zip(needs, fits, strict=True)),
            machine=os.uname().machine,
            has_cards=any(self.cards.values()),
            built=frozenset(path.name for path in marks_folder().glob("*")),
        )

    def run(self, key: str, parent: Remains | None) -> Remains:
        """It returns only once the client has the result. Otherwise it raises Reschedule, for Dask to try again."""
        self._remains[key] = remains = Remains(key)
        try:
            with self._working(), scratch_folder() as folder:
                if not (assignment := self._ask(messages.Begin(key, self._worker))):
                    return remains
                outcome = self._attempt(remains, parent, assignment, folder)
                if not self._closed.is_set():
                    self._ask(outcome)
                    if isinstance(outcome, messages.Finish):
                        return remains
        except (ClusterError, OSError):
            time.sleep(_PAUSE_SECONDS)
        raise Reschedule

    def _attempt(self, remains: Remains, parent: Remains | None, assignment: Assignment, folder: Path) -> Message[None]:
        start, files, enclosed = time.monotonic(), {}, dict[str, bytes]()
        try:
            step = self._at_home(self._cargo.step(assignment.step, is_first=not parent), assignment.wait_seconds)
            state = (parent.state or self._fetch(parent, step, assignment.holders)) if parent else None
            self._cargo.provide(step, state)
            result = self._execute(step, state, folder)
            remains.step, remains.state = step, result.state
            for path in filter(Path.is_file, (top := folder / entry_folder(step.entry)).rglob("*")):
                files[str(path.relative_to(top))] = sha256 = sha256_of(path) or ""
                remains.files[sha256] = path
                if len(enclosed) < _ENCLOSED_FILES and path.stat().st_size < _ENCLOSED_BYTES:
                    enclosed[sha256] = path.read_bytes()
        except NoDeviceError as error:
            self._host.cancel.wait(start + assignment.wait_seconds - time.monotonic())
            return messages.GiveBack(remains.key, self._worker, str(error), busy=True)
        except _UnmovableError as error:
            return messages.GiveBack(remains.key, self._worker, str(error), busy=False)
        except Exception as error:
            cause = CancelledError("interrupted") if self._host.cancel.is_set() else error
            record = StepRecord(name="", host=self._host.name, started_at=time.time())
            result = StepResult(record=record, setback=Setback.of(cause, skippable=False))
        result = replace(result, state=None)
        return messages.Finish(remains.key, self._worker, result, files, enclosed, self._backlog.take())

    def _at_home(self, step: Step, wait_seconds: float) -> Step:
        """With this worker's paths. No such matrix file exists, but its name tells one project from another."""
        description, matrix_file = step.description, self._folder / key_of(str(step.matrix_file))[:16]
        if description.devices:
            description = replace(description, vendor=self._vendors[description.vendor.name])
        gpu = step.gpu.model_copy(update={"wait": wait_seconds})
        return replace(step, description=description, matrix_file=matrix_file, volumes={}, gpu=gpu)

    def _execute(self, step: Step, parent: State | None, folder: Path) -> StepResult:
        """Raises NoDeviceError if it never had a lease."""
        claim = self._host.capacity.claim(cpus=step.limits.cpus, memory_bytes=step.limits.memory_bytes)
        try:
            result = execute(step, parent, self._host, claim, folder)
        finally:
            claim.finish()
        if result.setback and result.setback.no_device and not result.record.lease:
            raise NoDeviceError(result.setback.reason)
        if step.name == "build" and step.reuse.write and not result.setback:
            write_atomically(marks_folder() / build_mark(step.entry, step.image), "")
        return result

    def _fetch(self, parent: Remains, step: Step, holders: list[str]) -> State:
        host, problems = self._host, []
        if step.description.devices:  # no state is moved to a host whose cards are all busy
            with lease(
                device_request(step), cancel=host.cancel, on_wait=lambda why: host.observer.doing(step.entry, why)
            ):
                pass
        with host.lock(parent.key):
            for holder in holders:
                try:
                    parent.state = parent.state or self._fetch_from(holder, parent.key, step)
                except (SamebuildError, OSError) as error:
                    problems.append(str(error))
        if not parent.state:
            raise CancelledError("interrupted") if host.cancel.is_set() else _UnmovableError("; ".join(problems))
        parent.step, self._remains[parent.key] = step, parent
        return parent.state

    def _fetch_from(self, holder: str, key: str, step: Step) -> State:
        def ask(message: Message[Answer]) -> Answer:
            return self._ask(message, holder, until=self._host.cancel)

        def fetch(pack: Pack) -> Iterator[bytes]:
            stream = chunks([pack.sha256], lambda wanted, offset: ask(messages.Read(key, wanted, offset)))
            return (chunk.content for chunk in stream)

        return unpack_state(ask(messages.Ship(key)), fetch, step, self._host)

    def close(self) -> None:
        """Returns once no container or lease of this run is left."""
        with self._changed:
            self._closed.set()
            self._host.cancel.set()
            self._changed.wait_for(lambda: not self._at_work)
        for remains in list(self._remains.values()):
            remains.state = remains.packed = None
        with self._cleanup:
            self._cargo.contents.settle()
            self._cargo.contents.item.release()
