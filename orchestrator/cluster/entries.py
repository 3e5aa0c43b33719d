"""One entry on a cluster: its steps as Dask tasks, and what is done when one of them cannot go on."""

import itertools
import math
import re
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import distributed

from orchestrator.cluster.choice import Choice, by_reason
from orchestrator.cluster.fitness import Assessment
from orchestrator.cluster.link import Link, Peer
from orchestrator.cluster.worker import resources_of, run_step
from orchestrator.errors import CancelledError, ClusterError, NoDeviceError, SamebuildError
from orchestrator.execute.executor import check_secrets
from orchestrator.execute.observer import Observer
from orchestrator.execute.result import Setback, StepResult
from orchestrator.execute.states import State
from orchestrator.folders import write_atomically
from orchestrator.plan.planning import plan_entry
from orchestrator.plan.resolved import ResolvedEntry, entry_folder
from orchestrator.plan.step import Step
from orchestrator.results.record import EntryResult, Phase, Status, StepRecord
from orchestrator.run.runner import conclude_entry, run_building, run_testing
from orchestrator.scratch import delete_tree

_LOST_HOSTS = 2
"""An entry may be what kills its host, so it gets one more host, not the whole lab."""
_UNFIT_HOSTS = 3
"""How many hosts are tried that turn out to lack an entry's image or compiler."""
_LEAST_WAIT_SECONDS = 5
"""Even with `gpu.wait: 0`, a step has the time to look at every host."""
_TURN_SECONDS, _ONLY_HOSTS_TURN_SECONDS = 1, 10
_KEPT_OUTPUT_BYTES = 64 << 10
_numbers = itertools.count()


@dataclass(kw_only=True)
class ClusterRun:
    """What the entries of a run share."""

    link: Link
    folder: Path
    observer: Observer
    cancel: threading.Event
    homes: dict[tuple[str, tuple[str, ...]], str]
    """By an entry's name and the hosts that it avoids: where it was built earlier in this command."""
    hosts: dict[Peer, Assessment] = field(default_factory=dict)
    """Those that serve it now. This is replaced, never changed."""
    gone: dict[Peer, Assessment] = field(default_factory=dict)
    tasks: dict[str, tuple["RemoteEntry", "StepTask"]] = field(default_factory=dict)


@dataclass(eq=False)
class StepTask:
    key: str
    step: Step
    parent: "StepTask | None"
    future: distributed.Future[Any]
    reached: threading.Event = field(default_factory=threading.Event)
    """Is set once the entry has come to this step, or never will."""
    result: Future[StepResult] = field(default_factory=Future)
    peer: Peer | None = None
    """Where it is running, or ran to its end."""
    ready_at: float = math.inf
    began_at: float = math.inf
    busy: dict[Peer, str] = field(default_factory=dict)
    """The hosts that gave it back, with who held their cards."""


