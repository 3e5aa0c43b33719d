"""The words for how a phase failed. What its log says is only ever a hint: the log is the project's to write."""

import re
import shlex
import signal
from dataclasses import replace
from pathlib import Path

from orchestrator.engines.seam import HOST_IMAGE
from orchestrator.engines.shell import Exit
from orchestrator.errors import EngineError
from orchestrator.execute.container import StepContainer
from orchestrator.plan.given import EVERYTHING, GivenSources
from orchestrator.plan.step import Script
from orchestrator.results import logs
from orchestrator.toolchains.workspace import WAY_OUT

# How GoogleTest, `pytest -v` and `cargo test` announce a test. CTest's may run side by side.
_BEGUN = re.compile(r"^(?:\[ RUN +\] (\S+)|(\S+\.py::\S.*?) |test (\S+) \.\.\. )", re.M)
_ENDED = re.compile(r"^\[ +(OK|FAILED|SKIPPED) +\]|\A\s*(PASSED|FAILED|SKIPPED|ERROR|XFAIL|XPASS|ok|ignored)\b", re.M)
_CTEST_BEGUN = re.compile(r"^ +Start +(\d+): (.+)", re.M)
_CTEST_ENDED = re.compile(r"^ *\d+/\d+ Test +#(\d+): ", re.M)
_XDIST_ENDED = re.compile(r"^\[gw\d+\] .*?[A-Z]+ (\S+\.py::\S+)", re.M)
_MISSING = re.compile(r"^.*(?:no such file|not found|cannot find|does not exist).*", re.I | re.M)
_PYTEST_BANNER = re.compile(r"^=+ .* =+$|^!+ KeyboardInterrupt", re.M)
_PYTEST_INTERRUPTED = re.compile(r"^(\S.*\.py):(\d+): KeyboardInterrupt", re.M)


def explain(container: StepContainer, script: Script, outcome: Exit, log: Path, *, out_of_memory: bool) -> str:
    """Raises EngineError where the host is at fault."""
    step, phase = container.step, script.phase
    if out_of_memory:
        if not (limit := step.limits.memory_bytes):
            raise EngineError(f"{phase} was killed because the host ran out of memory; set `memory`, or lower -j")
        return f"was killed for using more than its `memory` of {limit >> 20:,} MiB"
    container.check_room()
    if outcome.timed_out:
        what = f"timed out after {step.limits.timeouts[script.name]:g} s"
        if phase == "test" and (hung := _hung_test(container, logs.last_text(log))):
            what += f" in {hung}"
    elif outcome.exit_code == 128 + signal.SIGKILL:
        what = "was killed (exit 137), neither for its timeout nor, as far as is known, for memory"
    elif outcome.exit_code - 128 in set(signal.Signals):
        what = f"failed with exit {outcome.exit_code} ({signal.Signals(outcome.exit_code - 128).name})"
    else:
        what = f"failed with exit {outcome.exit_code}"
    return f"{what}: {hint}" if (hint := _hint(container, phase, log)) else what


def _hint(container: StepContainer, phase: str, log: Path) -> str | None:
    if logs.filled_disk(log):
        return "its log speaks of a full disk, though there is room now; `samebuild clean` makes more"
    if container.step.image == HOST_IMAGE and logs.met_read_only_files(log):
        return "the host's files are read-only to it; install into $HOME or $MATRIX_PREFIX, or use an image"
    if withheld := _withheld(container.step.sources, logs.last_text(log)):
        return f"its log names {withheld}, which `inputs` leaves out"
    if not logs.wanted_network(log):
        from orchestrator.toolchains.traces import may_be_our_fault

        return f"samebuild's compiler stubs may be the cause; to find out, {WAY_OUT}" if may_be_our_fault(log) else None
    if container.step.description.network:
        return "it could not reach the network; check this host's connection and proxy settings"
    return f"it tried to use the network, and has none; download in `setup`, or add `{phase}` to `network`"


def _withheld(sources: GivenSources, text: str) -> str | None:
    """A source file that the step was not given, and that a line about a missing file names."""
    words = {word.removeprefix("./") for line in _MISSING.findall(text) for word in re.findall(r"[\w./+-]+", line)}
    withheld = replace(sources, globs=EVERYTHING).files.keys() - sources.files.keys() if words else set()
    return next((sources.shown(path) for path in sorted(withheld) if {path, sources.shown(path)} & words), None)


def _hung_test(container: StepContainer, text: str) -> str | None:
    """The test that its runner announced and never reported on, or else the function in which pytest was stopped."""
    ended = set(_CTEST_ENDED.findall(text))
    if running := [name.strip() for number, name in _CTEST_BEGUN.findall(text) if number not in ended]:
        return ", ".join(running[:3])
    # pytest's summary, after the interrupt, names tests too.
    run = _PYTEST_BANNER.split(text.rpartition("= test session starts =")[2])[0]
    if ended := set(_XDIST_ENDED.findall(run)):
        return ", ".join([name for _, name, _ in _BEGUN.findall(run) if name and name not in ended][:3])
    if (begun := list(_BEGUN.finditer(run))) and not _ENDED.search(run[begun[-1].end() :]):
        return next(filter(None, begun[-1].groups()))
    if not (places := _PYTEST_INTERRUPTED.findall(text)):
        return None
    file, line = places[-1]
    _, source = container.shell.capture(f"head -n {line} <{shlex.quote(file)}")
    functions = re.findall(r"^\s*(?:async )?def (\w+)", source.decode(errors="replace"), re.M)
    place = f"{file.removeprefix(container.step.description.pins.source_path + '/')}:{line}"
    return f"{functions[-1]} ({place})" if functions else place
