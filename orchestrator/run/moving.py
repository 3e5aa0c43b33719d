"""An entry's building steps on their way into an export, or out of one. Neither function raises."""

import time
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import CancelledError
from orchestrator.execute.host import Host
from orchestrator.execute.result import Setback, StepResult
from orchestrator.plan.planning import Plan
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.results.record import Phase, StepRecord


def exported(
    results: list[StepResult], resolved: ResolvedEntry, plan: Plan, host: Host, run_folder: Path
) -> list[StepResult]:
    """The same results, and a setback if they could not be written."""
    from orchestrator.travel.exports import Export

    assert resolved.options.export_to
    if host.cancel.is_set():
        return results
    started_at = time.time()
    try:
        Export(resolved.options.export_to, resolved, host, run_folder).write(results, plan.building[0])
    except Exception as error:
        return [*results, _setback("export", error, host, skippable=False)]
    return [*results[:-1], _timed(results[-1], "export", started_at)]


def imported(resolved: ResolvedEntry, plan: Plan, host: Host, run_folder: Path) -> list[StepResult]:
    """The results of the host that built. If there are tests to run, the last has its state on this host."""
    from orchestrator.travel.exports import Export

    assert resolved.options.builds_from
    results, started_at = [], time.time()
    try:
        export = Export(resolved.options.builds_from, resolved, host, run_folder)
        results = export.read()
        if results[-1].record.ok and plan.testing:
            results[-1] = _timed(replace(results[-1], state=export.unpack(plan.building[0])), "import", started_at)
    except Exception as error:
        results.append(_setback("import", error, host, skippable=plan.building[0].optional))
    return results


def _timed(result: StepResult, name: str, started_at: float) -> StepResult:
    phase = Phase(name=name, ok=True, started_at=started_at, seconds=round(max(0, time.time() - started_at), 3))
    return replace(result, phases=(*result.phases, phase))


def _setback(name: str, error: Exception, host: Host, *, skippable: bool) -> StepResult:
    cause = CancelledError("interrupted") if host.cancel.is_set() else error
    record = StepRecord(name=name, host=host.name, started_at=time.time())
    return StepResult(record=record, setback=Setback.of(cause, skippable=skippable))
