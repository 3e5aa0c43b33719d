"""Starting a step's container with exactly its leased devices, or with none."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.devices.exposure import without_devices
from orchestrator.engines.seam import Engine
from orchestrator.errors import DeviceError
from orchestrator.execute.capacity import Claim
from orchestrator.execute.container import StepContainer
from orchestrator.execute.host import Host
from orchestrator.execute.states import State
from orchestrator.plan.step import Step
from orchestrator.results.record import Lease

if TYPE_CHECKING:
    from orchestrator.devices.lease import Request


def device_request(step: Step) -> "Request":
    from orchestrator.devices.lease import Request

    description, gpu, folder = step.description, step.gpu, step.matrix_file.parent
    holder = f"{step.entry} in {folder}"
    return Request(
        description.vendor, description.devices, gpu.ids, description.settings.arch, gpu.wait, folder, holder
    )


class Launcher:
    """`lease` stays readable afterwards, however the step ended."""

    def __init__(self, step: Step, host: Host, claim: Claim, doing: Callable[[str], None]) -> None:
        self._step, self._host, self._claim, self._doing = step, host, claim, doing
        self.lease: Lease | None = None

    @contextmanager
    def container(self, engine: Engine, image: str, parent: State | None) -> Iterator[StepContainer]:
        step, host = self._step, self._host
        if step.description.devices:
            with self._on_devices(engine, image, parent) as container:
                yield container
            return
        self._claim.enter(host.cancel)
        exposure = without_devices(step.description.vendor, lambda: engine.traits)
        container = StepContainer(step, parent, host, engine, image, exposure)
        try:
            self._ready(container)
            yield container
        finally:
            host.dispose(container.container)

    def _ready(self, container: StepContainer) -> None:
        container.place_sources()
        description = self._step.description
        container.jobs = description.pins.jobs or self._claim.jobs(building=not description.is_test)

    @contextmanager
    def _on_devices(self, engine: Engine, image: str, parent: State | None) -> Iterator[StepContainer]:
        """The container has ended before the devices are given back."""
        from orchestrator.devices.exposure import expose
        from orchestrator.devices.lease import lease
        from orchestrator.devices.proof import count_script, read_proof

        step, host, vendor = self._step, self._host, self._step.description.vendor
        if not (traits := engine.traits).local:
            raise DeviceError(f"devices are leased on this host, but the engine is {traits.description}; use --cluster")
        self._claim.step_aside()
        with lease(device_request(step), cancel=host.cancel, on_wait=self._doing) as held:
            start = time.monotonic()
            self._claim.push_in()
            self.lease = Lease(
                devices=[device.id for device in held.devices],
                waited_seconds=round(held.waited_seconds, 3),
                held_seconds=0,
                acquired_at=time.time(),
                models=[device.model for device in held.devices if device.model],
                driver=held.devices[0].driver,
            )
            container = None
            try:
                exposure = expose(vendor, held.devices, traits)
                self.lease = replace(self.lease, exposure=exposure.method)
                container = StepContainer(step, parent, host, engine, image, exposure)
                if pid := container.host_pid():
                    held.occupy(pid)
                self._ready(container)
                proof = container.capture(count_script(vendor))
                how = read_proof(proof.text, proof.exit_code, expected=len(held.devices))
                self.lease = replace(self.lease, count_proof=how)
                yield container
                if step.description.is_test:  # quicker than removing it; another step's may have been saved
                    container.shell.exit()
                    host.dispose(container.container)
                    container = None
            finally:
                if container:
                    container.container.remove()
                self.lease = replace(self.lease, held_seconds=round(time.monotonic() - start, 3))
