"""Find the device nodes of a card. They follow from its PCI address or minor number; an index can point elsewhere."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from orchestrator.devices.device import Device, pci_address
from orchestrator.devices.host import ask, find_tool, host_path, read_file
from orchestrator.devices.vendor import MinorSource, Vendor, fill
from orchestrator.errors import DeviceError, NoDeviceError


def nodes_of(vendor: Vendor, device: Device) -> list[str]:
    """The card's own nodes and the shared ones, as the host spells them. Raises DeviceError if one is missing."""
    spec = vendor.nodes
    own, minor = own_nodes(vendor, device)
    needed = own if device.nodes else [*own, *spec.shared]
    if spec.create and _missing(needed):
        _output_of(vendor, spec.create)
    if missing := _missing(needed):
        advice = f"run `{spec.create}` as root" if spec.create else "is the driver loaded?"
        raise DeviceError(f"{missing[0]} does not exist; {advice}")
    wanted = [fill(path, {"minor": minor}) for path in (*spec.shared, *spec.optional)]
    return [*needed, *(path for path in wanted if path and path not in needed and host_path(path).exists())]


def own_nodes(vendor: Vendor, device: Device) -> tuple[list[str], int | None]:
    """And its minor number, where they have one. Raises DeviceError if they are not known."""
    spec = vendor.nodes
    if device.nodes:
        return list(device.nodes), None
    if not spec.card and not spec.drm:
        raise DeviceError(f"no nodes are known for device {device.index}")
    minor = _minor(vendor, device) if spec.card else None
    own = [fill(path, {"minor": minor}) or path for path in spec.card]
    return [*own, *(_drm_nodes(device) if spec.drm else ())], minor


def addresses_from_nodes(vendor: Vendor, devices: list[Device]) -> list[Device]:
    """For a tool that prints no PCI address: each card gets that of its node, where the kernel tells it."""
    if not vendor.nodes.card:
        return devices
    addresses = _addresses_by_minor(vendor)
    return [
        each
        if each.pci or (minor := _minor_by_order(vendor, each)) is None
        else replace(each, pci=addresses.get(minor))
        for each in devices
    ]


def _missing(paths: list[str]) -> list[str]:
    return [path for path in paths if not host_path(path).exists()]


def _drm_nodes(device: Device) -> list[str]:
    if not device.pci:
        raise DeviceError(f"the listing does not give the PCI address of device {device.index}")
    found = [
        *host_path(f"/sys/bus/pci/devices/{device.pci}/drm").glob("*"),
        *(link.readlink() for link in host_path("/dev/dri/by-path").glob(f"pci-{device.pci}-*") if link.is_symlink()),
    ]
    names = sorted({path.name for path in found if re.fullmatch(r"(card|renderD)\d+", path.name)})
    if not any(name.startswith("renderD") for name in names):
        raise DeviceError(f"neither sysfs nor /dev/dri/by-path has a render node for {device.pci}")
    # Computing needs only the render node, and a host that is itself a container often lacks the other.
    return [
        f"/dev/dri/{name}" for name in names if name.startswith("renderD") or host_path(f"/dev/dri/{name}").exists()
    ]


def _minor(vendor: Vendor, device: Device) -> int:
    addresses = _addresses_by_minor(vendor)
    if len(linked := [minor for minor, address in addresses.items() if address == device.pci]) == 1:
        return linked[0]
    for source in vendor.nodes.minor:
        if (minor := _number_in(source, _consult(vendor, source, device))) is not None:
            return minor
    minor = _minor_by_order(vendor, device)
    if minor is not None and addresses.get(minor, device.pci) == device.pci:
        return minor
    raise DeviceError(
        f"cannot tell which {vendor.nodes.card[0]} is device {device.index}; "
        f"say where to learn it in vendors.{vendor.name}.nodes.minor"
    )


def _minor_by_order(vendor: Vendor, device: Device) -> int | None:
    """A tool lists the cards whose nodes it may open, in their order, and may count them from 0."""
    if not vendor.nodes.minor_is_index:
        return None
    nodes = _nodes_by_minor(vendor)
    usable = sorted(minor for minor, node in nodes.items() if os.access(node, os.R_OK | os.W_OK))
    if usable and len(usable) == len(device.listed_with):
        return usable[device.listed_with.index(device.index)]
    return device.host_index


def _nodes_by_minor(vendor: Vendor) -> dict[int, Path]:
    template = vendor.nodes.card[0]
    start, _, end = template.rpartition("/")[2].partition("{minor}")
    return {
        int(match[1]): node
        for node in host_path(template).parent.glob("*")
        if (match := re.fullmatch(rf"{re.escape(start)}(\d+){re.escape(end)}", node.name)) and node.is_char_device()
    }


def _addresses_by_minor(vendor: Vendor) -> dict[int, str]:
    """The PCI address behind each node, where the driver tells sysfs or keeps a file for each address."""
    addresses = {}
    for minor, node in _nodes_by_minor(vendor).items():
        number = node.stat().st_rdev
        if address := _last_address(host_path(f"/sys/dev/char/{os.major(number)}:{os.minor(number)}").resolve()):
            addresses[minor] = address
    for source in vendor.nodes.minor:
        for file in minor_files(source):
            if (told := _number_in(source, read_file(file))) is not None and (address := _last_address(file)):
                addresses[told] = address
    return addresses


def minor_files(source: MinorSource) -> list[Path]:
    """The source's file for every PCI address that has one."""
    pattern = fill(source.file or "", {"pci": "*"})
    return sorted(host_path("/").glob(pattern.lstrip("/"))) if pattern else []


def _last_address(path: Path) -> str | None:
    return next(filter(None, map(pci_address, reversed(path.parts))), None)


def _number_in(source: MinorSource, text: str) -> int | None:
    match = re.search(source.pattern, text)
    return int(number) if match and (number := match[match.lastindex or 0]).isdecimal() else None


def minor_command(source: MinorSource, device: Device) -> str | None:
    quoted = {name: shlex.quote(str(value)) for name, value in vars(device).items() if value is not None}
    return fill(source.command, quoted) if source.command else None


def _consult(vendor: Vendor, source: MinorSource, device: Device) -> str:
    if source.file and (path := fill(source.file, vars(device))):
        return read_file(host_path(path))
    command = minor_command(source, device)
    return _output_of(vendor, command) if command else ""


def _output_of(vendor: Vendor, command: str) -> str:
    """Empty if the tool is absent or fails."""
    try:
        answer = ask(vendor, command) if find_tool(vendor, command) else None
    except NoDeviceError as error:
        raise DeviceError(str(error)) from None
    return answer.output if answer and not answer.failure else ""
