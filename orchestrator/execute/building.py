"""Running the phases of a setup, a build or an install, and collecting the artifacts."""

from collections.abc import Iterable

from orchestrator.errors import UnavailableError, UnsupportedError
from orchestrator.execute import outputs
from orchestrator.execute.compilers import Compilers
from orchestrator.execute.container import StepContainer
from orchestrator.execute.phases import Phases
from orchestrator.execute.result import Failure
from orchestrator.results.record import Artifact
from orchestrator.store.blobs import Blobs


def build(container: StepContainer, phases: Phases, compilers: Compilers, blobs: Blobs) -> list[Artifact]:
    """Stops at the first failure, which is then in `phases`. What exists of the artifacts is kept even so."""
    step = container.step

    def run(*names: str) -> None:
        for script in step.description.scripts:
            if script.phase in names and not phases.failures and (failure := phases.run(container, script)):
                phases.fail(failure)

    run("setup")
    if step.name == "build" and not _prepare(container, phases, compilers):
        return []
    if step.name in ("build", "install"):
        with compilers.observing():
            run("build", "install")
    patterns = step.description.artifacts or (step.salvage if phases.failures else ())
    artifacts = _collect(container, phases, patterns, blobs) if patterns else []
    compilers.look_for_stubs(artifacts, phases.run_folder)
    run("load")
    return artifacts


def _prepare(container: StepContainer, phases: Phases, compilers: Compilers) -> bool:
    try:
        with phases.timing("toolchain"):
            compilers.prepare()
    except (UnsupportedError, UnavailableError) as error:
        container.check_room()  # on a full disk every probe fails, and an optional entry must not be skipped for that
        if container.step.optional or isinstance(error, UnavailableError):
            raise UnavailableError(str(error)) from None
        phases.fail(Failure(str(error)))
    return not phases.failures


def _collect(container: StepContainer, phases: Phases, patterns: Iterable[str], blobs: Blobs) -> list[Artifact]:
    with phases.timing("artifacts"):
        artifacts, problems = outputs.collect_artifacts(
            container.shell,
            patterns,
            source_path=container.step.description.pins.source_path,
            store=blobs,
            run_folder=phases.run_folder,
            entry_folder=phases.entry_folder,
            new_finder=container.secret_finder,
        )
    if problems and not phases.failures:
        phases.fail(*map(Failure, problems))
    return artifacts
