"""Starting a step's container with exactly its leased devices, or with none."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING

from orchestrator.devices.exposure import expose, without_devices
from orchestrator.engines.seam import Engine, Exposure, Traits
from orchestrator.errors import CardError, DeviceError, NoDeviceError
from orchestrator.execute.capacity import Claim
from orchestrator.execute.container import StepContainer
from orchestrator.execute.host import Host
from orchestrator.execute.states import State
from orchestrator.plan.step import Step
from orchestrator.results.record import Lease

if TYPE_CHECKING:
    from orchestrator.devices.lease import Held, Request


class Stage(StrEnum):
    """What it takes to get a container with cards, in order."""

    LEASE = "lease"
    EXPOSURE = "exposure"
    CONTAINER = "container"
    COUNT = "count"


def local_traits(engine: Engine) -> Traits:
    """Raises DeviceError for an engine on another host."""
    if not (traits := engine.traits).local:
        raise DeviceError(f"devices are leased on this host, but the engine is {traits.description}; use --cluster")
    return traits


def device_request(step: Step) -> "Request":
    from orchestrator.devices.lease import Request

    description, gpu, folder = step.description, step.gpu, step.matrix_file.parent
    holder = f"{step.entry} in {folder}"
    return Request(
        description.vendor, description.devices, gpu.ids, description.settings.arch, gpu.wait, folder, holder
    )


class Launcher:
    """Its attributes tell of its last try, and stay readable afterwards, however the step ended."""

    def __init__(self, step: Step, host: Host, claim: Claim, doing: Callable[[str], None]) -> None:
        self._step, self._host, self._claim, self._doing = step, host, claim, doing
        self.lease: Lease | None = None
        self.granted: list[str] = []
        self.stage: Stage | None = None
        self.exposure: Exposure | None = None
        self.count_output = ""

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
        self.granted = container.grants.words
        container.place_sources()
        description = self._step.description
        container.jobs = description.pins.jobs or self._claim.jobs(building=not description.is_test)

    @contextmanager
    def _on_devices(self, engine: Engine, image: str, parent: State | None) -> Iterator[StepContainer]:
        """Where the container does not get on with its cards, the other idle ones are tried."""
        from orchestrator.devices.lease import lease

        request, start, passed_over = device_request(self._step), time.monotonic(), list[str]()
        local_traits(engine)
        self.stage, failure = Stage.LEASE, None
        while True:
            self._claim.step_aside()
            with ExitStack() as stack:
                try:
                    held = stack.enter_context(lease(request, cancel=self._host.cancel, on_wait=self._doing))
                    self._claim.push_in()
                    stack.enter_context(self._recorded(held, time.monotonic() - start, passed_over))
                    container = stack.enter_context(self._proven(held, engine, image, parent))
                except NoDeviceError:
                    if not failure:
                        raise
                    advice = request.vendor.count_advice if self.stage is Stage.COUNT else ""
                    tried = f"{failure} (tried {', '.join(sorted(request.avoid))}; no other card is idle)"
                    raise DeviceError(f"{tried}. {advice}" if advice else tried) from None
                except CardError as error:
                    failure, suspect = str(error), error.suspects[0]
                    passed_over = [*passed_over, f"{suspect}: {error}"]
                    self._doing(f"looking for another card than {passed_over[-1]}")
                    left_seconds = max(0.0, start + self._step.gpu.wait - time.monotonic())
                    request = replace(request, avoid=request.avoid | {suspect}, wait_seconds=left_seconds)
                    continue
                yield container
                return

    @contextmanager
    def _recorded(self, held: "Held", waited_seconds: float, passed_over: list[str]) -> Iterator[None]:
        start = time.monotonic()
        self.lease = Lease(
            devices=[device.id for device in held.devices],
            waited_seconds=round(waited_seconds, 3),
            held_seconds=0,
            acquired_at=time.time(),
            models=[device.model for device in held.devices if device.model],
            driver=held.devices[0].driver,
            passed_over=passed_over,
        )
        try:
            yield
        finally:
            self._note(held_seconds=round(time.monotonic() - start, 3))

    @contextmanager
    def _proven(self, held: "Held", engine: Engine, image: str, parent: State | None) -> Iterator[StepContainer]:
        """A container that is known to have these cards and no others. It has ended before they are given back."""
        from orchestrator.devices.proof import check_proof, count_script

        step, host, vendor = self._step, self._host, self._step.description.vendor
        self.stage = Stage.EXPOSURE
        try:
            self.exposure = expose(vendor, held.devices, engine.traits)
        except DeviceError as error:
            raise CardError(str(error), [device.id for device in held.devices]) from None
        self._note(exposure=self.exposure.method)
        self.stage = Stage.CONTAINER
        container = StepContainer(step, parent, host, engine, image, self.exposure)
        with ExitStack() as removal:
            removal.callback(container.container.remove)
            if pid := container.host_pid():
                held.occupy(pid)
            self._ready(container)
            self.stage = Stage.COUNT
            proof = container.capture(count_script(vendor))
            self.count_output = proof.text
            self._note(count_proof=check_proof(proof.text, proof.exit_code, held.devices))
            yield container
            if step.description.is_test:  # quicker than removing it; another step's may have been saved
                container.shell.exit()
                removal.pop_all()
                host.dispose(container.container)

    def _note(self, **fields: object) -> None:
        self.lease = self.lease and replace(self.lease, **fields)  # type: ignore[arg-type]
