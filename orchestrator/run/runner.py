"""Running one entry: plan its steps, execute them in order, and derive its result from theirs."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.engines.seam import Engine
from orchestrator.execute.capacity import Claim
from orchestrator.execute.cards import device_request
from orchestrator.execute.container import mounts_of
from orchestrator.execute.executor import BeforeWork, check_secrets, execute
from orchestrator.execute.host import Host
from orchestrator.execute.result import Setback, StepResult
from orchestrator.execute.states import State
from orchestrator.plan.options import Options
from orchestrator.plan.planning import Plan, plan_entry
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.plan.step import Step
from orchestrator.results.record import EntryResult, Status, StepRecord
from orchestrator.run import durations, moving
from orchestrator.run.deriving import derive

Execute = Callable[[Step, State | None], StepResult]


def run_building(plan: Plan, execute: Execute) -> list[StepResult]:
    """The results of the steps that were reached."""
    results: list[StepResult] = []
    for step in plan.building:
        results.append(execute(step, results[-1].state if results else None))
        if not results[-1].record.ok:
            break
    return results


def run_testing(plan: Plan, state: State | None, execute: Execute) -> list[StepResult]:
    """Every suite runs, unless a step meets a setback."""
    results: list[StepResult] = []
    for shards in plan.testing:
        results += _run_shards(shards, state, execute)
        if any(result.setback for result in results):
            break
    return results


def _run_shards(shards: list[Step], state: State | None, execute: Execute) -> list[StepResult]:
    """Side by side. One that waited in vain for a card waits anew for as long as the others get some."""
    results: dict[int | None, StepResult] = {}
    while shards:
        with ThreadPoolExecutor(len(shards)) as pool:
            others = pool.map(lambda shard: execute(shard, state), shards[1:])
            tried = [execute(shards[0], state), *others]
        results |= {shard.shard: result for shard, result in zip(shards, tried, strict=True)}
        waited = [
            shard for shard, result in zip(shards, tried, strict=True) if result.setback and result.setback.no_device
        ]
        shards = waited if any(result.record.lease for result in tried) else []
    return list(results.values())


def run_entry(resolved: ResolvedEntry, host: Host, claim: Claim, run_folder: Path) -> EntryResult:
    """On this host. Never raises: whatever happens is in the result, whose files are in `run_folder`."""
    started_at = time.time()
    try:
        # The states, which were safe from eviction so far, are let go.
        results = [replace(each, state=None) for each in _run_steps(resolved, host, claim, run_folder)]
    finally:
        claim.finish()
    host.evict_soon()
    return conclude_entry(resolved, results, run_folder, host.name, started_at)


def conclude_entry(
    resolved: ResolvedEntry, results: list[StepResult], run_folder: Path, host: str, started_at: float
) -> EntryResult:
    """Once its steps have ended, on whichever hosts, and their files are in `run_folder`."""
    result = derive(resolved, results, run_folder)
    result.host, result.started_at, result.seconds = host, started_at, round(max(0, time.time() - started_at), 3)
    if result.status in (Status.PASSED, Status.BUILT) and not result.build_reused:
        durations.remember(resolved, result.seconds - (result.lease.waited_seconds if result.lease else 0))
    return result


def _run_steps(resolved: ResolvedEntry, host: Host, claim: Claim, run_folder: Path) -> list[StepResult]:
    plan, options, here = plan_entry(resolved), resolved.options, partial(_execute_here, host, claim, run_folder)
    if options.builds_from:
        results = _obstructed(replace(plan, building=[]), options) or moving.imported(resolved, plan, host, run_folder)
    else:
        results = _obstructed(plan, options) or run_building(plan, partial(here, before_work=_rehearsal(plan, host)))
    if options.export_to:
        results = moving.exported(results, resolved, plan, host, run_folder)
    return results + (run_testing(plan, results[-1].state, here) if results[-1].record.ok else [])


def _execute_here(
    host: Host, claim: Claim, run_folder: Path, step: Step, parent: State | None, before_work: BeforeWork | None = None
) -> StepResult:
    """A shard after the first needs a place of its own among the host's cores."""
    if not step.shard:
        try:
            return execute(step, parent, host, claim, run_folder, before_work)
        finally:
            if step.shard == 0:
                claim.step_aside()
    own = host.capacity.claim(cpus=step.limits.cpus, memory_bytes=step.limits.memory_bytes)
    try:
        return execute(step, parent, host, own, run_folder)
    finally:
        own.finish()


def _rehearsal(plan: Plan, host: Host) -> BeforeWork:
    """Tries what the most demanding step will need, once."""
    step = max(plan.steps, key=lambda step: (step.description.devices, step.description.is_test))
    # Whatever else a step is granted, the first container is too.
    due = [step] if step.description.devices or step.description.settings.ipc == "host" else []

    def before_work(engine: Engine, image: str) -> None:
        from orchestrator.execute.rehearsal import rehearse_step

        if due:
            rehearse_step(due.pop(), engine, image, host.cancel)

    return before_work


def _obstructed(plan: Plan, options: Options) -> list[StepResult]:
    """The setback that a step is sure to meet on this host, if any, so that no build is wasted on it."""
    for step in plan.steps:
        try:
            check_secrets(step.description.secrets, step.secrets)
            mounts_of(step)
            # Otherwise an entry without its cards is built, and left untested.
            if step.description.devices and (step.optional or options.devices or not step.description.is_test):
                from orchestrator.devices.lease import ensure_possible

                ensure_possible(device_request(step))
        except Exception as error:
            setback = replace(Setback.of(error, skippable=step.optional), no_device=False)
            return [StepResult(record=StepRecord(name=step.name, started_at=time.time()), setback=setback)]
    return []
