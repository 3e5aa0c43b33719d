"""The words for how a phase failed."""

import signal
from pathlib import Path

from orchestrator.engines.seam import HOST_IMAGE
from orchestrator.engines.shell import Outcome
from orchestrator.errors import EngineError
from orchestrator.execute.container import StepContainer
from orchestrator.plan.step import Script
from orchestrator.results import logs


def explain(container: StepContainer, script: Script, outcome: Outcome, log: Path, *, out_of_memory: bool) -> str:
    """Raises EngineError where the host is at fault."""
    step, phase = container.step, script.phase
    if out_of_memory:
        if not (limit := step.limits.memory_bytes):
            raise EngineError(f"{phase} was killed because the host ran out of memory; set `memory`, or lower -j")
        return f"was killed for using more than its `memory` of {limit >> 20:,} MiB"
    if outcome.timed_out:
        what = f"timed out after {step.limits.timeouts[script.name]:g} s"
    elif outcome.exit_code == 128 + signal.SIGKILL:
        what = "was killed (exit 137), neither for its timeout nor, as far as is known, for memory"
    elif outcome.exit_code - 128 in set(signal.Signals):
        what = f"failed with exit {outcome.exit_code} ({signal.Signals(outcome.exit_code - 128).name})"
    else:
        what = f"failed with exit {outcome.exit_code}"
    if logs.filled_disk(log):
        raise EngineError(f"{phase} {what}: the disk is full; free some space, for instance with `samebuild clean`")
    container.check_room()
    if step.image == HOST_IMAGE and logs.met_read_only_files(log):
        return f"{what}: the host's files are read-only to it; install into $HOME or $MATRIX_PREFIX, or use an image"
    if not logs.wanted_network(log):
        return what
    if step.description.network:
        return f"{what}: it could not reach the network; check this host's connection and proxy settings"
    return f"{what}: it tried to use the network, and has none; download in `setup`, or add `{phase}` to `network`"
