"""Which of a host's cards an entry may have, busy or not."""

import os
from collections.abc import Sequence
from itertools import takewhile

from orchestrator.devices.device import Device
from orchestrator.devices.vendor import Vendor


def exclusions(
    vendor: Vendor, devices: Sequence[Device], *, ids: Sequence[str] = (), arch: str | None = None
) -> dict[int, str]:
    """By index, the cards that cannot be chosen, and why."""
    reasons = _outside_callers_share(vendor, devices)
    for device in devices:
        if ids and not any(device.is_called(name) for name in ids):
            reasons.setdefault(device.index, f"not in gpu.ids or --device ({', '.join(ids)})")
        elif not vendor.suits(device.arch, arch):
            reasons.setdefault(device.index, f"{device.arch} does not suit {arch}")
        elif not device.id:
            reasons.setdefault(device.index, f"cannot be leased: the listing does not give its id, {vendor.id}")
    return reasons


def _outside_callers_share(vendor: Vendor, devices: Sequence[Device]) -> dict[int, str]:
    """Slurm and CI runners tell a job which cards are its own through these variables."""
    reasons: dict[int, str] = {}
    left = list(devices)
    narrowed = False
    for known_as in (*vendor.toolkit.env, *vendor.visible_env):
        alias = vendor.visible_env_aliases.get(known_as)
        variable = alias if alias and os.environ.get(alias) and known_as not in os.environ else known_as
        value = os.environ.get(variable)
        if value is None or value.strip().lower() == "all":
            continue
        names = list(takewhile(lambda name: name != "-1", (name.strip() for name in value.split(","))))
        if narrowed and vendor.visible_env_nested:
            places = {str(place): str(device.index) for place, device in enumerate(left)}
            names = [places.get(name, "") if name.isdigit() else name for name in names]
        chosen = list(dict.fromkeys(device for name in names for device in left if device.is_called(name)))
        if known_as in vendor.visible_env:
            narrowed = True
        elif not chosen:
            # Inside a container, a runtime's variable has done its work and holds "void" or the host's numbers.
            continue
        reasons |= {device.index: f"not in {variable}={value}" for device in left if device not in chosen}
        left = chosen
    return reasons
