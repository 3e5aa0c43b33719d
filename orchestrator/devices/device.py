"""A card as one listing showed it, and whether that counts as idle."""

import re
from dataclasses import dataclass, field

from orchestrator.devices.vendor import Idle

_PCI = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")


def pci_address(text: str) -> str | None:
    """As sysfs spells it, or None if the text is no address. Tools differ in letter case and in the domain's width."""
    match = _PCI.fullmatch(text.strip().lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


@dataclass(frozen=True, kw_only=True)
class Device:
    """None stands for a value that the listing did not give."""

    index: int
    id: str
    """The same for everyone on the host. Empty if the listing lacks what it is made of; then it cannot be leased."""
    model: str | None = None
    driver: str | None = None
    arch: str | None = None
    uuid: str | None = None
    pci: str | None = None
    """Spelt as in sysfs: `0000:8a:00.0`."""
    board: int | None = None
    chip: int | None = None
    memory_used_mib: int | None = None
    memory_total_mib: int | None = None
    memory_used_percent: float | None = None
    utilization_percent: float | None = None
    pids: tuple[str, ...] = ()
    """The processes on it, as the tool names them."""
    doubt: str | None = None
    """Why it is not known which processes are on it."""
    nodes: tuple[str, ...] = ()
    """Given by a `list` command."""
    host_index: int | None = None
    """The index, if the whole host is known to number it so. A tool that is shown only some cards counts from 0."""
    listed_with: tuple[int, ...] = field(default=(), repr=False)
    """The indexes of all cards that the vendor's tool listed, in order."""

    def is_called(self, name: str) -> bool:
        """Whether an item of `gpu.ids` or of a visibility variable means this card. A UUID may be cut short."""
        name = name.strip().lower()
        uuid = (self.uuid or "").lower()
        if name.startswith("gpu-") and (start := name.removeprefix("gpu-").lstrip("0")):
            return name == self.id.lower() or uuid.removeprefix("gpu-").lstrip("0x").startswith(start)
        return bool(name) and (
            name in (str(self.index), self.id.lower(), uuid) or (pci_address(name) or "") == self.pci
        )


def why_busy(device: Device, idle: Idle) -> str | None:
    """Everything that keeps a card from counting as idle, or None. Unknown is never idle."""
    reasons = []
    if device.memory_used_mib is not None:
        if device.memory_used_mib > idle.memory_mib:
            reasons.append(f"{device.memory_used_mib} MiB of memory in use (idle: up to {idle.memory_mib:g})")
    elif device.memory_used_percent is None:
        if not (idle.models_without_memory and re.search(idle.models_without_memory, device.model or "")):
            reasons.append("memory use unknown")
    elif device.memory_used_percent > idle.memory_percent:
        reasons.append(f"{device.memory_used_percent:g}% of memory in use")
    if device.utilization_percent is None:
        reasons.append("utilization unknown")
    elif device.utilization_percent > idle.utilization_percent:
        reasons.append(f"{device.utilization_percent:g}% utilization")
    if idle.processes and device.pids:
        more = f" and {len(device.pids) - 4} more" if len(device.pids) > 4 else ""
        reasons.append(f"used by process {', '.join(device.pids[:4])}{more}")
    if idle.processes and device.doubt:
        reasons.append(f"processes unknown: {device.doubt}")
    return ", ".join(reasons) or None
