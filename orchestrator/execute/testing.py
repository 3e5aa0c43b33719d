"""Running a test step's suites, and fetching what each wrote. Every suite runs, whatever the others did."""

from collections.abc import Iterator

from orchestrator.errors import EngineError
from orchestrator.execute import outputs
from orchestrator.execute.container import StepContainer
from orchestrator.execute.ending import FOLLOW_COMMANDS, reached_its_end
from orchestrator.execute.phases import Phases
from orchestrator.execute.result import SuiteRun
from orchestrator.plan.environment import OWN_PATH, RESULTS_PATH
from orchestrator.plan.step import Script
from orchestrator.results.runs import entry_folder_name
from orchestrator.shards import splitting

PYTEST_FOUND_NONE = 5
MAX_KEPT_FILES = 1000
MAX_KEPT_BYTES = 256 << 20
"""Of the files besides JUnit reports that one run of a suite leaves."""


def run_suites(container: StepContainer, phases: Phases) -> Iterator[SuiteRun]:
    step = container.step
    splits_itself = step.shard is not None and step.description.durations is None
    for script in step.description.scripts:
        stem = _stem(script, step.shard)
        results = _Results(container, phases, f"{phases.entry_folder}/junit/{stem}")
        results.empty()
        before = _split(container) + FOLLOW_COMMANDS * (step.follows_commands or splits_itself)
        failure = phases.run(container, script, stem=stem, before=before)
        followed = step.follows_commands or (splits_itself and phases.done[-1].exit_code == PYTEST_FOUND_NONE)
        results.fetch(with_reports=script.junit)
        yield SuiteRun(
            suite=script.suite,
            shard=step.shard,
            phase=phases.done.pop(),
            failure=failure,
            reached_end=not (failure and followed) or reached_its_end(container, script.text),
            files=tuple(results.files),
            problems=tuple(results.problems),
            notes=tuple(results.notes),
            ledger=_ledger(container),
        )


def _split(container: StepContainer) -> str:
    """Makes the runners take this shard's tests alone, once the returned text has run in the script's shell."""
    step = container.step
    if step.shard is None or step.description.durations is None:
        return ""
    outcome, said = container.shell.capture(splitting.install(step.description.durations))
    if not outcome.ok:
        raise EngineError(f"cannot prepare the shard: {said.decode(errors='replace')[:200]}")
    return splitting.prelude(step.shard, int(step.description.variables["MATRIX_SHARDS"]))


def _ledger(container: StepContainer) -> str | None:
    if container.step.description.durations is None:
        return None
    return container.shell.capture(splitting.print_ledger())[1].decode(errors="replace")


def may_be_report(name: str) -> bool:
    return name.lower().endswith(".xml")


def _stem(script: Script, shard: int | None) -> str:
    """Names its log, and the folder of its reports."""
    name = f"test-{entry_folder_name(script.suite)}" if script.suite else "test"
    return name + f"@{shard}" * (shard is not None) + f"={script.round}" * (script.round > 1)


class _Results:
    """`$MATRIX_RESULTS`. A report that cannot be fetched fails the suite; any other file is then only left out."""

    def __init__(self, container: StepContainer, phases: Phases, folder: str) -> None:
        self._container, self._phases, self._folder = container, phases, folder
        self.files: list[str] = []
        self.problems: list[str] = []
        self.notes: list[str] = []

    def empty(self) -> None:
        """A report that a build or another suite left must never count for this one."""
        outcome, said = self._container.shell.capture(f"rm -rf {RESULTS_PATH} && mkdir {RESULTS_PATH}")
        if not outcome.ok:
            self.problems.append(f"$MATRIX_RESULTS could not be emptied: {said.decode(errors='replace')[:200]}")

    def fetch(self, *, with_reports: bool) -> None:
        from orchestrator.results.junit import MAX_FILE_BYTES

        others: list[outputs.Found] = []
        left_out: list[str] = []
        try:
            for found in outputs.find(self._container.shell, RESULTS_PATH, "."):
                if with_reports and may_be_report(found.path):
                    self._fetch(found, MAX_FILE_BYTES)
                else:
                    others.append(found)
        except outputs.OutputError as error:
            (self.problems if with_reports else left_out).append(str(error))
        room_bytes = MAX_KEPT_BYTES
        for found in others[:MAX_KEPT_FILES]:
            try:
                room_bytes -= self._fetch(found, room_bytes, searched=True)
            except outputs.OutputError as error:
                left_out.append(str(error))
        left_out += [f"the limit is {MAX_KEPT_FILES:,} files"] * (len(others) - MAX_KEPT_FILES)
        if left_out:
            self.notes.append(f"{len(left_out):,} of the files in $MATRIX_RESULTS could not be kept: {left_out[0]}")

    def _fetch(self, found: outputs.Found, max_bytes: int, *, searched: bool = False) -> int:
        """Returns its size. With `searched`, one that holds a secret where it cannot be masked is refused."""
        container, masker = self._container, self._phases.masker
        name = outputs.checked(masker.text(found.path.removeprefix(f"{RESULTS_PATH}/")))
        within = (OWN_PATH, container.step.description.pins.source_path)
        (path := self._phases.run_folder / self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("wb") as file:
                masked = masker.stream(file.write)
                outputs.read(container.shell, found, masked, within=within, max_bytes=max_bytes)
                masked(b"")
            if searched and masker:
                outputs.refuse_secrets(container.secret_finder(), path, shown=name)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        self.files.append(f"{self._folder}/{name}")
        return path.stat().st_size