class RemoteEntry:
    """`run` takes a thread. Meanwhile the other methods are called from others."""

    def __init__(self, resolved: ResolvedEntry, run: ClusterRun) -> None:
        self.resolved, self.plan, self._run = resolved, plan_entry(resolved), run
        self._name, self._home_key = resolved.entry.name, (resolved.entry.name, resolved.avoid_hosts)
        self.folder = run.folder / entry_folder(self._name)
        self.lock = threading.RLock()
        self._tasks: list[StepTask] = []
        self._priority, self._started_at, self._spare_until = 0, 0.0, math.inf
        self._output, self._told = b"", set[str]()
        self._lost: list[Peer] = []
        self._unfit: dict[Peer, str] = {}
        self._unreached: dict[Peer, str] = {}
        """The hosts to which this build could not be moved."""
        self._only: Peer | None = None
        self._again: str | None = None
        """Why the entry is to start over, as a note."""
        self._notes: list[str] = []
        self._choice = self._choose()

    def run(self, rank: int) -> EntryResult | None:
        """None if the run was interrupted before it began."""
        self._priority, self._spare_until = -rank, time.monotonic() + self._run.link.settings.build_wait
        results = self._attempt()
        while self._should_start_over(results):
            delete_tree(self.folder)
            results = self._attempt()
        if self._run.cancel.is_set() and not self._started_at:
            return None
        host = next((result.record.host for result in reversed(results) if result.record.host), "")
        result = conclude_entry(self.resolved, results, self._run.folder, host, self._started_at or time.time())
        retries = [f"tried again: {_losses([peer])}" for peer in self._lost if result.status is not Status.ERROR]
        result.notes += dict.fromkeys([*self._notes, *retries])
        return result

    def _attempt(self) -> list[StepResult]:
        """The building steps and the first tests are submitted together, so that each follows its parent at once."""
        try:
            with self.lock:
                self._tasks, self._again = [], None
                self._check()
                for step in itertools.chain(self.plan.building, *self.plan.testing[:1]):
                    self._submit(step)
                self._wish(self._tasks)
            results = run_building(self.plan, self._execute)
            return results + (run_testing(self.plan, None, self._execute) if results[-1].record.ok else [])
        except SamebuildError as error:
            return [_set_back(self.plan.building[0], error)]
        finally:
            with self.lock:
                for task in self._tasks:
                    self.end(task, CancelledError("not reached"))
                    task.future.release()
                    del self._run.tasks[task.key]

    def _check(self) -> None:
        """No build is wasted on an entry that is sure to end without its tests, unless that is worth having."""
        check_secrets(tuple(self.resolved.entry.secret_names), self.resolved.secrets)
        if error := self._stop():
            raise error
        self._choice = self._choose()
        for step in self.plan.steps:
            if not self._choice.able(step):
                error = self._refusal(step)
                if step.optional or self.resolved.options.devices or not isinstance(error, NoDeviceError):
                    raise error
                self._run.observer.doing(self._name, f"will only be built: {error}")
                return

    def _should_start_over(self, results: list[StepResult]) -> bool:
        """If no script has run, the fault may be that host's alone, and none runs twice on another."""
        builder, setback = self._tasks[0].peer if self._tasks else None, results[-1].setback
        ran = {phase.name for result in results for phase in result.phases} - {"image", "toolchain"}
        if builder and setback and not (ran or self._again) and len(results) <= len(self.plan.building):
            self._unfit[builder], self._again = setback.reason, f"tried first on {builder.name}: {setback.reason}"
        elif builder:
            self._run.homes[self._home_key] = builder.name
        self._unreached = {}
        with suppress(SamebuildError):
            if self._again:
                self._check()
                self._notes.append(self._again)
                return True
        return False

    def _choose(self) -> Choice:
        left_out = {*self._lost, *self._unfit, *self._unreached}
        return Choice(
            plan=self.plan,
            hosts={peer: host for peer, host in self._run.hosts.items() if peer not in left_out},
            avoided=self.resolved.avoid_hosts,
            home=self._run.homes.get(self._home_key),
            only=self._only,
            spare_cards=time.monotonic() < self._spare_until,
            wary=bool(self._unfit),
        )

    def _submit(self, step: Step) -> StepTask:
        """An entry that has begun comes before all that have not."""
        link, building = self._run.link, self._tasks[: len(self.plan.building)]
        key, parent = f"step-{link.run}-{next(_numbers)}", building[-1] if building else None
        call = partial(link.client.submit, run_step, link.run, key, parent and parent.future)
        try:
            future = call(key=key, resources=resources_of(step), priority=self._priority + 2**30 * bool(parent))
        except distributed.client.ClosedClientError:
            raise ClusterError(link.why_lost) from None
        self._tasks.append(task := StepTask(key, step, parent, future))
        self._run.tasks[key] = self, task
        return task

    def _wish(self, tasks: Iterable[StepTask]) -> None:
        builder = self._tasks[0].peer
        self._run.link.wish({task.key: self._choice.wish(task.step, builder) for task in tasks})

    def _execute(self, step: Step, _: State | None) -> StepResult:
        with self.lock:
            ahead = (task for task in self._tasks if task.step is step and task.ready_at == math.inf)
            if not (task := next(ahead, None)):
                try:
                    self._wish([task := self._submit(step)])
                except ClusterError as error:
                    return _set_back(step, error)
            task.ready_at = time.monotonic()
            task.reached.set()
        result = task.result.result()
        if step.description.is_test:  # or Dask would run it again if its worker were lost
            task.future.release()
        return result

    def begin(self, task: StepTask, peer: Peer) -> tuple[list[str], float] | None:
        """Where its parent's state is, and how long it is to wait for devices; or None if it is not to run."""
        task.reached.wait()
        with self.lock:
            if not task.result.done():
                if task.peer and task.peer != peer:  # Dask has noticed first
                    self._lose(task.peer)
                task.peer = None
            if error := self._stop():
                self.end(task, error)
            if task.result.done():
                return None
            if peer not in self._choice.hosts:
                raise ClusterError("the scheduler has yet to hear that this host is left out")
            task.peer, task.began_at, self._started_at = peer, time.monotonic(), self._started_at or time.time()
            self.hear(f"on {peer.name}")
            if not task.parent and len({host.machine for host in self._choice.hosts.values()}) > 1:
                self._wish(self._tasks)
            turn = _TURN_SECONDS if len(self._choice.able(task.step)) > 1 else _ONLY_HOSTS_TURN_SECONDS
            wait_seconds = max(0, min(turn, _deadline(task) - task.began_at)) if peer in task.busy else 0
            return [holder.address for holder in self._holders(task)], wait_seconds

    def give_back(self, task: StepTask, peer: Peer, reason: str, *, busy: bool) -> None:
        task.peer = None
        if busy:
            task.busy[peer] = reason.partition(": ")[2] or reason
            self._watch_clock(task)
        else:
            self._unreached[peer] = f"the build cannot be moved there: {reason}"
            self._choice = self._choose()
            self._wish(self._tasks)

    def finish(self, task: StepTask, result: StepResult) -> None:
        record = replace(result.record, name=task.step.name, shard=task.step.shard)
        if lease := record.lease:
            waited_seconds = round(lease.waited_seconds + task.began_at - task.ready_at, 3)
            record = replace(record, lease=replace(lease, waited_seconds=waited_seconds))
        self._output = b""
        task.result.set_result(replace(result, record=record))

    def hear(self, news: str | bytes) -> None:
        """A step that goes round the hosts says once for each that it is there, and what it waits for."""
        if isinstance(news, bytes):
            self._output = (self._output + news)[-_KEPT_OUTPUT_BYTES:]
            self._run.observer.said(self._name, news)
        elif (gist := re.sub(r"[\d.]+( MiB|%)", "", news)) not in self._told:
            self._told |= {gist} if news.startswith(("on ", "waiting for ")) else set()
            self._run.observer.doing(self._name, news)

    def review(self) -> None:
        """Follow the hosts that have joined or are lost, and end the steps that cannot go on."""
        with self.lock:
            if not (pending := [task for task in self._tasks if not task.result.done()]):
                return
            for task in pending:
                if task.peer and task.peer not in self._run.hosts:
                    self._lose(task.peer)
                    task.peer = None
            if (choice := self._choose()) != self._choice:
                self._choice = choice
                self._wish(pending)
            for task in pending:
                if task.future.status == "error":
                    self.end(task, ClusterError("Dask could not run a step; see the workers' logs"))
                elif task.reached.is_set() and not task.peer:
                    self._review_waiting(task)

    def _review_waiting(self, task: StepTask) -> None:
        """A build that was made anew may differ, so no result of the old one is kept beside it."""
        error, builder, holders = self._stop(), task.parent.peer if task.parent else None, self._holders(task)
        is_stuck = not self._choice.able(task.step)
        # A host that seems to hold the state may only be trying to fetch it too.
        if builder and builder not in holders and (not holders or (is_stuck and self._unreached)):
            self._lose(builder)
            self._again = f"tried again: {_losses([builder])}"
            error = self._stop() or ClusterError(_no_other(_losses([builder])))
        elif is_stuck:
            error = error or self._refusal(task.step)
            if self._unreached and not self._only:
                self._only = next(iter(self._unreached))
                self._again = f"built again where it is tested ({by_reason(self._unreached)})"
        if error:
            self.end(task, error)
        elif task.step.description.devices:
            self._watch_clock(task)

    def _watch_clock(self, task: StepTask) -> None:
        count, vendor = task.step.description.devices, task.step.description.vendor.name
        wanted = f"{count} idle {vendor} device{'s' * (count > 1)}"
        if time.monotonic() > _deadline(task):
            holders = by_reason(task.busy) or "other steps in the cluster hold them"
            self.end(task, NoDeviceError(f"did not get {wanted} within {task.step.gpu.wait:g} s: {holders}"))
        elif time.monotonic() > task.ready_at + _TURN_SECONDS:
            self.hear(f"waiting for {wanted} on any host")

    def _holders(self, task: StepTask) -> list[Peer]:
        """The hosts that have its parent's state, or are fetching it."""
        siblings = (each for each in self._tasks if each.parent is task.parent and each is not task)
        peers = dict.fromkeys(each.peer for each in (task.parent, *siblings) if each)
        return [peer for peer in peers if peer and peer in self._run.hosts and peer not in self._lost]

    def _lose(self, peer: Peer) -> None:
        if peer not in self._lost and not self._run.link.lost.is_set():
            self._lost.append(peer)
            self.hear(_losses([peer]))

    def _stop(self) -> SamebuildError | None:
        """Why no further step of the entry is to begin."""
        if self._run.cancel.is_set():
            return CancelledError("interrupted")
        if self._run.link.lost.is_set():
            return ClusterError(self._run.link.why_lost)
        if len(self._unfit) >= _UNFIT_HOSTS:
            return ClusterError(by_reason(self._unfit))
        return ClusterError(_losses(self._lost)) if len(self._lost) >= _LOST_HOSTS else None

    def _refusal(self, step: Step) -> SamebuildError:
        """For a step that none of the hosts that are left can run."""
        everyone = Choice(plan=self.plan, hosts=self._run.gone | self._run.hosts)
        if not (able := everyone.able(step)):
            return everyone.refusal(step)
        lost = list({peer.name: peer for peer in able}.values())[:_UNFIT_HOSTS]
        return ClusterError(_no_other(by_reason(self._unfit | self._unreached) or _losses(lost)))

    def end(self, task: StepTask, error: Exception) -> None:
        """Without a result from its host. The end of what was streamed stands in for the logs that stayed there."""
        if not task.result.done():
            result, task.peer = _set_back(task.step, error), None
            if self._output and task.began_at < math.inf and not isinstance(error, NoDeviceError):
                log = f"{entry_folder(self._name)}/streamed.log"
                with suppress(OSError):
                    write_atomically(self._run.folder / log, self._output)
                    streamed = Phase(name="streamed", ok=False, started_at=time.time(), seconds=0, log=log)
                    result, self._output = replace(result, phases=(streamed,)), b""
            task.result.set_result(result)
            task.reached.set()


def _deadline(task: StepTask) -> float:
    return task.ready_at + max(task.step.gpu.wait, _LEAST_WAIT_SECONDS)


def _losses(peers: Iterable[Peer]) -> str:
    return "; then ".join(f"lost the host {peer.name}" for peer in peers)


def _no_other(reason: str) -> str:
    return f"{reason}; no other host can serve it"


def _set_back(step: Step, error: Exception) -> StepResult:
    record = StepRecord(name=step.name, shard=step.shard, started_at=time.time())
    return StepResult(record=record, setback=Setback.of(error, skippable=step.optional))
