"""Running a step's phases into their logs, and recording how each went."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from orchestrator.engines.shell import Sink
from orchestrator.execute.container import StepContainer
from orchestrator.execute.explaining import explain
from orchestrator.execute.observer import Observer
from orchestrator.execute.result import Failure
from orchestrator.plan.resolved import entry_folder
from orchestrator.plan.step import Script, Step
from orchestrator.results import logs
from orchestrator.results.masking import Masker
from orchestrator.results.record import Phase

MAX_LOG_BYTES = 4 << 30


def as_failed(phase: Phase, run_folder: Path) -> Phase:
    lines, number = logs.first_errors(run_folder / phase.log) if phase.log else ([], None)
    return replace(phase, ok=False, first_errors=lines, first_error_line=number)


class Phases:
    """What one step has done so far, which is kept even if the step is cut short."""

    def __init__(self, step: Step, run_folder: Path, masker: Masker, observer: Observer) -> None:
        self.run_folder, self.masker = run_folder, masker
        self.entry_folder = entry_folder(step.entry)
        self.done: list[Phase] = []
        self.failures: list[Failure] = []
        self._entry, self._observer = step.entry, observer
        self._memory_kills = 0

    def doing(self, activity: str) -> None:
        self._observer.doing(self._entry, activity)

    @contextmanager
    def timing(self, name: str, *, log: str | None = None, round_number: int = 1) -> Iterator[None]:
        """Record a phase, as not ok if the block raises."""
        phase = Phase(name=name, ok=False, started_at=time.time(), seconds=0, log=log, round=round_number)
        start = time.monotonic()
        try:
            yield
            phase = replace(phase, ok=True)
        finally:
            self.done.append(replace(phase, seconds=round(time.monotonic() - start, 3)))

    def fail(self, *failures: Failure) -> None:
        """Of the last phase."""
        self.done[-1] = as_failed(self.done[-1], self.run_folder)
        self.failures += failures

    def run(
        self, container: StepContainer, script: Script, *, stem: str | None = None, before: str = ""
    ) -> Failure | None:
        """`before` is shell text of ours for the script's own shell. Raises EngineError where the host is at fault."""
        log = f"{self.entry_folder}/{stem or script.name}.log"
        self.doing(script.name)
        with (
            self.timing(script.name, log=log, round_number=script.round),
            self._logging(self.run_folder / log, stop=container.shell.stop) as sink,
        ):
            outcome = container.run(script, sink, before=before)
        self.done[-1] = replace(self.done[-1], exit_code=outcome.exit_code)
        too_long = (self.run_folder / log).stat().st_size > MAX_LOG_BYTES
        if outcome.ok and not too_long:
            return None
        self.fail()
        if too_long:
            return Failure(
                f"{script.name} was stopped: its log passed the limit of {MAX_LOG_BYTES >> 30} GiB", cut_short=True
            )
        earlier, self._memory_kills = self._memory_kills, container.container.memory_kills()
        out_of_memory = self._memory_kills > earlier
        what = explain(container, script, outcome, self.run_folder / log, out_of_memory=out_of_memory)
        cut_short = outcome.timed_out or out_of_memory or outcome.exit_code - 128 in set(signal.Signals)
        return Failure(f"{script.name} {what}", log, cut_short=cut_short)

    @contextmanager
    def _logging(self, path: Path, *, stop: Callable[[], None]) -> Iterator[Sink]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # it may be a link to a state's
        with path.open("wb") as file:

            def keep(chunk: bytes) -> None:
                if file.tell() > MAX_LOG_BYTES:
                    return
                file.write(chunk)
                file.flush()
                self._observer.said(self._entry, chunk)
                if file.tell() > MAX_LOG_BYTES:
                    stop()

            masked = self.masker.stream(keep)
            try:
                yield masked
            finally:
                masked(b"")
