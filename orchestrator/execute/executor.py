"""Running one step from its description, or finding that the store has what it would leave."""

import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from orchestrator.devices.exposure import driver_digest
from orchestrator.engines.seam import HOST_IMAGE, Engine, Image, Recipe
from orchestrator.errors import CancelledError, SamebuildError, UnavailableError
from orchestrator.execute import compilers, reasons, states
from orchestrator.execute.building import build
from orchestrator.execute.capacity import Claim
from orchestrator.execute.cards import Launcher
from orchestrator.execute.host import Host
from orchestrator.execute.outputs import file_of
from orchestrator.execute.phases import Phases
from orchestrator.execute.result import Setback, StepResult
from orchestrator.execute.saving import Saver, series_of
from orchestrator.execute.states import State
from orchestrator.execute.testing import run_suites
from orchestrator.execute.usage import Watch
from orchestrator.folders import key_of, link_or_copy, write_atomically
from orchestrator.plan import keys
from orchestrator.plan.keys import Parts
from orchestrator.plan.step import SOURCE_STEP, Step
from orchestrator.results.masking import SHORTEST_SECRET, Masker
from orchestrator.results.record import EntryResult, Phase, StepRecord
from orchestrator.store import items

_IMAGE_PATIENCE_SECONDS = 1.0
_IMAGE = "the image"
BeforeWork = Callable[[Engine, str], None]
"""Given the engine and the image of a building step that cannot be reused. What it raises is the step's setback."""


def execute(
    step: Step, parent: State | None, host: Host, claim: Claim, run_folder: Path, before_work: BeforeWork | None = None
) -> StepResult:
    """Never raises: whatever happens is in the result. Logs, reports and artifacts go to the entry's folder.

    No lease is held when this returns, and `host` sees to the container.
    """
    return _Execution(step, parent, host, claim, run_folder, before_work).run()


def masker_of(step: Step, host: Host) -> Masker:
    return Masker(step.secrets.values(), urls=[*host.network.env.values(), *step.urls])


def check_secrets(names: tuple[str, ...], values: Mapping[str, str]) -> None:
    for name in names:
        if not values.get(name):
            raise UnavailableError(f"the secret {name} is not set; export it before the run")
        if len(values[name]) < SHORTEST_SECRET:
            raise SamebuildError(f"the secret {name} is too short to be masked; a value like that belongs in `env`")


