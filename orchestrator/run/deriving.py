"""An entry's result, from those of its steps."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.artifacts.verdicts import CheckResult
from orchestrator.execute.result import Failure, Setback, StepResult
from orchestrator.folders import write_atomically
from orchestrator.plan.planning import credential_texts
from orchestrator.plan.resolved import ResolvedEntry, blank_result
from orchestrator.results.changes import OPENED_FILE
from orchestrator.results.masking import Masker, without_credentials
from orchestrator.results.record import EntryResult, Evidence, Inputs
from orchestrator.results.toolchain import ObjectCounts, Toolchain
from orchestrator.run import suites, verdict
from orchestrator.run.back_ends import wrong_back_end
from orchestrator.run.reads import note_reads
from orchestrator.toolchains.workspace import HOME as STUBS
from orchestrator.toolchains.workspace import WAY_OUT

_EVIDENCE = {"build": Evidence.BUILT, "install": Evidence.INSTALLED, "load": Evidence.LOADED}


def derive(resolved: ResolvedEntry, steps: Sequence[StepResult], run_folder: Path) -> EntryResult:
    """Judges the reports and checks the artifacts that the steps left in `run_folder`. Never raises."""
    entry = resolved.entry
    masker = Masker(resolved.secrets.values(), urls=credential_texts(entry))
    result = _gathered(resolved, steps)
    setback = next((step.setback for step in steps if step.setback), None)
    untested = "no tests were asked for" if resolved.options.build_only and entry.test else None
    if setback and setback.no_device and steps[-1].record.name.startswith("test"):
        untested, result.incomplete = f"not tested: {setback.reason}", True
        setback = None
    try:
        failures = [failure for step in steps for failure in step.failures]
        if not failures and not setback:
            failures += _check_artifacts(resolved, result, run_folder)
        runs = [run for step in steps for run in step.suites]
        failures += suites.judge(result, entry, runs, run_folder, masker, rounds=resolved.options.repeat)
        if all(set(volume.phases) <= {"load", "test"} for volume in entry.volumes):  # one may show source files
            _note_opened(steps, run_folder / result.folder)
        if not setback:
            verdict.conclude(result, entry, failures, run_folder, untested=untested)
        if not (setback or failures or untested):
            note_reads(resolved, steps, run_folder)
    except Exception as error:
        setback = Setback.of(error, skippable=False)
    if setback:
        result.status, result.reason = setback.status, setback.reason
    return masker.record(result) if masker else result


def _gathered(resolved: ResolvedEntry, steps: Sequence[StepResult]) -> EntryResult:
    result = blank_result(resolved.entry)
    result.steps = [step.record for step in steps]
    result.inputs = _inputs(resolved, steps[0])
    for step in steps:
        result.phases += step.phases
        result.artifacts += step.artifacts
        result.toolchain = step.toolchain or result.toolchain
        result.lease = step.record.lease or result.lease
    if result.toolchain:
        result.toolchain = _with_objects(result.toolchain, steps)
        result.notes += _stub_notes(result.toolchain)
    for phase in result.phases:
        if phase.ok and phase.name in _EVIDENCE:
            result.evidence = _EVIDENCE[phase.name]
    building = [record for record in result.steps if record.name in _EVIDENCE]
    result.build_reused = bool(building) and all(record.reused for record in building)
    result.rebuilt_because = next((record.why for record in building if not record.reused), None)
    return result


def _with_objects(toolchain: Toolchain, steps: Sequence[StepResult]) -> Toolchain:
    """A reused step brings the counts of the run that made it."""
    done = [step.toolchain for step in steps if step.toolchain and not step.record.reused]
    counts = [each.objects for each in done if each.objects]
    return replace(toolchain, objects=sum(counts, ObjectCounts()) if counts else None)


def _stub_notes(toolchain: Toolchain) -> list[str]:
    return [
        f"{path} holds a path under {STUBS}, which exists only inside samebuild; record the compiler's name "
        f"instead of its path, or else {WAY_OUT}"
        for path in toolchain.stub_paths_in
    ]


def _inputs(resolved: ResolvedEntry, first: StepResult) -> Inputs:
    entry, pins = resolved.entry, resolved.options.pins
    inputs = Inputs(
        image=entry.image_name,
        engine=first.engine,
        source=resolved.source.record.digest,
        extra_sources={name: snapshot.record for name, snapshot in resolved.extra_sources.items()},
        env={name: without_credentials(value) for name, value in entry.env.items()},
        secrets=entry.secret_names,
        source_path=pins.source_path,
        epoch=pins.epoch,
        time_zone=pins.time_zone,
        commands={
            **({"activate": entry.activate} if entry.activate else {}),
            **entry.scripts,
            **{f"test:{name}" if name else "test": suite.run for name, suite in entry.test.items()},
        },
    )
    return replace(inputs, image_id=first.image.id, image_digest=first.image.digest) if first.image else inputs


def _check_artifacts(resolved: ResolvedEntry, result: EntryResult, run_folder: Path) -> list[Failure]:
    entry, failures = resolved.entry, []
    if entry.checks:
        from orchestrator.artifacts.checks import run_checks

        files = {artifact.path: run_folder / artifact.file for artifact in result.artifacts}
        result.checks = run_checks(entry.checks, files)
        failed = (check for check in result.checks if not check.passed)
        failures = [Failure(f"check {check.name} failed on {check.artifact}: {check.found}") for check in failed]
    if why := wrong_back_end(entry, resolved.vendor, result, run_folder):
        result.checks.append(CheckResult(name="device_code", artifact="the build", passed=False, found=why))
        failures.append(Failure(why))
    return failures


def _note_opened(steps: Sequence[StepResult], entry_folder: Path) -> None:
    """The source files that could reach the artifacts, where that is known."""
    building = [step for step in steps if not step.record.name.startswith(("test", "load"))]
    if building and all(step.opened is not None for step in building):
        opened = sorted({path for step in building for path in step.opened or ()})
        write_atomically(entry_folder / OPENED_FILE, json.dumps(opened))
