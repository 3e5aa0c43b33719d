"""List a vendor's cards on this host."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from re import search
from threading import Event

from orchestrator.devices.device import Device, pci_address
from orchestrator.devices.facts import MAX_DEVICES, add_processes, printable, read_custom_devices, read_devices
from orchestrator.devices.host import ToolOutput, ask, ask_shell, find_tool, host_path, read_file
from orchestrator.devices.kfd import add_kfd_facts
from orchestrator.devices.nodes import addresses_from_nodes
from orchestrator.devices.vendor import Vendor, fill
from orchestrator.errors import NoDeviceError


def is_installed(vendor: Vendor) -> bool:
    """Whether this host has a way to list the vendor's cards. It runs nothing."""
    return bool(vendor.list) or any(find_tool(vendor, listing.command) for listing in vendor.listings)


def list_devices(
    vendor: Vendor, *, folder: Path, cancel: Event | None = None, run: Callable[[str], ToolOutput] | None = None
) -> list[Device]:
    """The cards as they are now, by index. A `list` command runs in `folder`, unless `run` runs the commands.

    Raises NoDeviceError if the tool is absent, hangs, fails or cannot be understood.
    """
    if not vendor.has_devices:
        raise NoDeviceError(f"the vendor {vendor.name} has no devices; set the entry's `vendor`, or give this a `list`")
    if vendor.list:
        devices = _list_custom(vendor, (run or partial(ask_shell, vendor, folder=folder, cancel=cancel))(vendor.list))
    else:
        # Where one command lists both cards and processes, it runs once.
        devices = _list_built_in(vendor, run or cache(partial(ask, vendor, cancel=cancel)))
    if len(devices) > MAX_DEVICES:
        raise NoDeviceError(f"the {vendor.name} listing has more than {MAX_DEVICES} devices")
    for kind, names in (("id", [each.id for each in devices]), ("index", [str(each.index) for each in devices])):
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise NoDeviceError(f"the {vendor.name} listing gives two devices the {kind} {repeated[0]}")
    return sorted(add_kfd_facts(devices) if vendor.kfd else devices, key=lambda device: device.index)


def _list_custom(vendor: Vendor, answer: ToolOutput) -> list[Device]:
    if answer.failure:
        raise NoDeviceError(answer.failure)
    try:
        return read_custom_devices(vendor, answer.output)
    except ValueError as error:
        raise NoDeviceError(f"vendors.{vendor.name}.list must print a JSON list of devices: {error}") from None


def _list_built_in(vendor: Vendor, run: Callable[[str], ToolOutput]) -> list[Device]:
    devices = _first_listing(vendor, run)
    indexes = tuple(sorted(device.index for device in devices))
    devices = [replace(device, listed_with=indexes) for device in devices]
    if vendor.addresses and not all(device.pci for device in devices) and find_tool(vendor, vendor.addresses.command):
        found = read_devices(vendor, vendor.addresses, run(vendor.addresses.command).output)
        addresses = {device.index: device.pci for device in found}
        devices = [replace(device, pci=device.pci or addresses.get(device.index)) for device in devices]
    if not all(device.pci for device in devices):
        devices = addresses_from_nodes(vendor, devices)
    if _are_all_of_the_hosts(devices):
        devices = [replace(device, host_index=device.index) for device in devices]
    if devices and vendor.processes and vendor.idle.processes:
        answer = run(vendor.processes.command)
        if not answer.failure:
            devices = add_processes(devices, vendor.processes, answer.output)
        elif not vendor.processes.optional:
            devices = [replace(device, doubt=answer.failure) for device in devices]
    driver = next(filter(None, (read_file(host_path(path)).strip() for path in vendor.driver_files)), None)
    return [replace(each, id=fill(vendor.id, vars(each)) or "", driver=each.driver or driver) for each in devices]


def _are_all_of_the_hosts(devices: list[Device]) -> bool:
    """Sysfs names every card that a driver serves, also to a job or container that may use only some."""
    listed = {device.pci for device in devices}
    if not devices or None in listed:
        return False
    driver = host_path(f"/sys/bus/pci/devices/{devices[0].pci}/driver")
    return listed == {path.name for path in driver.glob("*") if pci_address(path.name)}


def _first_listing(vendor: Vendor, run: Callable[[str], ToolOutput]) -> list[Device]:
    failures = []
    # With no tool at all, running the first says what is missing.
    for listing in [each for each in vendor.listings if find_tool(vendor, each.command)] or vendor.listings:
        answer = run(listing.command)
        if listing.foreign and search(listing.foreign, answer.output):
            return []
        if not answer.failure and (devices := read_devices(vendor, listing, answer.output)):
            return devices
        start = printable(" ".join(answer.output.split()), 120)
        failures.append(answer.failure or f"`{listing.command}` lists no device" + (f": {start}" if start else ""))
    raise NoDeviceError(failures[0])
