"""Running one entry: plan its steps, execute them in order, and derive its result from theirs."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.execute.capacity import Claim
from orchestrator.execute.cards import device_request
from orchestrator.execute.container import mounts_of
from orchestrator.execute.executor import check_secrets, execute
from orchestrator.execute.host import Host
from orchestrator.execute.result import Setback, StepResult
from orchestrator.execute.states import State
from orchestrator.plan.planning import Plan, plan_entry
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.plan.step import Step
from orchestrator.results.record import EntryResult, Status, StepRecord
from orchestrator.run import durations
from orchestrator.run.deriving import derive

Execute = Callable[[Step, State | None], StepResult]


def run_steps(plan: Plan, execute: Execute) -> list[StepResult]:
    """The results of the steps that were reached. Every suite runs, unless a step meets a setback."""
    results: list[StepResult] = []
    state = None
    for step in plan.building:
        results.append(execute(step, state))
        if not results[-1].record.ok:
            return results
        state = results[-1].state
    for shards in plan.testing:
        with ThreadPoolExecutor(len(shards)) as pool:
            others = pool.map(lambda shard: execute(shard, state), shards[1:])
            results += [execute(shards[0], state), *others]
        if any(result.setback for result in results):
            break
    return results


def run_entry(resolved: ResolvedEntry, host: Host, claim: Claim, run_folder: Path) -> EntryResult:
    """On this host. Never raises: whatever happens is in the result, whose files are in `run_folder`."""
    started_at, start = time.time(), time.monotonic()
    plan = plan_entry(resolved)
    try:
        results = _obstructed(plan) or run_steps(plan, partial(_execute_here, host, claim, run_folder))
    finally:
        claim.finish()
    result = derive(resolved, [replace(each, state=None) for each in results], run_folder)
    del results  # whose states were safe from eviction
    host.evict_soon()
    result.host, result.started_at, result.seconds = host.name, started_at, round(time.monotonic() - start, 3)
    if result.status in (Status.PASSED, Status.BUILT) and not result.build_reused:
        durations.remember(resolved, result.seconds - (result.lease.waited_seconds if result.lease else 0))
    return result


def _execute_here(host: Host, claim: Claim, run_folder: Path, step: Step, parent: State | None) -> StepResult:
    """A shard after the first needs a place of its own among the host's cores."""
    if not step.shard:
        try:
            return execute(step, parent, host, claim, run_folder)
        finally:
            if step.shard == 0:
                claim.step_aside()
    own = host.capacity.claim(cpus=step.limits.cpus, memory_bytes=step.limits.memory_bytes)
    try:
        return execute(step, parent, host, own, run_folder)
    finally:
        own.finish()


def _obstructed(plan: Plan) -> list[StepResult]:
    """The setback that a step is sure to meet on this host, if any, so that no build is wasted on it."""
    for step in plan.steps:
        try:
            check_secrets(step.description.secrets, step.secrets)
            mounts_of(step)
            if step.optional and step.description.devices:
                from orchestrator.devices.lease import ensure_possible

                ensure_possible(device_request(step))
        except Exception as error:
            setback = replace(Setback.of(error, skippable=step.optional), no_device=False)
            return [StepResult(record=StepRecord(name=step.name, started_at=time.time()), setback=setback)]
    return []
