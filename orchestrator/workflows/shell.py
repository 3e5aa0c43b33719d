"""`samebuild shell`: an entry's environment, on the caller's terminal."""

import signal
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import CancelledError, EngineError, UsageError
from orchestrator.execute.cards import Launcher
from orchestrator.execute.executor import check_secrets, execute
from orchestrator.execute.host import Host
from orchestrator.matrix.load import Matrix
from orchestrator.plan.options import Options
from orchestrator.plan.planning import plan_shell
from orchestrator.results.record import Status
from orchestrator.scratch import scratch_folder
from orchestrator.workflows.checkout import Checkout
from orchestrator.workflows.interrupts import on_interrupt, raise_interrupt
from orchestrator.workflows.recording import Session


def open_shell(
    matrix: Matrix,
    selector: str,
    command: list[str],
    session: Session,
    *,
    reports: Path,
    built: bool,
    gpu: bool,
    network: bool = False,
) -> int:
    """Run `setup`, and with `built` or `gpu` the build, then the command or a shell. Returns its exit code.

    A phase that fails is reported, and the shell opens where it stopped. Nothing done in it is kept.
    """
    entries = [entry for entry in matrix.entries if entry.name == selector] or matrix.select([selector])
    if len(entries) > 1:
        raise UsageError(f"{selector!r} selects {len(entries)} entries; name one, such as {entries[0].name}")
    resolved = Checkout(matrix, reports).resolve(entries[0], Options(strict=True))
    name = resolved.entry.name
    if gpu and not resolved.entry.device_count:
        raise UsageError(f"--gpu: {name} has no `gpu`")
    building, shell = plan_shell(resolved, built=built or gpu, devices=gpu, network=network)
    check_secrets(shell.description.secrets, shell.secrets)
    with ExitStack() as stack:
        stack.enter_context(on_interrupt(session.cancel.set))
        folder = stack.enter_context(scratch_folder())
        host = stack.enter_context(Host(folder, cancel=session.cancel, observer=session.observer))
        claim = host.capacity.claim(cpus=shell.limits.cpus, memory_bytes=shell.limits.memory_bytes)
        state = None
        for step in building:
            result = execute(step, state, host, claim, folder)
            if setback := result.setback:
                raise (CancelledError if setback.status is Status.CANCELLED else EngineError)(setback.reason)
            state = result.state
            for failure in result.failures:
                session.observer.doing(name, failure.reason)
            if result.failures:  # it is to have what the failed step had
                seen = {key: getattr(step.description, key) for key in ("secrets", "volumes")}
                online = network or step.description.network
                shell = replace(shell, description=replace(shell.description, network=online, **seen))
                break
        launcher = Launcher(shell, host, claim, lambda activity: session.observer.doing(name, activity))
        container = stack.enter_context(launcher.container(host.engine(shell.image), "", state))
        # Ctrl-C belongs to the shell now; TERM and HUP end it.
        stack.enter_context(on_interrupt(raise_interrupt))
        signal.signal(signal.SIGINT, lambda *_: None)
        return container.interact(command)
