"""Every card of this host: whether it could be leased now, and if not, why."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from orchestrator.devices.choice import exclusions
from orchestrator.devices.device import Device, why_busy
from orchestrator.devices.listing import is_installed, list_devices
from orchestrator.devices.lock_folder import open_lock_folder
from orchestrator.devices.locks import held_by, lock_names
from orchestrator.devices.vendor import Vendor
from orchestrator.errors import NoDeviceError


@dataclass(frozen=True, kw_only=True)
class DeviceStatus:
    """An item of `samebuild devices --json`. None stands for unknown."""

    vendor: str
    index: int
    id: str | None
    memory_used_mib: int | None
    memory_total_mib: int | None
    utilization_percent: float | None
    idle: bool
    reason: str | None
    """Why it is not idle, or why the caller could not lease it although it is."""
    holder: str | None = None
    model: str | None = None
    arch: str | None = None
    driver: str | None = None
    memory_used_percent: float | None = None
    pids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Survey:
    devices: list[DeviceStatus] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """By vendor, why a tool that is installed gave no listing."""


def survey(vendors: Iterable[Vendor], *, folder: Path) -> Survey:
    """Asks the vendors whose tools are installed, all at once. Raises DeviceError if the lock folder is unusable."""
    result, cancel = Survey(), Event()
    with ThreadPoolExecutor() as pool:
        try:
            installed = filter(is_installed, vendors)
            asked = [(each, pool.submit(list_devices, each, folder=folder, cancel=cancel)) for each in installed]
            for vendor, listing in asked:
                try:
                    result.devices.extend(_statuses(vendor, listing.result()))
                except NoDeviceError as error:
                    result.failures[vendor.name] = str(error)
        finally:
            cancel.set()
    return result


def _statuses(vendor: Vendor, devices: list[Device]) -> Iterable[DeviceStatus]:
    unfit = exclusions(vendor, devices)
    with open_lock_folder() as locks:
        holders = {index: held_by(locks, names) for index, names in lock_names(vendor, devices).items()}
    for device in devices:
        holder, busy = holders.get(device.index), why_busy(device, vendor.idle)
        yield DeviceStatus(
            vendor=vendor.name,
            index=device.index,
            id=device.id or None,
            memory_used_mib=device.memory_used_mib,
            memory_total_mib=device.memory_total_mib,
            utilization_percent=device.utilization_percent,
            idle=not holder and not busy,
            reason="; ".join(filter(None, (holder and f"held by {holder}", busy, unfit.get(device.index)))) or None,
            holder=holder,
            model=device.model,
            arch=device.arch,
            driver=device.driver,
            memory_used_percent=device.memory_used_percent,
            pids=device.pids,
        )
