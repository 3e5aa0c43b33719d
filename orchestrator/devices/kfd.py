"""What the kernel's compute driver, KFD, says about AMD-style cards: their arch and the processes on them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator.devices.device import Device
from orchestrator.devices.host import host_path, read_file

_KFD = "/sys/class/kfd/kfd"


def add_kfd_facts(devices: list[Device]) -> list[Device]:
    """Cards that KFD does not know come back as they were."""
    archs: dict[str | None, str] = {}
    pids: dict[str | None, list[str]] = {}
    for node in host_path(f"{_KFD}/topology/nodes").glob("*"):
        properties = re.findall(r"^(\w+) (\d+)$", read_file(node / "properties"), re.MULTILINE)
        numbers = {name: int(value) for name, value in properties}
        gpu_id = read_file(node / "gpu_id").strip()
        if not gpu_id.isdigit() or not int(gpu_id):  # a CPU
            continue
        place = numbers.get("location_id", 0)
        pci = f"{numbers.get('domain', 0):04x}:{place >> 8:02x}:{place >> 3 & 0x1F:02x}.{place & 7}"
        if version := numbers.get("gfx_target_version"):
            archs[pci] = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
        pids[pci] = _processes_on(gpu_id)
    return [
        replace(device, arch=archs.get(device.pci, device.arch), pids=(*device.pids, *pids.get(device.pci, ())))
        for device in devices
    ]


def kfd_files() -> Iterator[tuple[Path, str]]:
    """The files that say which card has which arch, each cut down to the lines that matter."""
    for node in sorted(host_path(f"{_KFD}/topology/nodes").glob("*")):
        lines = re.findall(r"(?m)^(?:domain|location_id|gfx_target_version) .*", read_file(node / "properties"))
        yield node / "properties", "\n".join(lines)
        yield node / "gpu_id", read_file(node / "gpu_id")


def _processes_on(gpu_id: str) -> list[str]:
    """A process has a file for every card that it can open, so only memory in use shows which one it is on."""
    return sorted(
        process.name
        for process in host_path(f"{_KFD}/proc").glob("*")
        if read_file(process / f"vram_{gpu_id}").strip() not in ("", "0")
    )