class _Execution:
    def __init__(
        self,
        step: Step,
        parent: State | None,
        host: Host,
        claim: Claim,
        run_folder: Path,
        before_work: BeforeWork | None,
    ) -> None:
        self._before_work = before_work
        self._step, self._parent, self._host, self._claim = step, parent, host, claim
        self._phases = Phases(step, run_folder, masker_of(step, host), host.observer)
        self._launcher = Launcher(step, host, claim, self._phases.doing)
        names = list(dict.fromkeys(script.name for script in step.description.scripts))
        record = StepRecord(name=step.name, phases=names, shard=step.shard, host=host.name, started_at=time.time())
        self._result = StepResult(record=record)

    def run(self) -> StepResult:
        start, step, phases = time.monotonic(), self._step, self._phases
        try:
            check_secrets(step.description.secrets, step.secrets)
            engine, image = self._host.engine(step.image), self._await_image()
            self._result = replace(self._result, engine=engine.name, image=image)
            if step.description.is_test:
                self._test(engine, image)
            else:
                self._reuse_or_build(engine, image)
        except Exception as error:
            # Ctrl-C also reaches the tools that we started, and cuts short what we ask of a daemon.
            if self._host.cancel.is_set():
                setback = Setback.of(CancelledError("interrupted"), skippable=False)
            else:
                setback = Setback.of(error, skippable=step.optional)
            self._result = replace(self._result, setback=setback)
            traceback.clear_frames(error.__traceback__)  # they may refer to states, which must not stay in use
        result = self._result
        ok = not (result.setback or phases.failures or any(run.failure for run in result.suites))
        record = replace(result.record, ok=ok, seconds=round(time.monotonic() - start, 3), lease=self._launcher.lease)
        record = replace(record, granted=self._launcher.granted)
        result = replace(result, record=record, phases=tuple(phases.done), failures=tuple(phases.failures))
        if not phases.masker:
            return result
        # Logs and reports were masked as they came. This catches what probes and messages picked up.
        return replace(phases.masker.record(replace(result, state=None)), state=result.state)

    def _await_image(self) -> Image:
        host, phases = self._host, self._phases
        if self._parent and isinstance(self._step.image, Recipe):  # it may come from a host that has built the recipe
            return Image(self._parent.parts[_IMAGE])
        pending, started_at = host.image(self._step), time.time()
        if not wait([pending.future], _IMAGE_PATIENCE_SECONDS).done:
            with self._claim.aside(host.cancel):
                wait([pending.future])
        if pending.log and not self._parent:
            log, ok = f"{phases.entry_folder}/image.log", not pending.future.exception()
            write_atomically(phases.run_folder / log, "\n".join([*pending.log, ""]))
            seconds = max(0, time.time() - started_at)
            phases.done.append(Phase(name="image", ok=ok, started_at=started_at, seconds=seconds, log=log))
        return pending.future.result()

    def _test(self, engine: Engine, image: Image) -> None:
        with self._launcher.container(engine, image.id, self._parent) as container, ExitStack() as stack:
            follows, files = self._step.follows_reads, container.visible_files
            watch = stack.enter_context(closing(Watch(container.container, files))) if follows else None
            for run in run_suites(container, self._phases):
                self._result = replace(self._result, suites=(*self._result.suites, run))
            if watch and (usage := watch.usage()):
                self._result = replace(self._result, opened=tuple(map(self._step.sources.shown, usage.opened)))

    def _reuse_or_build(self, engine: Engine, image: Image) -> None:
        step, parts = self._step, self._parts(image)
        with self._alone(parts):
            nearest = None
            for state in states.with_parts(parts) if step.reuse.read else ():
                nearest = nearest or state
                if self._fits(state, parts, engine):
                    self._take_up(state)
                    return
            why, advice = reasons.why_redone(step, parts, nearest or states.last_of(series_of(step)))
            del nearest  # which was safe from eviction
            self._note(why=why, advice=advice)
            self._build(engine, image, parts)
        self._host.evict_soon()

    def _parts(self, image: Image) -> Parts:
        """Of its key: the description's, and what only this host can tell."""
        step, description = self._step, self._step.description
        parts = keys.described(description)
        if step.image != HOST_IMAGE:
            parts[_IMAGE] = image.id
        elif step.name != SOURCE_STEP:
            parts["the host's toolchain"] = image.id
        if self._parent and self._parent.name:
            parts[reasons.PARENT] = self._parent.name
        if step.name != SOURCE_STEP and (driver := driver_digest(description.vendor)):
            parts["the driver"] = driver
        if description.network:
            parts["the package index"] = keys.digest(self._host.network.indexes)
        return parts | (compilers.key_parts(step) if step.name == "build" else {})

    @contextmanager
    def _alone(self, parts: Parts) -> Iterator[None]:
        """Steps with the same inputs take turns, so that the first does the work for all."""
        if not self._step.reuse.read:
            yield
            return
        lock = self._host.lock(key_of(parts))
        if not lock.acquire(blocking=False):
            self._phases.doing(f"waiting for the {self._step.name} of an entry with the same inputs")
            self._claim.step_aside()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _fits(self, state: State, parts: Parts, engine: Engine) -> bool:
        step, label = self._step, state.item.label
        is_of_this_run = bool(label and label.only_for == self._host.run)
        return (
            (is_of_this_run or (state.lasting and not step.reuse.obstacle and not reasons.is_too_old(step, state)))
            and state.key
            == keys.step_key(parts, step.sources.files, None if state.opened is None else set(state.opened))
            and state.engine == engine.name
            and engine.holds(state.image)
            and state.outputs_are_whole()
        )

    def _take_up(self, state: State) -> None:
        """Report the state's phases, logs and artifacts as this step's."""
        phases, stored, blobs = self._phases, state.result, self._host.artifacts
        folder = phases.entry_folder
        items.note_use(state.item)
        state.copy_outputs(phases.run_folder / folder)
        for phase in stored.phases:
            log = phase.log and folder + phase.log.removeprefix(stored.folder)
            phases.done.append(replace(phase, reused=True, started_at=time.time(), seconds=0, log=log))
        artifacts = tuple(replace(each, file=file_of(folder, each.path)) for each in stored.artifacts)
        for artifact in artifacts:
            if not blobs.path(artifact.sha256).exists():
                link_or_copy(phases.run_folder / artifact.file, blobs.path(artifact.sha256))
        why = reasons.why_reused(self._step, state, by_another_entry=state.made_at >= self._host.started_at)
        self._note(reused=True, why=why, made_at=state.made_at, host=state.host)
        self._result = replace(self._result, artifacts=artifacts, toolchain=stored.toolchain)
        self._leave(state)

    def _build(self, engine: Engine, image: Image, parts: Parts) -> None:
        step, phases, host = self._step, self._phases, self._host
        first = len(phases.done)
        if self._before_work and step.description.scripts:
            self._before_work(engine, self._parent.image if self._parent else image.id)
        with self._launcher.container(engine, image.id, self._parent) as container:
            tools, saver = compilers.Compilers(container, self._parent, image.id), Saver(container, self._parent, host)
            with saver.following():
                try:
                    artifacts = build(container, phases, tools, host.artifacts)
                finally:
                    self._result = replace(self._result, toolchain=tools.toolchain)
                self._result = replace(self._result, artifacts=tuple(artifacts))
                if phases.failures and not step.reuse.keep_failure:
                    return
                made = EntryResult(
                    name=step.entry,
                    folder=phases.entry_folder,
                    phases=phases.done[first:],
                    artifacts=artifacts,
                    toolchain=tools.toolchain,
                )
                state = saver.save(parts, engine.name, phases, phases.masker.record(made))
        if state.holds_secret:
            self._note(why=reasons.HOLDS_SECRET, advice=reasons.SECRET_ADVICE)
        self._leave(state)

    def _leave(self, state: State) -> None:
        opened = None if state.opened is None else tuple(map(self._step.sources.shown, state.opened))
        self._note(key=state.key)
        self._result = replace(self._result, state=state, opened=opened)

    def _note(self, **fields: object) -> None:
        self._result = replace(self._result, record=replace(self._result.record, **fields))  # type: ignore[arg-type]
