"""Starting a container with the limits and privileges that its entry and its vendor ask for."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from threading import Event

from orchestrator.devices.vendor import Vendor
from orchestrator.engines.grants import Grants
from orchestrator.engines.seam import Container, ContainerSpec, Engine, Exposure, Mount
from orchestrator.errors import RefusedError
from orchestrator.matrix.entry import Entry


def start_granted(
    engine: Engine, spec: ContainerSpec, entry: Entry, vendor: Vendor, *, is_test: bool, cancel: Event
) -> tuple[Container, Grants]:
    """And what it was granted. A container with devices also gets its vendor's defaults, where the entry is silent.

    A vendor's limits are left out where the engine refuses them: cards often work without, and the count will tell.
    Anything else that is refused raises RefusedError.
    """
    has_devices = spec.exposure.method != "none"
    spec = replace(spec, exposure=_yielding_to(spec.mounts, spec.exposure))
    # A step that is reused must not see the host's shared memory, which no key holds.
    grants = Grants(entry.ulimits, entry.cap_add, entry.security_options, is_test and entry.ipc == "host")
    if has_devices:
        named = {option.partition("=")[0] for option in entry.security_options}
        defaults = [*vendor.security_options, *(vendor.nodes.security_options * (spec.exposure.method == "nodes"))]
        options = (*(each for each in defaults if each.partition("=")[0] not in named), *entry.security_options)
        grants = Grants(
            {**vendor.ulimits, **entry.ulimits},
            tuple(dict.fromkeys((*vendor.cap_add, *entry.cap_add))),
            tuple(dict.fromkeys(options)),
            (entry.ipc or vendor.ipc) == "host",
        )
    try:
        return engine.start(replace(spec, grants=grants), cancel=cancel), grants
    except RefusedError:
        if grants.ulimits == entry.ulimits:
            raise
    grants = replace(grants, ulimits=entry.ulimits)
    return engine.start(replace(spec, grants=grants), cancel=cancel), grants


def _yielding_to(volumes: Sequence[Mount], exposure: Exposure) -> Exposure:
    """Without the driver's files that a volume brings. Docker refuses two mounts with one target."""
    covered = tuple(f"{posixpath.normpath(volume.target)}/" for volume in volumes)
    return replace(exposure, mounts=tuple(m for m in exposure.mounts if not f"{m.target}/".startswith(covered)))
