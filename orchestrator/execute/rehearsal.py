"""Finding out before a long build whether this host can give an entry's later steps what they need.

No card is leased, so no container gets a card's own nodes here.
"""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from threading import Event

from orchestrator.devices.exposure import expose, without_devices
from orchestrator.devices.lease import Request, ensure_possible
from orchestrator.devices.vendor import Vendor
from orchestrator.engines.seam import ContainerSpec, Engine, Exposure, Mount
from orchestrator.errors import DeviceError, NoDeviceError
from orchestrator.execute.cards import device_request, local_traits
from orchestrator.execute.container import mounts_of
from orchestrator.execute.granting import start_granted
from orchestrator.matrix.entry import Entry
from orchestrator.plan.step import Step


def rehearse_step(step: Step, engine: Engine, image: str, cancel: Event) -> None:
    """A host without fitting cards passes: there the entry is built, and left untested."""
    description = step.description
    request = device_request(step) if description.devices else None
    with suppress(NoDeviceError):
        rehearse(description.settings, description.vendor, request, mounts_of(step), engine, image, cancel)


def rehearse(
    entry: Entry,
    vendor: Vendor,
    request: Request | None,
    volumes: Sequence[Mount],
    engine: Engine,
    image: str | None,
    cancel: Event,
) -> list[str]:
    """Tries the nodes, and with an `image` the mounts, groups and limits too. Returns what was found, in words.

    Raises NoDeviceError, DeviceError, RefusedError or EngineError.
    """
    exposure, found = without_devices(vendor, lambda: engine.traits), []
    if request:
        of_a_card = _exposure_of_a_card(request, engine)
        shared = tuple(node for node in of_a_card.nodes if node.target in vendor.nodes.shared)
        exposure = replace(exposure, method=of_a_card.method, nodes=shared, groups=of_a_card.groups)
        found.append(f"cards by {of_a_card.method}")
    if not image:
        return found
    spec = ContainerSpec(
        image, "check", "samebuild", mounts=tuple(volumes), exposure=exposure, platform=entry.platform, user=entry.user
    )
    container, grants = start_granted(engine, spec, entry, vendor, is_test=True, cancel=cancel)
    try:
        nodes = shlex.join(node.target for node in exposure.nodes)
        _, shut = container.shell.capture(f'for node in {nodes}; do [ -r "$node" -a -w "$node" ] || echo "$node"; done')
    finally:
        container.remove()
    if shut:
        rootless = "a rootless engine drops the user's groups: use Podman with crun, or open the node to all"
        advice = rootless if engine.traits.rootless else "check its mode, and the entry's `user`"
        raise DeviceError(f"a container may not open {shut.decode(errors='replace').split()[0]}; {advice}")
    left_out = [name for name in vendor.ulimits if request and name not in grants.ulimits]
    return [*found, *grants.words, *(f"the engine refuses {vendor.name}'s default for {name}" for name in left_out)]


def _exposure_of_a_card(request: Request, engine: Engine) -> Exposure:
    """Raises the first card's obstacle if too few of them can be given to a container."""
    traits, exposures, obstacles = local_traits(engine), [], []
    for card in ensure_possible(request):
        try:
            exposures.append(expose(request.vendor, [card], traits))
        except DeviceError as error:
            obstacles.append(error)
        if len(exposures) == request.count:
            return exposures[0]
    raise obstacles[0]
