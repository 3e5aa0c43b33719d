"""What a vendor's tools and driver say on this host, as text for a bug report.

Each section starts with a line `## KIND SUBJECT`. `tests/devices/test_transcripts.py` replays such texts.
"""

import json
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.devices.device import Device
from orchestrator.devices.driver import find_driver
from orchestrator.devices.facts import printable
from orchestrator.devices.host import ToolOutput, ask, ask_shell, find_tool, group_name, host_path, read_file
from orchestrator.devices.kfd import kfd_files
from orchestrator.devices.listing import list_devices
from orchestrator.devices.nodes import minor_command, minor_files
from orchestrator.devices.vendor import Vendor
from orchestrator.errors import NoDeviceError

CARD_FACTS = ("index", "id", "model", "arch", "driver", "memory_used_mib", "memory_total_mib", "utilization_percent")

_SERIAL = re.compile(r'(?i)((?:serial[\w ]{0,20}|\b(?:S/?N|PDI)|unique[ _]?id)"?[ \t]*[:=][ \t]*"?)([\w.-]+)')
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def transcript(vendor: Vendor, *, folder: Path) -> str:
    """It never fails: what went wrong is part of the text. Pass it through `anonymize` before it is shown."""
    sections = [f"## vendor {vendor.name}"]

    @cache
    def run(command: str) -> ToolOutput:
        said = ask_shell(vendor, command, folder=folder) if command == vendor.list else ask(vendor, command)
        sections.append(f"## command {' '.join(command.split())}\n{said.output}")
        if said.failure:
            sections.append(f"## failure\n{said.failure}")
        return said

    devices: list[Device] = []
    try:
        devices = list_devices(vendor, folder=folder, run=run)
        outcome = "\n".join(json.dumps({fact: getattr(each, fact) for fact in CARD_FACTS}) for each in devices)
        outcome = f"## cards\n{outcome}"
    except NoDeviceError as error:
        outcome = f"## no cards\n{error}"
    # The listings that were not needed too, since whoever mends the vendor's file may prefer one of them.
    for command in _commands(vendor, devices):
        with suppress(NoDeviceError):
            run(command)
    sections += [f"## file {_on_host(file)}\n{text}" for file, text in _files(vendor) if text]
    driver = find_driver(vendor)
    sections.append("\n".join(["## nodes", *_nodes(vendor)]))
    sections.append("\n".join(["## driver", *driver.mounts, *driver.libraries]))
    return "\n".join(section.rstrip() for section in (*sections, outcome))


def anonymize(text: str) -> str:
    """Without serial numbers and control characters. Each UUID becomes a made-up one, the same wherever it stands."""
    numbers: dict[str, int] = {}

    def made_up(uuid: re.Match[str]) -> str:
        return f"{numbers.setdefault(uuid[0].lower(), len(numbers) + 1):08x}-0000-0000-0000-000000000000"

    text = _SERIAL.sub(lambda match: match[1] + "X" * len(match[2]), _UUID.sub(made_up, text))
    lines = ("\t".join(printable(part, len(part)) for part in line.split("\t")) for line in text.splitlines())
    return "\n".join(lines)


def _commands(vendor: Vendor, devices: list[Device]) -> list[str]:
    if vendor.list:
        return []
    commands = [each.command for each in (*vendor.listings, vendor.addresses, vendor.processes) if each]
    if devices and not any(map(minor_files, vendor.nodes.minor)):
        commands += filter(None, (minor_command(source, devices[0]) for source in vendor.nodes.minor))
    return [command for command in commands if find_tool(vendor, command)]


def _files(vendor: Vendor) -> Iterator[tuple[Path, str]]:
    files = [*map(host_path, vendor.driver_files), *(file for each in vendor.nodes.minor for file in minor_files(each))]
    yield from ((file, read_file(file)) for file in files)
    yield from kfd_files() if vendor.kfd else ()


def _nodes(vendor: Vendor) -> Iterator[str]:
    spec = vendor.nodes
    patterns = [*spec.card, *spec.shared, *spec.optional, *(["/dev/dri/[cr]*"] if spec.drm else [])]
    for pattern in patterns:
        for node in sorted(host_path("/").glob(pattern.replace("{minor}", "[0-9]*").lstrip("/"))):
            with suppress(OSError):
                status = node.stat()
                yield f"{_on_host(node)} {stat.filemode(status.st_mode)} {group_name(status.st_gid)}"


def _on_host(path: Path) -> str:
    return f"/{path.relative_to(host_path('/'))}"
