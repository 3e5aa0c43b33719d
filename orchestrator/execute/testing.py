"""Running a test step's suites, and fetching what each wrote. Every suite runs, whatever the others did."""

from collections.abc import Iterator

from orchestrator.execute import outputs
from orchestrator.execute.container import StepContainer
from orchestrator.execute.phases import Phases
from orchestrator.execute.result import SuiteRun
from orchestrator.plan.environment import OWN_PATH, RESULTS_PATH
from orchestrator.plan.step import Script
from orchestrator.results.runs import entry_folder_name


def run_suites(container: StepContainer, phases: Phases) -> Iterator[SuiteRun]:
    shard = container.step.shard
    for script in container.step.description.scripts:
        problems, reports = [], []
        # A report that a build or another suite left must never count for this one.
        outcome, said = container.shell.capture(f"rm -rf {RESULTS_PATH} && mkdir {RESULTS_PATH}")
        if not outcome.ok:
            problems.append(f"$MATRIX_RESULTS could not be emptied: {said.decode(errors='replace')[:200]}")
        stem = _stem(script, shard)
        failure = phases.run(container, script, stem=stem)
        try:
            for report in _fetch_reports(container, phases, stem) if script.junit else ():
                reports.append(report)
        except outputs.OutputError as error:
            problems.append(str(error))
        yield SuiteRun(
            suite=script.suite,
            shard=shard,
            phase=phases.done.pop(),
            failure=failure,
            reports=tuple(reports),
            problems=tuple(problems),
        )


def _stem(script: Script, shard: int | None) -> str:
    """Names its log, and the folder of its reports."""
    name = f"test-{entry_folder_name(script.suite)}" if script.suite else "test"
    return name + f"@{shard}" * (shard is not None) + f".{script.round}" * (script.round > 1)


def _fetch_reports(container: StepContainer, phases: Phases, stem: str) -> Iterator[str]:
    from orchestrator.results.junit import MAX_FILE_BYTES

    within = (OWN_PATH, container.step.description.pins.source_path)
    for found in outputs.find(container.shell, RESULTS_PATH, "."):
        if not found.path.lower().endswith(".xml"):
            continue
        name = phases.masker.text(found.path.removeprefix(f"{RESULTS_PATH}/"))
        report = f"{phases.entry_folder}/junit/{stem}/{outputs.checked(name)}"
        (path := phases.run_folder / report).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            masked = phases.masker.stream(file.write)
            outputs.read(container.shell, found, masked, within=within, max_bytes=MAX_FILE_BYTES)
            masked(b"")
        yield report
